"""A grid's unit of work, identified by everything that determines its result."""

import hashlib
import pickle
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from recsys._utils.option_names import (
    OptionStyle,
    format_keyword_option,
    use_option_style,
)
from recsys.errors import RecsysError
from recsys.evaluation.compare.code_identity import compute_library_hash
from recsys.ratings.table import Ratings
from recsys.settings import Options, Rules

CellResult = dict[str, Any]
"""A cell's figures as JSON values, or only the key `error`."""


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One forecaster's replay or, with no forecaster, a comparator that several share.

    Attributes:
        data_hash: The hash of the ratings.
        library_hash: The hash of this library's source.
        rules: The rules, with an explicit radius.
        options: The seed and solver options.
        limit: The maximum number of rounds.
        prefix_count: The number of checkpoints at which regret is certified.
        forecaster_hash: The hash of the forecaster's code and parameters, or `None`.
        pickled_spec: The forecaster's specification.
        option_style: How error messages name options.
    """

    data_hash: str
    library_hash: str
    rules: Rules
    options: Options = field(default_factory=Options)
    limit: int | None = None
    prefix_count: int = 1
    forecaster_hash: str | None = None
    pickled_spec: bytes = field(default=b"", repr=False, compare=False)
    option_style: OptionStyle = field(default=format_keyword_option, repr=False, compare=False)

    @property
    def key(self) -> str:
        """The cell's file name in the cache, without the suffix."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:32]


def compute_cell(cell: Cell, ratings: Ratings) -> CellResult:
    """Compute `cell` on a worker, which needs no file. An error is returned, not raised."""
    try:
        if cell.library_hash != compute_library_hash():
            raise RecsysError("the worker has another version of r2-recsys: install the same one")
        with use_option_style(cell.option_style):
            return (_run_forecaster if cell.forecaster_hash else _solve_comparators)(cell, ratings)
    except Exception as error:
        return create_error_result(error)


def create_error_result(error: BaseException) -> CellResult:
    """Return the result of a cell that raised `error`."""
    if isinstance(error, MemoryError):
        return {"error": "out of memory"}
    prefix = "" if isinstance(error, RecsysError) else f"{type(error).__name__}: "
    return {"error": f"{prefix}{error}"}


def _run_forecaster(cell: Cell, ratings: Ratings) -> CellResult:
    from recsys.evaluation.curves import compute_checkpoints, compute_cumulative_sums
    from recsys.evaluation.replay_runner import replay

    round_count = len(ratings[: cell.limit])
    prefixes = compute_checkpoints(round_count, cell.prefix_count)
    result = replay(
        ratings,
        pickle.loads(cell.pickled_spec),
        cell.rules,
        cell.options,
        limit=cell.limit,
        regret=False,
        checkpoints=prefixes.tolist(),
    )
    (run,) = result.runs.values()
    if not np.isfinite(run.predictions).all():
        raise RecsysError("the forecaster predicted NaN or infinity")
    rounds = np.union1d(compute_checkpoints(round_count), prefixes)
    squared_errors = np.square(run.predictions - result.ratings.values)
    losses = result.compute_losses(run)
    return asdict(result.compute_score(run)) | {
        "rounds": rounds.tolist(),
        "rmse_curve": np.sqrt(compute_cumulative_sums(squared_errors, rounds) / rounds).tolist(),
        "loss_curve": compute_cumulative_sums(losses, rounds).tolist(),
        "prefix_rounds": prefixes.tolist(),
        "prefix_losses": [float(losses[:stop].sum()) for stop in prefixes],
        "prefix_bounds": [run.guarantees[stop].bound for stop in prefixes],
    }


def _solve_comparators(cell: Cell, ratings: Ratings) -> CellResult:
    from recsys.evaluation.replay_runner import replay
    from recsys.evaluation.stretches import solve_prefix_comparators

    result = replay(ratings, [], cell.rules, limit=cell.limit)
    comparators = solve_prefix_comparators(result, cell.prefix_count).values()
    return {
        key: [getattr(comparator, key) for comparator in comparators]
        for key in ("loss", "lower_bound", "converged")
    }
