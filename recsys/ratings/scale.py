"""The interval that contains the ratings."""

from dataclasses import dataclass

import numpy as np

from recsys._utils.arrays import FloatArray
from recsys._utils.option_names import format_option
from recsys.errors import InputError

MAX_RATING_MAGNITUDE = 1e100
"""Sums of squared errors stay finite in float64 for ratings up to this size."""


@dataclass(frozen=True)
class Scale:
    """The lowest and highest possible rating. The algorithms map it to [−1, 1].

    Raises:
        InputError: `low` is not below `high`, or one of them exceeds ±1e100.
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise InputError(f"{format_option('scale')} must have low < high; got {self}")
        if max(abs(float(self.low)), abs(float(self.high))) > MAX_RATING_MAGNITUDE:
            raise InputError(
                f"{format_option('scale')} must lie within ±{MAX_RATING_MAGNITUDE:g}, because "
                f"squared errors would overflow; got {self}"
            )

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    @classmethod
    def from_values(cls, values: FloatArray) -> "Scale":
        """Return the range of `values` without NaN: y ± 1 if all equal y, 0 to 1 if none exist."""
        low = float(np.fmin.reduce(values, initial=np.inf))
        high = float(np.fmax.reduce(values, initial=-np.inf))
        if low > high:
            return cls(0.0, 1.0)
        # Adding 1 has no effect on a very large float.
        margin = 0.0 if low < high else max(1.0, abs(low) * 1e-9)
        return cls(low - margin, high + margin)

    @property
    def middle(self) -> float:
        """The midpoint of the scale."""
        return (self.low + self.high) / 2

    @property
    def half_width(self) -> float:
        """The distance from the midpoint to either end."""
        return (self.high - self.low) / 2

    def validate_ratings(self, ratings: FloatArray) -> None:
        """Raise `InputError` for the first rating that is outside the scale or NaN."""
        invalid = ratings[~((self.low <= ratings) & (ratings <= self.high))]
        if len(invalid):
            raise InputError(f"the rating {invalid[0]:g} is not on the model's scale, {self}")

    def to_unit(self, ratings: FloatArray) -> FloatArray:
        """Map ratings to [−1, 1]."""
        # Clipping only corrects rounding at the ends.
        return np.clip((ratings - self.middle) / self.half_width, -1.0, 1.0)

    def from_unit(self, unit: FloatArray) -> FloatArray:
        """Map values on [−1, 1] to rating units, clipped to the scale."""
        return np.clip(self.middle + self.half_width * unit, self.low, self.high)


UNIT_SCALE = Scale(-1.0, 1.0)
