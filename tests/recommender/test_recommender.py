"""Learning, prediction, corrections and removals."""

import io
import os
import pickle
import signal
from dataclasses import replace
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from recsys import InputError, Recommender, replay, sample_path
from recsys.forecasters.biases import Biases
from recsys.forecasters.registry import FORECASTERS
from recsys.persistence import load_model
from recsys.persistence.archive import read_arrays
from recsys.ratings import synthetic

LIVE_FORECASTERS = sorted(set(FORECASTERS) - {"minimax"})
FRAME = pd.read_csv(sample_path() / "ratings.csv")


def create_counting_factory():
    """Return a factory of `Biases`, and the list of the instances that it has created."""
    instances = []

    def create_biases(game, options):
        instances.append(Biases(game, options))
        return instances[-1]

    return create_biases, instances


def test_ids_are_compared_as_text():
    recommender = Recommender()
    recommender.learn(196, 242, 5)
    assert recommender.predict("196", "242") == recommender.predict(np.int64(196), 242.0)
    assert recommender.predict("196", "242")[3:] == (True, True)
    assert recommender.predict("0196", 242)[3:] == (False, True)
    assert recommender.predict(196, 1)[3:] == (True, False)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.learn("new", "thing", float("nan")),
        lambda model: model.learn("new", "thing", 5.5),
        lambda model: model.learn("new", "thing", "good"),
        lambda model: model.learn("new", None, 3),
        lambda model: model.learn("new", "thing", 3, time="noon"),
        lambda model: model.learn_interaction("new", "thing", time=float("inf")),
        lambda model: model.learn_many(pd.DataFrame({"user": "a", "item": "b", "rating": [3, 9]})),
        lambda model: model.learn_many(pd.DataFrame({"user": 0, "item": 0, "rating": [3, None]})),
        lambda model: model.add_items(["a", "b"], titles=["A"]),
        lambda model: model.add_items(["a", None]),
        lambda model: model.learn_many(replace(model.ratings[:1], times=np.array([np.inf]))),
    ],
)
def test_rejected_call_changes_nothing(call, train_recommender):
    recommender = train_recommender(row_count=300)
    state, shape = recommender.forecaster.state(), recommender.ratings.shape
    with pytest.raises(InputError):
        call(recommender)
    np.testing.assert_equal(recommender.forecaster.state(), state)
    assert (len(recommender), recommender.ratings.shape) == (300, shape)


@pytest.mark.parametrize("name", LIVE_FORECASTERS)
def test_single_calls_batch_and_reloaded_model_agree(name, reload_recommender):
    frame, recommender, predictions = FRAME[:300], Recommender(name), []
    for index, (user, item, rating, time) in enumerate(frame.itertuples(index=False)):
        if index in (0, 100):
            recommender = reload_recommender(recommender)
        elif index == 200:
            recommender = pickle.loads(pickle.dumps(recommender))
        predictions.append(recommender.predict(user, item, time).rating)
        recommender.learn(user, item, rating, time)
    batch_recommender = Recommender(name)
    np.testing.assert_allclose(batch_recommender.learn_many(frame), predictions, atol=1e-6)
    lists = [model.recommend_many(FRAME.userId[:3]) for model in (recommender, batch_recommender)]
    pd.testing.assert_frame_equal(*lists, atol=1e-6)

    pairs = FRAME[300:340].drop(columns="rating")
    expected = [recommender.predict(*row) for row in pairs.itertuples(index=False)]
    expected = pd.DataFrame(expected, index=pairs.index)
    pd.testing.assert_frame_equal(recommender.predict_many(pairs), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["kalman", "biases"])
def test_batch_with_corrections_equals_single_calls(name):
    ratings = synthetic.movielens_like(400, 20, 30)
    assert ratings[:200].count_repeats() > 10
    single, batch = Recommender(name), Recommender(name)
    for user, item, value, time in zip(*list(vars(ratings).values())[:4], strict=True):
        single.learn(ratings.user_ids[user], ratings.item_ids[item], value, time)
    batch.learn_many(ratings[:350])
    batch.learn_many(ratings[350:])
    assert len(batch) == len(single) == len(ratings) - ratings.count_repeats()
    pd.testing.assert_frame_equal(batch.predict_many(ratings), single.predict_many(ratings))


@pytest.mark.parametrize(
    "time",
    [
        1_600_732_800,
        1_600_732_800 * 10**9,
        20200922,
        "2020-09-22",
        "2020-09-22T02:00:00+02:00",
        date(2020, 9, 22),
        datetime(2020, 9, 22),
        datetime(2020, 9, 22, tzinfo=UTC),
        pd.Timestamp("2020-09-22"),
        np.datetime64("2020-09-22"),
    ],
    ids=repr,
)
def test_learn_and_learn_many_parse_time_identically(time):
    recommender = Recommender("mean")
    recommender.learn("a", "x", 3, time)
    recommender.learn_many(pd.DataFrame({"user": "b", "item": "x", "rating": 3, "time": [time]}))
    assert recommender.ratings.times.tolist() == [1_600_732_800] * 2


