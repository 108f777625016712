"""The result of `evaluate`: rating errors and top-N metrics, for each fold and on average."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from recsys.batch.result import BatchFit
from recsys.evaluation.provenance import create_provenance
from recsys.evaluation.ranking_metrics import RankingMetrics
from recsys.evaluation.tables import render_html
from recsys.game import Game
from recsys.ratings.table import Ratings
from recsys.settings import Options

if TYPE_CHECKING:
    import pandas as pd

BATCH = "batch"
BATCH_OFFSET = "batch offset"
ONLINE_OFFSET = "online offset"


@dataclass(frozen=True, kw_only=True)
class RatingScore:
    """One model's rating errors, in rating units. A figure that does not apply is `None`.

    Attributes:
        rmse: On the test part, with the model frozen after training.
        mae: On the test part, frozen.
        gain: The RMSE of the offset on the model's side (online or batch) minus `rmse`.
        learning_rmse: On the test part, learning each rating after predicting it.
        learning_mae: On the test part, learning.
        training_rmse: On the training part: prequential if online, in-sample for the batch fit.
        method: The form of the algorithm that ran.
        seconds: Training time, excluding compilation.
    """

    rmse: float
    mae: float
    gain: float | None = None
    learning_rmse: float | None = None
    learning_mae: float | None = None
    training_rmse: float
    method: str
    seconds: float | None = None


_Score = TypeVar("_Score", RatingScore, RankingMetrics)


@dataclass(frozen=True, kw_only=True)
class FoldResult:
    """The scores on one training and test part.

    Attributes:
        game: The forecasters' game, with the radius that was used.
        training_count: The number of training rows.
        test_count: The number of test rows.
        unknown_user_count: The number of test rows whose user has no training row.
        unknown_item_count: The number of test rows whose item has no training row.
        rating: Rating errors by model. Empty if a part has no ratings.
        ranking: Top-N metrics by model. Empty without ranking or without a relevant test event.
        batch_fit: The batch fit, with its certificate.
    """

    game: Game
    training_count: int
    test_count: int
    unknown_user_count: int
    unknown_item_count: int
    rating: dict[str, RatingScore]
    ranking: dict[str, RankingMetrics]
    batch_fit: BatchFit | None = field(repr=False)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        ratings: The ratings that were split, or the training ratings.
        options: The seed and solver options.
        split: The split's `kind`, `test_fraction`, `folds` and `seed`, and whether the test rows
            are `interleaved` in time with their users' training rows. The kind `given` also has
            the `test` set's name and its `test_hash`.
        folds: The result of each fold. A plain split has one.
        prequential_ranking: Top-N metrics by model, of lists made before an event was learned.
        list_length: The length of a list.
        shared_offset: Whether the batch fit used the online offset.
    """

    ratings: Ratings
    options: Options
    split: dict[str, Any]
    folds: list[FoldResult]
    prequential_ranking: dict[str, RankingMetrics]
    list_length: int
    shared_offset: bool

    @property
    def rating(self) -> dict[str, RatingScore]:
        """Mean errors of each forecaster, "online offset", "batch" and "batch offset"."""
        return _average_scores(fold.rating for fold in self.folds)

    @property
    def ranking(self) -> dict[str, RankingMetrics]:
        """Mean top-N metrics of "recommender" and "popularity". `list_count` is the total."""
        return _average_scores(fold.ranking for fold in self.folds)

    @property
    def batch_fits(self) -> list[BatchFit]:
        """The batch fit of each fold."""
        return [fold.batch_fit for fold in self.folds if fold.batch_fit]

    @property
    def training_count(self) -> int:
        """The number of training rows, summed over the folds."""
        return sum(fold.training_count for fold in self.folds)

    @property
    def test_count(self) -> int:
        """The number of test rows, summed over the folds."""
        return sum(fold.test_count for fold in self.folds)

    def compute_standard_deviation(self, model: str, metric: str) -> float | None:
        """Return a metric's sample standard deviation over the folds, or `None` with one fold."""
        scores = (
            (fold.ranking if metric in RankingMetrics.__annotations__ else fold.rating).get(model)
            for fold in self.folds
        )
        values = [value for score in scores if (value := getattr(score, metric, None)) is not None]
        return statistics.stdev(values) if len(values) > 1 else None

    def to_dict(self) -> dict[str, Any]:
        """Return the report that `recsys evaluate --json` prints."""
        ratings, game = self.ratings, self.folds[0].game
        return create_provenance(ratings) | {
            "data": {
                "name": ratings.name,
                "ratings": len(ratings),
                "users": ratings.shape[0],
                "items": ratings.shape[1],
                "scale": [ratings.scale.low, ratings.scale.high],
                "assumed_roles": ratings.source.assumed_roles,
            },
            "split": self.split
            | {"training_count": self.training_count, "test_count": self.test_count},
            "game": asdict(game.rules) | {"shared_offset": self.shared_offset},
            "options": asdict(self.options) | {"n": self.list_length},
            "rating": _convert_scores(self.rating),
            "ranking": _convert_scores(self.ranking),
            "prequential_ranking": _convert_scores(self.prequential_ranking),
            "folds": [
                {key: value for key, value in vars(fold).items() if key.endswith("_count")}
                | {
                    "radius": fold.game.radius,
                    "rating": _convert_scores(fold.rating),
                    "ranking": _convert_scores(fold.ranking),
                    "batch": fold.batch_fit and fold.batch_fit.to_dict(),
                }
                for fold in self.folds
            ],
        }

    def to_frame(self) -> "pd.DataFrame":
        """Return the mean scores, indexed by model. A metric that does not apply is NaN."""
        import pandas as pd

        records = _convert_scores(self.rating)
        for model, metrics in _convert_scores(self.ranking).items():
            records[model] = records.get(model, {}) | metrics
        return pd.DataFrame.from_dict(records, orient="index").rename_axis("model")

    def to_latex(self) -> str:
        """Return the report's tables as `tabular` environments, which need `booktabs`."""
        from recsys.evaluation.reports import describe_evaluation

        parts = describe_evaluation(self)
        return "\n".join(part.to_latex() for part in parts if not isinstance(part, str))

    def __repr__(self) -> str:
        models = ", ".join([*self.rating, *self.ranking])
        return f"<Evaluation on {self.test_count:,} test rows of {models}>"

    def _repr_html_(self) -> str:
        from recsys.evaluation.reports import describe_evaluation

        return render_html(describe_evaluation(self))


def _average_scores(folds: Iterable[Mapping[str, _Score]]) -> dict[str, _Score]:
    """Return each model's score with its floats averaged and its counts summed over `folds`."""
    scored_folds = [fold for fold in folds if fold]
    averages = {}
    for model, first in scored_folds[0].items() if scored_folds else ():
        changes: dict[str, Any] = {
            key: (statistics.fmean if isinstance(value, float) else sum)(
                getattr(fold[model], key) for fold in scored_folds
            )
            for key, value in vars(first).items()
            if isinstance(value, float | int)
        }
        averages[model] = replace(first, **changes)
    return averages


def _convert_scores(scores: Mapping[str, _Score]) -> dict[str, dict[str, Any]]:
    return {model: asdict(score) for model, score in scores.items()}
