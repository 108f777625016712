import json
import shutil

import numpy as np
import pandas as pd
import pytest

from recsys import Recommender, read_ratings, replay, sample_path

CONSTANT_FORECASTER = """
import numpy as np
from recsys import Forecaster

class Constant(Forecaster):
    method = "a constant"

    def __init__(self, game, options=None, value=3.0):
        super().__init__(game, options)
        self.value = value

    def _observe(self, chunk):
        return np.full(len(chunk), self.value)

    def _predict(self, users, items, times):
        return np.full(len(users), self.value)
"""


def test_json_and_predictions_match_library(run_in_process, tmp_path):
    completed = run_in_process("replay", "--json", "--predictions", "out.csv", "--limit", 3000)
    report, written = json.loads(completed.stdout), pd.read_csv(tmp_path / "out.csv")
    result = replay(read_ratings(sample_path()), limit=3000)
    assert report["data"].items() >= {"ratings": 3000, "users": 200, "scale": [1, 5]}.items()
    assert report["game"]["radius"] == 0.5
    assert list(written) == ["user", "item", "rating", "r2", "tmd", "kalman", "biases"]
    for label, figures in report["forecasters"].items():
        np.testing.assert_allclose(written[label], result.predictions[label], atol=1e-6)
        assert figures["loss"] == pytest.approx((written[label] - written.rating).abs().sum())
        best = report["hindsight"]
        assert figures["regret"] == [figures["loss"] - best[key] for key in ("loss", "lower_bound")]


def test_report_shows_offset_alone_and_unproved_form(run_in_process):
    arguments = ["--forecaster", "r2", "--oracle", "limit", "--top", "20x20"]
    text = run_in_process("replay", *arguments).stdout
    assert "biases (offset alone)" in text
    assert "no regret bound is proved" in text.lower()
    assert "data hash" in text


def test_report_relates_measured_regret_to_bound_at_each_prefix(run_in_process):
    arguments = ["replay", "--forecaster", "r2", "--top", "30x30", "--prefixes", 2]
    report = json.loads(run_in_process(*arguments, "--json").stdout)
    score, text = report["forecasters"]["r2"], run_in_process(*arguments).stdout
    assert f"at most {score['regret'][1] / score['bound']:.1%} of the worst-case bound" in text
    assert f"the paper's form of R² is {score['reference_bound']:.1f}" in text
    first, last = report["stretches"]
    assert first["regret"]["r2"][1] < first["bound"]["r2"] < last["bound"]["r2"] == score["bound"]


def test_report_shows_vacuous_bounds_of_sampled_playouts(run_in_process):
    game = ["--top", "4x4", "--oracle", "native", "--box", "--offset", "none"]
    text = run_in_process("replay", "--forecaster", "r2", *game).stdout
    assert "expected-regret bound" in text
    assert "(vacuous)" in text


def test_resume_continues_with_saved_settings(run_in_process):
    settings = ["--forecaster", "biases", "--loss", "squared", "--order", "shuffle", "--seed", 3]
    run_in_process("replay", *settings, "--limit", 500, "--save", "m", "--no-regret")
    arguments = ["replay", "--resume", "m", "--order", "shuffle", "--no-regret", "--save", "m"]
    assert "19,500" in run_in_process(*arguments, "--window", 1, 19_501).stderr
    report = json.loads(run_in_process(*arguments, "--json").stdout)
    assert (report["data"]["ratings"], report["game"]["loss"]) == (19_500, "squared")

    repeated = run_in_process("replay", "--resume", "m", "--json", "--prefixes", 2)
    assert json.loads(repeated.stdout)["data"]["ratings"] == 0
    conflict = run_in_process("replay", "--resume", "m", "--loss", "absolute")
    assert (conflict.returncode, "--loss" in conflict.stderr) == (2, True)


