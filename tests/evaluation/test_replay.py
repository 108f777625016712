import threading
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import recsys
from recsys import InputError, Options, Rules, replay, resume
from recsys.evaluation import ReplayRunner, stretches
from recsys.forecasters.base import Guarantee
from recsys.forecasters.mean import Mean
from recsys.forecasters.tmd.forecaster import Tmd
from recsys.persistence import load_model
from recsys.ratings import synthetic

RATINGS = synthetic.low_rank(8, 9, 100)


class BoundedMean(Mean):
    def guarantee(self):
        return Guarantee("Test bound.", bound=5.0 * self.rounds, reference_bound=7.0)


class GlobalRandom(Mean):
    def _observe(self, chunk):
        return np.array([np.random.uniform(1, 5) for _ in chunk.values])  # noqa: NPY002


def solve_optimal_loss(result, start=0, stop=None):
    rounds, game = result.ratings[start:stop], result.game
    matrix = cp.Variable(game.shape)
    offsets = result.offset.predictions[start:stop]
    errors = matrix[rounds.users, rounds.items] + offsets - rounds.values
    loss = cp.norm1(errors) if game.loss == "absolute" else cp.sum_squares(errors)
    constraints = [cp.normNuc(matrix) <= game.radius * 2 * np.sqrt(8 * 9)]
    constraints += [cp.abs(matrix) <= 2] if game.box else []
    return cp.Problem(cp.Minimize(loss), constraints).solve(solver="CLARABEL")


def assert_contains(interval, value):
    assert interval[0] - 1e-4 <= value <= interval[1] + 1e-4
    assert interval[1] - interval[0] < 2


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("box", [False, True])
def test_regret_interval_contains_true_regret(loss, box):
    result = replay(RATINGS, "r2", Rules(loss=loss, box=box, radius=0.3))
    errors = np.abs(result.predictions["r2"] - RATINGS.values)
    total = np.sum(errors if loss == "absolute" else errors**2)
    score = result.scores["r2"]
    assert (score.loss, score.mae, score.rmse) == pytest.approx(
        (total, errors.mean(), np.sqrt(np.mean(errors**2)))
    )
    assert_contains(score.regret, total - solve_optimal_loss(result))
    assert result.regret_curve("r2")[-1] == pytest.approx(score.regret[0])


def test_prefix_shifting_and_interval_regret_contain_true_values():
    result = replay(RATINGS, "mean", Rules(radius=0.2))
    losses = result.compute_losses(result.runs["mean"])
    for prefix, stop in zip(stretches.prefix_regrets(result, 2), (50, 100), strict=True):
        expected = losses[:stop].sum() - solve_optimal_loss(result, 0, stop)
        assert_contains(prefix.regret["mean"], expected)
    halves = solve_optimal_loss(result, 0, 50) + solve_optimal_loss(result, 50)
    assert_contains(stretches.shifting_regret(result, 2).regret["mean"], losses.sum() - halves)
    window = stretches.interval_regret(result, 21, 70)
    assert_contains(window.regret["mean"], losses[20:70].sum() - solve_optimal_loss(result, 20, 70))
    with pytest.raises(InputError, match="1 to 100"):
        stretches.interval_regret(result, 50, 101)


def test_prefix_regrets_carry_bound_of_each_checkpoint():
    result = replay(RATINGS, [BoundedMean, "mean"], checkpoints=[25, 50, 75])
    bounds = [prefix.bound for prefix in stretches.prefix_regrets(result, 4)]
    assert bounds == [{"BoundedMean": 5.0 * stop} for stop in (25, 50, 75, 100)]
    assert stretches.interval_regret(result, 26, 50).bound == {}


def test_limit_keeps_game_of_whole_stream():
    whole, part = replay(RATINGS, "r2"), replay(RATINGS, "r2", limit=60)
    assert part.game == whole.game
    np.testing.assert_array_equal(part.predictions["r2"], whole.predictions["r2"][:60])


def test_binary_game_plays_signs():
    result = replay(RATINGS, "mean", Rules(binary=True), regret=False)
    np.testing.assert_array_equal(result.ratings.values, np.where(RATINGS.values > 3, 1, -1))


def test_bound_above_largest_possible_regret_is_vacuous():
    score = replay(RATINGS, BoundedMean, regret=False).scores["BoundedMean"]
    assert (score.bound, score.vacuous, score.reference_bound) == (500, ("bound",), 7)
    squared = replay(RATINGS, BoundedMean, Rules(loss="squared"), regret=False)
    assert squared.scores["BoundedMean"].vacuous == ()


