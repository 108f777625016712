"""Empirical risk minimisers for random playout."""
