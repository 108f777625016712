import os
import stat
import subprocess
import sys

import numpy as np
import pytest

from recsys import InputError
from recsys._utils.atomic_write import open_atomic, validate_output_paths
from recsys.persistence.archive import read_arrays, write_arrays

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and /dev")

IMPORT_STATEMENT = "import os; from recsys._utils.atomic_write import open_atomic\n"


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write_file(path, content=b"new", **keywords):
    with open_atomic(path, **keywords) as file:
        file.write(content)


def test_new_file_is_private_from_creation_and_existing_mode_is_kept(tmp_path):
    previous_umask = os.umask(0o022)
    try:
        with open_atomic(tmp_path / "model"):
            assert [get_mode(path) for path in tmp_path.iterdir()] == [0o600]
        write_file(tmp_path / "figure", private=False)
    finally:
        os.umask(previous_umask)
    assert (get_mode(tmp_path / "model"), get_mode(tmp_path / "figure")) == (0o600, 0o644)
    (tmp_path / "model").chmod(0o640)
    write_file(tmp_path / "model")
    assert get_mode(tmp_path / "model") == 0o640


def test_partial_file_of_killed_writer_is_deleted_by_next_write(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    script = f"with open_atomic({str(path)!r}) as file: file.write(b'x'); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", IMPORT_STATEMENT + script], check=False)
    assert (len(list(tmp_path.iterdir())), path.read_bytes()) == (2, b"old")
    old_partial, recent_partial = (tmp_path / f".{digit * 32}.part" for digit in "01")
    unrelated = tmp_path / ".download.part"
    for other_path in (old_partial, recent_partial, unrelated):
        other_path.touch()
    for other_path in (old_partial, unrelated):
        os.utime(other_path, (0, 0))
    write_file(path)
    assert set(tmp_path.iterdir()) == {path, recent_partial, unrelated}


def test_partial_file_of_active_writer_is_kept(tmp_path):
    with open_atomic(tmp_path / "first") as file:
        write_file(tmp_path / "second")
        file.write(b"complete")
    assert (tmp_path / "first").read_bytes() == b"complete"


@pytest.mark.parametrize(("mode", "prefix"), [("ab", "earlier\n"), ("wb", "")])
def test_redirected_stdout_is_written_in_order_without_truncation(tmp_path, mode, prefix):
    log_path = tmp_path / "log"
    log_path.write_text("earlier\n")
    script = "print('a')\nwith open_atomic('/dev/stdout') as file: file.write(b'b')\nprint('c')"
    with log_path.open(mode) as log:
        subprocess.run([sys.executable, "-c", IMPORT_STATEMENT + script], stdout=log, check=True)
    assert log_path.read_text() == f"{prefix}a\nbc\n"


def test_archive_written_to_appending_descriptor_is_readable(tmp_path):
    with (tmp_path / "log").open("ab") as log, open_atomic(f"/dev/fd/{log.fileno()}") as file:
        write_arrays(file, {"values": np.arange(5)})
    with (tmp_path / "log").open("rb") as file:
        assert read_arrays(file)["values"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"save": "ratings.csv"}, "would replace the input"),
        ({"save": "directory/../ratings.csv"}, "would replace the input"),
        ({"save": "symlink"}, "would replace the input"),
        ({"save": "hardlink"}, "would replace the input"),
        ({"predictions": "out", "save": "./out"}, "would replace the output of predictions="),
        ({"save": "directory"}, "is a directory"),
        ({"save": "missing/out"}, "no directory missing"),
    ],
)
def test_validate_output_paths_rejects_destructive_output(tmp_path, monkeypatch, outputs, message):
    monkeypatch.chdir(tmp_path)
    input_path = tmp_path / "ratings.csv"
    input_path.touch()
    (tmp_path / "directory").mkdir()
    (tmp_path / "symlink").symlink_to(input_path)
    (tmp_path / "hardlink").hardlink_to(input_path)
    validate_output_paths({"save": "out", "predictions": None}, [input_path, None])
    with pytest.raises(InputError, match=message):
        validate_output_paths(outputs, [input_path])
