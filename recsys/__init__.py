"""Online collaborative filtering with certified regret."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recsys.errors import InputError as InputError
    from recsys.evaluation.replay import replay as replay
    from recsys.evaluation.replay import resume as resume
    from recsys.ratings.read import read_ratings as read_ratings
    from recsys.recommender.live import Recommender as Recommender
    from recsys.resources import sample_path as sample_path
    from recsys.settings import Options as Options
    from recsys.settings import Rules as Rules

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "InputError": "errors",
    "Options": "settings",
    "Recommender": "recommender.live",
    "Rules": "settings",
    "read_ratings": "ratings.read",
    "replay": "evaluation.replay",
    "resume": "evaluation.replay",
    "sample_path": "resources",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'recsys' has no attribute {name!r}")
    return getattr(import_module(f"recsys.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
