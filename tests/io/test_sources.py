"""Directories, archives, open files, workbooks and the MovieLens editions."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import tarfile
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from recsys.errors import InputError
from recsys.io import limits
from recsys.ratings.read import read_ratings

CSV = b"userId,movieId,rating,timestamp\r\n1,7,4.0,964982703\r\n2,8,3.5,964981247\r\n"
DAT = b"1::7::4::964982703\n2::8::3.5::964981247\n"
ROWS = [("2", "8", 3.5), ("1", "7", 4.0)]
TITLE = '"Léon": The Professional, or Café (1994)'
MOVIES_DAT = f"7::{TITLE}::Crime|Drama\n"
MOVIES_CSV = 'movieId,title,genres\n7,"{}",Crime|Drama\n'.format(TITLE.replace('"', '""'))
FLAGS = "|".join("0000001010000000000")

EDITIONS = {
    "ml-100k": {
        "u.data": DAT.replace(b"::", b"\t"),
        "u.item": f"7|{TITLE}|01-Jan-1994||url|{FLAGS}\n".encode("latin-1"),
        "u1.base": b"1\t1\t1\t1\n",
    },
    "ml-1m": {"ratings.dat": DAT, "movies.dat": MOVIES_DAT.encode("latin-1"), "users.dat": b"1::F"},
    "ml-10M100K": {"ratings.dat": DAT, "movies.dat": MOVIES_DAT.encode(), "tags.dat": b"1::7::x"},
    "ml-32m": {"ratings.csv": CSV, "movies.csv": MOVIES_CSV.encode(), "links.csv": b"a,b,c"},
}


def create_zip(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for name, content in files.items():
            writer.writestr(name, content)
    return archive.getvalue()


def create_workbook(sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for row in table:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


@pytest.mark.parametrize("edition", EDITIONS)
def test_reads_edition_as_file_directory_and_zip(tmp_path, read_content, list_rows, edition):
    files = {f"{edition}/{name}": content for name, content in EDITIONS[edition].items()}
    archive = create_zip(files | {f"__MACOSX/{edition}/._ratings.csv": b"\0"})
    (tmp_path / edition).mkdir()
    for name, content in (files | {"edition.zip": archive}).items():
        (tmp_path / name).write_bytes(content)
    paths = [next(iter(files)), edition, ".", "edition.zip"]
    for ratings in [*(read_ratings(tmp_path / path) for path in paths), read_content(archive)]:
        assert list_rows(ratings) == ROWS
        assert (ratings.titles, ratings.genres) == ({"7": TITLE}, {"7": ("Crime", "Drama")})
        assert ratings.get_title(0) == "8"


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        lambda content: create_zip({"export.csv": content, "README.txt": b"hello"}),
        lambda content: create_zip({"a/ratings.csv.gz": gzip.compress(content)}),
    ],
)
def test_reads_compressed_file_and_rejects_truncated_one(read_content, list_rows, compress):
    assert list_rows(read_content(compress(CSV))) == ROWS
    with pytest.raises(InputError, match=r"t\.csv is damaged or cut short"):
        read_content(compress(CSV)[:-12])


def test_archive_must_hold_one_table(read_content):
    with pytest.raises(InputError, match=r"several tables \(test.csv, train.csv\)"):
        read_content(create_zip({"train.csv": CSV, "test.csv": CSV}))
    with pytest.raises(InputError, match="holds no ratings file"):
        read_content(create_zip({"photo.png": b""}))


def test_unreadable_titles_give_notice(read_content, list_rows):
    ratings = read_content(create_zip({"ratings.csv": CSV, "movies.csv": b"a,b\n1,2\n"}))
    assert (list_rows(ratings), ratings.titles) == (ROWS, {})
    assert "without titles" in ratings.notices[0]


def test_name_of_open_file_is_not_used_as_path(tmp_path, list_rows):
    (tmp_path / "ratings.csv").write_text("9,9,1\n")
    (tmp_path / "movies.csv").write_text(MOVIES_CSV, encoding="utf-8")
    upload = io.BytesIO(CSV)
    upload.name = str(tmp_path / "ratings.csv")
    for _ in range(2):
        ratings = read_ratings(upload)
        assert (list_rows(ratings), ratings.titles, ratings.name) == (ROWS, {}, "ratings.csv")


def test_reads_pipe(list_rows):
    read_end, write_end = os.pipe()
    os.write(write_end, CSV)
    os.close(write_end)
    with os.fdopen(read_end, "rb") as pipe:
        assert list_rows(read_ratings(pipe)) == ROWS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere.csv", "no file or directory"),
        ("", "no file"),
        (io.StringIO("x"), "'rb'"),
        ([], "list"),
    ],
)
def test_invalid_source_is_rejected(source, message):
    with pytest.raises(InputError, match=message):
        read_ratings(source)


@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, lambda content: create_zip({"r.csv": content})]
)
def test_unpacked_size_limit(read_content, monkeypatch, compress):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(InputError, match="unpacked, which is the limit"):
        read_content(compress(DAT * 1000))


def test_reads_workbook(read_content, list_rows):
    table = [
        ["Film club"],
        [],
        [None, "User", "Film", "Stars", "Date"],
        [None, 1, "007", 4, datetime(2020, 4, 3)],
        [None, 2.0, 8, "3,5", datetime(2020, 3, 4, 12), None, "a remark"],
        [None, 3, 8],
    ]
    ratings = read_content(create_workbook({"Notes": [["Read me"]], "Data": table}))
    assert list_rows(ratings) == [("2", "8", 3.5), ("1", "007", 4.0)]
    assert ratings.times[0] == datetime(2020, 3, 4, 12, tzinfo=UTC).timestamp()
    assert ratings.notices == ("t.csv, row 6: skipped 1 row with a blank or NA rating",)
    assert (
        "only the sheet 'A'" in read_content(create_workbook({"A": table, "B": table})).notices[0]
    )
    with pytest.raises(InputError, match="row 7: the rating '#DIV/0!'"):
        read_content(create_workbook({"Data": [*table, [None, 4, 8, "#DIV/0!"]]}))
    with pytest.raises(InputError, match="not a workbook"):
        read_content(create_zip({"xl/workbook.xml": b"<"}))


def test_text_is_read_without_pandas():
    program = (
        "import sys; from recsys.ratings.read import read_ratings; "
        "from recsys._utils.resources import sample_path; "
        "assert read_ratings(sample_path()).titles and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_ml_100k_matches_loadtxt(real_data, list_rows):
    directory = real_data("ml-100k")
    table = sorted(np.loadtxt(directory / "u.data", int).tolist(), key=lambda row: row[3])
    ratings = read_ratings(directory)
    assert list_rows(ratings) == [(str(user), str(item), value) for user, item, value, _ in table]
    lines = (directory / "u.item").read_text("latin-1").splitlines()
    assert ratings.titles == {line.split("|")[0]: line.split("|")[1].strip() for line in lines}
    assert ratings.titles["543"] == "Misérables, Les (1995)"
    assert ratings.genres["1"] == ("Animation", "Children's", "Comedy")


@pytest.mark.parametrize(
    ("name", "shape", "item", "title"),
    [
        ("ml-latest-small", (610, 9724), "260", "Star Wars: Episode IV - A New Hope (1977)"),
        (
            "movietweetings-100k",
            (16554, 10506),
            "0002844",
            "Fantômas - À l'ombre de la guillotine (1913)",
        ),
    ],
)
def test_real_data_has_known_shape_and_titles(real_data, name, shape, item, title):
    ratings = read_ratings(real_data(name))
    assert (ratings.shape, ratings.titles[item], ratings.notices) == (shape, title, ())


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)


def create_tar(files, mode="w:gz"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        link = tarfile.TarInfo("ratings.tsv")
        link.type, link.linkname = tarfile.SYMTYPE, "elsewhere"
        archive.addfile(link)
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return stream.getvalue()


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2"])
def test_reads_tar_with_titles(read_content, list_rows, mode):
    files = {f"./ml/{name}": content for name, content in EDITIONS["ml-32m"].items()}
    ratings = read_content(create_tar(files, mode))
    assert (list_rows(ratings), ratings.titles) == (ROWS, {"7": TITLE})


def test_reads_named_archive_member(tmp_path, list_rows):
    path = tmp_path / "data.zip"
    path.write_bytes(create_zip({"a/test.csv": b"9,9,1\n", "a/train.csv": CSV}))
    with pytest.raises(InputError, match=r"name one, as in .*data\.zip/a/test\.csv"):
        read_ratings(path)
    for member in ("a/train.csv", "train.csv"):
        ratings = read_ratings(path / member)
        assert (list_rows(ratings), ratings.source.paths) == (ROWS, (path,))
    with pytest.raises(InputError, match="has no member"):
        read_ratings(path / "other.csv")


HEADER, FIRST, SECOND = CSV.splitlines(keepends=True)
PARTS = {
    "Spark": {
        "part-00000": HEADER + SECOND,
        "part-00001": HEADER,
        "part-00002": HEADER + FIRST,
        "_SUCCESS": b"",
    },
    "numbered": {
        "ratings_10.csv.gz": gzip.compress(FIRST),
        "ratings_9.csv.gz": gzip.compress(HEADER + SECOND),
    },
    "Netflix": {
        "combined_data_1.txt": b"8:\n2,3.5,2000-07-30\n",
        "combined_data_2.txt": b"7:\n1,4,2000-07-31\n",
        "probe.txt": b"7:\n1\n",
    },
    "Parquet": {
        f"year={year}/part-0.parquet": pd.read_csv(io.BytesIO(HEADER + row)).to_parquet()
        for year, row in ((1, SECOND), (2, FIRST))
    },
}


@pytest.mark.parametrize("name", PARTS)
def test_reads_parts_in_numeric_order(tmp_path, read_content, list_rows, name):
    write_files(tmp_path, PARTS[name])
    for ratings in (read_ratings(tmp_path, order="file"), read_content(create_tar(PARTS[name]))):
        assert list_rows(ratings) == ROWS
        assert " parts, " in ratings.notices[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"p1.csv": CSV, "p2.csv": CSV + b"3,3,x,964982703\n"}, r"p2\.csv, line 4: the rating"),
        ({"p1.csv": CSV, "p2.csv": b"user,item,rating\n1,2,3\n"}, r"p2\.csv has other columns"),
        ({"ratings_v1.csv": CSV, "ratings_v2.csv": CSV}, "several tables"),
        ({"fold1.csv": CSV, "fold2.csv": CSV}, "several tables"),
    ],
)
def test_inconsistent_parts_are_rejected(read_content, files, message):
    with pytest.raises(InputError, match=message):
        read_content(create_zip(files))


def test_selects_reviews_among_other_tables(read_content, list_rows):
    review = b'{"user_id": "u", "business_id": "b", "stars": 4}\n'
    files = {f"yelp_{name}.json": b'{"a": 1}' for name in ("business", "tip", "user")}
    ratings = read_content(create_tar(files | {"yelp_review.json": review}))
    assert list_rows(ratings) == [("u", "b", 4)]


BOOK_RATINGS = "user_id,book_id,rating\n1,7,4\n"
TITLED_FILES = {
    "RecBole": {
        "ml.inter": "user_id:token\titem_id:token\trating:float\n1\t7\t4\n",
        "ml.item": 'item_id:token\tmovie_title:token_seq\tclass:token_seq\n7\t"Up"\tCrime Drama\n',
        "ml.user": "user_id:token\n1\n",
    },
    "goodbooks": {
        "ratings.csv": BOOK_RATINGS,
        "books.csv": 'book_id,goodreads_book_id,original_title,title\n7,99,x,"""Up"""\n',
        "movies.csv": MOVIES_CSV,
    },
    "goodbooks with two ids": {
        "ratings.csv": BOOK_RATINGS,
        "books.csv": 'id,book_id,title\n7,99,"""Up"""\n',
    },
    "Netflix": {"combined_data_1.txt": "7:\n1,4,2000-07-31\n", "movie_titles.csv": '7,NULL,"Up"\n'},
}


@pytest.mark.parametrize("name", TITLED_FILES)
def test_reads_titles_of_other_data_sets(tmp_path, name):
    write_files(tmp_path, TITLED_FILES[name])
    ratings = read_ratings(tmp_path)
    assert ratings.titles == {"7": '"Up"'}
    assert ratings.genres["7"] == (("Crime", "Drama") if name == "RecBole" else ())
    assert ratings.source.paths == tuple(tmp_path / name for name in list(TITLED_FILES[name])[:2])


@pytest.mark.parametrize(
    "files",
    [
        {"u.data": DAT.replace(b"::", b"\t"), "movies.csv": MOVIES_CSV},
        {"u.data": DAT.replace(b"::", b"\t"), "movies.dat": MOVIES_DAT},
        {"ratings.dat": DAT, "u.item": EDITIONS["ml-100k"]["u.item"]},
        {"books.csv": CSV, "movies.csv": MOVIES_CSV},
        {"ratings.csv": BOOK_RATINGS, "movies.csv": MOVIES_CSV},
        {"survey.csv": "user,item,rating\n1,7,4\n", "movies.csv": MOVIES_CSV},
        {"ratings.csv": CSV, "movies.csv": MOVIES_CSV + "9,Up,\n10,Jaws,\n"},
    ],
)
def test_titles_of_other_ratings_are_not_used(tmp_path, files):
    write_files(tmp_path, files)
    ratings = read_ratings(tmp_path / next(iter(files)))
    assert ratings.titles == {}
    assert "without titles" in ratings.notices[0]


def test_guessed_encoding_of_titles_is_named(read_content):
    archive = create_zip(
        {"ratings.csv": CSV, "movies.csv": "movieId,title\n7,Amélie\n".encode("cp1252")}
    )
    assert "movies.csv: guessed the encoding cp1252" in read_content(archive).notices[0]
    archive = create_zip(
        {"ratings.csv": CSV, "movies.csv": "movieId,title\n7,Miś\n".encode("cp1250")}
    )
    ratings = read_content(archive, encoding="cp1250")
    assert (ratings.titles, ratings.notices) == ({"7": "Miś"}, ())


def append_sheet_xml(rows_xml):
    with zipfile.ZipFile(
        io.BytesIO(create_workbook({"A": [["user", "item", "rating"], [1, 2, 3]]}))
    ) as book:
        files = {name: book.read(name) for name in book.namelist()}
    name = "xl/worksheets/sheet2.xml"
    files[name] = files[name].replace(b"</sheetData>", rows_xml.encode() + b"</sheetData>")
    return create_zip(files)


def test_workbook_with_huge_row_number_is_rejected(read_content):
    with pytest.raises(InputError, match="exceeds the limit"):
        read_content(append_sheet_xml('<row r="2000000000"/>'))


def test_empty_cells_in_last_workbook_column_are_ignored(read_content):
    cells = "".join(f'<row r="{row}"><c r="XFD{row}"/></row>' for row in range(3, 10_000))
    assert len(read_content(append_sheet_xml(cells))) == 1


def test_reads_xls(list_rows):
    ratings = read_ratings(Path(__file__).parent / "ratings.xls")
    assert (list_rows(ratings), ratings.times.tolist()) == (ROWS, [964981247, 964982703])


def test_metadata_and_saved_model_beside_table_are_ignored(read_content, list_rows):
    files = {"data.csv": CSV, "dataset-metadata.json": b"{}", "model.npz": b""}
    assert list_rows(read_content(create_zip(files))) == ROWS
