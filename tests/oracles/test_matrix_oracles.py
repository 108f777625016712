import numpy as np
import pytest

from recsys.errors import InputError, SolverError
from recsys.oracles import native_box
from recsys.oracles.cvxpy_ball import CvxpyBall
from recsys.oracles.native_ball import NativeBall
from recsys.oracles.native_box import NativeBox

PLUS = np.array([[1.0, 1, 1, 1], [1, 1, -1, 1], [-1, 1, 1, 1]])
MINUS = np.array([[1.0, -1, 1, 1], [1, 1, -1, 1], [-1, 1, 1, 1]])


def create_native_oracle(shape, trace_bound, box):
    return NativeBox(shape, trace_bound, 1e-6) if box else NativeBall(shape, trace_bound)


def draw_signs(generator, shape):
    return generator.choice([-1.0, 1.0], shape)


@pytest.mark.parametrize(
    ("create_oracle", "tolerance"), [(create_native_oracle, 2e-6), (CvxpyBall, 1e-3)]
)
@pytest.mark.parametrize(
    ("trace_bound", "box", "expected"),
    [
        (3, False, (7.839378, 6, 0.919689)),
        (3, True, (7.527864, 6, 0.763932)),
        (6, True, (12, 12, 0)),
    ],
)
def test_oracles_match_reference_values(create_oracle, tolerance, trace_bound, box, expected):
    pair = create_oracle((3, 4), trace_bound, box=box).solve_pair(PLUS, MINUS)
    actual = pair.plus.value, pair.minus.value, pair.half_difference
    assert actual == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (6, 1), (4, 9), (11, 7)], ids=str)
@pytest.mark.parametrize("radius", [0.1, 0.7, 1.5, 20])
def test_certified_interval_contains_cvxpy_optimum(shape, radius):
    generator, trace_bound = np.random.default_rng(shape), radius * np.sqrt(np.prod(shape))
    oracle, reference = NativeBox(shape, trace_bound), CvxpyBall(shape, trace_bound, box=True)
    for counts in (1, generator.random(shape) < 0.3, generator.integers(4, size=shape)):
        labels = draw_signs(generator, shape) * counts
        actual, reference_solution = oracle.solve(labels), reference.solve(labels)
        expected = reference_solution.value
        assert abs(actual.value - expected) <= actual.error + reference_solution.error + 1e-9
        assert reference_solution.error < 1e-3 * (1 + expected)
        assert actual.error <= 0.01
        assert abs(actual.value - expected) <= actual.error + 1e-4 * (1 + expected)
        assert np.abs(actual.expert).max() <= 1
        assert np.linalg.norm(actual.expert, "nuc") <= trace_bound * (1 + 1e-12)
        assert np.vdot(labels, actual.expert) == pytest.approx(actual.value - actual.error)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (7, 3), (30, 40)], ids=str)
def test_native_ball_value_is_top_singular_value(shape):
    generator, oracle = np.random.default_rng(0), NativeBall(shape, 2.5)
    for labels in (draw_signs(generator, shape), np.ones(shape), np.eye(*shape), np.zeros(shape)):
        actual = oracle.solve(labels)
        assert actual.value == pytest.approx(2.5 * np.linalg.norm(labels, 2), rel=1e-12)
        assert np.linalg.norm(actual.expert, "nuc") <= 2.5 * (1 + 1e-12)


@pytest.mark.parametrize("positive_fraction", np.linspace(0.42, 0.47, 6))
def test_native_box_converges_on_nearly_rank_one_optimum(positive_fraction, monkeypatch):
    monkeypatch.setattr(native_box, "_MAX_CHECK_COUNT", 100)
    generator = np.random.default_rng(int(100 * positive_fraction))
    labels = np.where(
        generator.random((50, 50)) < positive_fraction, 1.0, draw_signs(generator, (50, 50))
    )
    actual = NativeBox((50, 50), 50).solve(labels)
    assert actual.value + actual.error >= labels.sum()


def test_native_box_converges_on_heavy_tailed_labels():
    generator = np.random.default_rng(0)
    for _ in range(150):
        shape = tuple(generator.integers(1, 16, size=2))
        labels = draw_signs(generator, shape) * generator.pareto(0.7, shape).clip(0, 3000).round()
        actual = NativeBox(shape, 1.5 * np.sqrt(labels.size)).solve(labels)
        assert actual.value <= np.abs(labels).sum() + 0.01


def test_native_box_raises_if_not_converged(monkeypatch):
    monkeypatch.setattr(native_box, "_MAX_CHECK_COUNT", 1)
    with pytest.raises(SolverError, match="did not converge"):
        NativeBox((20, 20), 20).solve(draw_signs(np.random.default_rng(0), (20, 20)))


def test_cvxpy_pair_is_independent_of_earlier_solves():
    oracle = CvxpyBall((3, 4), 3, box=True)
    first = oracle.solve_pair(PLUS, MINUS).half_difference
    oracle.solve(-PLUS)
    assert oracle.solve_pair(PLUS, MINUS).half_difference == pytest.approx(first, abs=1e-12)


@pytest.mark.parametrize("create_oracle", [create_native_oracle, CvxpyBall])
@pytest.mark.parametrize("box", [True, False])
@pytest.mark.parametrize(("shape", "trace_bound"), [((0, 3), 1), ((2, 2), 0), ((2, 2), np.nan)])
def test_empty_class_is_rejected(create_oracle, box, shape, trace_bound):
    with pytest.raises(InputError):
        create_oracle(shape, trace_bound, box=box)
