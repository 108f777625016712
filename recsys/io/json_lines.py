"""JSON Lines: one object for each rating, as Amazon and Yelp publish their reviews."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from recsys._utils.option_names import format_option
from recsys._utils.parallel import map_parallel
from recsys.errors import InputError
from recsys.io.raw_table import (
    ID_ROLES,
    SAMPLE_ROWS,
    RawTable,
    ReadRequest,
    Role,
    Sample,
    encode_texts,
)
from recsys.io.roles import assign_roles
from recsys.io.text_values import format_cell, quote_text

_ARROW_BLOCK_BYTES = 2**22


def read_json_lines(
    label: str, blocks: Iterator[bytes], request: ReadRequest, check_size: Callable[[int], None]
) -> RawTable:
    """Read blocks of UTF-8 lines. `check_size` is called with the row count after each block."""
    if request.options.layout == "wide":
        raise InputError(f"{format_option('layout', 'wide')} does not apply to JSON Lines: {label}")
    first_block = next(blocks)
    records = [record for record, _ in islice(_parse_records(label, first_block, 1), SAMPLE_ROWS)]
    keys = list(dict.fromkeys(key for record in records for key in record))
    sample = Sample(label, keys, lambda i: [format_cell(row.get(keys[i])) for row in records])
    table = RawTable(label, "JSON Lines", assign_roles(sample, request), "line")
    role_keys = {role: keys[index] for role, index in table.schema.positions.items()}
    schema = pa.schema(
        (key, _infer_type(role, [record.get(key) for record in records]))
        for role, key in role_keys.items()
    )
    line = 1

    def append_block(block: bytes) -> None:
        nonlocal line
        columns = _parse_with_arrow(block, schema)
        if columns is None:
            _append_records(table, role_keys, _parse_records(label, block, line))
            line += len(block.splitlines())
        else:
            chunks = {role: columns[key].chunks for role, key in role_keys.items()}
            table.append(chunks, range(line, line + columns.num_rows))
            line += columns.num_rows

    block: bytes | None = first_block
    while block is not None:
        block, _ = map_parallel(call, [partial(next, blocks, None), partial(append_block, block)])
        check_size(len(table))
    return table


def _infer_type(role: Role, values: list[object]) -> pa.DataType:
    types = set(map(type, values))
    if str in types:
        return pa.string()
    return pa.int64() if role in ID_ROLES and float not in types else pa.float64()


def _parse_with_arrow(block: bytes, schema: pa.Schema) -> pa.Table | None:
    """Parse a block in which each line is one object with the types of `schema`, or return None."""
    characters = np.frombuffer(block, np.uint8)
    line_starts = np.flatnonzero(characters[:-1] == ord("\n")) + 1
    # This check also protects Arrow, which crashes on a top-level null at the start of a block.
    if (
        block.startswith(b"{")
        and np.all(characters[line_starts] == ord("{"))
        and (b"\r" not in block or block.count(b"\r") == block.count(b"\r\n"))
    ):
        with suppress(pa.ArrowInvalid):
            columns = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(block_size=_ARROW_BLOCK_BYTES),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
            )
            return columns if columns.num_rows == len(line_starts) + 1 else None
    return None


def _parse_records(
    label: str, block: bytes, first_line: int
) -> Iterator[tuple[dict[str, Any], int]]:
    for line, text in enumerate(block.splitlines(), first_line):
        if not text.strip():
            continue
        record = None
        with suppress(ValueError, RecursionError):
            record = json.loads(text.decode())
        if not isinstance(record, dict):
            raise InputError(
                f"{label}, line {line}: expected one JSON object on each line; "
                f"got {quote_text(text.decode())}"
            )
        yield record, line


def _append_records(
    table: RawTable, role_keys: dict[Role, str], records: Iterator[tuple[dict[str, Any], int]]
) -> None:
    columns: dict[Role, list[str]] = {role: [] for role in role_keys}
    lines = []
    for record, line in records:
        for role, key in role_keys.items():
            value = record.get(key)
            if isinstance(value, dict | list):
                problem = f"the {role} {quote_text(json.dumps(value))} is not text or a number"
                raise InputError(f"{table.label}, line {line}: {problem}")
            is_flag = role == "rating" and isinstance(value, bool)
            columns[role].append(format_cell(int(value is True) if is_flag else value))
        lines.append(line)
    if lines:
        table.append({role: [encode_texts(cells)] for role, cells in columns.items()}, lines)
