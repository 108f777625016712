"""Twisted mirror descent on any convex losses, with its regret bounds."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
