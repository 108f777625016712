import json
import signal
import subprocess
import sys

import pandas as pd
import pytest

from recsys import Options, Rules, read_ratings, replay, sample_path

BLOCKING_FORECASTER = """
import sys, time
from recsys.forecasters.mean import Mean

class Blocking(Mean):
    def _observe(self, chunk):
        print("started", file=sys.stderr, flush=True)
        time.sleep(120)
"""


def test_command_writes_tables_and_reuses_cells(run_in_process, tmp_path):
    arguments = ["compare", sample_path(), "--forecaster", "tmd", "--sweep", "step=0.1,0.3"]
    arguments += ["--top", "9x9", "--seeds", 2, "--order", "shuffle", "--offset", "none"]
    arguments += ["--no-regret", "--jobs", 1, "--out", "grid"]
    assert "±" in run_in_process(*arguments).stdout
    repeated = run_in_process(*arguments, "--json")
    assert "0 cells computed" in repeated.stderr
    trials = pd.read_csv(tmp_path / "grid" / "trials.csv")
    errors = [trial["rmse"] for trial in json.loads(repeated.stdout)["trials"]]
    assert trials.rmse.tolist() == pytest.approx(errors)
    ratings = read_ratings(sample_path(), top=(9, 9), order="shuffle", seed=1)
    result = replay(ratings, "tmd:step=0.3", Rules(offset="none"), Options(seed=1), regret=False)
    assert errors[-1] == result.scores["tmd:step=0.3"].rmse
    assert len(list((tmp_path / "grid").glob("sweep-step-*"))) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--seeds", 10**9], "--seeds"),
        (["--sweep", "step"], "NAME=V1,V2"),
        (["--sweep", "radius=1,2"], "--forecaster-radius"),
        (["--radius", -1], "--radius"),
        (["--out", "."], "would replace"),
        (["--out", "trials.csv"], "not a directory"),
    ],
)
def test_bad_input_exits_2_with_one_message(run_in_process, tmp_path, arguments, cause):
    content = "user,item,rating\n1,1,3\n1,2,4\n"
    (tmp_path / "trials.csv").write_text(content)
    completed = run_in_process("compare", "trials.csv", *arguments)
    assert (completed.returncode, completed.stdout, completed.stderr.count("\n")) == (2, "", 1)
    assert cause in completed.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_workers_exit_when_command_is_killed(tmp_path):
    (tmp_path / "blocking.py").write_text(BLOCKING_FORECASTER)
    arguments = ["compare", sample_path(), "--forecaster", "blocking:Blocking", "--no-regret"]
    with subprocess.Popen(
        [sys.executable, "-m", "recsys", *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert "started\n" in process.stderr
        process.send_signal(signal.SIGKILL)
        # The worker inherits the pipe, so this times out unless the worker exits too.
        process.communicate(timeout=30)
