"""Corrupt and inconsistent model files are rejected with `InputError`, or are harmless."""

import io
import zipfile
from functools import cache

import numpy as np
import pytest

from recsys import InputError, Options, Recommender, Rules, replay
from recsys.forecasters.registry import FORECASTERS
from recsys.persistence.archive import read_arrays, write_arrays
from recsys.ratings import synthetic

PLAYOUT_OPTIONS = Options(oracle="native", playouts=1)
CASES = {
    name: (name, synthetic.movielens_like(400, 70, 90), None, None) for name in FORECASTERS
} | {
    "minimax": (
        "minimax",
        synthetic.low_rank(3, 3, 8),
        Rules(binary=True, box=True, offset="none"),
        PLAYOUT_OPTIONS,
    ),
    "r2 with playouts": ("r2", synthetic.low_rank(3, 3, 8), None, PLAYOUT_OPTIONS),
    "r2 limit": ("r2", synthetic.low_rank(70, 90, 400), None, Options(oracle="limit")),
    "exact tmd": ("tmd", synthetic.low_rank(6, 7, 30), None, None),
}
MUTATIONS = {
    "first row only": lambda array: np.atleast_1d(array)[:1],
    "no rows": lambda array: np.atleast_1d(array)[:0],
    "half the last axis": lambda array: np.atleast_1d(array)[..., ::2],
    "doubled": lambda array: np.concatenate([np.atleast_1d(array)] * 2),
    "transposed": lambda array: np.atleast_2d(array).T,
    "other dtype": lambda array: array.astype(np.int8 if array.dtype.kind == "f" else np.float64),
    "large values": lambda array: np.full_like(array, np.array(2**30 + 100).astype(array.dtype)),
    "negative values": lambda array: np.full_like(array, np.array(-1000).astype(array.dtype)),
    "incremented": lambda array: (array + 50).astype(array.dtype),
    "zeros": np.zeros_like,
}


@cache
def create_model_file(case):
    """Return the content of a model that has learned three quarters of the case's ratings."""
    name, ratings, rules, options = CASES[case]
    file = io.BytesIO()
    replay(ratings, name, rules, options, limit=len(ratings) * 3 // 4, regret=False, save=file)
    return file.getvalue()


def check_mutation(case, key, mutation):
    """Return whether the mutated model was rejected. If it loads, it must be usable."""
    arrays, file = read_arrays(io.BytesIO(create_model_file(case))), io.BytesIO()
    with np.errstate(all="ignore"):
        write_arrays(file, arrays | {key: np.asarray(MUTATIONS[mutation](arrays[key]))})
    try:
        recommender = Recommender.load(file)
    except InputError:
        return True
    ratings = CASES[case][1]
    user, item = ratings.user_ids[0], ratings.item_ids[0]
    for row in recommender.recommend(user, 2):
        recommender.explain_recommendation(user, row.item)
    recommender.similar_items(item)
    predictions = recommender.learn_many(ratings[len(recommender) :])
    recommender.remove_rating(user, item)
    recommender.remove_user(ratings.user_ids[1])
    assert np.isfinite([*predictions, recommender.predict(user, item).rating]).all()
    return False


def list_mutations(case, prefix):
    keys = [
        key for key in read_arrays(io.BytesIO(create_model_file(case))) if key.startswith(prefix)
    ]
    return [(key, mutation) for key in keys for mutation in MUTATIONS]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("case", "prefix", "count"),
    [
        *((case, "forecasters", 16) for case in CASES),
        ("mean", "ranker", 40),
        ("mean", "history", 40),
    ],
)
def test_inconsistent_arrays_are_rejected_or_harmless(case, prefix, count):
    mutations = list_mutations(case, prefix)
    indices = np.random.default_rng(0).permutation(len(mutations))[:count]
    assert sum(check_mutation(case, *mutations[index]) for index in indices) >= len(indices) / 4


def test_2000_bit_flips_are_rejected_or_change_nothing():
    """Half of the flips are in zip and array headers, which are a small part of the file."""
    content, generator = create_model_file("biases"), np.random.default_rng(0)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        header_offsets = [member.header_offset + np.arange(220) for member in archive.infolist()]
        header_offsets.append(np.arange(archive.start_dir, len(content)))
    offsets = [
        *generator.choice(np.concatenate(header_offsets), 1000),
        *generator.integers(len(content), size=1000),
    ]
    expected, rejected_count = read_arrays(io.BytesIO(content)), 0
    for offset in offsets:
        corrupted = bytearray(content)
        corrupted[offset] ^= 1 << int(generator.integers(8))
        try:
            Recommender.load(io.BytesIO(corrupted))
        except InputError:
            rejected_count += 1
        else:
            arrays = read_arrays(io.BytesIO(corrupted))
            assert all(np.array_equal(arrays[key], expected[key], True) for key in expected)
    assert rejected_count > 1500


def test_truncated_file_is_rejected():
    content = create_model_file("mean")
    for length in np.linspace(0, len(content) - 1, 100, dtype=int):
        with pytest.raises(InputError, match="truncated"):
            Recommender.load(io.BytesIO(content[:length]))
