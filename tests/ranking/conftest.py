import numpy as np
import pytest

from recsys.ratings.scale import Scale
from recsys.ratings.table import Ratings


@pytest.fixture(scope="session")
def clustered_events():
    """Users who mostly pick and like the items of their own cluster: item // 25 == user % 4."""
    generator = np.random.default_rng(0)
    rows = []
    for user in range(300):
        is_own = np.arange(100) // 25 == user % 4
        weights = np.where(is_own, 15, 1)
        for item in generator.choice(100, 16, replace=False, p=weights / weights.sum()):
            rating = generator.integers(3, 6) if is_own[item] else generator.integers(1, 5)
            rows.append((user, item, rating))
    users, items, ratings = generator.permutation(rows).T
    return Ratings(
        users.astype(np.int32),
        items.astype(np.int32),
        np.where(generator.random(len(rows)) < 0.1, np.nan, ratings),
        np.cumsum(generator.integers(0, 3, len(rows))).astype(float),
        user_ids=[str(user) for user in range(300)],
        item_ids=[str(item) for item in range(100)],
        scale=Scale(1, 5),
    )
