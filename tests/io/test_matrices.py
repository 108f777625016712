"""Wide tables, NumPy and SciPy matrices, and their file formats."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import scipy.sparse

from recsys.errors import InputError
from recsys.ratings.read import read_ratings

MATRIX = np.array(
    [[4, np.nan, 2.5, np.nan], [np.nan] * 4, [np.nan, 0, 5, np.nan], [1, 3, np.nan, np.nan]]
)
ROWS, COLUMNS = np.nonzero(~np.isnan(MATRIX))
SPARSE = scipy.sparse.coo_array((MATRIX[ROWS, COLUMNS], (ROWS, COLUMNS)), MATRIX.shape)
USERS, ITEMS = ["ann", "bob", "cy", "di"], ["Up", "Jaws", "Alien", "Heat"]
PIVOT = pd.DataFrame(MATRIX, USERS, ITEMS)


def list_expected(users, items):
    return [
        (str(users[i]), str(items[j]), MATRIX[i, j]) for i, j in zip(ROWS, COLUMNS, strict=True)
    ]


def write_bytes(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


@pytest.mark.parametrize(
    "source",
    [
        MATRIX,
        MATRIX.astype(np.float32),
        np.ma.masked_equal(np.nan_to_num(MATRIX, nan=-7), -7),
        pd.DataFrame(MATRIX),
        SPARSE,
        SPARSE.tocsr(),
        scipy.sparse.csr_matrix(SPARSE),
        io.BytesIO(write_bytes(lambda stream: scipy.sparse.save_npz(stream, SPARSE.tocsr()))),
        io.BytesIO(write_bytes(lambda stream: np.save(stream, MATRIX))),
    ],
    ids=lambda source: type(source).__name__,
)
def test_matrix_ids_are_indices(list_rows, source):
    ratings = read_ratings(source)
    assert list_rows(ratings) == list_expected(range(4), range(4))
    assert [list(map(str, ids)) for ids in ratings.source.matrix_ids] == [list("0123")] * 2


WIDE_FILES = {
    "blank corner": PIVOT.to_csv(),
    "named corner": PIVOT.to_csv(index_label="user"),
    "unknown corner": PIVOT.to_csv(index_label="who"),
    "no corner": PIVOT.assign(Heat="NA").to_csv(index_label=False),
    "NA": PIVOT.to_csv(na_rep="NA"),
    "semicolons": PIVOT.to_csv(sep=";", decimal=",", lineterminator="\r\n"),
    "title and margin": "Film club\n\n"
    + "".join(f",{line}\n" for line in PIVOT.to_csv(index_label="who").split()),
    "items in rows": PIVOT.T.to_csv(index_label="movie"),
    "Parquet": PIVOT.to_parquet(),
    "xlsx": write_bytes(PIVOT.to_excel),
}


@pytest.mark.parametrize("layout", [None, "wide"])
@pytest.mark.parametrize("name", WIDE_FILES)
def test_reads_wide_file(read_content, list_rows, name, layout):
    ratings = read_content(WIDE_FILES[name], layout=layout)
    assert sorted(list_rows(ratings)) == sorted(list_expected(USERS, ITEMS))
    assert ratings.source.matrix_ids == (USERS, ITEMS)
    assert ratings.source.skipped_count == 0


def test_reads_wide_frames(list_rows):
    expected = list_expected(USERS, ITEMS)
    long_frame = pd.DataFrame(expected, columns=["user", "item", "rating"])
    for frame in (
        PIVOT,
        PIVOT.astype("Float64"),
        long_frame.pivot(index="user", columns="item", values="rating"),
        long_frame.pivot_table(index="user", columns="item"),
        long_frame.pivot(index="item", columns="user", values="rating"),
        pl.from_pandas(PIVOT.reset_index(names="user")),
    ):
        assert sorted(list_rows(read_ratings(frame))) == sorted(expected)


def test_wide_file_without_header_needs_layout(read_content, list_rows):
    content = pd.DataFrame(np.tile(MATRIX, 2)).to_csv(header=False, index=False)
    with pytest.raises(InputError, match="layout='wide'"):
        read_content(content)
    rows = list_rows(read_content(content, layout="wide"))
    assert [row for row in rows if int(row[1]) <= 4] == list_expected(range(1, 5), range(1, 5))


def test_jester_count_column_is_not_a_rating(read_content, list_rows):
    cells = np.column_stack([(~np.isnan(MATRIX)).sum(axis=1), np.nan_to_num(MATRIX, nan=99)])
    content = pd.DataFrame(cells).to_csv(header=False, index=False)
    with pytest.raises(InputError, match=r"missing=99$"):
        read_content(content, layout="wide")
    ratings = read_content(content, layout="wide", missing=99)
    assert list_rows(ratings) == list_expected(range(1, 5), range(1, 5))
    assert "ignored counts" in ratings.source.assumed_roles


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,7,8,9\na,1,,3\nb,2\n", "line 3: the row has 2 cells"),
        ("user,7,8,9\na,1,,3\nb,,x,4\n", "line 3: the rating 'x'"),
        ("user,7,8,9\na,1,,3\n,2,2,\n", "line 3: the user is blank"),
        ("user,7,8,9\na,1,,3\nb,2,2,\nAverage,1.5,2,3\n", "line 4: the user 'Average'"),
        ("user,7,8,Total\na,1,,1\nb,2,2,4\n", "the item 'Total'"),
    ],
)
def test_invalid_wide_file_is_rejected(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content, layout="wide")


def test_zeros_in_full_matrix_need_missing_or_scale():
    matrix = np.array([[5, 3, 0, 1, 0], [4, 0, 0, 1, 2], [1, 1, 0, 5, 4]])
    with pytest.raises(InputError, match="missing=0"):
        read_ratings(matrix)
    assert (len(read_ratings(matrix, missing=0)), len(read_ratings(matrix, scale=(0, 5)))) == (
        10,
        15,
    )


def test_array_of_triples_needs_layout(list_rows):
    triples = np.array([[1, 10, 4], [2, 10, 3.5]])
    with pytest.raises(InputError, match="layout='long'"):
        read_ratings(triples)
    assert list_rows(read_ratings(triples, layout="long")) == [("1", "10", 4), ("2", "10", 3.5)]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.ones(5), {}, "two dimensions"),
        (np.full((2, 5), np.nan), {}, "no ratings"),
        (np.full((2, 5), np.inf), {}, "row 1: the rating 'inf'"),
        (scipy.sparse.csr_array((3, 3)), {}, "no ratings"),
        (SPARSE * 1j, {}, "real numbers"),
        (SPARSE, {"columns": "1,2,3"}, "columns= does not apply"),
    ],
)
def test_invalid_matrix_is_rejected(source, options, message):
    with pytest.raises(InputError, match=message):
        read_ratings(source, **options)


@pytest.mark.parametrize("matrix", [SPARSE, MATRIX], ids=["coordinate", "array"])
def test_matrix_market_ids_start_at_one(read_content, list_rows, matrix):
    content = write_bytes(lambda stream: scipy.io.mmwrite(stream, matrix))
    for variant in (content, b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n").rstrip()):
        assert list_rows(read_content(variant)) == list_expected(range(1, 5), range(1, 5))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("real general\n2 2 2\n1 1 4\n", "not a readable"),
        ("real general\n2 2 1\n3 1 4\n", "not a readable"),
        ("real general\n2 2 9999999999\n1 1 4\n", "declares 9,999,999,999"),
        ("real general\n2 2 1\n1 1 4,5\n", "contains ','"),
        ("integer general\n2 2 1\n1 1 4.5\n", "contains '.'"),
        ("pattern general\n2 2 1\n1 1\n", "implicit=True"),
    ],
)
def test_invalid_matrix_market_is_rejected(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content("%%MatrixMarket matrix coordinate " + content)


def test_npz_with_invalid_indices_is_rejected(read_content):
    arrays = {"format": b"csr", "shape": [2, 2], "data": [1.0], "indices": [9], "indptr": [0, 1, 1]}
    with pytest.raises(InputError, match="not a readable SciPy matrix"):
        read_content(write_bytes(lambda stream: np.savez(stream, **arrays)))


@pytest.mark.parametrize("header", ["who,7,8", "id,Up,Jaws", "who,Up,Jaws"])
def test_small_numeric_user_ids_are_not_ratings(read_content, header):
    ratings = read_content(f"{header}\n12,4,99\n11,99,2\n", layout="wide", missing=99)
    assert (ratings.user_ids, ratings.values.tolist()) == (["12", "11"], [4, 2])
