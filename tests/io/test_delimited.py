"""Delimited text: equivalent forms, and errors with their line numbers."""

import csv
import io
import random
import re

import pytest

from recsys.errors import InputError
from recsys.io import decoding, limits
from recsys.ratings.ids import IdIndex

HEADER = "user,item,rating,timestamp\n"
BODY = "1,10,4.5,1600000300\n2,10,3,1600000100\n2,11,1,1600000200\n"
CLEAN = HEADER + BODY
ROWS = [("2", "10", 3.0), ("2", "11", 1.0), ("1", "10", 4.5)]

EQUIVALENT_SOURCES = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padded bars": CLEAN.replace(",", " | "),
    "double colons": CLEAN.replace(",", "::"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "decimal commas between spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("4.5", '"4,5"'),
    "aligned with spaces": "".join(f"  {line}\n" for line in CLEAN.replace(",", "   ").split("\n")),
    "spaces and tabs": BODY.replace(",", " \t"),
    "commented header": "# " + CLEAN.replace(",", " "),
    "commented comma header": "# " + CLEAN,
    "padded": CLEAN.replace(",", " , "),
    "padded below a wordy title": "Film club ratings for 2020\n" + CLEAN.replace(",", ", "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quoted and padded": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "doubled Windows line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n \n,,,\n"),
    "spare separators": CLEAN.replace("\n", ",,\n"),
    "spare separators below the header": HEADER + BODY.replace("\n", ",\n"),
    "spare separator in the header": HEADER.replace("\n", ",\n") + BODY,
    "empty first column": "".join(f",{line}\n" for line in CLEAN.split()),
    "empty first column, no header": "".join(f",{line}\n" for line in BODY.split()),
    "unnamed last column": HEADER.replace("\n", ",\n") + BODY.replace("\n", ",x\n"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names above": "who,what,opinion,opinion\n" + CLEAN,
    "R row names": HEADER
    + "".join(f"{index},{line}\n" for index, line in enumerate(BODY.split(), 1)),
    "index, no header": "".join(f"{index},{line}\n" for index, line in enumerate(BODY.split())),
    "pandas' numbered columns": "0,1,2,3\n" + BODY,
    "R's unnamed columns": "V1,V2,V3,V4\n" + BODY,
    "genres, no header": BODY.replace("\n", ",Action|Crime|Drama|War\n"),
    "titles, no header": BODY.replace("\n", ",Se7en (1995)\n"),
    "reviews": HEADER.replace("\n", ",review\n") + BODY.replace("\n", ',"a, ""b""\n1,2,3,4,5"\n'),
    "inches": HEADER.replace("\n", ",format\n") + BODY.replace("\n", ',12" vinyl\n'),
    "exponents": CLEAN.replace("4.5", "45E-1").replace("1600000300", "1.6000003e9"),
    "grouped digits": CLEAN.replace("1600000300", '"1,600,000,300"'),
}


@pytest.mark.parametrize("variant", EQUIVALENT_SOURCES)
def test_equivalent_text_gives_same_ratings(read_content, list_rows, variant):
    ratings = read_content(EQUIVALENT_SOURCES[variant])
    assert list_rows(ratings) == ROWS
    assert ratings.times.tolist() == [1600000100, 1600000200, 1600000300]
    assert ratings.notices == ()


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *((unicode, "Zoë 田中 🙂") for unicode in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        ("cp1252", "Zoë José O’Neil"),
        ("cp1252", "Müller Søren François"),
        ("cp1252", "Ann José Bob"),
        ("cp1251", "Иван Мария Ольга"),
        ("cp932", "田中 さくら 鈴木"),
        ("gbk", "王伟 李娜 张敏"),
    ],
)
def test_detects_encoding(read_content, encoding, names):
    text = "user\titem\trating\r\n" + "".join(f"{name}\t1\t4\r\n" for name in names.split())
    ratings = read_content(text.encode(encoding))
    assert ratings.user_ids == names.split()
    assert any(
        "guessed the encoding" in notice for notice in ratings.notices
    ) != encoding.startswith("utf")


INVALID_CONTENTS = [
    (CLEAN + "3,10", r"line 5: the row '3, 10' is cut short"),
    (CLEAN + "3,10,4\n" + BODY, r"line 5: .* is cut short"),
    ("3,10\n" + BODY, r"line 1: .* is cut short"),
    (CLEAN + "3,10,4,16000", r"line 5: the time 16000 is unlike"),
    (CLEAN + "3,10,4,1600000000000\n", r"line 5: the time 1600000000000 is unlike"),
    (CLEAN + "3,10,4,\n", r"line 5: the time is blank"),
    (CLEAN + "3,10,4,soon\n", r"line 5: the time 'soon'"),
    (CLEAN + "3,10,4,5,1600000000\n", r"line 5: .* is too long"),
    ("user,item,rating\n7,1,4,5\n7,2,3,0\n8,1,2,5\n", r"line 2: .* is too long"),
    ("1,10,good,1600000000\n" + BODY, r"line 1: the rating 'good'"),
    (CLEAN + "\n\n3,10,1_0,1600000000\n", r"line 7: the rating '1_0'"),
    (
        CLEAN + '"a\nb",10,4,1600000000\n3,10,1e999,1600000000\n',
        r"line 7: the rating .*(1e999|inf)",
    ),
    (CLEAN + '3,10,"1,234",1600000000\n', r"line 5: the rating '1,234' has a comma"),
    (CLEAN + ",10,4,1600000000\n", r"line 5: the user is blank"),
    (CLEAN + "3,10,,1600000000\n3, ,4,1600000000\n", r"line 6: the item is blank"),
    (CLEAN + '3,"10,4,1600000000\n' + BODY, r"line 5: a quote is not closed"),
    (CLEAN + '3,"a,4,1600000000\n3,"b,4,1600000000\n', r"line 5: a quote is not closed"),
    (CLEAN + '3,"a,4,1600000000\n3,b",4,1600000000\n', r"line 5: a quote is not closed"),
    (CLEAN + CLEAN, r"line 5: the rating 'rating'"),
    (CLEAN + "Total,31,8.5,1600000000\n", r"line 5: the user 'Total'"),
    (BODY.replace(",", "::") + "3:x:10::4::1600000000\n", r"line 4: .* is cut short"),
    (HEADER + "1,10,NA,1600000000\n", r"no ratings"),
    ("", r"no ratings"),
    ("just some words", r"no .*rating"),
    ('[{"user": 1, "item": 2, "rating": 3}]', r"not a table"),
    ("<!DOCTYPE html>\n<p>1,2,3</p>", r"not a table"),
    (CLEAN + "3,10,1e300,1600000000\n", r"line 5: the rating 1e\+300 exceeds the limit"),
    (bytes(range(256)) * 20, r"not"),
]


@pytest.mark.parametrize(("content", "message"), INVALID_CONTENTS, ids=range(len(INVALID_CONTENTS)))
def test_invalid_text_is_reported_with_its_line(read_content, content, message):
    with pytest.raises(InputError, match=rf"^t\.csv.*{message}"):
        read_content(content)


@pytest.mark.parametrize("missing", ["", " ", "NA", "n/a", "NaN", "null", "None", "#N/A", r"\N"])
def test_unrated_row_is_skipped_with_notice(read_content, list_rows, missing):
    ratings = read_content(CLEAN + f"9,99,{missing},\n")
    assert list_rows(ratings) == ROWS
    assert ratings.shape == (2, 2)
    assert ratings.notices == ("t.csv, line 5: skipped 1 row with a blank or NA rating",)


@pytest.mark.parametrize("seed", range(30))
def test_random_files_do_not_depend_on_block_size(read_content, list_rows, monkeypatch, seed):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 301)
    generator = random.Random(seed)
    ids = ["7", "007", "é", "a b", 'say "hi"', "x,y;z", "two\nlines", "NA"][
        : generator.randint(3, 8)
    ]
    table = [
        (generator.choice(ids), generator.choice(ids), generator.randint(1, 10) / 2)
        for _ in range(200)
    ]
    text = io.StringIO()
    ending = generator.choice(["\n", "\r\n", "\r"])
    quoting = csv.QUOTE_NONNUMERIC if ending == "\r" else csv.QUOTE_MINIMAL
    separator = generator.choice(",;\t|")
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerow(["rating", "user", "item"])
    for user, item, rating in table:
        writer.writerow([rating, user, item])
        text.write(ending * (generator.random() < 0.02))
    encoding = generator.choice(["utf-8", "utf-16"])
    assert list_rows(read_content(text.getvalue().encode(encoding))) == table

    line = len(text.getvalue().splitlines()) + 1
    writer.writerow(["bad", "1", "1"])
    with pytest.raises(InputError, match=f"line {line}: the rating 'bad'"):
        read_content(text.getvalue().encode(encoding))


