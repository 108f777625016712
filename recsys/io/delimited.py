"""Delimited text: long and wide tables, and the Netflix Prize's item blocks."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from operator import call

from recsys._utils.parallel import map_parallel
from recsys.errors import InputError
from recsys.io import limits
from recsys.io.block_splitter import BlockSplitter, CsvError, split_lines, split_rows
from recsys.io.headings import count_named_roles
from recsys.io.raw_table import SAMPLE_ROWS, LongSchema, RawTable, ReadRequest, Row
from recsys.io.schema import detect_text_layout
from recsys.io.text_values import parse_number
from recsys.io.wide import WideSchema, melt_text_rows

ITEM_BLOCKS_FORMAT = "item blocks"

# In order of priority: the less often a character occurs inside a cell, the earlier it is listed.
_SEPARATOR_NAMES = {
    "::": "'::'",
    "\t": "tabs",
    ";": "semicolons",
    "|": "bars",
    ",": "commas",
    " ": "spaces",
}
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_ITEM_LINE = re.compile(rb'\n *"?(\d+):"?[,;\t ]*(?=\n|\Z)')
_MAX_SAMPLE_BYTES = 2**19
_MIN_SAMPLE_LINES = 4
_MAX_SEPARATOR_SAMPLE_LENGTH = 4000


def read_delimited(
    label: str, blocks: Iterator[bytes], request: ReadRequest, check_size: Callable[[int], None]
) -> RawTable:
    """Read blocks of UTF-8 lines. `check_size` is called with the row count after each block."""
    first_block = next(blocks)
    lines = _get_leading_lines(first_block)
    separator = detect_separator(lines, len(request.required_roles))
    format_name = f"text separated by {_SEPARATOR_NAMES[separator]}"
    if item_blocks := _detect_item_blocks(lines):
        separator, format_name = item_blocks[0], ITEM_BLOCKS_FORMAT
        blocks = _expand_item_blocks(chain([first_block], blocks), *item_blocks)
        first_block = next(blocks)
        lines = _get_leading_lines(first_block)
    rows = _split_leading_rows(lines, separator)
    if any(len(row) > limits.MAX_COLUMNS for row, _ in rows):
        raise InputError(
            f"{label} has more than {limits.MAX_COLUMNS:,} columns, which is the limit"
        )
    layout = detect_text_layout(label, [row for row, _ in rows], request)
    skipped_lines = rows[layout.first_row - 1][1] if layout.first_row else 0
    block = first_block[len("".join(lines[:skipped_lines]).encode()) :]

    if isinstance(layout.schema, WideSchema):
        table = RawTable(label, format_name, LongSchema((), {}), "line")
        body_lines = chain.from_iterable(map(split_lines, chain([block], blocks)))
        body = ((row, skipped_lines + end) for row, end in split_rows(body_lines, separator))
        try:
            melt_text_rows(table, layout.schema, body)
        except CsvError as error:
            raise InputError(f"{label} is not valid delimited text: {error}") from None
        return table
    table = RawTable(label, format_name, layout.schema, "line")
    splitter = BlockSplitter(table, layout.min_width, separator, skipped_lines + 1)
    next_block: bytes | None = block
    while next_block is not None:
        # The next block is read and decompressed while this one is split.
        tasks = [partial(next, blocks, None), partial(splitter.append_block, next_block)]
        next_block, _ = map_parallel(call, tasks)
        check_size(len(table))
    splitter.finish()
    return table


def detect_separator(lines: Sequence[str], min_width: int) -> str:
    """Return the separator that yields a known header, or else the most plausible data rows."""
    if sum(map(len, lines)) > _MAX_SAMPLE_BYTES / 2:
        lines = [line[:_MAX_SEPARATOR_SAMPLE_LENGTH] for line in lines[:20]]

    def score(separator: str) -> tuple[bool, int, int]:
        rows = [row for row, _ in _split_leading_rows(lines, separator)]
        full = [row for row in rows if len(row) >= max(min_width, 2)]
        numeric = [row for row in full if any(parse_number(cell) is not None for cell in row[1:])]
        # Spaces also occur in titles and padding, so they weigh less.
        weight = 1 if separator == " " else 3
        has_header = separator != " " and any(
            count_named_roles(row) >= max(min_width, 2) for row in full[:20]
        )
        split_count = sum(len(row) > 1 for row in rows)
        return has_header, weight * (len(full) + len(numeric)), weight * split_count

    text = "".join(lines)
    separators = [separator for separator in _SEPARATOR_NAMES if separator in text]
    if min_width == 1 and " " in separators:  # A single column of titles.
        separators.remove(" ")
    return max(separators, key=score, default=",")


def _get_leading_lines(block: bytes) -> list[str]:
    matches = enumerate(islice(_LINE.finditer(block), SAMPLE_ROWS))
    return [
        match[0].decode()
        for index, match in matches
        if index < _MIN_SAMPLE_LINES or match.start() < _MAX_SAMPLE_BYTES
    ]


def _split_leading_rows(lines: Sequence[str], separator: str) -> list[tuple[Row, int]]:
    rows = []
    with suppress(CsvError):  # The full pass reports the line.
        for row, end in split_rows(lines, separator):
            is_commented = separator == " " and row[:1] == ["#"] and count_named_roles(row) >= 2
            rows.append((row[1:] if is_commented else row, end))
    return rows


def _detect_item_blocks(lines: Sequence[str]) -> tuple[str, list[str]] | None:
    """Return the separator and the headings, if lines such as `17:` introduce each item's rows."""
    is_item_line = [bool(_ITEM_LINE.match(b"\n" + line.rstrip().encode())) for line in lines]
    data_lines = [line for line, is_item in zip(lines, is_item_line, strict=True) if not is_item]
    if True not in is_item_line[:20]:
        return None
    first_item = is_item_line.index(True)
    data_lines = [line for line in data_lines[first_item:] if any(map(str.isalnum, line))]
    separator = next((mark for mark in "\t;|" if mark in "".join(data_lines[:1])), ",")
    rows = _split_leading_rows(data_lines[:1], separator)
    if (
        not rows
        or count_named_roles(rows[0][0]) >= 2
        or any(map(_is_data_line, lines[:first_item]))
    ):
        return None
    cells = rows[0][0]
    # The probe and qualifying sets have no rating.
    has_rating = len(cells) > 2 or parse_number(cells[-1]) is not None
    headings = ["user", *(["rating"] if has_rating else []), "date", *[""] * len(cells)]
    return separator, ["item", *headings[: len(cells)]]


def _is_data_line(line: str) -> bool:
    return line.lstrip()[:1].isdecimal()


def _expand_item_blocks(
    blocks: Iterable[bytes], separator: str, headings: list[str]
) -> Iterator[bytes]:
    """Prefix each row with its item. Item lines become the header or empty rows, so line numbers
    do not change."""
    mark = separator.encode()
    replacement, empty_row = separator.join(headings).encode(), mark * (len(headings) - 1)
    prefix = b""
    for block in blocks:
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        parts = _ITEM_LINE.split(b"\n" + block.removesuffix(b"\n"))
        for index, part in enumerate(parts):
            if index % 2:
                prefix, parts[index], replacement = part + mark, b"\n" + replacement, empty_row
            elif re.search(rb"\n[\s,;]", part + b" " * part.endswith(b"\n")):
                parts[index] = re.sub(rb"\n(?=[^\n]*\w)", b"\n" + prefix, part)
            else:
                parts[index] = part.replace(b"\n", b"\n" + prefix)
        yield b"".join(parts)[1:] + b"\n"
