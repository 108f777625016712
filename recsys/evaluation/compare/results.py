"""A grid's results: one trial for each seed, and their summaries."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys import __version__
from recsys._utils.arrays import FloatArray
from recsys._utils.formatting import (
    format_deviation,
    format_error,
    format_interval,
    format_number,
)
from recsys.evaluation.compare.cell import Cell, CellResult
from recsys.evaluation.hindsight import compute_regret_interval
from recsys.evaluation.provenance import format_provenance
from recsys.evaluation.reports import format_rules
from recsys.evaluation.tables import Table, render_html
from recsys.settings import Rules

if TYPE_CHECKING:
    import pandas as pd

METRICS = ("rmse", "mae", "loss", "regret_low", "regret_high", "seconds", "bound")
CURVES = ("rmse", "loss", "regret_low", "regret_high", "bound")


@dataclass(frozen=True)
class Configuration:
    """A point of the grid, without its seed.

    Attributes:
        file: The data set's label.
        name: The forecaster's label, without swept parameters.
        radius: The comparator's radius.
        forecaster_radius: The forecaster's radius, if it was set apart from the comparator's.
        parameters: The values of the swept parameters.
    """

    file: str
    name: str
    radius: float
    forecaster_radius: float | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)

    @property
    def forecaster(self) -> str:
        """The forecaster's label with the swept parameters, as in `tmd:step=0.3`."""
        assignments = ",".join(f"{name}={value}" for name, value in self.parameters.items())
        separator = "," if "=" in self.name else ":"
        return f"{self.name}{separator}{assignments}" if assignments else self.name

    @property
    def label(self) -> str:
        """`forecaster`, with its own radius if it has one."""
        radius = f", radius {self.forecaster_radius:g}" if self.forecaster_radius else ""
        return self.forecaster + radius

    @property
    def swept_values(self) -> dict[str, Any]:
        """`parameters`, and `forecaster_radius` if the forecaster has its own."""
        radius = {"forecaster_radius": self.forecaster_radius} if self.forecaster_radius else {}
        return {**self.parameters, **radius}

    def _get_identifiers(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("file", "forecaster", "radius")}


@dataclass(frozen=True, kw_only=True)
class Trial(Configuration):
    """One configuration at one seed.

    Attributes:
        seed: The seed of the forecaster and of the data.
        data_hash: The hash of the ratings.
        metrics: Values of `METRICS`. Those that failed or do not apply are absent.
        curves: For each of `CURVES`, values by round count. Regret is against the best matrix so
            far, and is known only at the prefix checkpoints.
        method: The form of the algorithm that ran, and which proof covers it.
        converged: Whether the comparator of the whole stream converged.
        error: Why the forecaster or the comparator failed, or "".
    """

    seed: int
    data_hash: str
    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, dict[int, float]] = field(default_factory=dict, repr=False)
    method: str = ""
    converged: bool | None = None
    error: str = ""

    @classmethod
    def from_results(
        cls, point: Configuration, cell: Cell, run: CellResult, comparator: CellResult | None
    ) -> "Trial":
        """Combine the results of a forecaster's cell and of its comparator's cell."""
        fields: dict[str, Any] = {**vars(point), "seed": cell.options.seed}
        fields["data_hash"] = cell.data_hash
        if "error" in run:
            return cls(**fields, error=run["error"])
        metrics = {name: run[name] for name in ("rmse", "mae", "loss", "seconds")}
        curves = {
            name: dict(zip(run["rounds"], run[f"{name}_curve"], strict=True))
            for name in ("rmse", "loss")
        }
        rounds, guarantee = run["prefix_rounds"], run["guarantee"]
        # A bound for one radius also holds against any smaller class, but not a larger one.
        if (point.forecaster_radius or point.radius) >= point.radius:
            bounds = zip(rounds, run["prefix_bounds"], strict=True)
            curves["bound"] = {stop: bound for stop, bound in bounds if bound is not None}
        elif run["bound"] is not None or run["expected_bound"] is not None:
            guarantee = "Its bound does not cover a comparator with a larger radius than its own."
        if comparator and "error" in comparator:
            fields["error"] = f"no regret: {comparator['error']}"
        elif comparator:
            losses = run["prefix_losses"], comparator["loss"], comparator["lower_bound"]
            lows, highs = zip(*map(compute_regret_interval, *losses), strict=True)
            curves["regret_low"] = dict(zip(rounds, lows, strict=True))
            curves["regret_high"] = dict(zip(rounds, highs, strict=True))
            fields["converged"] = comparator["converged"][-1]
        for name in ("regret_low", "regret_high", "bound"):
            if rounds[-1] in curves.get(name, {}):
                metrics[name] = curves[name][rounds[-1]]
        return cls(**fields, metrics=metrics, curves=curves, method=f"{run['method']}. {guarantee}")

    def record(self) -> dict[str, Any]:
        """Return this trial's row of `trials.csv`."""
        return (
            self._get_identifiers()
            | {"seed": self.seed}
            | {name: self.metrics.get(name) for name in METRICS}
            | {"comparator_converged": self.converged, "method": self.method, "error": self.error}
            | {"forecaster_radius": self.forecaster_radius}
            | {"version": __version__, "data_hash": self.data_hash}
        )

    def list_curve_records(self) -> list[dict[str, Any]]:
        """Return this trial's rows of `curves.csv`, one for each sampled round count."""
        identifiers = self._get_identifiers() | {"forecaster_radius": self.forecaster_radius}
        return [
            identifiers
            | {"seed": self.seed, "rounds": stop}
            | {name: self.curves.get(name, {}).get(stop) for name in CURVES}
            for stop in self.curves.get("rmse", ())
        ]


