"""The forecaster contract as executable checks, for built-in and user-defined classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from recsys._utils.arrays import FloatArray
from recsys.errors import InputError
from recsys.forecasters.base import Forecaster
from recsys.forecasters.registry import ForecasterLike, make_forecaster, resolve_spec
from recsys.game import Game
from recsys.ratings.scale import Scale
from recsys.ratings.table import Rounds
from recsys.settings import Options

_UNUSUAL_SCALES = (Scale(-10, 10), Scale(0, 1e-3), Scale(1e6, 1e6 + 100))


@dataclass(frozen=True)
class ContractCase:
    """A forecaster and the synthetic game on which it is checked.

    Attributes:
        forecaster: A name, class or factory.
        game: The game. Use a small shape for an expensive forecaster.
        options: The forecaster's options.
        round_count: The length of the stream.
        tolerance: The largest difference between predictions that count as equal.
    """

    forecaster: ForecasterLike
    game: Game = field(default_factory=lambda: Game(shape=(70, 90), scale=Scale(1.0, 5.0)))
    options: Options = field(default_factory=Options)
    round_count: int = 1500
    tolerance: float = 1e-7

    def create_forecaster(self, **game_changes: object) -> Forecaster:
        """Return a new forecaster, with the given fields of the game replaced."""
        game = replace(self.game, **game_changes)  # type: ignore[arg-type]
        return make_forecaster(self.forecaster, game, self.options)

    def generate_stream(self) -> Rounds:
        """Return seeded, timed ratings from a noisy rank-one matrix."""
        generator, count = np.random.default_rng(7), self.round_count
        users, items = (generator.integers(size, size=count) for size in self.game.shape)
        user_factors, item_factors = (generator.normal(size=size) for size in self.game.shape)
        entries = 0.6 * user_factors[users] * item_factors[items]
        unit_values = np.clip(entries + generator.normal(0.1, 0.2, count), -1, 1)
        values = self.game.scale.from_unit(
            np.sign(unit_values) if self.game.binary else unit_values
        )
        times = 1e9 + np.cumsum(generator.exponential(600, count))
        return Rounds(users.astype(np.int32), items.astype(np.int32), values, times)

    def assert_equal(self, actual: ArrayLike, expected: ArrayLike, requirement: str) -> None:
        """Raise `AssertionError` with `requirement` unless the predictions are equal."""
        difference = np.abs(np.subtract(actual, expected)).max()
        _require(difference <= self.tolerance, f"{requirement}; they differ by {difference:g}")


def check_no_look_ahead(case: ContractCase) -> None:
    """Check that a prediction depends on earlier ratings, and not on its own or later ones."""
    stream, index = case.generate_stream(), case.round_count // 2
    mirrored = stream.values.copy()
    mirrored[index:] = 2 * case.game.scale.middle - mirrored[index:]
    original = case.create_forecaster().observe(stream)
    altered = case.create_forecaster().observe(replace(stream, values=mirrored))
    requirement = "predictions must not depend on their own or later ratings"
    case.assert_equal(altered[: index + 1], original[: index + 1], requirement)
    difference = np.abs(original - altered).max()
    _require(difference > case.tolerance, "predictions must depend on earlier ratings")


def check_predict_matches_observe(case: ContractCase) -> None:
    """Check that `predict` returns the next prediction of `observe`, and changes no state."""
    stream, forecaster = case.generate_stream(), case.create_forecaster()
    for index in np.unique(np.linspace(0, case.round_count - 1, 6).astype(int)):
        forecaster.observe(stream[forecaster.rounds : index])
        state, cell = forecaster.state(), stream[index : index + 1]
        expected = forecaster.predict(cell.users, cell.items, cell.times)
        single = forecaster.predict_one(cell.users.item(), cell.items.item(), cell.times_or_nan[0])
        forecaster.predict([0, 1], [1, 0])
        np.testing.assert_equal(forecaster.state(), state, "predict must not change the state")
        case.assert_equal(single[0], expected, "predict_one must match predict")
        case.assert_equal(forecaster.observe(cell), expected, "observe must match predict")


def check_chunking(case: ContractCase, boundaries: Sequence[int] | None = None) -> None:
    """Check that splitting the stream at `boundaries` (default: random) changes nothing."""
    stream, forecaster = case.generate_stream(), case.create_forecaster()
    if boundaries is None:
        boundaries = np.random.default_rng(1).integers(case.round_count, size=9).tolist()
    spans = pairwise([0, *sorted(boundaries), case.round_count])
    chunked = np.concatenate([forecaster.observe(stream[start:stop]) for start, stop in spans])
    expected = case.create_forecaster().observe(stream)
    case.assert_equal(chunked, expected, "predictions must not depend on the chunks")


def check_observe_one(case: ContractCase) -> None:
    """Check that `observe_one` in a loop matches `observe`."""
    stream, forecaster = case.generate_stream(), case.create_forecaster()
    columns = (stream.users, stream.items, stream.values, stream.times_or_nan)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    predictions = [forecaster.observe_one(*row) for row in rows]
    expected = case.create_forecaster().observe(stream)
    case.assert_equal(predictions, expected, "observe_one must match observe")


def check_seed(case: ContractCase) -> None:
    """Check that a run is reproducible, and ignores the seed unless it declares `uses_seed`."""
    stream = case.generate_stream()
    uses_seed = resolve_spec(case.forecaster).get_capabilities(case.options).uses_seed
    options = replace(case.options, seed=case.options.seed + (not uses_seed))
    first, second = (each.create_forecaster() for each in (case, replace(case, options=options)))
    requirement = "runs with one seed" if uses_seed else "with uses_seed=False, all runs"
    case.assert_equal(second.observe(stream), first.observe(stream), f"{requirement} must match")


def check_restore(case: ContractCase) -> None:
    """Check that a restored `state()` continues as one run, in a new or a used forecaster."""
    stream, index = case.generate_stream(), case.round_count // 3
    original = case.create_forecaster()
    original.observe(stream[:index])
    state = original.state()
    is_numeric = all(array.dtype.kind in "biuf" for array in state.values())
    _require(is_numeric, "state() must contain only numeric arrays")
    expected = original.observe(stream[index:])
    for forecaster in (case.create_forecaster(), original):
        forecaster.restore(state)
        requirement = "a restored run must match the original: is every attribute in `stored`?"
        case.assert_equal(forecaster.observe(stream[index:]), expected, requirement)


def check_invalid_input(case: ContractCase) -> None:
    """Check that a NaN rating or a negative index raises `InputError` and changes no state."""
    forecaster = case.create_forecaster()
    forecaster.observe(case.generate_stream()[:5])
    state = forecaster.state()
    for row in ((0, 0, np.nan), (0, 0, np.inf), (-1, 0, case.game.scale.high)):
        np.testing.assert_raises(InputError, forecaster.observe_one, *row)
    np.testing.assert_equal(forecaster.state(), state, "invalid input must not change the state")


def check_scales(case: ContractCase) -> None:
    """Check that the error relative to the scale is about the same on unusual scales."""
    timed = case.generate_stream()
    for stream in (timed, replace(timed, times=None)):
        expected = _measure_error(case.create_forecaster(), stream)
        unit_values = case.game.scale.to_unit(stream.values)
        for scale in () if case.game.binary else _UNUSUAL_SCALES:
            rescaled = replace(stream, values=scale.from_unit(unit_values))
            error = _measure_error(case.create_forecaster(scale=scale), rescaled)
            _require(
                abs(error - expected) <= 0.05 * expected + case.tolerance,
                f"expected a relative RMSE near {expected:g} on the scale {scale}; got {error:g}",
            )


def check_degenerate_shapes(case: ContractCase) -> None:
    """Check that with one user or one item, higher ratings give higher predictions."""
    scale = case.game.scale
    for shape in ((1, 1), (1, 6), (6, 1)):
        narrow_case = replace(case, game=replace(case.game, shape=shape))
        stream = narrow_case.generate_stream()
        low, high = (
            _observe_on_scale(
                narrow_case.create_forecaster(), replace(stream, values=np.full(len(stream), value))
            ).mean()
            for value in (scale.low, scale.high)
        )
        _require(low < high, f"constant ratings were not learned at shape {shape}")


def check_growing_shape(case: ContractCase) -> None:
    """Check that indices beyond the game's shape are predicted, learned and restored."""
    stream, index = case.generate_stream(), case.round_count // 2
    whole, first, second = (case.create_forecaster(shape=(2, 2)) for _ in range(3))
    _require_on_scale(whole.predict([2, 0], [0, 2]), case.game.scale)
    expected = _observe_on_scale(whole, stream)
    first.observe(stream[:index])
    second.restore(first.state())
    requirement = "a restored run must match the original after the shape has grown"
    case.assert_equal(second.observe(stream[index:]), expected[index:], requirement)


