"""Detects a table's layout and, for text, its title rows and header."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_high, median_low

from recsys._utils.option_names import format_option
from recsys.io import wide
from recsys.io.headings import count_named_roles, normalize_heading
from recsys.io.raw_table import EmptyTableError, LongSchema, ReadRequest, Row, Sample
from recsys.io.roles import UnknownRolesError, assign_roles, is_number_or_date, is_row_counter
from recsys.io.text_values import is_missing, parse_number, quote_text
from recsys.io.wide import WideSchema

_FULL_HEADER_ROLES = 3


@dataclass(frozen=True)
class TextLayout:
    """The schema of a table of text, and where its data is."""

    schema: LongSchema | WideSchema
    first_row: int
    """The index of the first data row."""
    min_width: int = 0
    """A row of a long table with fewer cells is truncated."""


def detect_schema(
    sample: Sample, request: ReadRequest, has_index: bool = False
) -> LongSchema | WideSchema:
    """Return the schema of a table with a known header.

    Args:
        sample: The header and the leading rows.
        request: The reading options.
        has_index: Whether the first column is known to hold row labels.
    """
    if _is_wide(sample, request):
        return wide.detect_wide_schema(sample, request, has_index)
    return _assign_roles(sample, request, sample)


def detect_text_layout(label: str, rows: Sequence[Row], request: ReadRequest) -> TextLayout:
    """Return the layout of a table of text from its leading rows, which may include a title."""
    rows = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, rows)):
        raise EmptyTableError(f"{label} has no ratings: it is empty")
    wide_sample, wide_start, margin = _sample_as_wide(label, rows)
    if _is_wide(wide_sample, request):
        schema = wide.detect_wide_schema(wide_sample, request)
        id_column = None if schema.id_column is None else margin
        header = [*[""] * margin, *schema.header]
        first_column = schema.first_value_column + margin
        schema = WideSchema(header, id_column, first_column, schema.has_count_column)
        return TextLayout(schema, wide_start)
    header_index = _find_header(rows, request)
    if header_index is None:
        return _detect_without_header(label, rows, request, wide_sample)

    header, body = list(rows[header_index]), [row for row in rows[header_index + 1 :] if any(row)]
    if not body:
        raise EmptyTableError(f"{label} has no ratings below its header")
    has_extra_cell = all(get_filled_width(row) == len(header) + 1 for row in body)
    if has_extra_cell and is_row_counter([row[0] for row in body]):
        header = ["", *header]  # R and pandas print no heading above the row numbers.
    long_schema = _assign_roles(Sample.from_rows(label, header, body), request, wide_sample)
    last_index = max(long_schema.positions.values())
    rating_index = long_schema.positions.get("rating", last_index)
    if any(
        len(row) > last_index and parse_number(row[rating_index]) is not None
        for row in rows[:header_index]
    ):
        long_schema.notices.append(f"{label}: ignored the {header_index} rows above the header")
    min_width = max(get_filled_width(header), last_index + 1)
    # Every row may end in an unnamed column or a trailing separator.
    width = max(min_width, median_low(map(len, body)))
    if any(get_filled_width(row) > len(header) for row in body):
        width = len(header)
    return TextLayout(
        replace(long_schema, header=pad_row(header, width)), header_index + 1, min_width
    )


def get_filled_width(row: Row) -> int:
    """Return the number of cells up to the last non-blank one."""
    return next((index + 1 for index in reversed(range(len(row))) if row[index].strip()), 0)


def pad_row(row: Row, width: int) -> Row:
    """Truncate `row`, or extend it with blanks, to `width` cells."""
    return [*row[:width], *[""] * (width - len(row))]


def _is_wide(sample: Sample, request: ReadRequest) -> bool:
    if request.options.layout == "wide":
        wide.require_matrix_options(sample.label, request)
        if not sample.get_column(0):
            raise EmptyTableError(f"{sample.label} has no ratings below its header")
        return True
    return _is_wide_candidate(sample, request) and wide.is_evidently_wide(sample)


def _is_wide_candidate(sample: Sample, request: ReadRequest) -> bool:
    options = request.options
    is_stated = options.layout or options.columns or options.user
    return not is_stated and wide.is_possibly_wide(sample) and bool(sample.get_column(0))


def _assign_roles(sample: Sample, request: ReadRequest, wide_sample: Sample) -> LongSchema:
    try:
        return assign_roles(sample, request)
    except UnknownRolesError as error:
        if not _is_wide_candidate(wide_sample, request):
            raise
        remedy = f"pass {format_option('layout', 'wide')} if each column is an item"
        raise UnknownRolesError(error.problem, [remedy, *error.remedies]) from None


def _sample_as_wide(label: str, rows: Sequence[Row]) -> tuple[Sample, int, int]:
    """Read `rows` as a wide table. Returns the sample, its first data row and its left margin."""
    max_width = max(map(get_filled_width, rows))

    def is_title(row: Row) -> bool:
        cells = list(filter(None, row))
        is_short = len(cells) <= 2 and get_filled_width(row) < max_width
        return not cells or (is_short and all(parse_number(cell) is None for cell in cells))

    start = next(index for index, row in enumerate(rows) if not is_title(row))
    table = [row for row in rows[start:] if any(row)]
    margin = min(next(index for index, cell in enumerate(row) if cell) for row in table)
    first, *body = (row[margin:] for row in table)
    header = first[: get_filled_width(first)]
    if body and all(len(row) == len(first) + 1 for row in body) and any(row[-1] for row in body):
        header = ["", *header]  # R prints no heading above the row names.
    if wide.is_wide_header(header, body) and len(header) > 1:
        return Sample.from_rows(label, header, body), start + 1, margin
    return Sample.from_rows(label, [""] * median_high(map(len, table)), table), start, 0


def _find_header(rows: Sequence[Row], request: ReadRequest) -> int | None:
    columns = (part for column in request.options.columns or () for part in column.split("+"))
    stated = {normalize_heading(column) for column in columns if column and not column.isdecimal()}
    for index, row in enumerate(rows):
        if stated and stated <= set(map(normalize_heading, row)):
            return index
    role_counts = [min(count_named_roles(row), _FULL_HEADER_ROLES) for row in rows]
    min_roles = min(2, len(request.required_roles))
    named = [
        index
        for index, count in enumerate(role_counts)
        if count == _FULL_HEADER_ROLES or (count >= min_roles and not _has_number(rows[index]))
    ]
    if named:
        return max(named, key=role_counts.__getitem__)
    first = _find_first_table_row(rows, request)
    cells = list(filter(None, rows[first]))
    if len(cells) > _FULL_HEADER_ROLES and cells == [str(index) for index in range(len(cells))]:
        return first  # pandas' default column names
    words = [cell for cell in cells if not is_missing(cell)]
    has_date = any(cell[:2].isdecimal() and is_number_or_date(cell) for cell in words)
    if has_date or _has_number(words) or len(words) < min(len(rows[first]), _FULL_HEADER_ROLES):
        return None
    if request.needs_rating and len(words) >= len(request.required_roles):
        return first
    # Without ratings, a data row may be all text. A header then differs in type from its column.
    body = [row for row in rows[first + 1 :] if any(row)]
    is_header = any(
        not is_number_or_date(cell) and all(map(is_number_or_date, column))
        for cell, *column in zip(rows[first], *body, strict=False)
    )
    return first if body and is_header else None


def _has_number(row: Row) -> bool:
    return any(parse_number(cell) is not None for cell in row)


def _find_first_table_row(rows: Sequence[Row], request: ReadRequest) -> int:
    """Return the index of the first row that is not a title, a comment or blank."""
    for index, row in enumerate(rows):
        is_comment = not any(row) or row[0].startswith(("#", "%"))
        is_full = get_filled_width(row) >= len(request.required_roles)
        if not is_comment and (is_full or row[0].isdecimal()):
            return index
    return next(index for index, row in enumerate(rows) if any(row))


def _detect_without_header(
    label: str, rows: Sequence[Row], request: ReadRequest, wide_sample: Sample
) -> TextLayout:
    start = _find_first_table_row(rows, request)
    body = [row for row in rows[start:] if any(row)]
    header = [""] * median_high(map(len, body))
    schema = _assign_roles(Sample.from_rows(label, header, body), request, wide_sample)
    if ignored := [row for row in rows[:start] if any(row)]:
        schema.notices.append(
            f"{label}: ignored the text above the table, from {quote_text(ignored[0][0])} on"
        )
    if body[0] in (["0", "1"], ["0", "1", "2"]):
        schema.notices.append(f"{label}: read the first row, {' '.join(body[0])}, as data")
    min_width = max(median_low(map(get_filled_width, body)), max(schema.positions.values()) + 1)
    header = [""] * max(len(header), min_width)
    return TextLayout(replace(schema, header=header), start, min_width)
