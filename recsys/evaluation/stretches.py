"""Regret on prefixes, segments and windows of a replay, each against its own best matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from recsys._utils.option_names import format_option
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys.errors import InputError
from recsys.evaluation import hindsight
from recsys.evaluation.curves import compute_checkpoints
from recsys.evaluation.hindsight import Hindsight, compute_regret_interval
from recsys.evaluation.result import Replay

RegretKind = Literal["prefix", "shifting", "interval"]

DEFAULT_PREFIX_COUNT = 8
MAX_PART_COUNT = 1000
"""The maximum number of prefixes or segments. Each needs one solve."""


@dataclass(frozen=True)
class StretchRegret:
    """Certified regret on a range of rounds.

    Attributes:
        kind: The comparator: one matrix for a prefix or a window, or one for each segment.
        first: The first round, counted from 1.
        last: The last round, inclusive.
        regret: Each forecaster's regret interval, by label.
        converged: Whether every comparator reached its tolerance.
        bound: The proved regret bounds by label, for a prefix that ends at one of the replay's
            `checkpoints` or at its last round.
    """

    kind: RegretKind
    first: int
    last: int
    regret: dict[str, tuple[float, float]]
    converged: bool
    bound: dict[str, float] = field(default_factory=dict)


def prefix_regrets(
    result: Replay, count: int, progress: ProgressCallback = ignore_progress
) -> list[StretchRegret]:
    """Return the regret against the best matrix so far, at `count` evenly spaced checkpoints.

    Raises:
        InputError: `count` is not from 1 to `MAX_PART_COUNT`.
    """
    require_part_count("count", count)
    return [
        compute_stretch_regret(result, "prefix", 0, stop, [comparator])
        for stop, comparator in solve_prefix_comparators(result, count, progress).items()
    ]


def solve_prefix_comparators(
    result: Replay, count: int, progress: ProgressCallback = ignore_progress
) -> dict[int, Hindsight]:
    """Return the best matrix for each of `count` prefixes, by length. Reuses `result.hindsight`."""
    stops = compute_checkpoints(len(result.ratings), count).tolist()
    solved = [result.hindsight] if result.hindsight else []
    offsets, unsolved_stops = result.offset.predictions, stops[: len(stops) - len(solved)]
    comparators = hindsight.best_for_prefixes(
        result.game, result.ratings, offsets, unsolved_stops, progress
    )
    return dict(zip(stops, [*comparators, *solved], strict=True))


def shifting_regret(
    result: Replay, segments: int, progress: ProgressCallback = ignore_progress
) -> StretchRegret:
    """Return the regret against the best matrix for each of `segments` equal segments.

    Raises:
        InputError: `segments` is not from 1 to `MAX_PART_COUNT`, or no rating was played.
    """
    require_part_count("segments", segments)
    boundaries = compute_checkpoints(len(result.ratings), segments)[:-1].tolist()
    comparators = hindsight.best_for_segments(
        result.game, result.ratings, result.offset.predictions, boundaries, progress
    )
    return compute_stretch_regret(result, "shifting", 0, len(result.ratings), comparators)


def interval_regret(
    result: Replay, first: int, last: int, progress: ProgressCallback = ignore_progress
) -> StretchRegret:
    """Return the regret on rounds `first` to `last`, counted from 1, against their best matrix.

    Raises:
        InputError: The window is not within the replay.
    """
    require_window(first, last, len(result.ratings))
    comparator = hindsight.best_for_window(
        result.game, result.ratings, result.offset.predictions, first - 1, last, progress
    )
    return compute_stretch_regret(result, "interval", first - 1, last, [comparator])


def compute_stretch_regret(
    result: Replay, kind: RegretKind, start: int, stop: int, comparators: Sequence[Hindsight]
) -> StretchRegret:
    """Return the regret on rounds `start <= t < stop`, which `comparators` partition."""
    comparator_loss = sum(comparator.loss for comparator in comparators)
    lower_bound = sum(comparator.lower_bound for comparator in comparators)
    regrets, bounds = {}, {}
    for label, run in result.runs.items():
        losses = result.game.losses(run.predictions[start:stop], result.ratings.values[start:stop])
        regrets[label] = compute_regret_interval(float(losses.sum()), comparator_loss, lower_bound)
        guarantee = run.guarantees.get(stop) if kind == "prefix" else None
        if guarantee and guarantee.bound is not None:
            bounds[label] = guarantee.bound
    is_converged = all(comparator.converged for comparator in comparators)
    return StretchRegret(kind, start + 1, stop, regrets, is_converged, bounds)


def require_part_count(name: str, count: int) -> None:
    """Raise `InputError` unless the parameter `name` is a valid number of prefixes or segments."""
    if not 1 <= count <= MAX_PART_COUNT:
        raise InputError(f"{format_option(name)} must be from 1 to {MAX_PART_COUNT:,}; got {count}")


def require_window(first: int, last: int, round_count: int) -> None:
    """Raise `InputError` unless `1 <= first <= last <= round_count`."""
    if not 1 <= first <= last <= round_count:
        raise InputError(
            f"expected a window within rounds 1 to {round_count:,}, with first <= last; "
            f"got first={first}, last={last}"
        )