CONTRACT_CHECKS: tuple[Callable[[ContractCase], None], ...] = (
    check_no_look_ahead,
    check_predict_matches_observe,
    check_chunking,
    check_observe_one,
    check_seed,
    check_restore,
    check_invalid_input,
    check_scales,
    check_degenerate_shapes,
    check_growing_shape,
)
"""Every check, for use with `pytest.mark.parametrize`."""


def check_forecaster(forecaster: ForecasterLike | ContractCase) -> None:
    """Run all of `CONTRACT_CHECKS` on a forecaster.

    Args:
        forecaster: A name, class or factory, or a `ContractCase` to choose the game.

    Raises:
        AssertionError: The forecaster violates the contract. The message names the requirement.
    """
    case = forecaster if isinstance(forecaster, ContractCase) else ContractCase(forecaster)
    for check in CONTRACT_CHECKS:
        check(case)


def _require(condition: object, requirement: str) -> None:
    if not condition:
        raise AssertionError(requirement)


def _require_on_scale(predictions: FloatArray, scale: Scale) -> None:
    is_on_scale = (scale.low <= predictions) & (predictions <= scale.high)
    _require(is_on_scale.all(), f"expected predictions from {scale}: {predictions[~is_on_scale]}")


def _observe_on_scale(forecaster: Forecaster, stream: Rounds) -> FloatArray:
    predictions = forecaster.observe(stream)
    _require_on_scale(predictions, forecaster.game.scale)
    return predictions


def _measure_error(forecaster: Forecaster, stream: Rounds) -> float:
    """Return the RMSE on `stream`, divided by half the width of the scale."""
    errors = _observe_on_scale(forecaster, stream) - stream.values
    return float(np.sqrt(np.mean(errors**2))) / forecaster.game.scale.half_width
