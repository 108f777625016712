"""External ids, which are text, and their mapping to indices."""

import math
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from recsys._utils.arrays import IndexArray
from recsys.errors import InputError

_EXACT_TYPES = (int, Integral, UUID)
_MAX_EXACT_FLOAT = 2**53


def normalize_id(value: object) -> str:
    """Return the canonical text of an id: 196, 196.0 and "196" give "196"; "007" is unchanged.

    Raises:
        InputError: `value` is blank, is neither text nor a finite number, or is a float too
            large to hold an integer exactly.
    """
    if isinstance(value, str):
        if text := normalize_text(value):
            return text
    elif isinstance(value, _EXACT_TYPES):
        return str(value)
    elif isinstance(value, Real | Decimal) and math.isfinite(value):
        if abs(float(value)) > _MAX_EXACT_FLOAT and not isinstance(value, Decimal):
            raise InputError(f"the id {value} has lost digits as a float: pass ids as text")
        return str(value) if value % 1 else f"{value:.0f}"
    raise InputError(f"an id must be non-blank text or a number; got {value!r}")


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFC, without surrounding whitespace or NUL padding."""
    return unicodedata.normalize("NFC", text).strip("\0").strip()


class IdIndex:
    """A mapping from normalised ids to indices, in order of insertion."""

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self.ids = list(ids)
        self.indices = {text: index for index, text in enumerate(self.ids)}

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, text: str) -> int | None:
        """Return the index of an id, or None. If only one of "3" and "3.0" exists, both find it."""
        index = self.indices.get(text)
        if index is None and (digits := text.removesuffix(".0")).isdecimal():
            return self.indices.get(digits, self.indices.get(f"{digits}.0"))
        return index

    def find_all(self, texts: Iterable[str]) -> IndexArray:
        """Return the index of each id, and `len(self)` for an unknown one."""
        indices = (len(self.ids) if index is None else index for index in map(self.find, texts))
        return np.fromiter(indices, np.int32)

    def add(self, text: str) -> int:
        """Return the index of an id, which is appended unless `find` finds it."""
        index = self.find(text)
        return self._insert(text) if index is None else index

    def add_all(self, texts: Iterable[str]) -> IndexArray:
        """Return the index of each id, appending new ones. Distinct ids get distinct indices."""
        return np.fromiter(map(self._insert, texts), np.int32)

    def _insert(self, text: str) -> int:
        index = self.indices.get(text)
        if index is None:
            index = self.indices[text] = len(self.ids)
            self.ids.append(text)
        return index


def renumber_by_first_appearance(codes: NDArray[np.integer]) -> tuple[IndexArray, IndexArray]:
    """Renumber small non-negative codes from 0, in order of first appearance.

    Returns:
        The new index of each element, and the old code of each new index.
    """
    first_row = np.full(int(codes.max(initial=-1)) + 1, len(codes), np.int32)
    np.minimum.at(first_row, codes, np.arange(len(codes), dtype=np.int32))
    used_count = np.count_nonzero(first_row < len(codes))
    old_codes = np.argsort(first_row)[:used_count].astype(np.int32)
    new_indices = np.empty(len(first_row), np.int32)
    new_indices[old_codes] = np.arange(used_count, dtype=np.int32)
    return new_indices[codes], old_codes