def test_intervals_exist_only_if_forecaster_has_them(train_recommender):
    recommender = train_recommender(row_count=None)
    known, unknown = recommender.predict(34, 2), recommender.predict("stranger", 2)
    assert known.low < known.rating < known.high
    assert unknown.high - unknown.low > known.high - known.low
    assert train_recommender("biases").predict(34, 2).low is None


@pytest.mark.parametrize("name", ["kalman", "biases", "blend"])
def test_default_scale_clips_to_learned_range(name, sample, reload_recommender):
    ratings = replace(sample[:1500], values=sample.values[:1500].clip(max=3))
    recommender = Recommender(name)
    assert recommender.learn_many(ratings).max() <= 3
    recommender = reload_recommender(recommender)
    tables = (
        recommender.predict_many(sample[:3000]),
        recommender.recommend_many(sample.user_ids[:9]),
    )
    for table in tables:
        values = table[["rating", "low", "high"]].to_numpy(float)
        assert 1 <= np.nanmin(values) < np.nanmax(values) <= 3
    recommender.learn("new", "thing", 5)
    assert recommender.predict("new", "thing").rating > 3
    recommender.remove_user("new")
    assert all(value <= 3 for value in recommender.predict("new", "thing")[:3] if value)


def test_rating_outside_default_scale_names_the_parameter():
    with pytest.raises(InputError, match=r"scale=\(low, high\)"):
        Recommender().learn("a", "x", 9)


@pytest.mark.parametrize("name", LIVE_FORECASTERS)
def test_correction_replaces_earlier_rating(name, train_recommender):
    plain, corrected = train_recommender(name, 500), train_recommender(name, 500)
    plain.learn("ada", "new", 1)
    for rating in [5] * 50 + [1]:
        corrected.learn("ada", "new", rating)
    assert corrected.get_user_ratings("ada") == {"new": 1}
    assert corrected.recommend("other", candidates="new")[0].support == 1
    tolerance = 0.1 if name == "kalman" else 1e-9
    for user, item in [("ada", "new"), ("other", "new"), ("ada", FRAME.movieId[0])]:
        expected = plain.predict(user, item).rating
        assert corrected.predict(user, item).rating == pytest.approx(expected, abs=tolerance)


def test_many_corrections_cost_one_retraining(sample):
    factory, instances = create_counting_factory()
    recommender = Recommender(factory)
    recommender.learn_many(sample[:500])
    for user, item in FRAME[["userId", "movieId"]][:20].to_numpy():
        recommender.learn(user, item, 2)
    recommender.remove_user(FRAME.userId[400])
    assert len(instances) == 1
    recommender.predict(1, 1)
    recommender.recommend(1)
    assert len(instances) == 2
    recommender.learn_many(sample[100:3000])
    recommender.predict(1, 1)
    assert len(instances) == 3


def test_removed_user_is_in_no_saved_array(sample, tmp_path):
    """Every forecaster is saved, and two models that differ in the removed ratings are compared."""
    replay(sample[:300], LIVE_FORECASTERS, regret=False, save=tmp_path / "model")
    archives = []
    for rating in (1.23456789, 4.56789123):
        recommender, file = Recommender.load(tmp_path / "model", "biases"), io.BytesIO()
        for item in FRAME.movieId[:5]:
            recommender.learn("secret-user", item, rating)
        recommender.save(tmp_path / "later")
        assert recommender.remove_user("secret-user") == 5
        recommender.save(tmp_path / "later")
        recommender.save(file)
        assert b"secret-user" not in file.getvalue()
        archives.append({k: v for k, v in read_arrays(file).items() if not k.startswith("ranker")})
    np.testing.assert_equal(*archives)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["later", "model"]


def test_removed_ratings_and_times_are_not_in_default_model_file(train_recommender):
    recommender, rating, time = train_recommender(), 4.3217651, 1_912_345_678.0
    for item in FRAME.movieId[:5]:
        recommender.learn("secret-user", item, rating, time)
    unit_rating = (rating - 3) / 2
    patterns = [
        dtype(value).tobytes()
        for value in (rating, unit_rating, time)
        for dtype in (np.float32, np.float64)
    ]

    def find_patterns():
        file = io.BytesIO()
        recommender.save(file)
        return [pattern for pattern in [b"secret", *patterns] if pattern in file.getvalue()]

    assert len(find_patterns()) >= 3
    recommender.remove_user("secret-user")
    assert find_patterns() == []


