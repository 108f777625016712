"""The entry point that exports predictions."""

from collections.abc import Mapping

from recsys._utils.arrays import FloatArray
from recsys._utils.atomic_write import PathOrFile
from recsys.errors import InputError
from recsys.io.csv_writer import Column, Labels, write_csv
from recsys.ratings.table import Ratings


def write_predictions(
    target: PathOrFile, ratings: Ratings, predictions: Mapping[str, FloatArray]
) -> None:
    """Write `user,item,rating` and one column for each forecaster as CSV, in replay order.

    Args:
        target: A path, which is replaced atomically, or an open binary file.
        ratings: The T rows. An event's rating is blank.
        predictions: An array of shape (T,) for each column name.

    Raises:
        InputError: A column is named user, item or rating, or does not have T values.
    """
    columns: dict[str, Column] = {
        "user": Labels(ratings.user_ids, ratings.users),
        "item": Labels(ratings.item_ids, ratings.items),
        "rating": ratings.values,
    }
    for name, values in predictions.items():
        if name in columns:
            raise InputError(f"a column of predictions cannot be called {name}")
        if len(values) != len(ratings):
            raise InputError(f"expected {len(ratings)} predictions for {name}; got {len(values)}")
    write_csv(target, {**columns, **predictions})
