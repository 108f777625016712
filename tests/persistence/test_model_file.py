"""Saving and loading: round trips, user-defined classes, and backups."""

import io
import json
import pickle
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys import InputError, Options, Recommender, Rules, replay, resume
from recsys.forecasters.registry import FORECASTERS, make_forecaster
from recsys.persistence import load_model
from recsys.persistence.archive import read_arrays, write_arrays
from recsys.ratings import synthetic

RATINGS = synthetic.low_rank(60, 70, 600)
PLUGIN_SOURCE = """
import numpy as np
from recsys.forecasters.mean import Mean

class Shifted(Mean):
    def __init__(self, game, options=None, shift=0.0):
        super().__init__(game, options)
        self.shift = shift

    def _predict(self, users, items, times):
        return super()._predict(users, items, times) + self.shift
"""
IDS = st.integers(0, 5) | st.text(min_size=1, max_size=3).filter(lambda s: s.strip("\0").strip())
TIMES = st.none() | st.integers(10**9, 2 * 10**9)


@pytest.fixture
def model_path(tmp_path):
    recommender = Recommender("biases", titles={7: "M*A*S*H é"})
    recommender.learn("Zoë", 7, 4)
    recommender.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def plugin_name(tmp_path_factory, monkeypatch):
    """The name of an importable module that defines a forecaster."""
    directory = tmp_path_factory.mktemp("plugins")
    (directory / "saved_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(directory)
    yield "saved_plugin"
    sys.modules.pop("saved_plugin", None)


def save_to_memory(recommender):
    file = io.BytesIO()
    recommender.save(file)
    return file


def edit_header(file, edit):
    arrays, edited_file = read_arrays(file), io.BytesIO()
    header = json.loads(arrays["header"].tobytes())
    edit(header)
    write_arrays(edited_file, arrays | {"header": np.frombuffer(json.dumps(header).encode(), "u1")})
    return edited_file


@given(
    name=st.sampled_from(sorted(set(FORECASTERS) - {"minimax"})),
    events=st.lists(st.tuples(IDS, IDS, st.floats(-2, 7), TIMES), min_size=1, max_size=30),
    split_index=st.integers(0, 30),
    title=st.text(),
    seed=st.integers(0, 2**40),
)
def test_loaded_model_continues_like_the_original(name, events, split_index, title, seed):
    settings = {"rules": Rules(loss="squared", radius=0.7), "options": Options(seed=seed)}
    original = Recommender(name, scale=(-2, 7), titles={events[0][1]: title}, **settings)
    for event in events[:split_index]:
        original.learn(*event)
    loaded = Recommender.load(save_to_memory(original))
    for user, item, rating, time in events[split_index:]:
        assert loaded.predict(user, item, time) == original.predict(user, item, time)
        for recommender in (original, loaded):
            recommender.learn(user, item, rating, time)
    assert loaded.recommend("stranger") == original.recommend("stranger")
    np.testing.assert_equal(vars(loaded.ratings), vars(original.ratings))
    assert loaded.forecaster.game == original.forecaster.game


def test_file_is_private_and_readable_by_numpy_without_pickle(model_path):
    assert [path.name for path in model_path.parent.iterdir()] == ["model"]
    assert sys.platform == "win32" or model_path.stat().st_mode & 0o077 == 0
    with np.load(model_path, allow_pickle=False) as archive:
        assert all(archive[name].dtype.kind in "biuf" for name in archive)
    assert Recommender.load(model_path).recommend("new")[0].title == "M*A*S*H é"


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"user,item,rating\n"),
        lambda file: pickle.dump({"a": 1}, file),
        lambda file: np.save(file, np.zeros(3)),
        lambda file: np.savez(file, header=np.zeros(3)),
        lambda file: np.savez(file, header=np.array([{}])),
        lambda file: np.savez(file, header=np.frombuffer(b"[" * 10**5, np.uint8)),
        lambda file: np.savez_compressed(file, header=np.zeros(10**6)),
    ],
)
def test_foreign_file_is_rejected(write):
    file = io.BytesIO()
    write(file)
    with pytest.raises(InputError, match="not an r2-recsys model"):
        Recommender.load(file)


def test_newer_format_asks_for_upgrade():
    file = edit_header(save_to_memory(Recommender("mean")), lambda h: h.update(version=99))
    with pytest.raises(InputError, match=r"newer.*99.*Upgrade"):
        Recommender.load(file)


