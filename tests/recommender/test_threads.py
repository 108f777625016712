"""Concurrent use of one recommender."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from recsys import Recommender
from recsys.forecasters.mean import Mean
from recsys.ranking.ranker import Ranker
from recsys.ratings.scale import Scale
from recsys.ratings.table import Ratings

TIMEOUT_SECONDS = 30


@pytest.fixture
def frequent_thread_switches():
    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(previous_interval)


def write_ratings(recommender, prefix, seed):
    """Learn, correct and remove the ratings of this thread's users, and return those left."""
    generator, expected = np.random.default_rng(seed), {}
    for step in range(60):
        user, item = f"{prefix}{generator.integers(12)}", str(generator.integers(2 + step))
        if step % 20 == 19:
            recommender.remove_user(user)
            expected = {pair: rating for pair, rating in expected.items() if pair[0] != user}
        elif step % 20 == 10:
            items, values = np.arange(30, dtype=np.int32), generator.uniform(1, 5, 30)
            ids = {"user_ids": [user], "item_ids": [str(step + item) for item in items]}
            recommender.learn_many(Ratings(0 * items, items, values, **ids, scale=Scale(1, 5)))
            expected |= {(user, i): v for i, v in zip(ids["item_ids"], values, strict=True)}
        else:
            expected[user, item] = generator.uniform(1, 5)
            recommender.learn(user, item, expected[user, item])
    return expected


def read_until_set(recommender, stop_event, saves_model):
    while not stop_event.wait(1e-4):
        if saves_model:
            recommender.save(file := io.BytesIO())
            Recommender.load(file)
        assert all(1 <= row.rating <= 5 for row in recommender.recommend("a0", 3))
        assert 1 <= recommender.predict("b1", "0").rating <= 5
        recommender.similar_items("0", 3)


@pytest.mark.parametrize("seed", range(20))
def test_concurrent_calls_lose_and_invent_no_rating(seed, frequent_thread_switches):
    name = ["kalman", "tmd", "kalman", "r2", "biases"][seed % 5]
    recommender, stop_event = Recommender(name, scale=(1, 5)), threading.Event()
    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read_until_set, recommender, stop_event, flag) for flag in (0, 1)]
        writers = [pool.submit(write_ratings, recommender, p, [seed, ord(p)]) for p in "ab"]
        try:
            expected = writers[0].result() | writers[1].result()
        finally:
            stop_event.set()
        for reader in readers:
            reader.result()
    ratings = recommender.ratings
    rows = zip(ratings.users, ratings.items, ratings.values, strict=True)
    assert {(ratings.user_ids[u], ratings.item_ids[i]): v for u, i, v in rows} == expected
    assert len(ratings) == len(expected)
    for user in ("a0", "b0"):
        own_items = {item for other_user, item in expected if other_user == user}
        listed_items = {row.item for row in recommender.recommend(user, 1000)}
        assert listed_items == set(ratings.item_ids) - own_items


def test_readers_overlap_and_writer_waits_for_them():
    readers_inside, release_event = threading.Barrier(3, timeout=TIMEOUT_SECONDS), threading.Event()

    class BlockingMean(Mean):
        def _predict(self, users, items, times):
            readers_inside.wait()
            assert release_event.wait(TIMEOUT_SECONDS)
            return super()._predict(users, items, times)

    recommender = Recommender(BlockingMean)
    recommender.learn("a", "x", 3)
    with ThreadPoolExecutor(3) as pool:
        readers = pool.submit(recommender.predict, "a", "x"), pool.submit(recommender.recommend, 1)
        readers_inside.wait()
        writer = pool.submit(recommender.learn, "b", "x", 4)
        with pytest.raises(TimeoutError):
            writer.result(0.05)
        release_event.set()
        for future in (*readers, writer):
            future.result()
    assert len(recommender) == 2


def test_readers_run_between_chunks_of_a_batch(sample):
    recommender, counts = Recommender("biases"), []

    def count_in_other_thread(stage, fraction):
        counts.append(pool.submit(recommender.count_ratings).result(TIMEOUT_SECONDS))

    with ThreadPoolExecutor(1) as pool:
        recommender.learn_many(sample[:1000], progress=count_in_other_thread)
    assert 0 < counts[0] < counts[-1] == 1000


def test_background_training_equals_training_after_each_event(sample):
    deferred, eager = Recommender("mean"), Recommender("mean")
    for index, (user, item, value) in enumerate(
        zip(sample.users[:700], sample.items, sample.values, strict=False)
    ):
        for recommender in (deferred, eager):
            recommender.learn(user, item, value)
            if index == 512:
                recommender.learn(user, item, 1)
                recommender.remove_user(0)
        eager.similar_items(item, 0)
    assert deferred.recommend_many(range(9)).equals(eager.recommend_many(range(9)))


def test_failed_background_training_is_repaired(sample, monkeypatch):
    def raise_in_worker(ranker, *columns):
        learn(ranker, *columns)
        if threading.current_thread() is not threading.main_thread():
            failure_event.set()
            raise MemoryError

    def wait_for_failure(stage, fraction):
        assert fraction < 1 or failure_event.wait(TIMEOUT_SECONDS)

    learn, failure_event = Ranker.learn, threading.Event()
    expected, recommender = Recommender("mean"), Recommender("mean")
    expected.learn_many(sample[:1000])
    monkeypatch.setattr(Ranker, "learn", raise_in_worker)
    recommender.learn_many(sample[:1000], progress=wait_for_failure)
    assert recommender.recommend(34) == expected.recommend(34)
