import numpy as np
import pytest
from recsys.data.make_sample import write_sample

from recsys import read_ratings, replay, sample_path
from recsys.forecasters.biases import Biases
from recsys.game import Game
from recsys.ratings import synthetic
from recsys.ratings.scale import UNIT_SCALE

STREAMS = [
    synthetic.low_rank,
    synthetic.switching,
    synthetic.drifting,
    lambda seed: synthetic.movielens_like(5000, 300, 200, seed),
]


@pytest.mark.parametrize("generate", STREAMS)
def test_stream_is_seeded_within_scale_and_numbered_by_first_appearance(generate):
    ratings = generate(seed=1)
    np.testing.assert_array_equal(ratings.values, generate(seed=1).values)
    assert not np.array_equal(ratings.values, generate(seed=2).values)
    ratings.scale.validate_ratings(ratings.values)
    for indices, count in zip((ratings.users, ratings.items), ratings.shape, strict=True):
        assert list(dict.fromkeys(indices.tolist())) == list(range(count))


def test_switching_stream_has_one_low_rank_matrix_per_segment():
    ratings = synthetic.switching(6, 7, 3000, switches=2, noise=0)
    matrices = np.zeros((3, 6, 7))
    cells = np.arange(3000) // 1000, ratings.users, ratings.items
    matrices[cells] = ratings.values
    np.testing.assert_array_equal(matrices[cells], ratings.values)
    assert max(np.linalg.matrix_rank(matrices)) == 2
    assert not np.array_equal(matrices[0], matrices[1])


def test_adversary_forces_half_scale_error_in_every_round():
    stream = synthetic.adversary(Biases(Game(shape=(6, 6), scale=UNIT_SCALE)), 6, 6, 36)
    assert stream.count_repeats() == 0
    predictions = replay(stream, "biases", regret=False).predictions["biases"]
    assert np.abs(predictions - stream.values).min() >= 1


def test_bundled_sample_matches_generator(tmp_path):
    write_sample(tmp_path)
    generated, bundled = read_ratings(tmp_path), read_ratings(sample_path())
    np.testing.assert_array_equal(generated.values, bundled.values)
    assert generated.titles == bundled.titles
    assert len(set(bundled.titles.values())) == bundled.shape[1]
