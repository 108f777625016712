import io

import pytest

from recsys import Recommender, read_ratings, sample_path
from recsys.recommender import ranker_updater


@pytest.fixture(autouse=True)
def small_ranker_batches(monkeypatch):
    """Make short streams reach the ranker's background thread."""
    monkeypatch.setattr(ranker_updater, "_BATCH_ROWS", 256)


@pytest.fixture(scope="session")
def sample():
    return read_ratings(sample_path())


@pytest.fixture
def train_recommender(sample):
    """Return a function that trains a new recommender on the sample's first rows."""

    def train(forecaster="kalman", row_count=3000):
        recommender = Recommender(forecaster, scale=(1, 5))
        recommender.learn_many(sample[:row_count])
        return recommender

    return train


@pytest.fixture
def reload_recommender():
    """Return a function that saves a recommender to memory and loads it."""

    def reload(recommender, **keywords):
        file = io.BytesIO()
        recommender.save(file)
        return Recommender.load(file, **keywords)

    return reload
