"""Assigns roles to the columns of a long table: as stated, by heading, or by position."""

import re
from collections.abc import Sequence
from statistics import median_low

from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.io.headings import get_heading_role, is_placeholder, match_heading, normalize_heading
from recsys.io.raw_table import DATE_PART_ROLES, LongSchema, ReadRequest, Role, Sample
from recsys.io.text_values import is_missing, parse_number, quote_text

_Positions = dict[Role, int]

_ROLES: tuple[Role, ...] = ("user", "item", "rating")
_MAX_UNNAMED_RATING = 100
_CLOCK = re.compile(r"\d{1,2}:\d\d")
_NUMBER_OR_DATE = re.compile(r"^[-+.,\d]+$|\d\D{1,12}\d\d")
_TIME_OF_DAY = re.compile(r":|\d{9}")
# Amazon's and IMDb's item ids, and Amazon's reviewer ids, which identify the columns without help.
_ITEM_ID = re.compile(r"B[0T][0-9A-Z]{8}|tt\d{7,8}")
_ISBN = re.compile(r"\d{9}[\dX]")
_REVIEWER_ID = re.compile(r"A[0-9A-Z]{9,}")
_ATTRIBUTE_HEADING = re.compile(
    r"year|month|(genre|review|comment|note|tag|author|director)s?|.*(url|uri)"
)


class UnknownRolesError(InputError):
    """The columns do not have the required roles. The caller may know of another layout."""

    def __init__(self, problem: str, remedies: Sequence[str] = ()) -> None:
        super().__init__(f"{problem}: {'; or '.join(remedies)}" if remedies else problem)
        self.problem, self.remedies = problem, remedies


def assign_roles(sample: Sample, request: ReadRequest) -> LongSchema:
    """Return the column of each required role, and of any optional role that is present."""
    if request.options.columns is not None:
        schema = _assign_stated(sample, request, request.options.columns)
    elif all(map(is_placeholder, sample.header)):
        schema = _assign_by_position(sample, request)
    else:
        schema = _assign_by_heading(sample, request)
    if "rating" in schema.positions and not request.needs_rating:
        cells = [cell for cell in sample.get_column(schema.positions["rating"]) if cell]
        codes = request.options.missing
        has_ratings = any(is_missing(c) or c in codes or _is_number(c) for c in cells or [""])
        if request.pairs_only or not has_ratings:
            del schema.positions["rating"]
    return schema


def is_row_counter(cells: Sequence[str]) -> bool:
    """Return whether `cells` count the rows from 0 or from 1."""
    return len(cells) > 2 and any(
        list(cells) == [str(first + index) for index in range(len(cells))] for first in (0, 1)
    )


def is_number_or_date(cell: str) -> bool:
    return _NUMBER_OR_DATE.search(cell) is not None


def is_rating_like(cells: Sequence[str]) -> bool:
    """Return whether `cells` are mostly numbers, and of the size of ratings."""
    cells = [cell for cell in cells if not is_missing(cell)]
    sizes = [abs(number) for number in map(parse_number, cells) if number is not None]
    return bool(sizes) and 2 * len(sizes) >= len(cells) and median_low(sizes) <= _MAX_UNNAMED_RATING


def _is_number(cell: str) -> bool:
    return parse_number(cell) is not None


def _format_columns_remedy(request: ReadRequest) -> str:
    return f"state {_format_columns_syntax(request)} with {format_option('columns')}"


def _format_columns_syntax(request: ReadRequest) -> str:
    rating = ",RATING" if request.needs_rating else "" if request.pairs_only else "[,RATING]"
    return f"{','.join(request.id_roles).upper()}{rating}[,TIME]"


def _format_implicit_remedy() -> str:
    return f"pass {format_option('implicit', True)} if the rows are events such as clicks"


def _assign_stated(sample: Sample, request: ReadRequest, columns: Sequence[str]) -> LongSchema:
    roles: list[Role] = [*request.id_roles, "rating", "time"]
    if not len(request.required_roles) <= len(columns) <= len(roles):
        raise InputError(
            f"{format_option('columns')} takes {_format_columns_syntax(request)}; "
            f"got {quote_text(','.join(columns))}"
        )
    stated = dict(zip(roles, columns, strict=False))
    if not request.needs_rating and len(columns) == len(roles) - 1:
        # The last column is either the rating or the time.
        indices = _find_stated_columns(sample, columns[-1])
        role = get_heading_role(sample.header[indices[0]])
        cells = sample.get_filled_cells(indices[0])
        if role is None and not request.pairs_only and is_rating_like(cells):
            role = "rating"
        if role != "rating" or len(indices) > 1:
            stated["time"] = stated.pop("rating")
    positions: _Positions = {}
    for role, column in stated.items():
        if role == "time":
            indices = _find_stated_columns(sample, column)
            time_roles = DATE_PART_ROLES if len(indices) > 2 else ("time", "clock")
            positions.update(zip(time_roles, indices, strict=False))
        elif column or role in request.required_roles:
            positions[role] = _find_stated_column(sample, column)
    if len(set(positions.values())) < len(positions):
        listed = quote_text(",".join(columns))
        raise InputError(f"{format_option('columns')} names one column twice: {listed}")
    return LongSchema(sample.header, positions)


