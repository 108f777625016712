"""Finds and opens the files that hold the ratings: in a directory, an archive, or compressed."""

import bz2
import gzip
import io
import lzma
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any, Literal

from recsys.errors import InputError
from recsys.io import limits, movielens

FileKind = Literal["text", "parquet", "xlsx", "xls", "npy", "npz"]

_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_SIGNATURES: dict[bytes, FileKind] = {
    b"PAR1": "parquet",
    b"\xd0\xcf\x11\xe0": "xls",
    b"\x93NUMPY": "npy",
}
_TABLE_NAME = re.compile(
    r"\.(csv|tsv|txt|dat|data|inter|parquet|xlsx?|jsonl?|ndjson|mtx|np[yz])(\.|$)|^part-\d"
)
_ARCHIVE_NAME = re.compile(r"\.(tar|tgz|zip)(\.|$)")
_IGNORED_PREFIXES = (".", "_", "~$", "readme", "licen")
_METADATA_PREFIXES = ("movies.", "movie_titles.", "links.", "tags.", "users.", "probe.", "qualif")
_PART_NUMBER = re.compile(r"[0-9a-f]{8}[0-9a-f-]{24,28}|\d+")
_VERSION_OR_FOLD = re.compile(r"(?<![a-z])(v|version|fold|split|seed|copy)[-_ ]?#|\(#\)")
_MAX_DIRECTORY_DEPTH = 3
_MAX_NESTING = 5
_PROBE_BYTES = 2**25
_CORRUPTION_ERRORS = (
    EOFError,
    ValueError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    NotImplementedError,
)


@dataclass(frozen=True)
class Entry:
    """A file in a directory or an archive."""

    name: PurePosixPath
    """The path from the root of the directory or archive."""
    open: Callable[[], IO[bytes]]
    size: int | None = None
    path: Path | None = None
    """The location on disk. None inside an archive."""


@dataclass(frozen=True)
class SourceFile:
    """An open, decompressed file of ratings."""

    label: str
    """The file's name in messages."""
    stream: IO[bytes]
    size: int
    """In bytes; an estimate for a large compressed file."""
    list_siblings: Callable[[], list[Entry]] = list
    """Lists the files in its directory, which may hold titles. An open stream has none."""
    kind: FileKind = "text"


