"""The result of a replay: predictions, errors, regret and regret bounds."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.evaluation.hindsight import Hindsight
from recsys.evaluation.prequential import ForecasterRun
from recsys.evaluation.provenance import create_provenance
from recsys.evaluation.tables import render_html
from recsys.game import Game
from recsys.losses import compute_mae, compute_rmse
from recsys.ratings.table import Ratings
from recsys.settings import Options

if TYPE_CHECKING:
    import pandas as pd

    from recsys.evaluation.ranking_metrics import RankingMetrics

_HINDSIGHT_KEYS = ("loss", "lower_bound", "converged", "method", "seconds")


@dataclass(frozen=True)
class Score:
    """One forecaster's figures, in rating units.

    Attributes:
        rmse: The root mean squared error, or `None` if no rating was played.
        mae: The mean absolute error, or `None` if no rating was played.
        loss: The total loss.
        regret: A certified interval for `loss` minus the loss of the best matrix in hindsight.
        expected_bound: A proved bound on the expected regret, or `None`.
        bound: A proved worst-case bound on the regret, or `None`.
        reference_bound: Theorem 5's figure for the paper's form of R². Not proved for this run.
        vacuous: The names of the proved bounds that exceed the largest possible regret.
        method: The form of the algorithm that ran.
        guarantee: Which theorem gives the bounds, or why none applies.
        seconds: Wall time in the forecaster, excluding compilation.
    """

    rmse: float | None
    mae: float | None
    loss: float
    regret: tuple[float, float] | None
    expected_bound: float | None
    bound: float | None
    reference_bound: float | None
    vacuous: tuple[str, ...]
    method: str
    guarantee: str
    seconds: float


@dataclass(frozen=True, repr=False)
class Replay:
    """The result of `replay` or `resume`.

    Attributes:
        game: The rules, shape and scale, with the radius that was used.
        options: The seed and solver options.
        ratings: The rounds that were played, as the forecasters saw them.
        runs: Each forecaster's run, by label.
        offset: The run of the game's offset alone, which a matrix has to improve on.
        hindsight: The best matrix in hindsight, or `None` without regret.
        skipped: The number of rows that a resumed model had already learned.
        events: All rows that were used, as read, including those without a rating.
        ranking: Prequential top-N accuracy by model, if no event had a rating.
    """

    game: Game
    options: Options
    ratings: Ratings
    runs: dict[str, ForecasterRun]
    offset: ForecasterRun
    hindsight: Hindsight | None
    skipped: int = 0
    events: Ratings | None = None
    ranking: "dict[str, RankingMetrics]" = field(default_factory=dict)

    @property
    def predictions(self) -> dict[str, FloatArray]:
        """Each forecaster's predictions, of shape (rounds,), by label."""
        return {label: run.predictions for label, run in self.runs.items()}

    @property
    def scores(self) -> dict[str, Score]:
        """Each forecaster's figures, by label."""
        return {label: self.compute_score(run) for label, run in self.runs.items()}

    @cached_property
    def provenance(self) -> dict[str, str]:
        """The library's `version`, and the `data_hash` of the rows that were used."""
        return create_provenance(self.events or self.ratings)

    @property
    def unrated_count(self) -> int:
        """The number of events without a rating, which no forecaster plays."""
        return len(self.events or self.ratings) - len(self.ratings)

    def compute_losses(self, run: ForecasterRun) -> FloatArray:
        """Return the loss of `run` in each round, of shape (rounds,)."""
        return self.game.losses(run.predictions, self.ratings.values)

    def compute_score(self, run: ForecasterRun) -> Score:
        """Return the figures of `run`, which must cover the rounds of this replay."""
        loss = float(self.compute_losses(run).sum())
        scale, round_count = self.game.scale, len(self.ratings)
        max_regret = round_count * self.game.losses(np.array(scale.low), np.array(scale.high))
        bounds = {"expected_bound": run.guarantee.expected_bound, "bound": run.guarantee.bound}
        return Score(
            rmse=compute_rmse(run.predictions, self.ratings.values) if round_count else None,
            mae=compute_mae(run.predictions, self.ratings.values) if round_count else None,
            loss=loss,
            regret=self.hindsight.regret(loss) if self.hindsight else None,
            **bounds,
            reference_bound=run.guarantee.reference_bound,
            vacuous=tuple(key for key, bound in bounds.items() if bound and bound > max_regret),
            method=run.method,
            guarantee=run.guarantee.note,
            seconds=run.seconds,
        )

    def regret_curve(self, name: str) -> FloatArray:
        """Return the regret after each round against the matrix fitted to the whole stream.

        Only the last value is certified: it is the low end of the regret interval. For regret
        against the best matrix so far, use `prefix_regrets`.

        Raises:
            InputError: The replay has no comparator.
        """
        if self.hindsight is None:
            raise InputError(f"this replay ran with {format_option('regret', False)}")
        return np.cumsum(self.compute_losses(self.runs[name]) - self.hindsight.round_losses)

    def to_dict(self) -> dict[str, Any]:
        """Return the report that `recsys replay --json` prints."""
        game, hindsight = self.game, self.hindsight
        return self.provenance | {
            "data": {
                "name": self.ratings.name,
                "ratings": len(self.ratings),
                "users": game.shape[0],
                "items": game.shape[1],
                "scale": [game.scale.low, game.scale.high],
                "already_learned": self.skipped,
                "unrated_events": self.unrated_count,
                "assumed_roles": (self.events or self.ratings).source.assumed_roles,
            },
            "game": asdict(game.rules) | {"trace_bound": game.trace_bound},
            "options": asdict(self.options),
            "hindsight": hindsight and {key: getattr(hindsight, key) for key in _HINDSIGHT_KEYS},
            "forecasters": {label: asdict(score) for label, score in self.scores.items()},
            "offset_alone": asdict(self.compute_score(self.offset)),
            "prequential_ranking": {name: asdict(value) for name, value in self.ranking.items()},
        }

    def to_frame(self) -> "pd.DataFrame":
        """Return the scores, indexed by label, with `regret_low` and `regret_high` columns."""
        import pandas as pd

        records = []
        for label, score in self.scores.items():
            low, high = score.regret or (None, None)
            errors = {"forecaster": label, "rmse": score.rmse, "mae": score.mae, "loss": score.loss}
            records.append(errors | {"regret_low": low, "regret_high": high} | asdict(score))
        frame = pd.DataFrame(records, columns=None if records else ["forecaster", "regret"])
        return frame.drop(columns="regret").set_index("forecaster")

    def __repr__(self) -> str:
        return f"<Replay of {len(self.ratings):,} ratings by {', '.join(self.runs)}>"

    def _repr_html_(self) -> str:
        from recsys.evaluation.reports import describe_replay

        return render_html(describe_replay(self))
