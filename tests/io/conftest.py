import io

import pytest

from recsys.ratings.read import read_ratings


@pytest.fixture
def read_content():
    """Read text or bytes as an open file named t.csv."""

    def read(content, reader=read_ratings, **options):
        stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
        stream.name = "t.csv"
        return reader(stream, **options)

    return read


@pytest.fixture
def list_rows():
    """List ratings as (user id, item id, rating or None), in replay order."""

    def convert(ratings):
        values = [None if value != value else value for value in ratings.values.tolist()]
        rows = zip(ratings.users, ratings.items, values, strict=True)
        return [(ratings.user_ids[u], ratings.item_ids[i], value) for u, i, value in rows]

    return convert
