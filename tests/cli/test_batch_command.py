import json

import pytest

import recsys
from recsys.ratings.export import write_predictions
from recsys.ratings.synthetic import low_rank


@pytest.fixture(autouse=True)
def write_files(tmp_path):
    ratings = low_rank(30, 40, 1000)
    write_predictions(tmp_path / "train.csv", ratings[:800], {})
    write_predictions(tmp_path / "test.csv", ratings[800:], {})
    with (tmp_path / "test.csv").open("a") as test:
        test.write("unknown,1,4\n")


def test_json_has_documented_keys(run_in_process):
    process = run_in_process("batch", "train.csv", "--test", "test.csv", "--json")
    result = json.loads(process.stdout)
    assert result["converged"] and 0 < result["lower_bound"] <= result["objective"]
    assert result["rank"] == len(result["singular_values"]) > 0
    assert result["trace_norm"] == pytest.approx(sum(result["singular_values"]))
    assert result["train_rmse"] < result["test_rmse"] < 0.8 and result["seconds"] > 0
    assert (result["test_ratings"], result["test_unknown_users"]) == (201, 1)
    assert result["test_matrix_gain"] == result["test_offset_rmse"] - result["test_rmse"] > 0
    assert result["version"] == recsys.__version__ and result["radius_binds"] is None
    assert len({result["data_hash"], result["test_data_hash"]}) == 2


def test_native_and_cvxpy_intervals_overlap(run_in_process):
    command = ("batch", "train.csv", "--radius", 0.3, "--box", "--top", "12x12", "--json")
    results = [
        json.loads(run_in_process(*command, "--solver", solver).stdout)
        for solver in ("native", "cvxpy")
    ]
    assert max(r["lower_bound"] for r in results) <= min(r["objective"] for r in results)
    assert all(r["converged"] and r["test_rmse"] is None for r in results)


def test_unconverged_fit_prints_notice(run_in_process):
    process = run_in_process("batch", "train.csv", "--penalty", 3, "--tolerance", 1e-18)
    assert process.returncode == 0 and "Not converged" in process.stderr
    assert "lower bound" in process.stdout and " no " in process.stdout


def test_penalty_excludes_radius(run_in_process):
    process = run_in_process("batch", "train.csv", "--penalty", 3, "--radius", 1)
    assert (
        process.returncode == 2
        and "not both" in process.stderr
        and "Traceback" not in process.stderr
    )


def test_report_marks_non_binding_radius_and_shared_offset(run_in_process):
    process = run_in_process("batch", "train.csv", "--radius", 9, "--shared-offset")
    for expected in ("does not bind", "learned online", "offset RMSE", "data hash"):
        assert expected in process.stdout
