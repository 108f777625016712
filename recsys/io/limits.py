"""Size limits of the reader. For scale, MovieLens 32M has 32 million rows in under 1 GB."""

from recsys.errors import InputError

MAX_ROWS = 200_000_000
MAX_COLUMNS = 200_000
MAX_UNPACKED_BYTES = 8 * 10**9
MAX_WORKBOOK_BYTES = 10**9
MAX_TITLES_BYTES = 200 * 10**6
MAX_ROW_BYTES = 2**20


def require_row_count(label: str, row_count: float) -> None:
    """Raise `InputError` if `row_count` exceeds `MAX_ROWS`."""
    if row_count > MAX_ROWS:
        raise InputError(f"{label} has more than {MAX_ROWS:,} rows, which is the limit")


def require_byte_count(label: str, byte_count: float, limit: int | None = None) -> None:
    """Raise `InputError` if `byte_count` exceeds `limit`, by default `MAX_UNPACKED_BYTES`."""
    limit = limit or MAX_UNPACKED_BYTES
    if byte_count > limit:
        raise InputError(f"{label} is larger than {limit / 1e9:g} GB unpacked, which is the limit")


def require_row_size(location: str, byte_count: int) -> None:
    """Raise `InputError` if a row or cell of `byte_count` bytes exceeds `MAX_ROW_BYTES`."""
    if byte_count > MAX_ROW_BYTES:
        raise InputError(f"{location}: a row is longer than the limit of {MAX_ROW_BYTES:,} bytes")
