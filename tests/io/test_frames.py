"""DataFrames, Parquet files and ids of any type."""

import io
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from recsys.errors import InputError
from recsys.ratings.ids import normalize_id
from recsys.ratings.read import read_ratings

SECONDS = [1600000300, 1600000100, 1600000200]
FRAME = pd.DataFrame(
    {"user": [1, 2, 2], "item": [10, 10, 11], "rating": [4, 3, 1], "time": SECONDS}
)
ROWS = [("2", "10", 3.0), ("2", "11", 1.0), ("1", "10", 4.0)]
DATETIMES = pd.to_datetime(SECONDS, unit="s")

EQUIVALENT_SOURCES = {
    "plain": FRAME,
    "floats": FRAME.astype(float),
    "text": FRAME.astype(str),
    "objects": FRAME.astype(object),
    "categories": FRAME.astype("category"),
    "text categories": FRAME.astype(str).astype("category"),
    "nullable": FRAME.astype("Int64"),
    "arrow": FRAME.astype("uint32[pyarrow]"),
    "small floats": FRAME.astype({"user": "float32", "rating": "float16"}),
    "datetimes": FRAME.assign(time=DATETIMES),
    "zoned": FRAME.assign(time=DATETIMES.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "date text": FRAME.assign(time=DATETIMES.strftime("%d/%m/%Y %H:%M:%S")),
    "indexed": FRAME.set_index(["user", "item"]),
    "named axes": FRAME.rename_axis(index="row", columns="field"),
    "unnamed": FRAME.set_axis(range(4), axis=1),
    "extra lists": FRAME.assign(tags=[["a", "b"], [], None], vector=[np.ones(2)] * 3),
    "concatenated": pd.concat([FRAME[:1].astype(str), FRAME[1:].astype(str)]),
}


@pytest.mark.parametrize("kind", EQUIVALENT_SOURCES)
def test_frame_and_parquet_dtypes_give_same_ratings(read_content, list_rows, kind):
    for ratings in (
        read_ratings(EQUIVALENT_SOURCES[kind]),
        read_content(EQUIVALENT_SOURCES[kind].to_parquet()),
    ):
        assert list_rows(ratings) == ROWS
        assert ratings.times.tolist() == sorted(SECONDS)


def test_reads_cells_of_mixed_types(list_rows):
    assert list_rows(read_ratings(FRAME.assign(user=[1, "2", 2.0], rating=["4", 3, 1.0]))) == ROWS


def test_arrays_do_not_share_memory_with_frame():
    frame = FRAME.astype(float).assign(time=np.array(SECONDS) * 1000.0)
    before = frame.copy()
    ratings = read_ratings(frame, order="file")
    for array in (ratings.users, ratings.items, ratings.values, ratings.times):
        assert array.flags.c_contiguous
        array[:] = 0
    assert frame.equals(before)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_missing_cell_is_reported_with_its_row(missing):
    assert "row 2: skipped 1" in read_ratings(FRAME.assign(rating=[4, missing, 1])).notices[0]
    for role, column in (
        ("user", [1, missing, 2]),
        ("item", ["a", missing, 1]),
        ("time", [1, missing, 2]),
    ):
        with pytest.raises(InputError, match=f"DataFrame, row 2: the {role} is blank"):
            read_ratings(FRAME.assign(**{role: column}))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME[:0], "no ratings"),
        (pd.DataFrame(), "no ratings"),
        (FRAME.assign(rating=None), "no ratings"),
        (FRAME.assign(rating=[1, np.inf, 2]), "row 2: the rating 'inf'"),
        (FRAME.assign(rating=DATETIMES), "row 1: the rating"),
        (FRAME.assign(user=[[1], [2], [3]]), "holds list"),
        (FRAME.assign(user=[1e18, 1, 2]), "lost digits"),
        (FRAME.drop(columns="rating"), "no rating column"),
    ],
)
def test_invalid_frame_is_rejected(frame, message):
    with pytest.raises(InputError, match=message):
        read_ratings(frame)


def test_truncated_parquet_is_rejected(read_content):
    with pytest.raises(InputError, match="not a Parquet file"):
        read_content(FRAME.to_parquet()[:-20])


def test_normalize_id_gives_one_form():
    equivalent_ids = [196, 196.0, np.int64(196), np.float32(196), Decimal("196.0"), "196", " 196 "]
    assert {normalize_id(value) for value in equivalent_ids} == {"196"}
    assert [normalize_id(value) for value in ("007", "NA", 1.5, 10**30)] == [
        "007",
        "NA",
        "1.5",
        str(10**30),
    ]
    assert normalize_id("Zoe\u0308") == normalize_id("Zoë")
    assert type(normalize_id(np.str_("a"))) is str
    frame = FRAME.assign(user=[UUID(int=1)] * 3)
    assert read_ratings(frame).user_ids == [normalize_id(UUID(int=1))]


@pytest.mark.parametrize("value", [None, np.nan, np.inf, "", "  ", pd.NA, pd.NaT, [1]])
def test_normalize_id_rejects_invalid_value(value):
    with pytest.raises(InputError):
        normalize_id(value)


@pytest.mark.parametrize("corrupted_id", ["9.78044E+12", "#N/A", "#REF!", "NA"])
def test_corrupted_id_is_kept_with_notice(read_content, corrupted_id):
    ratings = read_content(f"user,item,rating\n1,11,4\n2,{corrupted_id},3\n")
    assert ratings.item_ids == ["11", corrupted_id]
    assert f"line 3: the item '{corrupted_id}'" in ratings.notices[0]


@pytest.mark.parametrize("kind", ["plain", "text", "text categories", "datetimes", "date text"])
def test_reads_polars_and_arrow_tables(list_rows, kind):
    table = pa.Table.from_pandas(EQUIVALENT_SOURCES[kind])
    frame = pl.from_arrow(table)
    for source in (table, table.to_batches()[0], frame, frame.lazy(), pa.table(frame)):
        ratings = read_ratings(source)
        assert (list_rows(ratings), ratings.times.tolist()) == (ROWS, sorted(SECONDS))


@pytest.mark.parametrize("encoding", [None, {"user": "DELTA_BYTE_ARRAY"}])
def test_repeated_long_parquet_id_is_stored_once(read_content, encoding):
    # 10 GB if the id were repeated. The delta encoding has to be expanded, so it gets fewer rows.
    count, long_id = 300 if encoding else 100_000, "x" * 100_000
    users = pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [long_id])
    columns = {"user": users.cast(pa.string()) if encoding else users, "item": np.arange(count)}
    stream = io.BytesIO()
    table = pa.table(columns | {"rating": np.arange(count) % 5 + 1})
    parquet.write_table(
        table, stream, store_schema=False, use_dictionary=not encoding, column_encoding=encoding
    )
    assert read_content(stream.getvalue()).user_ids == [long_id]
    with pytest.raises(InputError, match="row 1: the rating 'xxx"):
        read_content(stream.getvalue(), columns="item,rating,user")


def test_ratings_are_returned_unchanged_unless_options_apply(list_rows):
    ratings = read_ratings(FRAME)
    assert read_ratings(ratings) is ratings.select_rated() is ratings
    assert read_ratings(ratings, scale=(0, 9)).scale.high == 9
    assert list_rows(read_ratings(ratings, top=(1, 1))) == ROWS[:1]
    assert read_ratings(ratings, implicit=True).count_events() == 3
    with pytest.raises(InputError, match="rating 4"):
        read_ratings(ratings, scale=(1, 3))
