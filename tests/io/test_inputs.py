"""Every file in `inputs/` gives the result in `expected.json`, by path and as an open file."""

import io
import json
from pathlib import Path

import pytest
import typer

from recsys._utils.option_names import format_command_option, use_option_style
from recsys.cli.data_options import add_read_options
from recsys.errors import InputError
from recsys.ratings.read import read_ratings

INPUTS = Path(__file__).parent / "inputs"
EXPECTED = json.loads((INPUTS / "expected.json").read_text(encoding="utf-8"))


def open_in_memory(path):
    stream = io.BytesIO(path.read_bytes())
    stream.name = path.name
    return stream


def read_with_arguments(source, arguments):
    app = typer.Typer()
    results = []

    @app.command()
    @add_read_options()
    def run(read_options):
        results.append(read_ratings(source, read_options))

    with use_option_style(format_command_option):
        app(arguments, standalone_mode=False)
    return results[0]


@pytest.mark.parametrize("create_source", [Path, open_in_memory])
@pytest.mark.parametrize("name", EXPECTED)
def test_file_gives_expected_result(list_rows, name, create_source):
    expected, source = EXPECTED[name], create_source(INPUTS / name)
    if "rows" not in expected:
        with pytest.raises(InputError, match=name) as error:
            read_with_arguments(source, expected.get("args", []))
        message = str(error.value).partition(name)[2]
        assert all(word in message for word in expected["message_mentions"])
        return
    ratings = read_with_arguments(source, expected.get("args", []))
    rows = list_rows(ratings)
    arrange = sorted if expected.get("any_order") else list
    assert arrange(rows) == arrange(map(tuple, expected["rows"]))
    assert ratings.user_ids == list(dict.fromkeys(row[0] for row in rows))
    assert ratings.item_ids == list(dict.fromkeys(row[1] for row in rows))
    assert ratings.source.skipped_count == expected["skipped"]
    repeat_count = len(rows) - len({row[:2] for row in rows})
    assert ratings.count_repeats() == repeat_count
    has_other_notice = name in ("one-value.csv", "western-excel.csv")
    assert len(ratings.notices) == bool(expected["skipped"]) + bool(repeat_count) + has_other_notice
    assert ratings.name == name


def test_every_file_has_an_expected_result():
    names = {path.name for path in INPUTS.glob("[!.]*")}
    assert names - {"README.md", "expected.json"} == set(EXPECTED)