@pytest.mark.parametrize("late_id", ["007", "+7", "0x7", "-7", "7e0", "seven", str(2**32 + 7)])
@pytest.mark.parametrize("block_bytes", [64, 2**20])
def test_late_text_id_is_not_parsed_as_integer(read_content, monkeypatch, late_id, block_bytes):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", block_bytes)
    ratings = read_content("7,7,4\n" * 50 + f"{late_id},7,4\n7,{late_id},4\n" + "7,7,4\n" * 50)
    assert ratings.user_ids == ratings.item_ids == ["7", late_id]


def test_row_limit_is_enforced_before_end_of_file(read_content, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 300)
    monkeypatch.setattr(limits, "MAX_ROWS", 300)
    assert len(read_content(BODY * 100)) == 300
    for content in (BODY * 101, BODY * 20 + "this row is never reached\n" + BODY * 500):
        with pytest.raises(InputError, match="more than 300 rows"):
            read_content(content)


def test_unterminated_long_line_is_rejected(read_content):
    with pytest.raises(InputError, match="longer than the limit"):
        read_content(CLEAN + "x" * 3 * limits.MAX_ROW_BYTES)


@pytest.mark.parametrize(
    "cell", ["x" * 1_800_000, '"' + "line\n" * 360_000 + '"'], ids=["line", "quoted"]
)
def test_row_over_limit_is_rejected(read_content, cell):
    with pytest.raises(InputError, match="1,048,576 bytes"):
        read_content(f"user,item,rating,review\n1,2,3,\n1,3,4,{cell}\n2,2,5,\n")