@pytest.mark.parametrize(
    "edit",
    [
        lambda header: header.update(user_ids=[]),
        lambda header: header.update(item_ids=["7", "7"]),
        lambda header: header.update(item_ids=[7]),
        lambda header: header.update(titles={"7": 7}),
        lambda header: header.update(genres={"7": [7]}),
        lambda header: header.update(file_ends=[2]),
        lambda header: header.update(forecasters=[]),
        lambda header: header.update(scale={"low": 0, "high": 1}),
        lambda header: header["game"].update(shape=[-1, 1]),
        lambda header: header["rules"].update(transductive=True),
        lambda header: header["options"].update(oracle="other"),
        lambda header: header["entries"].pop(),
        lambda header: header["forecasters"][0].update(parameters={"unknown": 1}),
    ],
)
def test_inconsistent_header_is_rejected(edit, model_path):
    with pytest.raises(InputError, match="corrupt"):
        Recommender.load(edit_header(io.BytesIO(model_path.read_bytes()), edit))


def test_failed_save_leaves_old_file(model_path, monkeypatch):
    def raise_disk_full(file, arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    content = model_path.read_bytes()
    monkeypatch.setattr("recsys.persistence.model_file.write_arrays", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        Recommender("mean").save(model_path)
    assert list(model_path.parent.iterdir()) == [model_path]
    assert model_path.read_bytes() == content


def test_parameters_and_labels_survive_loading(tmp_path):
    def create_narrow_r2(game, options):
        return make_forecaster("r2", replace(game, radius=0.1), options)

    forecasters = {"a.b": "tmd:step=0.1", "a": "tmd", "narrow": create_narrow_r2}
    expected = replay(RATINGS, forecasters, regret=False).predictions
    path = tmp_path / "model"
    replay(RATINGS, forecasters, limit=100, regret=False, save=path)
    resume(path, RATINGS, limit=200, regret=False, save=path)
    loaded = load_model(path).forecasters
    assert (loaded["a.b"].step, loaded["narrow"].game.radius) == (0.1, 0.1)
    assert loaded["a"].step != 0.1 != loaded["a"].game.radius
    for label, predictions in resume(path, RATINGS, regret=False).predictions.items():
        np.testing.assert_allclose(predictions, expected[label][200:], atol=1e-9)


def test_class_named_by_file_is_imported_only_if_allowed(plugin_name):
    original = Recommender(f"{plugin_name}:Shifted:shift=0.25", scale=(1, 5))
    file, cls = save_to_memory(original), type(original.forecaster)
    del sys.modules[plugin_name]
    with pytest.raises(InputError, match=r"saved_plugin:Shifted.*allow_import=True"):
        Recommender.load(file)
    assert Recommender.load(file, cls).predict(1, 1).rating == 3.25
    assert plugin_name not in sys.modules
    assert Recommender.load(file, allow_import=True).predict(1, 1).rating == 3.25


def test_factory_is_saved_as_its_class_and_parameters(plugin_name):
    cls = __import__(plugin_name).Shifted
    for factory in (partial(cls, shift=0.5), lambda game, options: cls(game, options, 0.5)):
        loaded = Recommender.load(save_to_memory(Recommender(factory, scale=(1, 5))), cls)
        loaded.learn("a", "x", 1)
        loaded.learn("a", "x", 3)
        assert loaded.predict(1, 1).rating == 3.5
    with pytest.raises(InputError, match=r"parameter shift.*got ndarray"):
        save_to_memory(Recommender(partial(cls, shift=np.zeros(1))))


@pytest.mark.parametrize("target", ["builtins:print", "recsys.forecasters.base:np.save"])
def test_target_that_is_no_forecaster_is_never_called(target):
    file = edit_header(
        save_to_memory(Recommender("mean")), lambda h: h["forecasters"][0].update(target=target)
    )
    with pytest.raises(InputError, match="subclass of Forecaster"):
        Recommender.load(file, allow_import=True)


def test_replaced_model_with_other_ratings_is_backed_up(tmp_path, caplog):
    path, contents = tmp_path / "model", []
    for limit in (100, 200, 200):
        replay(RATINGS, "mean", limit=limit, regret=False, save=path)
    assert list(tmp_path.iterdir()) == [path]
    for ratings in (RATINGS[200:], RATINGS[250:]):
        contents.append(path.read_bytes())
        replay(ratings, "mean", regret=False, save=path)
    assert [(tmp_path / f"model.{number}.bak").read_bytes() for number in (1, 2)] == contents
    assert "200 ratings that the new model lacks" in caplog.text
    assert len(load_model(path).history) == len(RATINGS) - 250


def test_replaced_file_that_is_no_model_is_backed_up(tmp_path):
    (tmp_path / "notes").write_text("user,item,rating\n")
    replay(RATINGS, "mean", regret=False, save=tmp_path / "notes")
    assert (tmp_path / "notes.1.bak").read_text() == "user,item,rating\n"
