import re
from dataclasses import replace

import numpy as np
import pytest

from recsys._utils.option_names import format_command_option, use_option_style
from recsys.errors import InputError
from recsys.forecasters.minimax import MatrixMinimax
from recsys.forecasters.r2.playout_cost import validate_playout_cost
from recsys.forecasters.r2_playout import PlayoutR2
from recsys.game import Game
from recsys.oracles.base import Pair
from recsys.oracles.native_box import NativeBox
from recsys.playout.complexity import exact_rademacher
from recsys.ratings.scale import UNIT_SCALE
from recsys.ratings.synthetic import STARS, build_ratings, low_rank
from recsys.settings import Options, Rules

NATIVE = Options(oracle="native", playouts=2)
PAPER_RULES = Rules(box=True, offset="none")
BINARY_RULES = replace(PAPER_RULES, binary=True, radius=1.0)
SMALL_RATINGS = low_rank(5, 6, 24)


def train_forecaster(
    ratings, rules=PAPER_RULES, options=NATIVE, forecaster_class=PlayoutR2, **changes
):
    game = replace(Game.of(ratings, rules), **changes)
    forecaster = forecaster_class(game, options)
    forecaster.observe(game.transform_ratings(ratings))
    return forecaster


def generate_rank_one_ratings(side):
    generator = np.random.default_rng(0)
    matrix = np.outer(*generator.choice([-1.0, 1.0], (2, side)))
    rows, columns = np.divmod(generator.permutation(matrix.size), side)
    return build_ratings("rank playout", rows, columns, matrix[rows, columns], UNIT_SCALE)


@pytest.mark.parametrize("box", [True, False])
def test_native_and_cvxpy_oracles_agree_for_one_seed(box):
    game = Game.of(SMALL_RATINGS, Rules(box=box, loss="squared"))
    native, reference = PlayoutR2(game, NATIVE), PlayoutR2(game, replace(NATIVE, oracle="cvxpy"))
    native_playouts, reference_playouts = (
        forecaster.open_round(0, 0).playouts for forecaster in (native, reference)
    )
    np.testing.assert_array_equal(
        [playout.signs for playout in native_playouts],
        [playout.signs for playout in reference_playouts],
    )
    np.testing.assert_allclose(
        native.observe(SMALL_RATINGS), reference.observe(SMALL_RATINGS), atol=0.021
    )


@pytest.mark.parametrize("oracle", ["native", "cvxpy"])
def test_open_round_matches_observe(oracle):
    game = Game.of(SMALL_RATINGS, Rules(box=True, loss="squared"))
    forecaster = PlayoutR2(game, replace(NATIVE, oracle=oracle))
    for user, item, rating in zip(
        SMALL_RATINGS.users[:10], SMALL_RATINGS.items, SMALL_RATINGS.values, strict=False
    ):
        initial_state = forecaster.state()
        round_values = forecaster.open_round(user, item, rating)
        np.testing.assert_equal(forecaster.state(), initial_state)
        for playout in round_values.playouts:
            labels = round_values.labels + playout.signs
            assert np.flatnonzero(np.abs(labels) != 1).tolist() == [user * 6 + item]
            for labels[user, item], solution in ((1, playout.plus), (-1, playout.minus)):
                assert np.vdot(labels, solution.expert) == pytest.approx(solution.value, abs=0.011)
        assert round_values.average == pytest.approx(
            np.mean([p.half_difference for p in round_values.playouts])
        )
        assert round_values.rounding.probability == pytest.approx(
            0.5 + (rating - round_values.prediction) / 8
        )
        assert forecaster.observe_one(user, item, rating) == round_values.prediction
        assert forecaster.player.labels[user, item] == round_values.rounding.label


def test_transductive_playout_covers_only_remaining_cells():
    forecaster = PlayoutR2(Game.of(SMALL_RATINGS, Rules(transductive=True)), NATIVE)
    forecaster.observe(SMALL_RATINGS[:10])
    round_values = forecaster.open_round(SMALL_RATINGS.users[10], SMALL_RATINGS.items[10])
    expected = np.zeros(SMALL_RATINGS.shape)
    expected[SMALL_RATINGS.users[11:], SMALL_RATINGS.items[11:]] = 1
    np.testing.assert_array_equal(np.abs(round_values.playouts[0].signs), expected)
    assert round_values.rounding is None


def test_transductive_game_has_lower_bound():
    ratings = low_rank(10, 10, 25)
    inductive, transductive = (
        train_forecaster(ratings, replace(PAPER_RULES, transductive=is_transductive))
        for is_transductive in (False, True)
    )
    assert transductive.complexity.value < 0.7 * inductive.complexity.value
    assert transductive.guarantee().expected_bound < inductive.guarantee().expected_bound


@pytest.mark.parametrize("forecaster_class", [PlayoutR2, MatrixMinimax])
def test_theorem_5_regret_is_close_to_complexity(forecaster_class):
    ratings = generate_rank_one_ratings(16)
    forecaster = forecaster_class(Game.of(ratings, BINARY_RULES), replace(NATIVE, playouts=4))
    regret = np.abs(forecaster.observe(ratings) - ratings.values).sum()
    guarantee = forecaster.guarantee()
    assert regret == pytest.approx(forecaster.complexity.value, rel=0.1)
    assert forecaster.complexity.value < guarantee.expected_bound < 1.1 * 2 * 16**1.5
    assert regret < guarantee.bound
    assert (guarantee.bound < len(ratings)) == (forecaster_class is MatrixMinimax)


