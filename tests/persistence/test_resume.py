"""Resuming a saved model, and the detection of ratings that it has already learned."""

from dataclasses import replace

import numpy as np
import pytest

from recsys import InputError, Options, Recommender, Rules, replay, resume
from recsys.forecasters.registry import FORECASTERS
from recsys.persistence import continuation, load_model
from recsys.ratings import synthetic
from recsys.ratings.slices import renumber_ids

# Over half of these ratings repeat a pair. The pairs of `DISTINCT` are distinct.
TIMED = synthetic.movielens_like(3000, 60, 80)
UNTIMED = replace(TIMED, times=None)
DISTINCT = replace(synthetic.low_rank(60, 80, 3000), times=1.6e9 + np.arange(3000.0))
TINY = synthetic.low_rank(4, 4, 15)
PLAYOUT_OPTIONS = Options(oracle="native", playouts=2)
GAMES = {name: (name, TIMED[:900], None, None) for name in FORECASTERS} | {
    "minimax": ("minimax", TINY, Rules(binary=True, box=True, offset="none"), None),
    "r2 with playouts": ("r2", TINY, Rules(loss="squared"), PLAYOUT_OPTIONS),
    "transductive": ("r2", TINY[:12], Rules(transductive=True), PLAYOUT_OPTIONS),
    "exact tmd": ("tmd", TINY, None, None),
}


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.npz"


def remove_times(ratings):
    return replace(ratings, times=None)


def edit_row(ratings):
    values = ratings.values.copy()
    values[7] = 1 if values[7] > 1 else 2
    return replace(ratings, values=values)


def count_new_rounds(model_path, learned, offered):
    replay(learned, "mean", regret=False, save=model_path)
    return len(resume(model_path, renumber_ids(offered), regret=False).ratings)


@pytest.mark.parametrize("game", GAMES)
def test_resumed_runs_equal_one_run(game, model_path):
    name, ratings, rules, options = GAMES[game]
    whole = replay(ratings, name, rules, options, regret=False)
    third = len(ratings) // 3
    parts = [
        replay(ratings, name, rules, options, limit=third, regret=False, save=model_path),
        resume(model_path, ratings, limit=2 * third, regret=False, save=model_path),
        resume(model_path, ratings, regret=False),
    ]
    predictions = np.concatenate([part.predictions[name] for part in parts])
    np.testing.assert_allclose(predictions, whole.predictions[name], rtol=0, atol=1e-9)
    offsets = np.concatenate([part.offset.predictions for part in parts])
    np.testing.assert_allclose(offsets, whole.offset.predictions, rtol=0, atol=1e-9)
    assert parts[-1].scores[name].expected_bound is None


def test_resumed_model_lists_like_a_live_recommender(model_path):
    replay(DISTINCT, "kalman", limit=1000, regret=False, save=model_path)
    resume(model_path, DISTINCT, limit=2000, regret=False, save=model_path)
    live = Recommender(scale=DISTINCT.scale)
    live.learn_many(DISTINCT[:2000])
    assert Recommender.load(model_path).recommend(3) == live.recommend(3)


@pytest.mark.parametrize("ratings", [TIMED, UNTIMED], ids=["timed", "untimed"])
def test_file_of_new_ratings_is_learned_whole_and_only_once(ratings, model_path):
    first, second = renumber_ids(ratings[:400]), renumber_ids(ratings[400:])
    replay(first, sorted(set(FORECASTERS) - {"minimax"}), regret=False, save=model_path)
    result = resume(model_path, second, regret=False, save=model_path)
    assert (len(result.ratings), result.game.shape) == (len(second), ratings.shape)
    history = load_model(model_path).history
    assert list(history.user_ids) == list(ratings.user_ids)
    np.testing.assert_array_equal(history.items, ratings.items)
    for repeated in (first, second, ratings):
        assert resume(model_path, repeated).skipped == len(repeated)


