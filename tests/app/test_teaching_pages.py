"""The Inside R² and Changing tastes pages."""

import numpy as np
import pytest
from recsys.app.computations.tastes import FIXED_SHARE_LABEL, NO_SHARE_LABEL

from recsys.evaluation.replay_runner import replay
from recsys.settings import Options


def test_inside_shows_the_rounds_that_a_replay_plays(open_tab):
    tab = open_tab("inside", inside_side=4, inside_playouts=2)
    ratings, rounds = tab.result.ratings, tab.result.rounds
    options = Options(oracle="cvxpy", playouts=2)
    expected = replay(ratings, "r2", tab.result.game.rules, options, regret=False).predictions["r2"]
    assert [each.prediction for each in rounds] == pytest.approx(expected, abs=0.01)
    for index, opened in enumerate(rounds[:-1]):
        label = rounds[index + 1].labels[ratings.users[index], ratings.items[index]]
        assert label == opened.rounding.label

        # The captions' formulas, with the squared loss's slope 2(p − y) and ρ = 4.
        prediction = np.clip(opened.average, -1, 1)
        slope = 2 * (prediction - ratings.scale.to_unit(ratings.values)[index])
        caption = tab.get_markup("coin", index + 1).get_texts("caption")[0]
        assert f"ρ = 4, which gives {(1 - slope / 4) / 2:.2f}." in caption
    votes = tab.get_blocks(3, playout="2")["average"]["chart"]["series"]
    assert votes[0]["y"] == [rounds[2].playouts[1].half_difference]


def test_fixed_share_wins_at_the_defaults_and_stays_under_its_drawn_bound(open_tab):
    tab = open_tab("tastes")
    shared, plain = (tab.result.scores[label] for label in (FIXED_SHARE_LABEL, NO_SHARE_LABEL))
    assert shared.regret[1] < plain.regret[0]
    assert plain.bound is None
    regret, bound = (series["y"] for series in tab.get_series("bound").values())
    assert (regret[-1], bound[-1]) == pytest.approx((shared.regret[0], shared.bound))
    assert (np.array(regret) < bound).all()
    assert list(tab.get_series("weights").values())[-1]["y"] == pytest.approx([1] * 200)


def test_without_switches_plain_descent_has_a_bound(open_tab):
    tab = open_tab("tastes", tastes_switches=0, tastes_segment=100, tastes_side=4)
    assert tab.result.scores[NO_SHARE_LABEL].bound > 0