def test_names_classes_and_factories_can_be_mixed():
    forecasters = ["tmd:step=0.1", partial(Tmd, step=0.1), "tmd"]
    result = replay(RATINGS, forecasters, Rules(offset="none"), regret=False)
    by_name, by_factory, default = result.predictions.values()
    np.testing.assert_array_equal(by_name, by_factory)
    assert (by_name != default).any()


def test_callbacks_run_on_calling_thread_at_each_checkpoint():
    calls, threads = [], set()

    def record_checkpoint(label, forecaster, predictions):
        calls.append((label, forecaster.rounds, len(predictions)))
        threads.add(threading.current_thread())

    replay(
        RATINGS,
        {"first": Mean, "second": "biases"},
        jobs=3,
        checkpoints=[30, 0, 500],
        at_checkpoint=record_checkpoint,
        progress=lambda *_: threads.add(threading.current_thread()),
    )
    assert calls == [(label, n, n) for n in (0, 30, 100) for label in ("first", "second")]
    assert threads == {threading.current_thread()}


def test_results_do_not_depend_on_threads_or_checkpoints():
    ratings = synthetic.movielens_like(3000, 60, 80)
    serial = replay(ratings, jobs=1)
    *prefixes, stepped = ReplayRunner.from_ratings(ratings, jobs=5).run(iter([7, 1500]))
    assert [len(prefix.predictions["r2"]) for prefix in prefixes] == [7, 1500, 3000]
    for result in (replay(ratings, jobs=5), stepped):
        assert list(result.runs) == list(serial.runs)
        np.testing.assert_equal(result.predictions, serial.predictions)
        assert result.scores["r2"].regret == serial.scores["r2"].regret


def test_user_classes_that_share_state_are_reproducible():
    results = []
    for jobs in (1, 3):
        np.random.seed(0)  # noqa: NPY002
        forecasters = {"first": GlobalRandom, "second": GlobalRandom, "third": "mean"}
        results.append(
            replay(synthetic.low_rank(99, 99, 9000), forecasters, regret=False, jobs=jobs)
        )
    np.testing.assert_equal(results[0].predictions, results[1].predictions)


def test_error_in_progress_or_forecaster_stops_all_threads():
    class Failing(Mean):
        def _observe(self, chunk):
            raise ZeroDivisionError

    threads_before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        replay(RATINGS, [Failing, "tmd"], jobs=3)
    with pytest.raises(ZeroDivisionError):
        replay(RATINGS, jobs=3, progress=lambda *_: 1 / 0)
    new_threads = set(threading.enumerate()) - threads_before
    assert not [thread for thread in new_threads if thread.name.startswith("ThreadPool")]


def test_resumed_run_shows_no_bound_of_whole_game(tmp_path):
    first = replay(RATINGS, "tmd", Rules(offset="none"), limit=50, save=tmp_path / "model")
    assert first.scores["tmd"].bound > 0
    score = resume(tmp_path / "model", RATINGS).scores["tmd"]
    assert score.bound is score.expected_bound is score.reference_bound is None
    assert "resumed" in score.guarantee


def test_unrated_events_are_saved_but_not_played(tmp_path):
    values = np.where(np.arange(100) % 3 == 0, np.nan, RATINGS.values)
    events = replace(RATINGS, values=values)
    result = replay(events, "biases", save=tmp_path / "model")
    expected = replay(events.select_rated(), "biases")
    assert result.scores["biases"].regret == expected.scores["biases"].regret
    assert (result.to_dict()["data"]["unrated_events"], result.ranking) == (34, {})
    assert len(load_model(tmp_path / "model").history) == 100


def test_stream_without_ratings_reports_prequential_ranking():
    result = replay(replace(RATINGS, values=np.full(100, np.nan)))
    assert set(result.ranking) == {"recommender", "popularity"}
    assert 0 < result.to_dict()["prequential_ranking"]["popularity"]["ndcg"] < 1


def test_result_has_frame_notebook_form_and_provenance():
    frame = pd.DataFrame({"user": RATINGS.users, "item": RATINGS.items, "rating": RATINGS.values})
    result = replay(frame, {"<b>mine</b>": Mean}, options=Options(seed=1))
    row, score = result.to_frame().loc["<b>mine</b>"], result.scores["<b>mine</b>"]
    assert (row.rmse, row.regret_low, row.regret_high) == (score.rmse, *score.regret)
    assert "&lt;b&gt;mine" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    report = result.to_dict()
    assert report["version"] == recsys.__version__
    assert report["data_hash"] == replay(frame, "biases", regret=False).to_dict()["data_hash"]
    frame.loc[50, "rating"] = 2.5
    assert report["data_hash"] != replay(frame, "biases", regret=False).to_dict()["data_hash"]
