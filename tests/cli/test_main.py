import errno
import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

import recsys
from recsys.evaluation import replay_runner

COMMAND = [sys.executable, "-m", "recsys"]
INTERRUPTIBLE_FORECASTER = """
import sys, time
from recsys.forecasters.mean import Mean

class Slow(Mean):
    def _observe(self, chunk):
        try:
            print("started", file=sys.stderr, flush=True)
            time.sleep(60)
        except KeyboardInterrupt as error:  # As numba does for an interrupt inside a kernel call.
            raise SystemError("returned a result with an exception set") from error
"""


def test_version_option_prints_package_version(run_in_process):
    completed = run_in_process("--version")
    assert (completed.returncode, completed.stdout) == (0, f"r2-recsys {recsys.__version__}\n")


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        RuntimeError("can't start new thread"),
        ImportError("libgfortran.so: failed to map segment from shared object"),
    ],
)
def test_out_of_memory_gives_one_message(run_in_process, monkeypatch, error):
    monkeypatch.setattr(replay_runner, "replay", Mock(side_effect=error))
    completed = run_in_process("replay")
    assert (completed.returncode, completed.stderr.count("\n")) == (1, 1)
    assert "out of memory" in completed.stderr


def test_output_in_cp1252_is_transliterated(tmp_path):
    (tmp_path / "оценки.csv").write_text("user,item,rating\n1,1,1\n1,2,3\n2,1,2\n")
    output = subprocess.check_output(
        [*COMMAND, "replay", "оценки.csv", "--forecaster", "mean", "--no-regret"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    ).decode("cp1252")
    assert "trace norm <= " in output
    assert output.startswith(r"\u043e")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("signal_number", "other_arguments"),
    [(signal.SIGINT, ["--no-regret"]), (signal.SIGTERM, ["--forecaster", "mean", "--jobs", "2"])],
)
def test_signal_exits_promptly_without_traceback(tmp_path, signal_number, other_arguments):
    (tmp_path / "slow.py").write_text(INTERRUPTIBLE_FORECASTER)
    with subprocess.Popen(
        [*COMMAND, "replay", "--forecaster", "slow:Slow", "--save", "m", *other_arguments],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("started" in line for line in process.stderr)
        process.send_signal(signal_number)
        output, errors = process.communicate(timeout=30)
    assert (process.returncode, output, "Traceback" in errors) == (128 + signal_number, "", False)
    assert not (tmp_path / "m").exists()


def test_entry_point_imports_nothing_heavy():
    code = "import sys, recsys.cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "numba", "pandas", "pyarrow", "streamlit", "matplotlib"} & set(modules)
