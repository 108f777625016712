"""The result types of `Recommender`."""

from typing import NamedTuple


class Prediction(NamedTuple):
    """A predicted rating. `float(prediction)` is `rating`.

    Attributes:
        rating: The predicted rating.
        low: The lower end of a 90% interval for the true rating, or None if the forecaster has
            no intervals.
        high: The upper end of that interval, or None.
        user_known: Whether the user has an event.
        item_known: Whether the item is in the catalogue.
    """

    rating: float
    low: float | None
    high: float | None
    user_known: bool
    item_known: bool

    def __float__(self) -> float:
        return self.rating


class Recommendation(NamedTuple):
    """One row of a top-N list.

    Attributes:
        item: The item's id.
        title: Its title, or None.
        rating: The predicted rating.
        low: The lower end of the rating's 90% interval, or None.
        high: The upper end of that interval, or None.
        support: The item's number of events: ratings and interactions.
        score: The sort key that `rank_by` selects. It is comparable within one list only.
    """

    item: str
    title: str | None
    rating: float
    low: float | None
    high: float | None
    support: int
    score: float


class SimilarItem(NamedTuple):
    """An item that is similar to another.

    Attributes:
        item: The item's id.
        title: Its title, or None.
        similarity: A number in (0, 1].
        support: The item's number of events.
    """

    item: str
    title: str | None
    similarity: float
    support: int


class Contribution(NamedTuple):
    """One of a user's items that raises another item's relevance.

    Attributes:
        item: The id of the user's item.
        title: Its title, or None.
        rating: The user's rating of it, or None if there are only interactions.
        weight: The size of its contribution, which is positive.
    """

    item: str
    title: str | None
    rating: float | None
    weight: float