def _find_stated_columns(sample: Sample, column: str) -> list[int]:
    """Resolve a time, which may be `date+clock` or `year+month+day`."""
    parts = [column] if column in sample.header else column.split("+")
    return [_find_stated_column(sample, part.strip()) for part in parts]


def _find_stated_column(sample: Sample, column: str) -> int:
    header = sample.header
    if column.isdecimal():
        found = [index for index in range(len(header)) if str(index + 1) == column]
    elif column in header:
        found = [index for index, heading in enumerate(header) if heading == column]
    else:
        name = normalize_heading(column)
        found = [i for i, text in enumerate(header) if name and normalize_heading(text) == name]
    if len(found) != 1:
        listed = quote_text(", ".join(header)) if any(header) else f"1 to {len(header)}"
        count = "more than one" if found else "no"
        raise InputError(
            f"{sample.label} has {count} column {quote_text(column)}; its columns are {listed}"
        )
    return found[0]


def _assign_by_heading(sample: Sample, request: ReadRequest) -> LongSchema:
    header, label = sample.header, sample.label
    names = list(map(normalize_heading, header))
    candidates: dict[Role, list[int]] = {}
    matches = [(match, index) for index, match in enumerate(map(match_heading, header)) if match]
    for (role, _), index in sorted(matches):
        candidates.setdefault(role, []).append(index)
    if request.pairs_only:
        candidates.pop("rating", None)
    for role, indices in candidates.items():
        best = [header[index] for index in indices[:2]]
        if len(best) == 2 and match_heading(best[0]) == match_heading(best[1]):
            problem = f"{label}: the {role} column could be {' or '.join(map(quote_text, best))}"
            raise InputError(f"{problem}: {_format_columns_remedy(request)}")
    time_candidates = candidates.pop("time", [])
    schema = LongSchema(
        header, {role: candidates[role][0] for role in _ROLES if role in candidates}
    )
    if request.options.user is not None:
        _adapt_to_single_user(sample, schema, names)
    positions = schema.positions
    positions |= _choose_time_columns(sample, names, time_candidates)

    unused = [i for i, heading in enumerate(header) if heading and i not in positions.values()]
    absent = [role for role in request.required_roles if role not in positions]
    if (
        absent in (["user"], ["item"])
        and len(unused) == 1
        and _is_possible_id_heading(header[unused[0]])
    ):
        positions[absent[0]] = unused[0]
        schema.assumed_roles = f"{absent[0]} = column {quote_text(header[unused[0]])}"
        schema.notices.append(
            f"{label}: took {quote_text(header[unused[0]])} as the {absent[0]} column"
        )
    elif absent:
        listed = quote_text(", ".join(filter(None, header)))
        raise UnknownRolesError(
            f"{label} has no {' or '.join(absent)} column among {listed}",
            _list_remedies(sample, request, absent, unused),
        )
    elif "time" not in positions and "day" not in positions:
        timelike = [
            header[i] for i in unused if re.search("date|time|_at$|^day$", header[i].lower())
        ]
        if timelike:
            schema.notices.append(
                f"{label}: {quote_text(timelike[0])} is not used as the time; "
                f"{format_option('columns')} can select it"
            )
    return schema


def _is_possible_id_heading(heading: str) -> bool:
    return not (match_heading(heading) or _ATTRIBUTE_HEADING.fullmatch(normalize_heading(heading)))


def _adapt_to_single_user(sample: Sample, schema: LongSchema, names: list[str]) -> None:
    """Apply the conventions of personal exports from Letterboxd, IMDb and Goodreads."""
    positions = schema.positions
    if "user" in positions:
        raise InputError(
            f"{format_option('user')} is for a table without a user column, but {sample.label} "
            f"has {quote_text(sample.header[positions['user']])}"
        )
    title = next((names.index(name) for name in ("title", "name") if name in names), None)
    if title is not None and positions.setdefault("item", title) != title:
        positions["title"] = title
    elif title is not None and "year" in names and "month" not in names:
        positions["release"] = names.index("year")
    if "myrating" in names and "bookid" in names:
        schema.missing_codes = ("0",)


def _list_remedies(
    sample: Sample, request: ReadRequest, absent: list[Role], unused: list[int]
) -> list[str]:
    """Return only the options that can supply the `absent` roles."""
    remedies = []
    has_name = any(normalize_heading(sample.header[index]) == "name" for index in unused)
    if "user" in absent and "rating" not in absent and ("item" not in absent or has_name):
        remedies.append(f"pass {format_option('user', 'me')} if it holds one person's ratings")
    if absent == ["rating"]:
        remedies.append(_format_implicit_remedy())
    unused = [*unused, *(index for index, heading in enumerate(sample.header) if not heading)]
    usable = [index for index in unused if sample.get_filled_cells(index)]
    has_numbers = any(any(map(_is_number, sample.get_column(index))) for index in usable)
    if len(usable) >= len(absent) and (has_numbers or "rating" not in absent):
        remedies.append(_format_columns_remedy(request))
    return remedies


