import threading

import numpy as np
import pandas as pd
import pytest
from recsys.app import sources
from recsys.app.computations import warm_up
from recsys.app.computations.heatmap_submatrix import HeatmapSubmatrix
from recsys.app.computations.replay import CLOSED_FORM_SPEC, PREFIX_COUNT, compute_replay

from recsys._utils.formatting import format_error, format_interval, format_number
from recsys._utils.progress import ignore_progress
from recsys.evaluation.replay_runner import replay
from recsys.forecasters.registry import make_forecaster
from recsys.ratings import synthetic
from recsys.ratings.export import write_predictions

SMALL = {"forecasters": "biases", "limit": 300}
GOOD_FILE = b"user,item,rating\na,x,1\nb,x,2\nb,y,5\n"


@pytest.fixture(autouse=True)
def omit_extras(monkeypatch):
    """Treat every stream as long, so that only a test that asks for the slow extras runs them."""
    monkeypatch.setattr("recsys.app.pages.replay._MAX_RATINGS_FOR_DEFAULT_EXTRAS", 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"limit": 600, "extras": "true"},
        {"loss": "squared", "radius": 1.5, "offset": "mean", "limit": 500, "seed": 3,
         "sample.order": "shuffle", "top_users": 80},
        {"oracle": "native", "playouts": 2, "box": "true", "offset": "none", "binary": "true",
         "transductive": "true", "top_users": 4, "top_items": 4, "forecasters": "minimax,r2"},
        {"sample.scale": "-1:7.5", "top_items": 8, "forecasters": "blend,mean"},
        {"source": "stream", "stream": "switching", "seed": 2, "top_users": 10, "limit": 300,
         "forecasters": "r2,refit"},
    ],
)  # fmt: skip
def test_shown_command_reproduces_every_leaderboard_row(
    settings, open_tab, run_shown_command, tmp_path
):
    tab = open_tab("replay", **settings)
    if "stream" in settings:
        ratings = tab.result.request.dataset.unsliced_ratings
        write_predictions(tmp_path / sources.STREAM_FILE_NAME, ratings, {})
    [command] = tab.get_markup("export").get_texts("command")
    report = run_shown_command(command, "--predictions", "out.csv")

    rows = {row["Forecaster"]: row for row in tab.get_markup("leaderboard").get_rows()}
    expected_loss = format_interval(report["hindsight"]["lower_bound"], report["hindsight"]["loss"])
    assert rows.pop("best in hindsight")["Loss"] == expected_loss
    scores = report["forecasters"] | {"offset alone": report["offset_alone"]}
    if CLOSED_FORM_SPEC in scores:
        scores["r2, closed form"] = scores.pop(CLOSED_FORM_SPEC)
    assert ("refit" in rows) == ("extras" in settings or "stream" in settings)
    assert {
        label: [row[column] for column in ("RMSE", "MAE", "Loss", "Regret")]
        for label, row in rows.items()
    } == {
        label: [
            *map(format_error, (score["rmse"], score["mae"])),
            format_number(score["loss"]),
            format_interval(*score["regret"]),
        ]
        for label, score in scores.items()
    }
    written = pd.read_csv(tmp_path / "out.csv").iloc[6]
    tile_values = list(map(float, tab.get_markup("tiles", 7).get_texts("value")[1:]))
    assert tile_values == pytest.approx(written[[*tab.result.labels, "rating"]].tolist(), abs=0.006)


def test_results_arrive_together_and_checkpoints_fill_in_one_by_one(open_tab, monkeypatch):
    request = open_tab(
        "replay", forecasters="r2,biases", limit=1000, extras="true", wait=False
    ).job.request
    monkeypatch.setattr("recsys.app.computations.replay._WARM_UP_TIMEOUT_SECONDS", 600)
    results = list(compute_replay(request, ignore_progress))
    round_counts = [[track.round_count for track in each.tracks.values()] for each in results]
    assert round_counts[:200] == [[count, count] for count in range(5, 1001, 5)]
    assert sorted({len(each.prefixes) for each in results}) == list(range(PREFIX_COUNT + 1))
    assert [prefix.last for prefix in results[-1].prefixes] == list(range(125, 1001, 125))