def test_long_cell_is_read_without_changing_global_field_limit(read_content):
    review = '"' + "line\n" * 100_000 + '"'
    assert len(read_content(f"user,item,rating,review\n1,2,3,{review}\n2,2,5,\n")) == 2
    assert csv.field_size_limit() == 131_072


def test_stated_encoding_is_used_without_notice(read_content):
    ratings = read_content("user,item,rating\nMichał,1,4\n".encode("cp1250"), encoding="cp1250")
    assert (ratings.user_ids, ratings.notices) == (["Michał"], ())
    with pytest.raises(InputError, match=r"not utf-8 text near .*encoding="):
        read_content(b"user,item,rating\nMicha\xb3,1,4\n", encoding="utf-8")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3.0", "10.0"], ["3", "10"]),
        (["3.0", "3", "4"], ["3", "4"]),
        (["1.0", "1.1", "1.10"], ["1.0", "1.1", "1.10"]),
        (["2.0", "Up"], ["2.0", "Up"]),
    ],
)
def test_float_ids_become_integers_only_in_integer_column(read_content, cells, expected):
    ratings = read_content("user,item,rating\n" + "".join(f"1,{cell},4\n" for cell in cells))
    assert ratings.item_ids == expected
    assert None not in map(IdIndex(ratings.item_ids).find, cells)


ITEM_BLOCKS = "1:\n7,4,2005-09-06\n8,3,2005-05-13\n2:\n3:\n7,5,2004-01-02\n"


@pytest.mark.parametrize("block_bytes", [24, 2**20])
@pytest.mark.parametrize(
    "content",
    [
        ITEM_BLOCKS,
        ITEM_BLOCKS.rstrip(),
        ITEM_BLOCKS.replace("\n", "\r\n"),
        ITEM_BLOCKS.replace("\n", "\n\n"),
        ITEM_BLOCKS.replace(":", ":,,").replace(",", ";"),
    ],
)
def test_reads_item_blocks(read_content, list_rows, monkeypatch, content, block_bytes):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", block_bytes)
    assert list_rows(read_content(content)) == [("7", "3", 5), ("8", "1", 3), ("7", "1", 4)]


def test_item_block_error_has_source_line(read_content):
    with pytest.raises(InputError, match="line 7: the rating 'x'"):
        read_content(ITEM_BLOCKS + "8,x,2004-01-02\n")


def test_column_limit(read_content):
    assert len(read_content(("1,2,3" + "," * 5000 + "\n") * 3)) == 3
    with pytest.raises(InputError, match="more than 200,000 columns"):
        read_content(("1,2,3" + "," * 900_000 + "\n") * 3)
