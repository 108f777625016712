import pytest

from recsys._utils.formatting import format_error

SLICE = {"top_users": 30, "top_items": 30}


@pytest.mark.parametrize(
    "settings",
    [
        {"radii": "1.0,4.0"},
        {"radii": "0.1,0.2", "split": "time", "test_fraction": 0.3, "weighted": "true",
         "shared_offset": "true", "learning": "true", "batch_loss": "absolute", "seed": 4},
        {"radii": "0.35,0.5", "split": "last", "batch_offset": "mean", "limit": 500},
    ],
)  # fmt: skip
def test_shown_command_reproduces_every_row(settings, open_tab, run_shown_command):
    tab = open_tab("batch", **SLICE, **settings)
    [command] = tab.get_markup("export").get_texts("command")
    rows = tab.get_markup("comparison").get_rows()
    radii = {row["Radius"] for row in rows} - {""}
    assert len(rows) == 4 + 3 * len(radii)
    for radius in radii:
        report = run_shown_command(command, "--radius", radius)
        radius_rows = {row["Method"]: row for row in rows if row["Radius"] in ("", radius)}
        assert radius_rows.keys() == report["rating"].keys() >= {"kalman", "biases", "batch offset"}
        for label, row in radius_rows.items():
            score = report["rating"][label]
            prefix = "learning_" if "learning" in settings and not label.startswith("batch") else ""
            assert [row["Training RMSE"], row["Test RMSE"], row["Test MAE"]] == [
                format_error(score[key])
                for key in ("training_rmse", f"{prefix}rmse", f"{prefix}mae")
            ]
            if score["gain"] is not None:
                offset = report["rating"]["batch offset" if label == "batch" else "online offset"]
                expected_gain = offset[f"{prefix}rmse"] - score[f"{prefix}rmse"]
                assert float(row["Gain"]) == pytest.approx(expected_gain, abs=5e-5)
        fit, row = report["folds"][0]["batch"], radius_rows["batch"]
        assert (row["Rank"], row["Gap"]) == (str(fit["rank"]), f"{fit['gap']:.2%}")
        assert ("does not bind" in row.get("Note", "")) == (fit["radius_binds"] is False)
    if settings["radii"] == "1.0,4.0":
        assert "does not bind" in rows[4 + len(radii) - 1]["Note"]


def test_constant_lines_span_the_chart_even_at_one_radius(open_tab):
    tab = open_tab("batch", **SLICE, radii="0.2,0.2")
    for slot in ("training", "test"):
        series = tab.get_series(slot)
        for label in ("kalman", "biases"):
            assert series[label]["x"] == tab.get_blocks()[slot]["chart"]["xRange"]