@pytest.mark.parametrize("name", ["kalman", "biases"])
def test_interrupted_batch_can_be_continued_or_repeated(name, sample):
    def raise_interrupt(stage, fraction):
        if fraction > 0.1:
            raise KeyboardInterrupt

    ratings = sample[:6000]
    expected = Recommender(name, scale=(1, 5)).learn_many(ratings)
    for is_repeated in (False, True):
        recommender = Recommender(name, scale=(1, 5))
        with pytest.raises(KeyboardInterrupt):
            recommender.learn_many(ratings, progress=raise_interrupt)
        assert 600 < len(recommender) < len(ratings)
        start = 0 if is_repeated else len(recommender)
        np.testing.assert_allclose(recommender.learn_many(ratings[start:]), expected[start:])
        assert len(recommender) == len(ratings)


def test_sigint_in_batch_needs_no_retraining(sample, monkeypatch):
    def observe_with_signal(chunk):
        os.kill(os.getpid(), signal.SIGINT)
        return Biases.observe(instances[0], chunk)

    factory, instances = create_counting_factory()
    recommender = Recommender(factory)
    monkeypatch.setattr(instances[0], "observe", observe_with_signal)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            recommender.learn_many(sample)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert 0 < len(recommender) == recommender.forecaster.rounds < len(sample)
    assert len(instances) == 1


def test_small_batch_reads_only_its_own_ids(sample):
    class CountingIds(list):
        read_count = 0

        def __getitem__(self, index):
            self.read_count += 1
            return super().__getitem__(index)

        def __iter__(self):
            raise AssertionError("all ids were read")

    recommender, user_ids = Recommender("mean"), CountingIds(sample.user_ids)
    recommender.learn_many(sample[:1000])
    recommender.learn_many(replace(sample[1000:1010], user_ids=user_ids))
    assert len(recommender) == 1010
    assert user_ids.read_count <= 20


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, "path"])
def test_batch_methods_accept_tables_and_paths(convert, tmp_path):
    frame, path = FRAME[:200], tmp_path / "ratings.csv"
    frame.to_csv(path, index=False)
    source = path if convert == "path" else convert(frame)
    expected, recommender = Recommender("biases"), Recommender("biases")
    np.testing.assert_array_equal(recommender.learn_many(source), expected.learn_many(frame))
    pd.testing.assert_frame_equal(recommender.predict_many(source), expected.predict_many(frame))
    recommender.learn_interactions(source)
    assert (len(recommender), recommender.count_ratings()) == (400, 200)


@pytest.mark.parametrize("convert", [np.asarray, lambda m: sparse.csr_array(np.nan_to_num(m))])
def test_batch_methods_accept_matrices(convert):
    recommender, matrix = Recommender("biases"), convert(np.array([[5, np.nan], [2, 3]]))
    recommender.learn_many(matrix)
    assert [recommender.get_user_ratings(user) for user in (0, 1)] == [{"0": 5}, {"0": 2, "1": 3}]
    assert len(recommender.predict_many(matrix)) == 3


def test_empty_batches_are_accepted(sample):
    recommender = Recommender()
    for empty in (FRAME[:0], sample[:0]):
        assert len(recommender.learn_many(empty)) == len(recommender.predict_many(empty)) == 0


def test_interactions_change_lists_and_no_prediction(train_recommender, reload_recommender):
    recommender = train_recommender()
    user, prediction = FRAME.userId[0], recommender.predict(FRAME.userId[0], 2)
    item = recommender.recommend(user)[0].item
    recommender.learn_interaction(user, item)
    recommender.learn_interactions(pd.DataFrame({"user": [user, "new"], "item": item}))
    recommender = reload_recommender(recommender)
    assert recommender.predict(user, 2) == prediction
    assert item not in [row.item for row in recommender.recommend(user)]
    assert recommender.get_user_ratings(user)[item] is None
    recommender.learn(user, item, 2)
    recommender.learn(user, item, 4)
    assert recommender.get_user_ratings(user)[item] == 4
    assert (len(recommender), recommender.count_ratings()) == (3004, 3001)


def test_correction_replaces_every_repeat_of_a_replayed_pair(tmp_path):
    ratings = synthetic.movielens_like(400, 20, 30)
    replay(ratings, "biases", regret=False, save=tmp_path / "model")
    recommender = Recommender.load(tmp_path / "model")
    pair_counts = pd.Series(zip(ratings.users, ratings.items, strict=True)).value_counts()
    (user, item), repeat_count = pair_counts.index[0], pair_counts.iloc[0]
    assert len(recommender) == 400
    assert repeat_count > 2
    recommender.learn(ratings.user_ids[user], ratings.item_ids[item], 1)
    recommender.save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert (len(model.history), model.file_ends) == (401 - repeat_count, (400 - repeat_count,))


def test_user_outside_a_replayed_slice_is_unknown(sample, tmp_path):
    ratings = sample[5000:5100]
    replay(ratings, "biases", regret=False, save=tmp_path / "model")
    recommender = Recommender.load(tmp_path / "model")
    absent_user = sample.user_ids[min(set(range(ratings.extent[0])) - set(ratings.users))]
    assert not recommender.knows_user(absent_user)
    assert (recommender.remove_user(absent_user), len(recommender)) == (0, 100)