def test_quick_forecasters_are_drawn_while_another_compiles(open_tab, monkeypatch):
    is_compiled = threading.Event()
    monkeypatch.setattr("recsys.app.computations.replay._WARM_UP_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(
        warm_up, "_play_small_stream", lambda spec, *_: spec.label == "tmd" and is_compiled.wait()
    )
    tab = open_tab("replay", forecasters="tmd,biases", limit=300, wait=False)
    while not (tab.result and tab.result.tracks["biases"].round_count == 300):
        assert not tab.job.wait_until_done(0.01)
    assert list(tab.get_series("error")) == ["biases"]
    assert tab.get_markup("tiles", 5).get_texts("value")[1] == "…"
    assert tab.job.status.stage.startswith("Compiling tmd")
    is_compiled.set()
    result = tab.run().result
    expected = replay(result.request.dataset.ratings, "tmd", limit=300, regret=False)
    np.testing.assert_array_equal(result.replay.predictions["tmd"], expected.predictions["tmd"])


def test_bound_is_drawn_at_every_checkpoint_above_the_certified_regret(open_tab):
    tab = open_tab("replay", forecasters="r2", limit=4000, extras="true")
    series = tab.get_series("bound")
    bounds = dict(zip(series["r2 bound"]["x"], series["r2 bound"]["y"], strict=True))
    assert list(bounds) == list(range(0, 4001, 20))
    prefix_replay = replay(tab.result.request.dataset.ratings, "r2", limit=1000, regret=False)
    assert bounds[1000] == pytest.approx(prefix_replay.scores["r2"].bound)
    assert format_number(bounds[1000]) in tab.get_markup("current-bounds", 1005)
    for count, regret in zip(series["r2 regret"]["x"], series["r2 regret"]["y"], strict=True):
        assert regret < bounds[count]
    [reference_label] = (label for label in series if "Theorem 5" in label)
    assert "paper's form" in reference_label
    assert "worst" in tab.get_markup("guarantees")


def test_heatmaps_use_only_earlier_ratings(open_tab):
    tab = open_tab("replay", forecasters="biases", limit=2000)
    result = tab.result
    ratings, submatrix = result.ratings, HeatmapSubmatrix(result.ratings, size=5)
    matrix = np.full(ratings.shape, np.nan)
    for index in range(900):
        matrix[ratings.users[index], ratings.items[index]] = ratings.values[index]
    np.testing.assert_array_equal(
        submatrix.select_latest_values(ratings.values, 900),
        matrix[np.ix_(submatrix.users, submatrix.items)],
    )
    forecaster = make_forecaster("biases", result.game)
    forecaster.observe(ratings[:900])
    expected = result.submatrix.predict_cells(forecaster)[np.ix_(*result.comparator.order)]
    np.testing.assert_allclose(tab.get_blocks(909)["predicted"]["chart"]["values"], expected)


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"radius": 0}, "“Radius” must be a positive number"),
        ({"oracle": "cvxpy"}, "“Top users”"),
        ({"forecasters": "minimax", "top_users": 4, "top_items": 4}, "“Binary” on"),
        ({"sample.scale": "5"}, "“Scale” = 1:5"),
        ({"sample.columns": "a,b,c"}, "ratings.csv"),
    ],
)
def test_an_impossible_setting_gives_a_message_that_names_controls(
    settings, expected_text, open_tab
):
    tab = open_tab("replay", **settings)
    [message] = [tab.job.status.error] if tab.job else tab.messages.get_texts("error")
    assert expected_text in message
    assert "--" not in message


def test_invalid_settings_in_the_address_fall_back_to_defaults(open_tab):
    invalid = {"loss": "x", "radius": "nan", "seed": -1, "top_users": 10**30, "box": "maybe"}
    tab = open_tab("replay", **SMALL, **invalid)
    assert tab.settings == {"forecasters": "biases", "limit": "300"}
    assert len(tab.result.ratings) == 300


def test_a_choice_that_cannot_work_is_disabled_with_its_reason(open_tab):
    tab = open_tab("replay", forecasters="")
    for kind, label, reason in (
        ("button", "cvxpy", "Top users"),
        ("checkbox", "minimax", "Binary"),
    ):
        assert tab.find_widget(kind, label).disabled
        assert reason in tab.find_widget(kind, label).help
    assert (
        not open_tab("replay", forecasters="", top_users=5, top_items=5)
        .find_widget("button", "cvxpy")
        .disabled
    )


