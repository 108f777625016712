"""A live recommender with outside ids, over any forecaster."""