@dataclass
class Source:
    """A path, a fetched edition's name, or an open binary file."""

    location: str | os.PathLike[str] | IO[bytes]
    label: str = field(init=False)
    name: str = field(init=False)
    """The last component of the location, which names the data set."""
    paths: list[Path] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if isinstance(self.location, str | os.PathLike):
            self.label = os.fspath(self.location)
            self.name = Path(self.label).name or Path(self.label).resolve().name
        else:  # A Windows path splits at either kind of slash.
            name = PureWindowsPath(str(getattr(self.location, "name", ""))).name
            self.label = self.name = name or "upload"

    @contextmanager
    def open_files(self) -> Iterator[Iterator[SourceFile]]:
        """Yield an iterator over the parts. Inside the block, I/O errors become `InputError`."""
        try:
            with ExitStack() as stack, closing(self._open_root(stack)) as files:
                yield files
        except InputError:
            raise
        except _CORRUPTION_ERRORS as error:
            raise InputError(f"{self.label} is damaged or cut short: {error}") from None
        except OSError as error:
            raise InputError(f"cannot read {self.label}: {error.strerror or error}") from None

    def _open_root(self, stack: ExitStack) -> Generator[SourceFile, None, None]:
        if not isinstance(self.location, str | os.PathLike):
            yield from self._unpack(stack, _wrap_stream(self.label, self.location), 0, "")
            return
        path, member = _resolve_path(self.label)
        if path.is_dir():
            entries = _list_directory(path, _MAX_DIRECTORY_DEPTH)
            yield from self._open_entries(stack, self.label, entries, 0, "")
            return
        self.paths.append(path.resolve())
        label = str(Path(self.label).parents[member.count("/")]) if member else self.label
        file = _wrap_stream(label, stack.enter_context(path.open("rb")))
        file = replace(file, list_siblings=partial(_list_directory, path.parent, 1))
        yield from self._unpack(stack, file, 0, member)

    def _unpack(
        self, stack: ExitStack, file: SourceFile, depth: int, member: str
    ) -> Iterator[SourceFile]:
        """Identify a file by its signature, since names mislead, and open what it contains."""
        if depth > _MAX_NESTING:
            raise InputError(f"{file.label} has too many nested archives: extract it first")
        limits.require_byte_count(file.label, file.size)
        file.stream.seek(0)
        start = file.stream.read(tarfile.BLOCKSIZE)
        file.stream.seek(0)
        compression = _match_signature(start, _COMPRESSIONS)
        entries = None
        if compression:
            stream = stack.enter_context(compression.open(file.stream))
            size = len(stream.read(_PROBE_BYTES))
            if size == _PROBE_BYTES:
                size = size * file.size // file.stream.tell()
            yield from self._unpack(
                stack, replace(file, stream=stream, size=size), depth + 1, member
            )
            return
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            archive = stack.enter_context(zipfile.ZipFile(file.stream))
            names = archive.namelist()
            if "xl/workbook.xml" in names or "format.npy" in names:
                size = sum(info.file_size for info in archive.infolist())
                file = replace(file, kind="npz" if "format.npy" in names else "xlsx", size=size)
                limits.require_byte_count(file.label, size)
                file.stream.seek(0)
            else:
                entries = _list_zip(file.label, archive)
        elif start[257:262] == b"ustar" and start[262:263] in b"\0 " and 0 in start:
            entries = _list_tar(stack, file, is_compressed=depth > 0)
        else:
            file = replace(file, kind=_match_signature(start, _SIGNATURES) or "text")
        if entries is not None:
            yield from self._open_entries(stack, file.label, entries, depth + 1, member)
        elif member:
            raise InputError(f"there is no file {self.label!r}: {file.label} is not an archive")
        else:
            yield file

    def _open_entries(
        self, stack: ExitStack, label: str, entries: list[Entry], depth: int, member: str
    ) -> Iterator[SourceFile]:
        selected = self._select_entries(label, entries, member)
        limits.require_byte_count(label, sum(entry.size or 0 for entry in selected))
        for entry in selected:
            # The last part stays open, because titles may be read from inside it.
            with ExitStack() as part_stack:
                owner = stack if entry is selected[-1] else part_stack
                if entry.path:
                    self.paths.append(entry.path.resolve())
                stream = owner.enter_context(entry.open())
                size = stream.seek(0, os.SEEK_END) if entry.size is None else entry.size
                list_siblings = partial(_list_siblings, entry, entries)
                file = SourceFile(f"{label.rstrip('/')}/{entry.name}", stream, size, list_siblings)
                yield from self._unpack(owner, file, depth, "")

    def _select_entries(self, label: str, entries: list[Entry], member: str) -> list[Entry]:
        """Select the named member, the ratings file, the only table, or the parts of one table."""
        if member:
            named = [entry for entry in entries if str(entry.name) == member]
            named = named or [entry for entry in entries if str(entry.name).endswith(f"/{member}")]
            if len(named) == 1:
                return named
            entries = named or [entry for entry in entries if f"/{member}/" in f"/{entry.name}"]
            if not entries:
                raise InputError(f"{label} has no member {member!r}")
        entries = [
            entry
            for entry in sorted(entries, key=_get_natural_sort_key)
            if not any(part.lower().startswith(_IGNORED_PREFIXES) for part in entry.name.parts)
            and not entry.name.name.lower().startswith(_METADATA_PREFIXES)
        ]
        tables = [entry for entry in entries if _TABLE_NAME.search(entry.name.name.lower())]
        tables = tables or [entry for entry in entries if _ARCHIVE_NAME.search(entry.name.name)]
        if not tables:
            raise InputError(f"{label} holds no ratings file, such as ratings.csv or u.data")
        if named := [entry for entry in tables if _has_ratings_name(entry.name.name)]:
            min_depth = min(len(entry.name.parts) for entry in named)
            tables = [entry for entry in named if len(entry.name.parts) == min_depth]
        elif named := [
            e for e in tables if re.search(r"rating|review|\.inter", str(e.name).lower())
        ]:
            if len(named) == 1 < len(tables):
                self.notices.append(f"{label}: read {named[0].name}, of {len(tables)} tables")
            tables = named
        else:  # Beside a table, these are usually metadata or saved models.
            others = [e for e in tables if e.name.suffix not in (".json", ".npy", ".npz")]
            tables = others or tables
        if len(tables) > 1:
            self._require_parts(label, tables)
        return tables

    def _require_parts(self, label: str, tables: list[Entry]) -> None:
        """Raise `InputError` unless the names of `tables` differ only in their numbers."""
        patterns = {_PART_NUMBER.sub("#", str(entry.name).lower()) for entry in tables}
        if len(patterns) > 1 or _VERSION_OR_FOLD.search(min(patterns)):
            names = ", ".join(str(entry.name) for entry in tables[:6])
            has_path = isinstance(self.location, str | os.PathLike)
            remedy = (
                f"name one, as in {label.rstrip('/')}/{tables[0].name}"
                if has_path
                else "extract one"
            )
            raise InputError(f"{label} holds several tables ({names}): {remedy}")
        self.notices.append(
            f"{label}: read {len(tables):,} parts, {tables[0].name} to {tables[-1].name}"
            + ("; keys in directory names are not read" if "=" in min(patterns) else "")
        )