def test_defaults_undoes_the_paper_preset_and_keeps_a_typed_slice(open_tab):
    tab = open_tab("replay", **SMALL, top_users=50)
    tab.find_widget("button", "Paper's algorithm").click()
    request = tab.run(wait=False).job.request
    assert (request.options.oracle, request.rules.box) == ("cvxpy", True)
    assert (request.dataset.options.top, request.labels[-1]) == ((10, 10), CLOSED_FORM_SPEC)
    tab.find_widget("number_input", "Top items").set_value(7)
    tab.run(wait=False).find_widget("button", "Defaults").click()
    assert tab.run(wait=False).settings == {"top_users": "50", "top_items": "7", "limit": "300"}
    tab.find_widget("button", "Defaults").click()
    assert tab.run(wait=False).job.request.dataset.options.top == (50, 7)


def test_playouts_are_explained_and_a_vacuous_bound_is_labelled(open_tab):
    settings = {"oracle": "native", "box": "true", "offset": "none", "top_users": 5, "top_items": 5}
    tab = open_tab("replay", forecasters="r2", **settings)
    assert "constant guess" in tab.get_markup("playouts")
    bound = format_number(tab.result.scores["r2"].bound)
    assert f"regret bound {bound} (vacuous)" in tab.get_markup("leaderboard")
    assert "r2 bound" not in tab.get_markup("bound")


def test_a_binary_game_does_not_claim_the_rating_scale(open_tab):
    [heading] = open_tab("replay", **SMALL, binary="true").messages.get_texts("heading")
    assert "+1 above 3" in heading
    assert "scale 1 to 5" not in heading


@pytest.mark.parametrize("rows", ["a,x,3", "a,x,3\na,y,3", "a,x,-10\na,x,10\nb,x,0.25"])
def test_the_smallest_files_play(rows, open_tab, create_state, tmp_path):
    (tmp_path / "tiny.csv").write_text(f"user,item,rating\n{rows}\n")
    tab = open_tab("replay", create_state(tmp_path / "tiny.csv"), extras="true")
    blocks = tab.get_blocks() | tab.get_blocks(1)
    assert all(
        "chart" in blocks[slot] for slot in ("error", "certified", "predicted", "comparator")
    )


def test_numbers_suit_a_small_scale(open_tab, create_state, tmp_path):
    (tmp_path / "small.csv").write_text("user,item,rating\na,x,0.001\nb,x,0.004\nb,y,0.002\n")
    tab = open_tab("replay", create_state(tmp_path / "small.csv"), forecasters="mean")
    assert tab.get_markup("tiles", 1).get_texts("value")[1:] == ["0.00250", "0.001"]


def test_an_upload_named_like_a_path_is_not_read_from_disk(open_tab, tmp_path):
    write_predictions(tmp_path / "private.csv", synthetic.low_rank(5, 5, 20), {})
    tab = open_tab("replay", source="upload", forecasters="mean")
    assert len(tab.upload_file(str(tmp_path / "private.csv"), GOOD_FILE).result.ratings) == 3


def test_launch_options_apply_only_to_the_launch_file(open_tab, create_state, tmp_path):
    (tmp_path / "odd.csv").write_text("score,who,what\n1,a,x\n70,b,x\n")
    state = create_state(tmp_path / "odd.csv", columns="who,what,score", scale=(0, 100))
    tab = open_tab("replay", state, **SMALL)
    assert tab.result.game.scale.high == 100
    tab.find_widget("selectbox", "Ratings").set_value("sample")
    assert tab.run().result.game.scale.high == 5


def test_a_rejected_upload_can_be_given_its_own_options(open_tab):
    tab = open_tab("replay", source="upload", forecasters="mean").upload_file("good.csv", GOOD_FILE)
    tab.upload_file("odd.csv", b"user,item,rating\na,x,1\nb,x,unseen\nb,y,4\n")
    assert tab.result.ratings.name.startswith("good")
    tab.find_widget("button", "Set the new file's reading options").click()
    tab.run().find_widget("text_input", "Missing values").set_value("unseen")
    assert tab.run().result.ratings.values.tolist() == [1, 4]


def test_a_long_stream_gets_checkpoints_only_on_request(open_tab):
    tab = open_tab("replay", **SMALL)
    assert (len(tab.result.prefixes), list(tab.result.scores)) == (1, ["biases"])
    tab.find_widget("toggle", "Checkpoints and baseline").set_value(True)
    assert len(tab.run().result.prefixes) == PREFIX_COUNT