def _choose_time_columns(sample: Sample, names: list[str], candidates: list[int]) -> _Positions:
    """Return the best time column or the date parts, and a separate time of day if present."""
    if "month" in names:  # Then `day` is the day of the month.
        candidates = [index for index in candidates if names[index] != "day"]
    has_date_parts = {"year", "month", "day"} <= set(names)
    if len(candidates) == 1 and not has_date_parts:
        return {"time": candidates[0]}
    first_cells = {index: "".join(sample.get_filled_cells(index)[:1]) for index in candidates}
    clocks = [index for index in candidates if _CLOCK.match(first_cells[index])]
    dates = [index for index in candidates if index not in clocks]
    clock: _Positions = {"clock": clocks[0]} if clocks else {}
    if has_date_parts and not dates:
        roles = DATE_PART_ROLES[: 3 if clocks or "hour" not in names else None]
        return {role: names.index(role) for role in roles if role in names} | clock
    if not dates:
        return {"time": clocks[0]} if clocks else {}
    return {"time": dates[0], **({} if _TIME_OF_DAY.search(first_cells[dates[0]]) else clock)}


def _assign_by_position(sample: Sample, request: ReadRequest) -> LongSchema:
    """Assume MovieLens' column order, and refuse if the cells allow another reading."""
    filled = [index for index in range(len(sample.header)) if sample.get_filled_cells(index)]
    first = filled[0] if filled else 0
    has_counter = is_row_counter(sample.get_filled_cells(first))
    for start in (first, first + 1) if has_counter else (first,):
        positions = _match_positions(sample, request.id_roles, start, request.needs_rating)
        if positions is not None:
            break
    else:
        remedies = []
        if len(filled) >= len(request.required_roles):
            remedies.append(_format_columns_remedy(request))
        events = _match_positions(sample, request.id_roles, first, needs_rating=False)
        if events is not None and "rating" not in events:
            remedies.append(_format_implicit_remedy())
        example = ", ".join(sample.get_column(index)[0] for index in filled[:20])
        raise UnknownRolesError(
            f"{sample.label} has no header, and the {', '.join(request.required_roles)} columns "
            f"are not evident in rows like {quote_text(example)}",
            remedies,
        )
    notices = []
    if "user" in positions and _is_item_first(sample, start):
        positions |= {"user": start + 1, "item": start}
        notices.append(f"{sample.label}: column {start + 1} holds item ids, so users come second")
    assumed = ", ".join(f"{role} = column {index + 1}" for role, index in positions.items())
    return LongSchema(sample.header, positions, assumed, notices)


def _match_positions(
    sample: Sample, id_roles: Sequence[Role], start: int, needs_rating: bool
) -> _Positions | None:
    """Match ids, a rating and a time from column `start` on. Any other column must be text."""
    positions = {role: index for index, role in enumerate(id_roles, start)}
    if not all(_is_id_like(sample.get_filled_cells(index)) for index in positions.values()):
        return None
    index = start + len(id_roles)
    cells = sample.get_filled_cells(index)
    is_blank = index < len(sample.header) and all(map(is_missing, cells))
    if is_rating_like(cells) or (is_blank and not needs_rating):
        positions["rating"] = index
        index += 1
    elif needs_rating:
        return None
    remaining = [
        other
        for other in range(index, len(sample.header))
        if 2 * sum(map(is_number_or_date, cells := sample.get_filled_cells(other))) > len(cells)
    ]
    if remaining[:1] == [index] and _is_time_like(sample.get_filled_cells(index)):
        positions |= _choose_time_columns(sample, [], remaining[:2])
    # A further numeric column may be the rating, as in CiaoDVD, where the third is the genre.
    unassigned = [other for other in remaining if other not in positions.values()]
    is_ambiguous = any(
        other == index or _is_mostly_numeric(sample.get_filled_cells(other)) for other in unassigned
    )
    return None if is_ambiguous else positions


def _is_mostly_numeric(cells: Sequence[str]) -> bool:
    return 2 * sum(_is_number(cell) or cell[:2].isdecimal() for cell in cells) > len(cells)


def _is_id_like(cells: Sequence[str]) -> bool:
    numbers = [number for number in map(parse_number, cells) if number is not None]
    has_fractions = len(numbers) == len(cells) and any(number % 1 for number in numbers)
    return bool(cells) and not (has_fractions and is_rating_like(cells))


def _is_time_like(cells: Sequence[str]) -> bool:
    numbers = [number for number in map(parse_number, cells) if number is not None]
    return not is_rating_like(cells) or (len(numbers) > 4 and numbers == sorted(set(numbers)))


def _is_item_first(sample: Sample, start: int) -> bool:
    def is_mostly(index: int, *patterns: re.Pattern[str]) -> bool:
        cells = sample.get_filled_cells(index)
        return 2 * sum(any(p.fullmatch(cell) for p in patterns) for cell in cells) > len(cells)

    if is_mostly(start + 1, _REVIEWER_ID):
        return is_mostly(start, _ITEM_ID, _ISBN)
    return is_mostly(start, _ITEM_ID) and not is_mostly(start + 1, _ITEM_ID)
