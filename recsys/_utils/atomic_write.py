"""Output files: atomic replacement, and checks that an output destroys no input."""

import io
import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from recsys._utils.option_names import format_option
from recsys.errors import InputError

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]
PathOrFile = PathLike | BinaryIO

_PARTIAL_FILE_NAME = re.compile(r"\.(recsys-)?[0-9a-f]{32}\.part")
# The first release's partial files have no prefix and no lock, so only their age shows them stale.
_UNLOCKED_PARTIAL_FILE_SECONDS = 3600
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")


@contextmanager
def open_atomic(target: PathOrFile, *, private: bool = True) -> Iterator[BinaryIO]:
    """Open a file that replaces `target` only if the block ends without an exception.

    Partial files that killed processes left in the same directory are deleted.

    Args:
        target: A path. An open file, a pipe, a device or one of this process's descriptors
            (`/dev/stdout`) is written in place, without truncation.
        private: Create a new file with access for its owner only. An existing file keeps its mode.

    Raises:
        OSError: The write failed. An existing regular file is unchanged.
    """
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target).expanduser()
    if (descriptor := find_descriptor(path)) is not None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        with io.BufferedWriter(_SequentialFile(descriptor, "w", closefd=False)) as file:
            yield file
    elif path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
    else:
        path = path.resolve()
        try:
            with _open_replacement(path, private) as replacement:
                yield replacement
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def validate_output_paths(
    outputs: Mapping[str, PathLike | None], input_paths: Iterable[PathLike | None]
) -> None:
    """Check, before any work, that each output can be written and replaces no input.

    Args:
        outputs: Output paths by option name. `None` is skipped.
        input_paths: The files that the command reads. Links to them are recognised.

    Raises:
        InputError: An output is an input, another output or a directory, or its parent directory
            does not exist.
    """
    protected = {Path(path).expanduser(): f"the input {path}" for path in input_paths if path}
    for name, output in outputs.items():
        if output is None:
            continue
        path, option = Path(output).expanduser(), format_option(name, os.fspath(output))
        if path.is_dir():
            raise InputError(f"cannot write {option}: it is a directory")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {option}: there is no directory {path.parent}")
        if path.exists() and not path.is_file():
            continue
        for other_path, description in protected.items():
            if _is_same_file(path, other_path):
                raise InputError(f"{option} would replace {description}: choose another path")
        protected[path] = f"the output of {format_option(name)}"


class _SequentialFile(io.FileIO):
    """A descriptor that may be in append mode, where a write after a seek goes to the end."""

    def seekable(self) -> bool:
        return False


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def find_descriptor(path: Path) -> int | None:
    """Return the descriptor that `path` names, or the standard stream that is redirected to it."""
    if match := _DESCRIPTOR_PATH.fullmatch(path.as_posix()):
        return int(match[1])
    for descriptor in (1, 2):
        with suppress(OSError):
            status = path.stat()
            if status.st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _open_replacement(path: Path, private: bool) -> Iterator[BinaryIO]:
    _delete_stale_partial_files(path.parent)
    mode = 0o600 if private or path.exists() else 0o666
    with ExitStack() as cleanup:
        while True:
            partial_path = path.with_name(f".recsys-{uuid.uuid4().hex}.part")
            cleanup.callback(partial_path.unlink, missing_ok=True)
            file = cleanup.enter_context(
                open(partial_path, "xb", opener=lambda name, flags: os.open(name, flags, mode))
            )
            with suppress(OSError):  # On a file system without locks, nothing is deleted either.
                _lock_file(file, wait=True)
            if partial_path.exists():  # Another writer may delete it before it is locked.
                break
        yield file
        file.flush()
        os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial_path)
        if sys.platform == "win32":  # Windows cannot rename an open file.
            file.close()
        partial_path.replace(path)


def _lock_file(file: BinaryIO, wait: bool) -> None:
    """Lock `file` until it is closed. Windows needs no lock: it cannot delete an open file."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def _delete_stale_partial_files(directory: Path) -> None:
    """Delete each partial file whose writer no longer holds its lock."""
    for path in directory.glob(".*.part"):
        match = _PARTIAL_FILE_NAME.fullmatch(path.name)
        with suppress(OSError):
            if not (match and path.is_file()):
                continue
            if match[1] or time.time() - path.stat().st_mtime > _UNLOCKED_PARTIAL_FILE_SECONDS:
                with path.open("r+b") as file:
                    _lock_file(file, wait=False)
                    if sys.platform == "win32":
                        file.close()
                    path.unlink()
