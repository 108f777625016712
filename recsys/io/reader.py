"""Turns a source into `Ratings` or `Pairs`: parsing, validation and ordering of its rows."""

import contextvars
import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys._utils.option_names import format_option
from recsys._utils.parallel import map_parallel
from recsys.errors import InputError
from recsys.io import formats, outliers
from recsys.io.columns import BLANK, find_corrupted_id, parse_ids, parse_numbers
from recsys.io.raw_table import ID_ROLES, EmptyTableError, RawTable, ReadRequest, Role
from recsys.io.sources import Source
from recsys.io.text_values import quote_text
from recsys.io.time_column import parse_times
from recsys.io.titles import Catalog, read_catalog
from recsys.ratings.ids import IdIndex, renumber_by_first_appearance
from recsys.ratings.options import ReadOptions
from recsys.ratings.scale import Scale
from recsys.ratings.slices import argsort_times, draw_permutation
from recsys.ratings.table import Pairs, Ratings, SourceInfo, is_mixed_feedback

_TOTAL_LABELS = {"total", "totals", "grand total", "sum", "average"}
_MIN_PARALLEL_ROWS = 50_000


def load_ratings(source: Any, options: ReadOptions) -> Ratings:
    """Read `source` with every option except `top`."""
    request = ReadRequest(options)
    if not _is_file(source):
        rows = _RowSet(formats.read_object(source, request), request)
        return rows.build_ratings(rows.table.label)
    location = Source(source)
    with location.open_files() as files:
        table, last_file = formats.read_parts(location.label, files, request)
        table.schema.notices[:0] = location.notices
        ratings = _RowSet(table, request).build_ratings(location.name)
        catalog = (
            Catalog(titles=dict(ratings.titles))
            if ratings.titles
            else read_catalog(last_file, table, ratings.item_ids, options.encoding)
        )
    paths = (*location.paths, *catalog.paths)
    return replace(
        ratings,
        titles=catalog.titles,
        genres=catalog.genres,
        notices=(*ratings.notices, *catalog.notices),
        source=replace(ratings.source, paths=paths, titles_file=catalog.file_name),
    )


def load_pairs(source: Any, options: ReadOptions) -> Pairs:
    """Read the user, item and time of each row of `source`, in its order."""
    request = ReadRequest(options, pairs_only=True)
    location = Source(source) if _is_file(source) else None
    with suppress(EmptyTableError):
        if location is None:
            return _RowSet(formats.read_object(source, request), request).build_pairs()
        with location.open_files() as files:
            table, _ = formats.read_parts(location.label, files, request)
            table.schema.notices[:0] = location.notices
            pairs = _RowSet(table, request).build_pairs()
        return replace(pairs, source=replace(pairs.source, paths=tuple(location.paths)))
    indices, info = (
        np.empty(0, np.int32),
        SourceInfo(paths=tuple(location.paths if location else ())),
    )
    return Pairs(user_indices=indices, item_indices=indices, user_ids=[], item_ids=[], source=info)


def _is_file(source: object) -> bool:
    # A DataFrame exposes a column named "read" as an attribute, which is not callable.
    return isinstance(source, str | os.PathLike) or callable(getattr(source, "read", None))


