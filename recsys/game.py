"""The game that forecasters and comparator share: the rules, the shape and the scale."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from recsys._utils.arrays import FloatArray, IndexArray
from recsys.losses import LOSSES
from recsys.ratings.scale import UNIT_SCALE, Scale
from recsys.ratings.table import Ratings
from recsys.settings import MAX_DEFAULT_RADIUS, Rules

_Values = TypeVar("_Values", float, FloatArray)


def compute_trace_bound(radius: float, shape: tuple[_Values, _Values]) -> _Values:
    """Return r = radius · √(mn), the bound on ‖W‖_* on the unit scale. m and n may be arrays."""
    return radius * (1.0 * shape[0] * shape[1]) ** 0.5


def compute_theorem_5_term(radius: float, shape: tuple[int, int]) -> float:
    """Return r(√m + √n), the bound on the class's Rademacher complexity behind Theorem 5."""
    return compute_trace_bound(radius, shape) * (math.sqrt(shape[0]) + math.sqrt(shape[1]))


def compute_default_radius(shape: tuple[int, int], rating_count: int) -> float:
    """Return the largest radius, up to 0.5, at which r(√m + √n) ≤ `rating_count` / 2.

    A larger class could memorise the ratings, and regret against it would equal the loss.
    """
    if rating_count == 0:
        return MAX_DEFAULT_RADIUS
    return min(MAX_DEFAULT_RADIUS, rating_count / (2 * compute_theorem_5_term(1.0, shape)))


def binarize_ratings(values: _Values, scale: Scale) -> _Values:
    """Return +1.0 for a rating above the middle of `scale`, else −1.0. Takes a number or array."""
    return 2.0 * (values > scale.middle) - 1.0


@dataclass(frozen=True, kw_only=True)
class Game(Rules):
    """The rules, with everything else that a forecaster may know in advance.

    Attributes:
        radius: Always a number. If it is omitted or `None`, it is 0.5.
        shape: The numbers of users and items.
        scale: The range of the ratings as played: −1 to 1 in a binary game.
        growing: `shape` is only an initial value, as in a live recommender.
        cells: In a transductive game, the user and item index of each round.
    """

    radius: float = MAX_DEFAULT_RADIUS
    shape: tuple[int, int]
    scale: Scale
    growing: bool = False
    cells: tuple[IndexArray, IndexArray] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "radius", self.radius or MAX_DEFAULT_RADIUS)

    @classmethod
    def of(cls, ratings: Ratings, rules: Rules | None = None) -> "Game":
        """Create the game for `ratings`. An unset radius becomes `compute_default_radius`."""
        rules = rules or Rules()
        radius = rules.radius or compute_default_radius(ratings.shape, len(ratings))
        return cls(
            **_get_rule_values(replace(rules, radius=radius)),
            shape=ratings.shape,
            scale=UNIT_SCALE if rules.binary else ratings.scale,
            cells=(ratings.users, ratings.items) if rules.transductive else None,
        )

    @property
    def rules(self) -> Rules:
        """The rules alone, with the radius that this game uses."""
        return Rules(**_get_rule_values(self))

    @property
    def unit_trace_bound(self) -> float:
        """The bound r on ‖W‖_* on the unit scale [−1, 1]."""
        return compute_trace_bound(self.radius, self.shape)

    @property
    def trace_bound(self) -> float:
        """The bound on ‖W‖_* in rating units."""
        return self.unit_trace_bound * self.scale.half_width

    @property
    def loss_unit(self) -> float:
        """The factor that converts a loss on the unit scale to rating units."""
        return float(LOSSES[self.loss].value(self.scale.half_width, 0.0))

    def losses(self, predictions: FloatArray, ratings: FloatArray) -> FloatArray:
        """Return the elementwise loss of `predictions` for `ratings`, in rating units."""
        return LOSSES[self.loss].value(predictions, ratings)

    def transform_ratings(self, ratings: Ratings) -> Ratings:
        """Return the ratings as played: ±1 in a binary game, and unchanged otherwise."""
        if not self.binary:
            return ratings
        signs = binarize_ratings(ratings.values, ratings.scale)
        return replace(ratings, values=signs, scale=UNIT_SCALE)


def _get_rule_values(rules: Rules) -> dict[str, Any]:
    return {rule.name: getattr(rules, rule.name) for rule in fields(Rules)}
