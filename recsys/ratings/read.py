"""The entry points that convert any supported source to `Ratings` or `Pairs`."""

import os
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from recsys.ratings.options import ReadOptions
from recsys.ratings.scale import Scale
from recsys.ratings.slices import shuffle_ratings, top
from recsys.ratings.table import Pairs, Ratings, is_mixed_feedback

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class _SparseMatrix(Protocol):
    def tocoo(self) -> Any: ...


RatingsLike: TypeAlias = (
    "Ratings | str | os.PathLike[str] | IO[bytes] | pd.DataFrame | _ArrowStream | _SparseMatrix"
    " | NDArray[Any]"
)

_DEFAULT_OPTIONS = ReadOptions()


def read_ratings(
    source: RatingsLike, options: ReadOptions | None = None, **overrides: Any
) -> Ratings:
    """Read ratings from a file, a table or a matrix.

    Args:
        source: A path (a file, a directory, an archive, `archive.zip/member` or a fetched
            MovieLens name); an open binary file, which is read from its start and left open; a
            pandas, Polars or Arrow table; a SciPy sparse matrix or a NumPy matrix with NaN, of
            shape (users, items); or `Ratings`, which are returned unchanged unless `scale`,
            `top`, `implicit` or `order="shuffle"` is given.
        options: How to read it.
        **overrides: Fields of `ReadOptions`, such as `scale=(1, 5)` or `missing=0`, which replace
            those of `options`.

    Returns:
        The ratings in replay order. `notices` lists what was skipped or assumed.

    Raises:
        InputError: The source is unreadable, empty, ambiguous or too large, or an option is
            invalid. The message names the line and, where one helps, the option.
    """
    options = _merge_options(options, overrides)
    is_shuffled = options.order == "shuffle"
    if isinstance(source, Ratings):
        ratings = _apply_value_options(source, options)
    else:
        from recsys.io.reader import load_ratings

        if options.top is None:
            return load_ratings(source, options)
        # Ties in the slice depend on the order, so it is taken before shuffling.
        ratings = load_ratings(source, replace(options, order="time") if is_shuffled else options)
    if options.top is not None:
        ratings = top(ratings, *options.top, scale=options.scale)
    return shuffle_ratings(ratings, options.seed) if is_shuffled else ratings


def read_pairs(
    source: "RatingsLike | Pairs", options: ReadOptions | None = None, **overrides: Any
) -> Pairs:
    """Read the user, item and optional time of every row, in the source's order.

    Args:
        source: Anything that `read_ratings` accepts. A rating column is not needed or read.
        options: How to read it. `columns` is USER,ITEM[,TIME]. `scale`, `order` and `top` do not
            apply.
        **overrides: Fields of `ReadOptions`, which replace those of `options`.

    Returns:
        One pair for each row; none for an empty table.

    Raises:
        InputError: The source is unreadable or ambiguous, or an id or a time is blank.
    """
    options = _merge_options(options, overrides)
    if isinstance(source, Pairs):
        return source
    if isinstance(source, Ratings):
        return Pairs(
            user_indices=source.users,
            item_indices=source.items,
            times=source.times,
            user_ids=source.user_ids,
            item_ids=source.item_ids,
            source=source.source,
        )
    from recsys.io.reader import load_pairs

    return load_pairs(source, options)


def _merge_options(options: ReadOptions | None, overrides: dict[str, Any]) -> ReadOptions:
    options = options or _DEFAULT_OPTIONS
    return replace(options, **overrides) if overrides else options


def _apply_value_options(ratings: Ratings, options: ReadOptions) -> Ratings:
    if options.implicit and not is_mixed_feedback(ratings.values):
        events = np.full(len(ratings), np.nan)
        ratings = replace(ratings, values=events, scale=Scale.from_values(events))
    if options.scale is not None and options.scale != ratings.scale:
        options.scale.validate_ratings(ratings.select_rated().values)
        ratings = replace(ratings, scale=options.scale)
    return ratings
