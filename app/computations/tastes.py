"""Mirror descent with and without fixed share, on a stream whose true matrix switches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.progress import ProgressCallback, create_subtask_progress
from recsys.evaluation.curves import Curves, compute_checkpoints
from recsys.evaluation.hindsight import best_for_segments
from recsys.evaluation.replay_runner import replay
from recsys.evaluation.result import Score
from recsys.evaluation.stretches import compute_stretch_regret
from recsys.forecasters.base import Forecaster, Guarantee
from recsys.forecasters.blend import Blend
from recsys.forecasters.registry import ForecasterFactory
from recsys.forecasters.tmd import Tmd
from recsys.ratings.synthetic import switching
from recsys.settings import Options, Rules

FIXED_SHARE_LABEL, NO_SHARE_LABEL, BLEND_LABEL = "tmd, fixed share", "tmd, no share", "blend"


@dataclass(frozen=True)
class TastesRequest:
    """The settings of the Changing tastes page. The matrix has `side` users and `side` items."""

    side: int
    switch_count: int
    segment_length: int
    noise: float
    step: float
    share: float
    rules: Rules
    seed: int

    @property
    def round_count(self) -> int:
        return self.segment_length * (self.switch_count + 1)

    @property
    def boundaries(self) -> tuple[int, ...]:
        """The number of rounds before each switch."""
        return tuple(range(self.segment_length, self.round_count, self.segment_length))


@dataclass(frozen=True)
class TastesResult:
    """Each curve has one value for each of `curves.checkpoints`.

    Attributes:
        regret_curves: The regret against the best matrix for each segment.
        bound_curve: Fixed share's bound on that regret, for the switches so far.
        weights: The blend's weight for each member.
        scores: They hold the shifting regret and its bound, not the static ones.
        is_converged: Whether every segment's comparator reached its tolerance.
    """

    request: TastesRequest
    curves: Curves
    regret_curves: dict[str, FloatArray]
    bound_curve: list[float]
    weights: dict[str, list[float]]
    scores: dict[str, Score]
    is_converged: bool


def compute_tastes(request: TastesRequest, progress: ProgressCallback) -> Iterator[TastesResult]:
    """Yield the one result."""
    side, round_count, seed = request.side, request.round_count, request.seed
    ratings = switching(
        side, side, round_count, switches=request.switch_count, noise=request.noise, seed=seed
    )
    forecasters: dict[str, ForecasterFactory] = {
        FIXED_SHARE_LABEL: partial(Tmd, step=request.step, share=request.share, exact=True),
        NO_SHARE_LABEL: partial(Tmd, step=request.step, share=0.0, exact=True),
        BLEND_LABEL: Blend,
    }
    weights: dict[str, list[float]] = {}
    guarantees: dict[str, list[Guarantee]] = {label: [] for label in forecasters}

    def record_checkpoint(label: str, forecaster: Forecaster, predictions: FloatArray) -> None:
        if isinstance(forecaster, Blend):
            for member, weight in forecaster.weights.items():
                weights.setdefault(member, []).append(weight)
        switch_count = (len(predictions) - 1) // request.segment_length
        guarantees[label].append(_get_shifting_guarantee(forecaster, switch_count))

    result = replay(
        ratings,
        forecasters,
        request.rules,
        Options(seed=seed),
        regret=False,
        progress=create_subtask_progress(progress, "Replaying"),
        checkpoints=compute_checkpoints(round_count).tolist(),
        at_checkpoint=record_checkpoint,
    )
    comparators = best_for_segments(
        result.game, ratings, result.offset.predictions, request.boundaries, progress
    )
    shifting = compute_stretch_regret(result, "shifting", 0, round_count, comparators)
    scores = {
        label: replace(
            result.compute_score(replace(run, guarantee=guarantees[label][-1])),
            regret=shifting.regret[label],
        )
        for label, run in result.runs.items()
    }
    curves = Curves.from_replay(result)
    comparator_losses = np.concatenate([comparator.round_losses for comparator in comparators])
    bounds = [guarantee.bound for guarantee in guarantees[FIXED_SHARE_LABEL]]
    yield TastesResult(
        request,
        curves,
        curves.compute_regret(comparator_losses),
        [bound for bound in bounds if bound is not None],
        weights,
        scores,
        shifting.converged,
    )


def _get_shifting_guarantee(forecaster: Forecaster, switch_count: int) -> Guarantee:
    """Return what is proved against a comparator that changes `switch_count` times."""
    if switch_count == 0:
        return forecaster.guarantee()
    if isinstance(forecaster, Tmd) and (bound := forecaster.shifting_bound(switch_count)):
        return replace(forecaster.guarantee(), bound=bound)
    return Guarantee("No bound is proved against a comparator that switches.")