def test_class_in_working_directory_runs_and_resumes_only_if_allowed(run_in_process, tmp_path):
    (tmp_path / "replay_constant.py").write_text(CONSTANT_FORECASTER)
    label, common = "replay_constant:Constant:value=4", ["replay", "--no-regret", "--json"]
    run_in_process(*common, "--forecaster", label, "--limit", 100, "--save", "m")
    refused = run_in_process(*common, "--resume", "m")
    assert (refused.returncode, "--allow-import" in refused.stderr) == (2, True)
    report = json.loads(run_in_process(*common, "--resume", "m", "--allow-import").stdout)
    expected = np.abs(read_ratings(sample_path()).values[100:] - 4).mean()
    assert report["forecasters"][label]["mae"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "output", [("--save", "films/ratings.csv"), ("--predictions", "films/movies.csv")]
)
def test_output_cannot_replace_file_in_input_directory(run_in_process, tmp_path, output):
    shutil.copytree(sample_path(), tmp_path / "films")
    content = (tmp_path / output[1]).read_bytes()
    completed = run_in_process("replay", "films", *output)
    assert (completed.returncode, "would replace" in completed.stderr) == (2, True)
    assert (tmp_path / output[1]).read_bytes() == content


def test_heading_names_assumed_column_roles(run_in_process, tmp_path):
    (tmp_path / "r.csv").write_text("1,7,3\n1,8,4\n2,7,5\n")
    lines = run_in_process("replay", "r.csv", "--forecaster", "mean").stdout.splitlines()
    assert lines[1].startswith("Columns assumed: user = column 1")


def test_implicit_events_get_ranking_figure_and_a_usable_model(run_in_process, tmp_path):
    clicks = pd.read_csv(sample_path() / "ratings.csv", nrows=300).drop(columns="rating")
    clicks.to_csv(tmp_path / "clicks.csv", index=False)
    arguments = ["replay", "clicks.csv", "--implicit", "--prefixes", 2, "--save", "m"]
    text = run_in_process(*arguments, "--limit", 200).stdout
    assert "200 events without a rating" in text
    assert "prequential top-10" in text
    report = json.loads(run_in_process(*arguments, "--resume", "m", "--json").stdout)
    assert (report["data"]["already_learned"], report["data"]["unrated_events"]) == (200, 100)
    assert len(Recommender.load(tmp_path / "m")) == 300


def test_small_ratings_print_with_significant_digits(run_in_process, tmp_path):
    (tmp_path / "r.csv").write_text("user,item,rating\n1,1,1e-9\n1,2,3e-9\n2,1,2e-9\n")
    arguments = ["replay", "r.csv", "--forecaster", "mean"]
    rmse = json.loads(run_in_process(*arguments, "--json").stdout)["forecasters"]["mean"]["rmse"]
    row = next(line for line in run_in_process(*arguments).stdout.splitlines() if "mean" in line)
    assert float(row.split()[1]) == pytest.approx(rmse, rel=1e-3, abs=0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv"], "missing.csv"),
        (["--forecaster", "svd"], "svd"),
        (["--forecaster", "tmd:stepp=1"], "stepp"),
        (["--forecaster", "no_such_module:Class"], "no_such_module"),
        (["--radius", "nan"], "--radius"),
        (["--forecaster", "minimax"], "--binary"),
        (["--oracle", "cvxpy"], "--top"),
        (["--prefixes", 1_000_000], "--prefixes"),
        (["--segments", 0], "--segments"),
        (["--window", 5, 20_001, "--save", "m"], "20,000"),
        (["--predictions", "no/such/out.csv"], "no directory"),
        (["mine.csv", "--predictions", "mine.csv"], "would replace"),
        (["--resume", "mine.csv", "--predictions", "mine.csv"], "would replace"),
        (["--resume", "mine.csv"], "model"),
    ],
)
def test_bad_input_exits_2_with_one_message(run_in_process, tmp_path, arguments, cause):
    (tmp_path / "mine.csv").write_text("1,2,3\n")
    completed = run_in_process("replay", *arguments)
    assert (completed.returncode, completed.stdout, completed.stderr.count("\n")) == (2, "", 1)
    assert cause in completed.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["1,2,3\n"]