@pytest.mark.parametrize("ratings", [TIMED, DISTINCT], ids=["repeats", "distinct"])
@pytest.mark.parametrize(
    ("is_model_timed", "change", "edited_count"),
    [
        pytest.param(True, lambda r: r[::-1], 0, id="timed, reversed"),
        pytest.param(False, lambda r: remove_times(r)[::-1], 0, id="reversed"),
        pytest.param(True, edit_row, 1, id="timed, row edited"),
        pytest.param(False, lambda r: edit_row(remove_times(r)), 1, id="row edited"),
        pytest.param(False, lambda r: remove_times(r)[np.arange(len(r)) != 7], 0, id="row deleted"),
        pytest.param(False, lambda r: r, 0, id="times added"),
        pytest.param(True, remove_times, 0, id="times removed"),
        pytest.param(True, lambda r: replace(r, times=r.times + 3600), 0, id="one hour later"),
        pytest.param(True, lambda r: replace(r, times=r.times - 3600), 0, id="one hour earlier"),
        pytest.param(
            True, lambda r: replace(r, times=r.times // 86400 * 86400), 0, id="dates only"
        ),
    ],
)
def test_changed_copy_is_not_learned_twice(
    ratings, is_model_timed, change, edited_count, model_path
):
    learned = (ratings if is_model_timed else remove_times(ratings))[:1000]
    new_count = count_new_rounds(model_path, learned, change(ratings[:1100]))
    # Among repeats without times, a new row can be taken for the one that was edited or deleted.
    assert 0 <= 100 + edited_count - new_count <= (ratings is TIMED)


def test_untimed_window_that_overlaps_history_gives_its_new_rows(model_path):
    ratings = remove_times(DISTINCT)
    assert count_new_rounds(model_path, ratings[:1000], ratings[900:1500]) == 500


@pytest.mark.parametrize("offered", [UNTIMED[995:1010], UNTIMED[1000:1500]], ids=["few", "many"])
def test_untimed_ratings_that_match_by_chance_are_new(offered, model_path):
    assert count_new_rounds(model_path, UNTIMED[:1000], offered) == len(offered)


def test_equal_ratings_at_a_later_date_are_new(model_path):
    next_week = replace(DISTINCT, times=DISTINCT.times + 7 * 86400)
    assert count_new_rounds(model_path, DISTINCT, next_week) == len(DISTINCT)


def test_hashing_cost_does_not_grow_with_the_number_of_saves(model_path, monkeypatch):
    replay(UNTIMED, "mean", limit=1000, regret=False, save=model_path)
    model, hash_columns, row_counts = load_model(model_path), continuation._hash_columns, []

    def count_hashed_rows(*columns):
        row_counts[-1] += len(columns[0])
        return hash_columns(*columns)

    monkeypatch.setattr(continuation, "_hash_columns", count_hashed_rows)
    for file_ends in ((1000,), tuple(range(10, 1001, 10))):
        row_counts.append(0)
        history = continuation.extend_history(replace(model, file_ends=file_ends), UNTIMED)
        assert len(history) == len(UNTIMED)
    assert 0 < row_counts[0] == row_counts[1]


def test_rating_outside_scale_is_rejected_and_model_is_kept(model_path):
    replay(TINY, "biases", regret=False, save=model_path)
    content = model_path.read_bytes()
    with pytest.raises(InputError, match="scale"):
        resume(model_path, replace(TINY, values=TINY.values + 5), save=model_path)
    assert model_path.read_bytes() == content


def test_recommender_updates_every_saved_forecaster(model_path):
    whole = replay(DISTINCT, ["r2", "kalman"], regret=False)
    replay(DISTINCT, ["r2", "kalman"], limit=1000, regret=False, save=model_path)
    recommender = Recommender.load(model_path)
    for start in (1000, 1500):
        recommender.learn_many(DISTINCT[start : start + 500])
        recommender.save(model_path)
    for name, predictions in resume(model_path, DISTINCT, regret=False).predictions.items():
        np.testing.assert_allclose(predictions, whole.predictions[name][2000:], atol=1e-9)


def test_resume_keeps_indices_after_removals_and_added_items(model_path):
    recommender = Recommender("biases", scale=DISTINCT.scale)
    recommender.add_items(["unrated"])
    recommender.learn_many(DISTINCT[:1000])
    recommender.learn_interaction("visitor", "unrated")
    recommender.remove_user(DISTINCT.user_ids[0])
    recommender.save(model_path)
    result = resume(model_path, DISTINCT[1000:], regret=False, save=model_path)
    np.testing.assert_allclose(
        result.predictions["biases"], recommender.learn_many(DISTINCT[1000:])
    )
    assert Recommender.load(model_path).recommend(3) == recommender.recommend(3)


def test_resume_recognises_ids_that_were_saved_as_floats(tmp_path):
    """Release 0.1 kept the id "3.0", which the reader now gives as "3"."""
    ratings = synthetic.low_rank(6, 6, 30)
    saved = replace(ratings, user_ids=[f"{user}.0" for user in ratings.user_ids])
    replay(saved, "mean", regret=False, limit=20, save=tmp_path / "model")
    result = resume(tmp_path / "model", ratings, regret=False)
    assert (result.skipped, len(result.ratings)) == (20, 10)
