import json

import pandas as pd
import pytest

from recsys import Options, Rules, read_ratings, sample_path
from recsys.evaluation import evaluate


def test_json_matches_library(run_in_process):
    arguments = ["--top", "30x30", "--split", "user-time", "--radius", 0.2, "--loss", "squared"]
    arguments += ["--forecaster", "tmd:step=0.3", "--seed", 2, "-n", 5, "--weighted", "--json"]
    report = json.loads(run_in_process("evaluate", *arguments).stdout)
    expected = evaluate(
        read_ratings(sample_path(), top=(30, 30)),
        "tmd:step=0.3",
        Rules(radius=0.2, loss="squared"),
        Options(seed=2),
        split="user-time",
        weighted=True,
        n=5,
    ).to_dict()
    assert list(report["rating"]) == ["tmd:step=0.3", "online offset", "batch", "batch offset"]
    assert list(report["ranking"]) == ["recommender", "popularity"]
    for key in ("version", "data_hash", "split", "ranking", "prequential_ranking"):
        assert report[key] == expected[key]
    for model, score in report["rating"].items():
        assert score | {"seconds": 0} == expected["rating"][model] | {"seconds": 0}


def test_given_test_file_matches_batch_command(run_in_process, tmp_path):
    frame = pd.read_csv(sample_path() / "ratings.csv")
    frame[:400].to_csv(tmp_path / "training.csv", index=False)
    frame[400:600].to_csv(tmp_path / "test.csv", index=False)
    arguments = ["training.csv", "--test", "test.csv", "--radius", 0.02, "--loss", "squared"]
    expected = json.loads(run_in_process("batch", *arguments, "--json").stdout)["test_rmse"]
    text = run_in_process("evaluate", *arguments, "--no-ranking").stdout
    rows = {line.split("  ")[0]: line for line in text.splitlines()}
    assert {"r2", "tmd", "kalman", "online offset", "batch offset"} < set(rows)
    assert float(rows["batch"].split()[1]) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--split", "time", "--test", sample_path()], "--test or --split"),
        (["--test-fraction", 20], "--test-fraction"),
        (["--folds", 10**9], "--folds"),
        (["--limit", 2], "empty"),
        (["--penalty", -1], "--penalty"),
    ],
)
def test_bad_input_exits_2_with_one_message(run_in_process, arguments, cause):
    completed = run_in_process("evaluate", *arguments)
    assert (completed.returncode, completed.stdout, completed.stderr.count("\n")) == (2, "", 1)
    assert cause in completed.stderr
