import json
import pickle
from dataclasses import fields
from pathlib import Path

import pytest
import typer

from recsys.cli.data_options import add_read_options, load_ratings
from recsys.cli.inspect import run_inspect
from recsys.errors import InputError
from recsys.ratings.options import ReadOptions
from recsys.ratings.scale import Scale

INPUTS = Path(__file__).parents[1] / "io" / "inputs"


def run_command(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    return app(list(map(str, arguments)), standalone_mode=False)


def test_json_goes_to_stdout_and_notices_to_stderr(capsys):
    run_command(run_inspect, INPUTS / "rated-again.csv", "--json")
    output = capsys.readouterr()
    summary = json.loads(output.out)
    expected = {"ratings": 13, "users": 5, "items": 4, "scale": [0.5, 5], "repeats": 1}
    assert summary.items() >= (expected | {"skipped": 0, "density": 0.6}).items()
    assert summary["columns"]["item"] == "movieId"
    assert "repeats an earlier" in output.err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["unrated-row.csv"], "skipped rows 1"),
        (["unrated-row.csv"], "time span 2020-09-13 12:26:40 to 2020-10-24 12:26:40 UTC"),
        (["unrated-row.csv", "--implicit"], "ratings 12 events 1"),
        (["no-rating-column.csv", "--implicit"], "events 12"),
        (["u.data"], "assumed roles user = column 1, item = column 2"),
    ],
)
def test_table_summarises_file(capsys, arguments, expected):
    run_command(run_inspect, INPUTS / arguments[0], *arguments[1:])
    assert expected in " ".join(capsys.readouterr().out.split())


def test_invalid_input_gives_one_message_that_names_option(recsys_command):
    result = recsys_command("inspect", INPUTS / "ambiguous-dates.csv")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "--dates day-first" in result.stderr


def test_stated_scale_applies_to_slice_of_sample():
    ratings = load_ratings(None, ReadOptions(scale="-10:10", top="3X4"))
    assert (ratings.shape, ratings.scale) == ((3, 4), Scale(-10, 10))


def test_every_option_round_trips_through_command_arguments():
    options = ReadOptions(
        scale=(-0.1, 5),
        order="shuffle",
        seed=3,
        top=(4, 5),
        columns=["my user", 2, "r"],
        dates="year-first",
        missing=[-1, "?"],
        encoding="cp1250",
        layout="long",
        user="-me",
        implicit=True,
    )
    assert all(getattr(options, field.name) != field.default for field in fields(options))
    received = []

    @add_read_options()
    def record_options(read_options, seed: int = 0):
        received.append(read_options)

    run_command(record_options, *options.to_arguments())
    run_command(record_options)
    assert received == [options, ReadOptions()]
    assert ReadOptions().to_arguments() == []
    assert hash(pickle.loads(pickle.dumps(options))) == hash(options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("scale", value) for value in ("5", "5:1", "1:nan", "0:inf", 5)),
        *(("top", value) for value in ("12", "0x1", (1.5, 2))),
        *(("encoding", value) for value in ("klingon", "zip", 5)),
        ("layout", "tall"),
        ("dates", "iso"),
    ],
)
def test_invalid_option_is_named(name, value):
    with pytest.raises(InputError, match=f"{name}="):
        ReadOptions(**{name: value})
