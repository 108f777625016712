"""`evaluate` at several radii: the batch fit beside the online forecasters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from recsys._utils.arrays import FloatArray
from recsys._utils.progress import ProgressCallback, create_subtask_progress
from recsys.errors import InputError
from recsys.evaluation.holdout import evaluate
from recsys.evaluation.holdout_result import BATCH, RatingScore
from recsys.forecasters.registry import DEFAULT_FORECASTERS, resolve_spec
from recsys.settings import Options, Rules, SplitName

from ..commands import format_command
from ..sources import Dataset


@dataclass(frozen=True)
class BatchRequest:
    """The arguments of `evaluate`. `rules.radius` takes each value of `radii` in turn.

    Attributes:
        keeps_learning: Show the online forecasters' errors while they learn the test ratings.
    """

    dataset: Dataset
    radii: tuple[float, ...]
    rules: Rules
    split: SplitName
    test_fraction: float
    is_weighted: bool
    shares_offset: bool
    keeps_learning: bool

    @property
    def options(self) -> Options:
        return Options(seed=self.dataset.options.seed)

    def format_command(self, radius: float) -> str:
        """Return the command that reproduces the rows of `radius` and the rows without one."""
        return format_command(
            "evaluate",
            self.dataset,
            (),
            replace(self.rules, radius=radius),
            self.options,
            split=self.split,
            test_fraction=self.test_fraction,
            **{"weighted" if self.is_weighted else "plain": True},
            shared_offset=self.shares_offset or None,
            ranking=False,
        )


@dataclass(frozen=True)
class RadiusResult:
    """The scores that depend on the radius, by label, and the batch fit's diagnostics."""

    radius: float
    scores: dict[str, RatingScore]
    singular_values: FloatArray
    gap: float
    is_converged: bool
    radius_binds: bool | None


@dataclass(frozen=True)
class BatchResult:
    """The radii that have been evaluated so far.

    Attributes:
        fixed_scores: The scores that do not depend on the radius, by label.
    """

    request: BatchRequest
    training_count: int
    test_count: int
    fixed_scores: dict[str, RatingScore]
    radius_results: tuple[RadiusResult, ...]


def compute_comparison(request: BatchRequest, progress: ProgressCallback) -> Iterator[BatchResult]:
    """Yield the result after each radius."""
    dataset, options = request.dataset, request.options
    radius_forecasters = [
        name
        for name in DEFAULT_FORECASTERS
        if resolve_spec(name).get_capabilities(options).uses_radius
    ]
    fixed_scores: dict[str, RatingScore] = {}
    radius_results = []
    for index, radius in enumerate(request.radii):
        fraction = 1 / len(request.radii)
        evaluation = evaluate(
            dataset.ratings[: dataset.limit],
            radius_forecasters if index else DEFAULT_FORECASTERS,
            replace(request.rules, radius=radius),
            options,
            split=request.split,
            test_fraction=request.test_fraction,
            weighted=request.is_weighted,
            shared_offset=request.shares_offset,
            ranking=False,
            progress=create_subtask_progress(
                progress, f"Fitting radius {radius:g}", index * fraction, fraction
            ),
        )
        if not (scores := dict(evaluation.rating)):
            raise InputError("expected ratings in both parts of the split; got only unrated events")
        radius_scores = {label: scores.pop(label) for label in (BATCH, *radius_forecasters)}
        fixed_scores = fixed_scores or scores
        [fit] = evaluation.batch_fits
        diagnostics = fit.singular_values, fit.gap, fit.converged, fit.radius_binds
        radius_results.append(RadiusResult(radius, radius_scores, *diagnostics))
        counts = evaluation.training_count, evaluation.test_count
        yield BatchResult(request, *counts, fixed_scores, tuple(radius_results))
