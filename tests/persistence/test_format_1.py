"""Migration of files that the first release wrote. The fixture files must never be rewritten."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from recsys import Recommender, read_ratings, resume
from recsys.forecasters.registry import make_forecaster
from recsys.persistence import load_model, save_model

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "recommender" / "format-1"
FROZEN_PREDICTIONS = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
RATINGS = read_ratings(FIXTURE_DIRECTORY / "ratings.csv")
# These forecasters' defaults differ from the first release's, so only a fresh replay is the truth.
CHANGED_FORECASTERS = {"kalman", "blend"}


@pytest.mark.parametrize("file_name", FROZEN_PREDICTIONS)
def test_migrated_model_continues_as_frozen_or_fresh_run(file_name):
    model = load_model(FIXTURE_DIRECTORY / file_name)
    predictions = resume(model, RATINGS, regret=False).predictions
    assert list(predictions) == list(FROZEN_PREDICTIONS[file_name])
    # Rounding depends on the processor, and the boxed oracle is certified only within 0.01.
    tolerance = 0.02 if file_name == "playouts.npz" else 0.005
    for name, expected in FROZEN_PREDICTIONS[file_name].items():
        if name in CHANGED_FORECASTERS:
            fresh_forecaster = make_forecaster(name, model.game, model.options)
            expected = fresh_forecaster.observe(RATINGS)[len(model.history) :]
        np.testing.assert_allclose(predictions[name], expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("file_name", FROZEN_PREDICTIONS)
def test_migration_keeps_ratings_ids_titles_and_settings(file_name, tmp_path):
    with np.load(FIXTURE_DIRECTORY / file_name) as archive:
        header = json.loads(archive["header"].tobytes())
    reports = []
    migrated = load_model(
        FIXTURE_DIRECTORY / file_name, progress=lambda *args: reports.append(args)
    )
    completed_stages = [stage for stage, fraction in reports if fraction == 1]
    assert completed_stages[:-1] == [f"retraining {name}" for name in header["forecasters"]]
    save_model(migrated, tmp_path / "model")

    model = load_model(tmp_path / "model")
    assert header["options"].items() <= asdict(model.options).items()
    assert header["game"] | {"shape": tuple(header["game"]["shape"])} == {
        key: getattr(model.game, key) for key in header["game"]
    }
    assert list(model.file_ends) == header["file_ends"]
    learned = Recommender.load(tmp_path / "model").ratings
    expected = RATINGS[: len(RATINGS) - len(next(iter(FROZEN_PREDICTIONS[file_name].values())))]
    for column in ("users", "items", "values", "times"):
        np.testing.assert_array_equal(getattr(learned, column), getattr(expected, column))
    assert (learned.user_ids, learned.item_ids) == (RATINGS.user_ids, RATINGS.item_ids)
    assert (asdict(learned.scale), learned.titles) == (header["scale"], header["titles"])
    assert {item: list(genres) for item, genres in learned.genres.items()} == header["genres"]


def test_migration_accepts_titles_that_are_not_text(tmp_path):
    with np.load(FIXTURE_DIRECTORY / "recommender.npz") as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    header["titles"] = {"1": float("nan"), "2": None, "3": 1984}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(tmp_path / "model.npz", **arrays)
    assert Recommender.load(tmp_path / "model.npz").titles == {"3": "1984"}