@pytest.mark.parametrize(("loss", "factor"), [("absolute", 2), ("squared", 4 * 2**2)])
def test_bounds_match_formulas_in_rating_units(loss, factor):
    guarantee = train_forecaster(
        low_rank(2, 4, 8), replace(PAPER_RULES, loss=loss, radius=0.9)
    ).guarantee()
    complexity = exact_rademacher(NativeBox((2, 4), 0.9 * np.sqrt(8)))
    sampling_cost = 8 / np.sqrt(2)
    assert complexity < guarantee.expected_bound / factor - sampling_cost < complexity + 0.8
    excess = (np.sqrt(8 / 2) + 2) * np.sqrt(16 * np.log(16 / 0.049))
    difference = guarantee.bound - guarantee.expected_bound
    assert difference == pytest.approx(factor * (excess - sampling_cost))


@pytest.mark.parametrize("box", [True, False])
def test_bounds_include_sampling_noise_or_are_omitted(box):
    """Nine ratings in ten equal the offset, so nearly all regret is sampling noise."""
    side, generator = 20, np.random.default_rng(0)
    rows, columns = np.divmod(generator.permutation(side**2), side)
    values = generator.choice([1.0, 3.0, 5.0], side**2, p=[0.05, 0.9, 0.05])
    ratings = build_ratings("threes", rows, columns, values, STARS)
    game = Game.of(ratings, replace(PAPER_RULES, box=box))
    forecaster = PlayoutR2(game, replace(NATIVE, playouts=1))
    loss = np.abs(forecaster.observe(ratings) - values).sum()
    guarantee = forecaster.guarantee()
    if box:
        assert loss < guarantee.expected_bound < guarantee.bound
    else:
        assert guarantee.expected_bound is guarantee.bound is None
        assert "box=True" in guarantee.note


def test_bounds_include_solver_error(monkeypatch):
    exact_guarantee = train_forecaster(SMALL_RATINGS, BINARY_RULES).guarantee()
    monkeypatch.setattr(Pair, "error", 0.5)
    guarantee = train_forecaster(SMALL_RATINGS, BINARY_RULES).guarantee()
    for name in ("expected_bound", "bound"):
        increase = getattr(guarantee, name) - getattr(exact_guarantee, name)
        assert 0.49 * len(SMALL_RATINGS) <= increase <= 0.5 * len(SMALL_RATINGS) + 1e-9


@pytest.mark.parametrize(
    ("ratings", "changes", "message"),
    [
        (low_rank(3, 3, 10), {}, "more than once"),
        (SMALL_RATINGS, {"growing": True}, "grows"),
        (SMALL_RATINGS, {"shape": (4, 6)}, "grows"),
        (
            SMALL_RATINGS,
            {"cells": (SMALL_RATINGS.users[1:], SMALL_RATINGS.items[1:])},
            "known in advance",
        ),
    ],
)
def test_bounds_are_none_if_assumptions_fail(ratings, changes, message):
    guarantee = train_forecaster(ratings, **changes).guarantee()
    assert (guarantee.expected_bound, guarantee.bound) == (None, None)
    assert message in guarantee.note


@pytest.mark.parametrize(
    "change", [{"binary": False}, {"box": False}, {"offset": "mean"}, {"loss": "squared"}], ids=str
)
def test_minimax_error_names_required_rules(change):
    with pytest.raises(InputError, match="binary=True box=True offset='none'"):
        MatrixMinimax(Game.of(SMALL_RATINGS, replace(BINARY_RULES, **change)))


def test_minimax_method_names_native_oracle():
    assert (
        "native oracle"
        in train_forecaster(SMALL_RATINGS, BINARY_RULES, Options(), MatrixMinimax).method
    )


@pytest.mark.parametrize("oracle", ["native", "cvxpy"])
@pytest.mark.parametrize("box", [True, False])
class TestCostLimits:
    def test_small_games_are_accepted(self, oracle, box):
        for shape, round_count, playouts in (((12, 12), 144, 4), ((50, 50), 50, 1)):
            game = Game(shape=shape, scale=STARS, box=box, radius=1.0)
            assert (
                validate_playout_cost(game, Options(oracle=oracle, playouts=playouts), round_count)
                is None
            )

    @pytest.mark.parametrize(
        ("shape", "round_count"),
        [((943, 1682), 10**5), ((3, 10**5), 10**5), ((30, 30), 10**7)],
        ids=str,
    )
    def test_suggested_settings_are_accepted(self, oracle, box, shape, round_count):
        game, options = Game(shape=shape, scale=STARS, box=box), Options(oracle=oracle)
        with (
            use_option_style(format_command_option),
            pytest.raises(InputError, match=r"--top \d+x\d+") as error_info,
        ):
            validate_playout_cost(game, options, round_count)
        for suggestion in str(error_info.value).split(" or "):
            top, limit = (
                re.search(r"--top (\d+)x(\d+)", suggestion),
                re.search(r"--limit (\d+)", suggestion),
            )
            sliced = replace(game, shape=(int(top[1]), int(top[2]))) if top else game
            count = int(limit[1]) if limit else sliced.shape[0] * sliced.shape[1]
            validate_playout_cost(sliced, options, count)

    def test_constructor_rejects_huge_shape(self, oracle, box):
        with pytest.raises(InputError, match="too large"):
            PlayoutR2(Game(shape=(162_000, 59_000), scale=STARS, box=box), Options(oracle=oracle))


def test_excessive_growth_is_rejected_without_learning():
    forecaster = train_forecaster(SMALL_RATINGS, Rules())
    initial_state = forecaster.state()
    with pytest.raises(InputError, match="too large"):
        forecaster.observe_one(50_000, 50_000, 3.0)
    np.testing.assert_equal(forecaster.state(), initial_state)
