"""The forecaster contract, for every form of every registered forecaster."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.recfunctions import repack_fields

from recsys.forecasters import FORECASTERS, Capabilities, Mean, checks, make_forecaster
from recsys.forecasters.checks import CONTRACT_CHECKS, ContractCase, check_forecaster
from recsys.game import Game
from recsys.ratings.scale import UNIT_SCALE, Scale
from recsys.ratings.table import Rounds
from recsys.settings import Options

STARS = Scale(1.0, 5.0)
BINARY = {"binary": True, "box": True, "offset": "none", "scale": UNIT_SCALE}
SMALL = {"shape": (4, 5), "round_count": 16}
NATIVE = Options(oracle="native", playouts=2)
CVXPY = Options(oracle="cvxpy", playouts=1)


def build_case(name, round_count=1500, tolerance=1e-7, options=None, **game_fields):
    game = Game(**{"shape": (70, 90), "scale": STARS, **game_fields})
    return ContractCase(name, game, options or Options(), round_count, tolerance)


CASES = {name: build_case(name) for name in FORECASTERS} | {
    "r2-squared": build_case("r2", loss="squared", offset="mean"),
    "r2-growing": build_case("r2", growing=True),
    "r2-limit": build_case("r2", options=Options(oracle="limit")),
    "r2-native": build_case("r2", **SMALL, options=NATIVE),
    "r2-native-box": build_case("r2", **SMALL, options=NATIVE, box=True, loss="squared"),
    "r2-cvxpy": build_case("r2", **SMALL, options=CVXPY, box=True, tolerance=0.02),
    "minimax": build_case("minimax", **SMALL, options=NATIVE, **BINARY),
    "tmd-small": build_case("tmd", shape=(8, 9), round_count=300),
    "tmd-growing": build_case("tmd", growing=True, loss="squared"),
}


@pytest.mark.parametrize("check", CONTRACT_CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("label", CASES)
def test_forecaster_satisfies_contract(label, check):
    check(CASES[label])


@pytest.mark.parametrize("name", sorted(set(FORECASTERS) - {"minimax"}))
@settings(max_examples=8)
@given(boundaries=st.lists(st.integers(0, 600), max_size=12))
def test_predictions_do_not_depend_on_chunk_boundaries(name, boundaries):
    checks.check_chunking(build_case(name, round_count=600), boundaries)


@pytest.mark.parametrize("label", ["r2-limit", "r2-native", "minimax", "tmd", "kalman", "blend"])
def test_randomized_forecaster_depends_on_seed(label):
    # Enough rounds for the shrinkage to apply the matrix, which is the randomized part.
    case = CASES[label]
    case = case if case.round_count < 100 else replace(case, round_count=5000)
    first, second = (
        make_forecaster(case.forecaster, case.game, replace(case.options, seed=seed)).observe(
            case.generate_stream()
        )
        for seed in (1, 2)
    )
    assert np.abs(first - second).max() > 1e-4


@pytest.mark.parametrize("label", sorted(set(CASES) - {"r2-cvxpy"}))
def test_unpickled_forecaster_continues_identically(label):
    case = CASES[label]
    stream, original, index = (
        case.generate_stream(),
        case.create_forecaster(),
        case.round_count // 2,
    )
    original.observe(stream[:index])
    unpickled = pickle.loads(pickle.dumps(original))
    np.testing.assert_allclose(unpickled.observe(stream[index:]), original.observe(stream[index:]))


class PaddingDetector(pickle.Pickler):
    """NumPy pickles a record's padding as uninitialised memory, which may hold anyone's data."""

    def reducer_override(self, value):
        if isinstance(value, np.ndarray) and value.dtype.names:
            assert repack_fields(value.dtype).itemsize == value.itemsize
        return NotImplemented


@pytest.mark.parametrize("name", FORECASTERS)
def test_pickle_holds_no_record_padding(name):
    PaddingDetector(io.BytesIO()).dump(CASES[name].create_forecaster())


@pytest.mark.parametrize("label", ["r2-native", "minimax", "tmd-small"])
def test_fixed_shape_bound_is_withdrawn_when_shape_grows(label):
    forecaster = CASES[label].create_forecaster(shape=(2, 2))
    forecaster.observe(CASES[label].generate_stream())
    assert forecaster.guarantee().bound is None


@pytest.mark.parametrize("name", sorted(set(FORECASTERS) - {"mean", "biases", "minimax"}))
def test_forecaster_learns_planted_low_rank_matrix(name):
    """Biases explain none of this matrix, so only a working factor model can pass."""
    generator = np.random.default_rng(3)
    matrix = 3 + 1.4 * np.outer(generator.choice([-1, 1], 80), generator.choice([-1, 1], 100))
    users, items = np.divmod(generator.permutation(matrix.size)[:6000].astype(np.int32), 100)
    stream = Rounds(users, items, matrix[users, items])
    game = Game(shape=matrix.shape, scale=STARS, radius=1.0)
    errors = make_forecaster(name, game).observe(stream) - stream.values
    assert np.sqrt(np.mean(errors[-1000:] ** 2)) < 0.7


class LookAheadMean(Mean):
    def _observe(self, chunk):
        return (super()._observe(chunk) + chunk.values) / 2


class UnseededMean(Mean):
    def _observe(self, chunk):
        return super()._observe(chunk) + np.random.default_rng().normal(0, 1e-3)


class UndeclaredSeedMean(Mean):
    capabilities = Capabilities(uses_seed=False)

    def _observe(self, chunk):
        return super()._observe(chunk) + 1e-3 * self.options.seed


class PerChunkMean(Mean):
    def _observe(self, chunk):
        return np.full(len(chunk), super()._observe(chunk)[0])


class UnstoredMean(Mean):
    def restore(self, state):
        pass


class FixedOffsetMean(Mean):
    def _observe(self, chunk):
        return np.clip(super()._observe(chunk) + 0.1, self.game.scale.low, self.game.scale.high)


@pytest.mark.parametrize(
    ("faulty_class", "check"),
    [
        (LookAheadMean, checks.check_no_look_ahead),
        (LookAheadMean, checks.check_predict_matches_observe),
        (UnseededMean, checks.check_seed),
        (UndeclaredSeedMean, checks.check_seed),
        (PerChunkMean, checks.check_chunking),
        (PerChunkMean, checks.check_observe_one),
        (PerChunkMean, checks.check_degenerate_shapes),
        (UnstoredMean, checks.check_restore),
        (UnstoredMean, checks.check_growing_shape),
        (FixedOffsetMean, checks.check_scales),
    ],
    ids=lambda value: value.__name__,
)
def test_check_detects_violation(faulty_class, check):
    with pytest.raises(AssertionError):
        check(ContractCase(faulty_class))
    with pytest.raises(AssertionError):
        check_forecaster(faulty_class)