@dataclass(frozen=True, kw_only=True)
class Summary(Configuration):
    """One configuration over all seeds.

    Attributes:
        trials: The trials whose forecaster did not fail.
    """

    trials: list[Trial]

    @property
    def is_seed_invariant(self) -> bool:
        """Whether two or more seeds ran and all gave the same errors."""
        first_curves = self.trials[0].curves if self.trials else None
        return len(self.trials) > 1 and all(trial.curves == first_curves for trial in self.trials)

    def compute_statistics(self, metric: str) -> tuple[float | None, float | None]:
        """Return the mean of `metric`, and its sample standard deviation given two seeds."""
        values = [trial.metrics[metric] for trial in self.trials if metric in trial.metrics]
        mean = statistics.mean(values) if values else None
        return mean, statistics.stdev(values) if len(values) > 1 else None

    def stack_curves(self, name: str) -> tuple[FloatArray, FloatArray]:
        """Return round counts of shape (k,), and each seed's curve at them, of shape (seeds, k)."""
        curves = [trial.curves[name] for trial in self.trials if trial.curves.get(name)]
        # Seeds may have streams of different lengths. No curve is extrapolated.
        rounds = np.array(list(min(curves, key=max, default={})), np.float64)
        return rounds, np.array(
            [np.interp(rounds, [*curve], [*curve.values()]) for curve in curves]
        )

    def record(self) -> dict[str, Any]:
        """Return this configuration's row of `summary.csv`."""
        record = self._get_identifiers() | {"seeds": len(self.trials)}
        for metric in METRICS:
            record[metric], record[f"{metric}_sd"] = self.compute_statistics(metric)
        record["forecaster_radius"] = self.forecaster_radius
        return record | {"seed_invariant": self.is_seed_invariant}

    def format_cells(self) -> dict[str, str]:
        """Return this configuration's row of the printed table, by heading."""
        record = self.record()
        cells = {
            "file": self.file,
            "forecaster": self.label,
            "radius": f"{self.radius:.4g}",
            "seeds": f"{len(self.trials)}{' (identical)' if self.is_seed_invariant else ''}",
        } | dict.fromkeys(("RMSE", "MAE", "regret", "regret bound", "seconds"), "")
        if not self.trials:
            return cells | {"RMSE": "failed"}
        for metric in ("rmse", "mae"):
            deviation = format_deviation(record[f"{metric}_sd"] or None, record[metric])
            cells[metric.upper()] = format_error(record[metric]) + deviation
        if record["regret_low"] is not None:
            low, high = record["regret_low"], record["regret_high"]
            deviation = format_deviation(record["regret_low_sd"] or None, high, min_decimals=0)
            cells["regret"] = format_interval(low, high) + deviation
        if any(trial.converged is False for trial in self.trials):
            cells["regret"] += " (comparator not converged)"
        if record["bound"] is not None:
            cells["regret bound"] = format_number(record["bound"])
        return cells | {"seconds": f"{record['seconds']:.2f}"}


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`.

    Attributes:
        rules: The rules that all trials share, apart from the radius.
        trials: One trial for each configuration and seed.
        computed: The number of cells that were computed.
        reused: The number of cells that came from the cache.
        assumed_roles: The column roles that the reader assumed, by data set.
    """

    rules: Rules
    trials: list[Trial]
    computed: int
    reused: int
    assumed_roles: Mapping[str, str] = field(default_factory=dict)

    @property
    def summaries(self) -> list[Summary]:
        """One summary for each configuration."""
        summaries: dict[tuple[str, str, float, float | None], Summary] = {}
        for trial in self.trials:
            key = trial.file, trial.forecaster, trial.radius, trial.forecaster_radius
            point = trial.file, trial.name, trial.radius, trial.forecaster_radius, trial.parameters
            summary = summaries.setdefault(key, Summary(*point, trials=[]))
            summary.trials.extend([trial] if trial.metrics else [])
        return list(summaries.values())

    @property
    def data_hashes(self) -> list[str]:
        """The hash of each data set at the first seed."""
        first_trials = (trial for trial in self.trials if trial.seed == self.trials[0].seed)
        return list({trial.file: trial.data_hash for trial in first_trials}.values())

    @property
    def failures(self) -> list[str]:
        """One message for each trial that failed."""
        return [
            f"{trial.file}, {trial.label}, comparator radius {trial.radius:g}, seed {trial.seed}: "
            f"{trial.error}"
            for trial in self.trials
            if trial.error
        ]

    def to_table(self) -> Table:
        """Return the summaries as formatted text: mean ± standard deviation over the seeds."""
        return Table.from_records((row.format_cells() for row in self.summaries), text_columns=2)

    def to_frame(self, *, by_seed: bool = False) -> "pd.DataFrame":
        """Return the summaries, or the trials if `by_seed`, with the swept parameters' values."""
        import pandas as pd

        rows = self.trials if by_seed else self.summaries
        return pd.DataFrame(row.record() | _prefix_parameters(row) for row in rows)

    def to_latex(self) -> str:
        """Return `to_table()` as a `tabular` environment, which needs `booktabs`."""
        return self.to_table().to_latex()

    def to_dict(self) -> dict[str, Any]:
        """Return the report that `recsys compare --json` prints."""
        return {
            "version": __version__,
            "summary": [summary.record() for summary in self.summaries],
            "trials": [trial.record() for trial in self.trials],
        }

    def describe(self) -> list[str | Table]:
        """Return the report of `recsys compare`, without the failures."""
        methods = (f"{trial.name}: {trial.method}" for trial in self.trials if trial.method)
        invariant = dict.fromkeys(row.name for row in self.summaries if row.is_seed_invariant)
        seed_note = (
            f"The seed changes nothing for {', '.join(invariant)} in the rows marked identical. "
            "Shuffle the ratings to measure variation."
        )
        return [
            f"Game: {format_rules(self.rules, include_radius=False)}",
            *(f"{file}: columns assumed: {roles}" for file, roles in self.assumed_roles.items()),
            self.to_table(),
            *([seed_note] if invariant else []),
            *dict.fromkeys(methods),
            format_provenance(*self.data_hashes),
        ]

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.trials):,} trials, {len(self.failures):,} failed>"

    def _repr_html_(self) -> str:
        return render_html([*self.describe(), *(f"Failed: {text}" for text in self.failures)])


def _prefix_parameters(point: Configuration) -> dict[str, Any]:
    return {f"parameter_{name}": value for name, value in point.parameters.items()}