def _match_signature(start: bytes, values: dict[bytes, Any]) -> Any:
    return next((value for prefix, value in values.items() if start.startswith(prefix)), None)


def _resolve_path(location: str) -> tuple[Path, str]:
    """Return an existing path and, for a location such as `data.zip/train.csv`, the member."""
    path = Path(location).expanduser() if location.startswith("~/") else Path(location)
    if location and path.exists():
        return path, ""
    for parent in path.parents:
        if parent.is_file():
            return parent, path.relative_to(parent).as_posix()
    name, _, member = location.partition("/")
    edition = movielens.EDITIONS.get(name)
    if edition is None or Path(name).exists():
        raise InputError(f"there is no file or directory {location!r}")
    if not edition.fetched:
        raise InputError(f"{name} has not been downloaded: run `recsys fetch {name}`")
    return edition.path, member


def _wrap_stream(label: str, stream: IO[bytes]) -> SourceFile:
    if not isinstance(stream.read(0), bytes):
        raise InputError(f"{label} is open as text: open it with mode 'rb'")
    if not stream.seekable():
        stream = _copy_stream(label, stream, io.BytesIO())
    return SourceFile(label, stream, stream.seek(0, os.SEEK_END))


def _copy_stream(label: str, source: IO[bytes], target: IO[bytes]) -> IO[bytes]:
    while target.write(source.read(_PROBE_BYTES)):
        limits.require_byte_count(label, target.tell())
    target.seek(0)
    return target


def _list_directory(root: Path, max_depth: int) -> list[Entry]:
    """List files level by level, down to the first level that has a file named like ratings."""
    entries: list[Entry] = []
    directories = [root]
    for _ in range(max_depth):
        paths = [
            path
            for directory in directories
            if directory is root or os.access(directory, os.R_OK | os.X_OK)
            for path in directory.iterdir()
            if not path.name.startswith((".", "_"))
        ]
        entries += [
            Entry(PurePosixPath(path.relative_to(root).as_posix()), partial(_open, path), path=path)
            for path in paths
            if path.is_file()
        ]
        if any(_has_ratings_name(entry.name.name) for entry in entries):
            break
        directories = [path for path in paths if path.is_dir()]
    return entries


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _list_zip(label: str, archive: zipfile.ZipFile) -> list[Entry]:
    def open_member(info: zipfile.ZipInfo) -> IO[bytes]:
        if info.flag_bits & 1:
            raise InputError(f"{label} is protected by a password: extract it first")
        return archive.open(info)

    return [
        Entry(PurePosixPath(info.filename), partial(open_member, info), info.file_size)
        for info in archive.infolist()
        if not info.filename.endswith("/")
    ]


def _list_tar(stack: ExitStack, file: SourceFile, is_compressed: bool) -> list[Entry]:
    """List the regular files. Links are not followed, and nothing is extracted by name."""
    stream = file.stream
    if is_compressed:  # Each backward seek would decompress from the start.
        stream = _copy_stream(file.label, stream, stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
    archive: Any = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
    return [
        Entry(PurePosixPath(info.name), partial(archive.extractfile, info), info.size)
        for info in archive
        if info.isfile()
    ]


def _list_siblings(entry: Entry, entries: list[Entry]) -> list[Entry]:
    return [other for other in entries if other.name.parent == entry.name.parent]


def _has_ratings_name(name: str) -> bool:
    name = name.lower()
    return name.startswith(("ratings.", "rating.", "u.data")) and bool(_TABLE_NAME.search(name))


def _get_natural_sort_key(entry: Entry) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(entry.name))
