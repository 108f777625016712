import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.errors import InputError
from recsys.io import csv_writer
from recsys.ratings import export
from recsys.ratings.ids import normalize_text
from recsys.ratings.options import ReadOptions
from recsys.ratings.read import read_ratings

SPECIAL_IDS = ["=1+1", "+7", "-3", "@home", "'=quoted", "'tis", "007", "a,b", 'a"b', "x;=1", "é\nè"]


def write_and_parse(columns):
    target = io.BytesIO()
    csv_writer.write_csv(target, columns)
    return list(csv.reader(io.StringIO(target.getvalue().decode())))


def test_write_csv_escapes_formulas_but_not_numbers():
    table = write_and_parse(
        {"=title": ["=1+1", "-3", "\t=x", "", None], "n": np.array([-1.5, 2, np.nan, 0, 1])}
    )
    assert table == [
        ["'=title", "n"],
        ["'=1+1", "-1.5"],
        ["'-3", "2"],
        ["'\t=x", ""],
        ["", "0"],
        ["", "1"],
    ]


def test_export_of_special_ids_round_trips(tmp_path, list_rows, monkeypatch):
    monkeypatch.setattr(csv_writer, "_BATCH_ROWS", 2)
    values = np.random.default_rng(0).uniform(-5, 5, len(SPECIAL_IDS))
    ratings = read_ratings(
        pd.DataFrame({"user": SPECIAL_IDS, "item": SPECIAL_IDS[::-1], "rating": values})
    )
    export.write_predictions(tmp_path / "out.csv", ratings, {"r2": values / 3, "mean": values})
    assert list_rows(read_ratings(tmp_path / "out.csv")) == list_rows(ratings)
    repeated = read_ratings(tmp_path / "out.csv", columns="user,item,r2")
    assert np.array_equal(repeated.values, values / 3)


def test_plain_ids_are_not_quoted(read_content):
    target = io.BytesIO()
    export.write_predictions(target, read_content("1,007,4\n"), {"r2": np.array([3.25])})
    assert target.getvalue() == b"user,item,rating,r2\n1,007,4,3.25\n"
    with pytest.raises(InputError, match="cannot be called rating"):
        export.write_predictions(target, read_content("1,007,4\n"), {"rating": np.array([3.25])})


def test_apostrophe_is_kept_if_file_has_unescaped_formula(read_content):
    assert read_content("user,item,rating\n=x,1,4\n'=x,1,3\n").user_ids == ["=x", "'=x"]


def test_interrupted_export_keeps_old_file(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(csv_writer, "map_parallel", interrupt)
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        csv_writer.write_csv(path, {"n": np.arange(3)})
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


IDS = st.text(
    st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from("\n\t,;\"'=0"), min_size=1
).filter(normalize_text)


@settings(max_examples=60)
@given(st.lists(st.tuples(IDS, IDS, st.floats(-1e6, 1e6) | st.none()), max_size=12))
def test_export_then_read_returns_same_rows(rows):
    # The fixed rows make the rating column mixed, so that events round-trip too.
    rows = [*rows, ("a", "x", 1.0), ("a", "y", 2.0), ("b", "x", None)]
    options = ReadOptions(scale=(-1e6, 1e6), implicit=True)
    ratings = read_ratings(pd.DataFrame(rows, columns=["user", "item", "rating"]), options)
    stream = io.BytesIO()
    export.write_predictions(stream, ratings, {"mean": np.zeros(len(ratings))})
    restored = read_ratings(stream, options)
    assert [restored.user_ids[user] for user in restored.users] == [
        normalize_text(row[0]) for row in rows
    ]
    assert [restored.item_ids[item] for item in restored.items] == [
        normalize_text(row[1]) for row in rows
    ]
    np.testing.assert_array_equal(restored.values, np.array([row[2] for row in rows], float))
