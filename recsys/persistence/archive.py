"""The container of a model file: an uncompressed `.npz` archive, verified before it is parsed."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from recsys._utils.state import State, require_state

_MAX_ARRAY_HEADER_BYTES = 16_384


def write_arrays(file: BinaryIO, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write `arrays` as `numpy.savez` does. An array of Python objects raises `ValueError`."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_arrays(file: BinaryIO) -> State:
    """Return the archive's arrays by key, as read-only views.

    `numpy.load` parses an array's header before the CRC is verified, and never verifies it if a
    corrupt header shortens the array. Here all members are read in full first.
    """
    file_size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        require_state(
            all(member.compress_type == zipfile.ZIP_STORED for member in members)
            and sum(member.compress_size for member in members) <= file_size,
            "the archive's members are compressed or exceed the file's size",
        )
        contents = {member.filename: archive.read(member) for member in members}
    return {name.removesuffix(".npy"): _parse_array(content) for name, content in contents.items()}


def _parse_array(content: bytes) -> NDArray[Any]:
    stream = io.BytesIO(content[:_MAX_ARRAY_HEADER_BYTES])
    require_state(np.lib.format.read_magic(stream) == (1, 0), "unknown array format")
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    values = np.frombuffer(content, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if is_fortran_order else "C")
