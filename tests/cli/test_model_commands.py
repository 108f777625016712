"""`recsys recommend` and `recsys predict`."""

import io
import json
import sys

import pandas as pd
import pytest

from recsys import Recommender, read_ratings, sample_path

PAIRS = "user,item\n34,2\nstranger,2\n34,=cmd\n"


@pytest.fixture(scope="module")
def recommender():
    recommender = Recommender(scale=(1, 5))
    recommender.learn_many(read_ratings(sample_path())[:3000])
    return recommender


@pytest.fixture(autouse=True)
def input_files(recommender, tmp_path):
    recommender.save(tmp_path / "model")
    (tmp_path / "pairs.csv").write_text(PAIRS)


@pytest.mark.parametrize("rank_by", ["relevance", "rating"])
def test_recommend_json_equals_library(rank_by, recommender, run_in_process):
    genre = recommender.list_genres()[0]
    excluded = recommender.recommend(34, 1, genres=genre, rank_by=rank_by)[0].item
    filters = "--genres", genre, "--exclude", excluded, "--rank-by", rank_by
    report = json.loads(
        run_in_process("recommend", "model", 34, "-n", 3, *filters, "--json").stdout
    )
    expected = recommender.recommend(34, 3, genres=genre, exclude=excluded, rank_by=rank_by)
    assert report["recommendations"] == [row._asdict() for row in expected]
    assert (report["user"], report["user_known"], report["forecaster"]) == ("34", True, "kalman")


def test_recommend_table_has_titles_and_explanations(recommender, run_in_process):
    user = recommender.ratings.user_ids[0]
    (row,) = recommender.recommend(user, 1)
    last_line = run_in_process(
        "recommend", "model", user, "-n", 1, "--explain"
    ).stdout.splitlines()[-1]
    reason = recommender.explain_recommendation(user, row.item)[0].title
    assert all(text in last_line for text in (row.title, f"{row.rating:.2f}", reason))
    assert "not personal" in run_in_process("recommend", "model", "stranger").stderr


def test_recommend_shows_no_predicted_rating_without_ratings(run_in_process, tmp_path):
    recommender = Recommender()
    recommender.learn_interaction("a", "x")
    recommender.save(tmp_path / "model")
    lines = run_in_process("recommend", "model", "b").stdout.splitlines()
    assert lines[0].split() == ["item", "title", "events", "score"]


def test_predict_outputs_equal_library(recommender, run_in_process, tmp_path):
    expected = recommender.predict_many(pd.read_csv(io.StringIO(PAIRS)))
    result = run_in_process("predict", "model", "pairs.csv")
    assert "2 of 3 rows have an unknown" in result.stderr
    table = pd.read_csv(io.StringIO(result.stdout))
    assert table["item"].tolist() == ["2", "2", "'=cmd"]
    expected = expected.rename(columns={"rating": "prediction"})
    pd.testing.assert_frame_equal(table[list(expected)], expected)
    run_in_process("predict", "model", "pairs.csv", "--output", "out.csv")
    assert (tmp_path / "out.csv").read_text() == result.stdout
    report = json.loads(run_in_process("predict", "model", "pairs.csv", "--json").stdout)
    pd.testing.assert_frame_equal(pd.DataFrame(report["predictions"])[list(expected)], expected)


@pytest.mark.parametrize("output", ["model", "pairs.csv"])
def test_predict_output_cannot_replace_input(output, run_in_process, tmp_path):
    content = (tmp_path / output).read_bytes()
    result = run_in_process("predict", "model", "pairs.csv", "--output", output)
    assert (result.returncode, "would replace" in result.stderr) == (2, True)
    assert (tmp_path / output).read_bytes() == content


def test_class_in_model_needs_allow_import(run_in_process, tmp_path):
    source = "from recsys.forecasters.mean import Mean\nclass Custom(Mean): pass\n"
    (tmp_path / "listed_plugin.py").write_text(source)
    forecaster = "--forecaster", "listed_plugin:Custom"
    run_in_process("replay", *forecaster, "--limit", 50, "--no-regret", "--save", "custom")
    del sys.modules["listed_plugin"]
    result = run_in_process("recommend", "custom", 34)
    assert (result.returncode, "--allow-import" in result.stderr) == (2, True)
    assert "listed_plugin" not in sys.modules
    assert run_in_process("recommend", "custom", 34, "--allow-import").returncode == 0
