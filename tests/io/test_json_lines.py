import gzip
import json

import pytest

from recsys.errors import InputError
from recsys.io import decoding

EXPECTED = [("b", "007", 3.0), ("é", "8", 4.5)]
RECORDS = {
    "Amazon 2018": [
        {
            "overall": 4.5,
            "reviewerID": "é",
            "asin": "8",
            "style": {"a": 1},
            "unixReviewTime": 1600000002,
        },
        {"overall": 3, "vote": "2", "reviewerID": "b", "asin": "007", "unixReviewTime": 1600000001},
    ],
    "Yelp": [
        {
            "review_id": "r",
            "user_id": "é",
            "business_id": "8",
            "stars": 4.5,
            "text": 'a\n"b"',
            "date": "2020-09-13 12:26:42",
        },
        {
            "review_id": "s",
            "user_id": "b",
            "business_id": "007",
            "stars": 3.0,
            "text": "",
            "date": "2020-09-13 12:26:41",
        },
    ],
    "mixed types": [
        {"user": "é", "item": 8, "rating": "4.5", "time": 1600000002000},
        {"time": "1600000001000", "user": "b", "item": "007", "rating": 3},
    ],
}
LINE = '{"user": 1, "item": 2, "rating": 3}\n'


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\n\n "])
@pytest.mark.parametrize("name", RECORDS)
def test_reads_json_lines(read_content, list_rows, name, line_end):
    content = line_end.join(map(json.dumps, RECORDS[name]))
    ratings = read_content(gzip.compress(content.encode()))
    assert list_rows(ratings) == EXPECTED
    assert ratings.times.tolist() == [1600000001, 1600000002]


def test_type_may_change_in_later_block(read_content, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 100)
    ratings = read_content(
        LINE * 9 + '{"user": "x", "item": "2", "rating": 1}\n' + '{"user": 5, "item": 2}\n'
    )
    assert (ratings.user_ids, ratings.item_ids, ratings.source.skipped_count) == (
        ["1", "x"],
        ["2"],
        1,
    )


@pytest.mark.parametrize(
    "line",
    [
        "null",
        "[1]",
        LINE[:20],
        LINE.strip() * 2,
        '{"user": [1], "item": 2, "rating": 3}',
        '{"item": 2, "rating": 3}',
        '{"user": 1, "item": 2, "rating": "good"}',
    ],
)
@pytest.mark.parametrize("block_bytes", [len(LINE), 2**20])
def test_invalid_line_is_reported_with_its_number(read_content, monkeypatch, line, block_bytes):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", block_bytes)
    with pytest.raises(InputError, match="line 301: "):
        read_content(LINE * 300 + line + "\n" + LINE)