class _RowSet:
    """One parsed array for each role. Each step replaces them one by one, to limit peak memory."""

    def __init__(self, table: RawTable, request: ReadRequest) -> None:
        if not len(table):
            raise EmptyTableError(f"{table.label} has no ratings")
        self.table, self._options = table, request.options
        self._notices = table.schema.notices
        self._is_large = len(table) >= _MIN_PARALLEL_ROWS
        self._is_kept: NDArray[np.bool_] | None = None
        self._ids: dict[Role, list[str]] = {}
        self._arrays: dict[Role, NDArray[Any]] = {}
        self._skipped_count = 0
        roles: list[Role] = ["user", "item", "rating", "title", "release"]
        roles = [role for role in roles if role in table.columns]
        if "time" in table.columns or "day" in table.columns:
            roles.append("time")
        self._run_tasks(partial(self._parse_column, role) for role in roles)
        self._drop_empty_rows()
        if self._options.user is not None:
            self._ids["user"] = [self._options.user]
            self._arrays["user"] = np.zeros(len(self._arrays["item"]), np.int32)

    def build_pairs(self) -> Pairs:
        self._require_complete_rows()
        return Pairs(
            user_indices=self._arrays["user"],
            item_indices=self._arrays["item"],
            times=self._arrays.get("time"),
            user_ids=self._ids["user"],
            item_ids=self._ids["item"],
            notices=tuple(self._notices),
            source=self._describe_source(),
        )

    def build_ratings(self, name: str) -> Ratings:
        if self._options.implicit:
            self._mark_events()
        else:
            self._drop_unrated_rows()
        self._reject_totals()
        self._require_complete_rows()
        self._report_corrupted_ids()
        titles = self._extract_titles()
        self._validate_and_sort()
        values = self._arrays["rating"]
        ratings = Ratings(
            self._arrays["user"],
            self._arrays["item"],
            values,
            self._arrays.get("time"),
            user_ids=self._ids["user"],
            item_ids=self._ids["item"],
            scale=self._options.scale or Scale.from_values(values),
            titles=titles,
            name=name,
            source=self._describe_source(),
        )
        label = self.table.label
        # Repeated events are normal.
        if not self._options.implicit and (count := ratings.count_repeats()):
            self._notices.append(
                f"{label}: {count:,} of the ratings {'repeat' if count > 1 else 'repeats'} an "
                "earlier user and item; a replay treats each as a new round"
            )
        if len(values) > 1 and values[0] == values[-1] and np.all(values == values[0]):
            self._notices.append(
                f"{label}: every rating is {values[0]:g}; if the rows are events such as clicks, "
                f"pass {format_option('implicit', True)}"
            )
        return replace(ratings, notices=tuple(dict.fromkeys(self._notices)))

    def _run_tasks(self, tasks: Iterable[Callable[[], Any]]) -> list[Any]:
        if not self._is_large:
            return [task() for task in tasks]
        # The context carries the style in which messages name options.
        return map_parallel(call, [partial(contextvars.copy_context().run, task) for task in tasks])

    def _parse_column(self, role: Role) -> None:
        table = self.table
        try:
            if role == "time":
                self._arrays[role] = parse_times(table, self._options.dates)
            elif role == "rating":
                missing_codes = (*self._options.missing, *table.schema.missing_codes)
                self._arrays[role] = parse_numbers(table, role, missing_codes)
            else:
                self._arrays[role], self._ids[role] = parse_ids(table, role)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OverflowError) as error:
            raise InputError(f"{table.label}: cannot parse the {role} column: {error}") from None
        if self._is_large:
            pa.default_memory_pool().release_unused()

    def _describe_source(self) -> SourceInfo:
        table = self.table
        return SourceInfo(
            label=table.label,
            format=table.format,
            columns={str(role): heading for role, heading in table.schema.headings.items()},
            assumed_roles=table.schema.assumed_roles,
            skipped_count=self._skipped_count,
            matrix_ids=table.matrix_ids,
        )

    def _locate_row(self, row: int) -> str:
        if self._is_kept is not None:
            row = int(np.flatnonzero(self._is_kept)[row])
        return self.table.locate_row(row)

    def _drop_rows(self, is_dropped: NDArray[np.bool_]) -> None:
        if is_dropped.all():
            raise EmptyTableError(f"{self.table.label} has no ratings: every one is blank or NA")
        if is_dropped.any():
            is_kept = ~is_dropped
            for role, array in self._arrays.items():
                self._arrays[role] = array[is_kept]
            if self._is_kept is None:
                self._is_kept = is_kept
            else:
                self._is_kept[self._is_kept.copy()] = is_kept

    def _drop_empty_rows(self) -> None:
        """Drop the gaps of a matrix, and the rows of a table that have no ids or rating."""
        ratings = self._arrays.get("rating")
        if self.table.matrix_ids and ratings is not None:
            # In a matrix of counts, 0 means that there was no event.
            self._drop_rows(np.isnan(ratings) | (self._options.implicit & (ratings == 0)))
        elif (ratings is not None or self.table.row_unit == "line") and (
            is_empty := self._arrays["item"] == BLANK
        ).any():
            if "user" in self._arrays:
                is_empty &= self._arrays["user"] == BLANK
            self._drop_rows(is_empty if ratings is None else is_empty & np.isnan(ratings))

    def _drop_unrated_rows(self) -> None:
        is_unrated = np.isnan(self._arrays["rating"])
        self._skipped_count = count = int(np.count_nonzero(is_unrated))
        if count:
            rows = "1 row" if count == 1 else f"{count:,} rows, from here on,"
            codes = [*self._options.missing, *self.table.schema.missing_codes]
            reason = " or ".join(["blank", "NA", *codes])
            location = self._locate_row(int(is_unrated.argmax()))
            self._notices.append(f"{location}: skipped {rows} with a {reason} rating")
            self._drop_rows(is_unrated)

    def _mark_events(self) -> None:
        """Keep the ratings only if they vary and some are blank. All other rows become events."""
        row_count, values = len(self._arrays["item"]), self._arrays.get("rating")
        if values is not None and is_mixed_feedback(values):
            event_count = np.count_nonzero(np.isnan(values))
            outcome = f"{row_count - event_count:,} ratings and {event_count:,} events without one"
        else:
            outcome = f"all {row_count:,} rows as events without ratings"
            if heading := self.table.schema.headings.get("rating"):
                outcome += f", ignoring the values in {quote_text(heading)}"
                del self.table.schema.positions["rating"]
            self._arrays["rating"] = np.full(row_count, np.nan)
        self._notices.append(f"{self.table.label}: read {outcome}")

    def _require_complete_rows(self) -> None:
        for role in ID_ROLES:
            self._reject_first(self._arrays[role] == BLANK, f"the {role} is blank")
        if "time" not in self._arrays:
            return
        is_blank = np.isnan(self._arrays["time"])
        if is_blank.all():
            del self._arrays["time"]
            headings = self.table.schema.headings
            heading = quote_text(headings.get("time") or headings["day"])
            self.table.schema.positions.pop("time", None)
            self._notices.append(f"{self.table.label}: the time column {heading} is empty")
        elif is_blank.any():
            remedy = f"fill it in, or omit that column with {format_option('columns')}"
            self._reject_first(is_blank, f"the time is blank: {remedy}")

    def _reject_first(self, is_invalid: NDArray[np.bool_], problem: str) -> None:
        if is_invalid.any():
            raise InputError(f"{self._locate_row(int(is_invalid.argmax()))}: {problem}")

    def _reject_totals(self) -> None:
        """Refuse a spreadsheet's last row, or a matrix's last column, of totals."""
        for role in ID_ROLES:
            codes = self._arrays[role]
            text = "" if codes[-1] == BLANK else self._ids[role][codes[-1]]
            is_total = text.casefold().rstrip(":") in _TOTAL_LABELS
            if is_total and (self.table.matrix_ids or codes[-1] not in codes[:-1]):
                problem = f"the {role} {quote_text(text)} looks like a label of totals: remove them"
                raise InputError(f"{self._locate_row(len(codes) - 1)}: {problem}")

    def _report_corrupted_ids(self) -> None:
        for role in ID_ROLES:
            code = find_corrupted_id(self._ids[role])
            if code is not None and (has_code := self._arrays[role] == code).any():
                self._notices.append(
                    f"{self._locate_row(int(has_code.argmax()))}: the {role} "
                    f"{quote_text(self._ids[role][code])} seems to have been rewritten by another "
                    "program; it is kept as written"
                )

    def _extract_titles(self) -> dict[str, str]:
        """Return a personal export's titles. Its homonymous films get their year in their id."""
        item_ids, items = self._ids["item"], self._arrays["item"]
        if "release" in self._arrays:
            years = [*self._ids["release"], ""]
            keys = list(zip(items.tolist(), self._arrays.pop("release").tolist(), strict=True))
            year_counts = Counter(item for item, _ in set(keys))
            texts = [
                f"{item_ids[item]} ({years[year]})" if year_counts[item] > 1 else item_ids[item]
                for item, year in keys
            ]
            index = IdIndex()
            self._arrays["item"], self._ids["item"] = index.add_all(texts), index.ids
        if "title" not in self._arrays:
            return {}
        pairs = zip(items.tolist(), self._arrays.pop("title").tolist(), strict=True)
        return {item_ids[item]: self._ids["title"][code] for item, code in pairs if code != BLANK}

    def _validate_and_sort(self) -> None:
        """Validate the ratings while their lines are known, then put the rows in replay order."""
        options, values, times = self._options, self._arrays["rating"], self._arrays.get("time")

        def validate(values: NDArray[np.float64]) -> None:
            if options.scale is None:
                axes = self.table.matrix_ids
                is_full = axes is not None and len(values) == len(axes[0]) * len(axes[1])
                self._notices.extend(outliers.check_levels(values, self._locate_row, is_full))
            else:
                outliers.require_within_scale(values, options.scale, self._locate_row)

        def compute_order(times: NDArray[np.float64] | None) -> NDArray[np.int64] | None:
            if options.order == "shuffle":
                return draw_permutation(len(self._arrays["item"]), options.seed)
            if options.order == "file" or times is None or np.all(times[:-1] <= times[1:]):
                return None
            return argsort_times(times)

        order, _ = self._run_tasks([partial(compute_order, times), partial(validate, values)])
        del values, times

        def reorder(role: Role) -> None:
            if order is not None:
                self._arrays[role] = self._arrays[role].take(order)
            if role in ID_ROLES:
                self._arrays[role], old_codes = renumber_by_first_appearance(self._arrays[role])
                self._ids[role] = [self._ids[role][code] for code in old_codes.tolist()]

        self._run_tasks([partial(reorder, role) for role in self._arrays])
