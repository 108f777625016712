"""Format-2 files that `generate_format_2.py` wrote. The fixture files must never be rewritten."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

GENERATOR = runpy.run_path(str(Path(__file__).with_name("generate_format_2.py")))
FIXTURE_DIRECTORY = GENERATOR["FIXTURE_DIRECTORY"]


@pytest.mark.parametrize("file_name", ["replay.npz", "recommender.npz", "playouts.npz"])
def test_frozen_model_keeps_its_events_and_answers(file_name):
    expected = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text("utf-8"))[file_name]
    actual = GENERATOR["describe_model"](FIXTURE_DIRECTORY / file_name)
    assert (actual["ratings"], actual["titles"]) == (expected["ratings"], expected["titles"])
    assert list(actual["predictions"]) == list(expected["predictions"])
    # Rounding depends on the processor, and the boxed oracle is certified only within 0.01.
    tolerance = 0.02 if file_name == "playouts.npz" else 0.005
    np.testing.assert_allclose(actual["scores"], expected["scores"], rtol=0, atol=10 * tolerance)
    for label, predictions in expected["predictions"].items():
        assert len(predictions) > 0
        np.testing.assert_allclose(
            actual["predictions"][label], predictions, rtol=0, atol=tolerance
        )
