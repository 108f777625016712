"""Converts a stream of text in any encoding to blocks of whole UTF-8 lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import filterfalse
from typing import IO

from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.io import limits

BLOCK_BYTES = 2**24

# A few accented letters fit too many code pages, so detection is restricted to these.
_DETECTED_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1252", "cp1251", "cp1253", "cp932", "gb18030", "big5", "cp949"),
)


class TextStream:
    """A text file. Unless an encoding is stated, the first non-ASCII block determines it."""

    def __init__(self, label: str, stream: IO[bytes], encoding: str | None = None) -> None:
        self.label, self._stream = label, stream
        self.encoding = encoding or "utf-8"
        self.notices: list[str] = []
        self._decoder = codecs.getincrementaldecoder(encoding)() if encoding else None

    def read_blocks(self) -> Iterator[bytes]:
        """Yield one or more blocks of UTF-8 without a byte order mark, cut at line ends."""
        pieces = self._decode_pieces()
        rest, piece = b"", next(pieces, b"").removeprefix(codecs.BOM_UTF8)
        for next_piece in pieces:
            # A final carriage return may be the first half of a Windows line end.
            if end := piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1:
                yield self._require_short_lines(rest + memoryview(piece)[:end])
                rest = b""
            rest, piece = self._require_short_lines(rest + piece[end:]), next_piece
        yield self._require_short_lines(rest + piece)

    def _require_short_lines(self, block: bytes) -> bytes:
        start = 0
        while len(block) - start > limits.MAX_ROW_BYTES:
            stop = start + limits.MAX_ROW_BYTES + 1
            start = block.rfind(b"\n", start, stop) + 1 or block.rfind(b"\r", start, stop) + 1
            if not start:
                limits.require_row_size(self.label, len(block))
        return block

    def _decode_pieces(self) -> Iterator[bytes]:
        try:
            while raw := self._stream.read(BLOCK_BYTES):
                limits.require_byte_count(self.label, self._stream.tell())
                if self._decoder is None and (not raw.isascii() or 0 in raw[:2]):
                    self.encoding = self._detect_encoding(raw)
                    self._decoder = codecs.getincrementaldecoder(self.encoding)()
                yield self._decoder.decode(raw).encode() if self._decoder else raw
            if self._decoder:
                self._decoder.decode(b"", final=True)
        except UnicodeError as error:
            context = ""
            if isinstance(error, UnicodeDecodeError):
                context = f" near {error.object[max(error.start - 20, 0) : error.end + 20]!r}"
            raise InputError(
                f"{self.label} is not {self.encoding} text{context}: "
                f"state its encoding with {format_option('encoding')}"
            ) from None

    def _detect_encoding(self, raw: bytes) -> str:
        has_nul = 0 in raw[:64]
        if not has_nul and is_utf8(raw):
            return "utf-8"
        import chardet

        sample = raw if has_nul else _extract_words(raw)
        result = chardet.detect(sample, include_encodings=_DETECTED_ENCODINGS, compat_names=False)
        encoding = result["encoding"]
        if encoding is None:
            raise InputError(f"{self.label} is not text, nor another supported format")
        if not encoding.startswith("utf"):
            self.notices.append(
                f"{self.label}: guessed the encoding {encoding}; if names look wrong, state the "
                f"encoding with {format_option('encoding')}"
            )
        return encoding


def _extract_words(raw: bytes) -> bytes:
    """Return the first line and the distinct non-ASCII cells. Numbers mislead the detector."""
    first_line, *lines = raw.splitlines()
    cells = (cell for line in lines if not line.isascii() for cell in re.split(rb"[,;\t]", line))
    return b"\r\n".join([first_line, *dict.fromkeys(filterfalse(bytes.isascii, cells)), b""])


def is_utf8(raw: bytes) -> bool:
    """Return whether `raw` is valid UTF-8, allowing an incomplete last character."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(raw)
    except UnicodeError:
        return False
    return True
