"""Files, slices and synthetic streams, all as `Ratings`."""

from typing import Literal

DateOrder = Literal["day-first", "month-first"]
