"""Each bound holds, in a game where a forecaster that ignores the data would violate it."""

import math

import numpy as np
import pytest

from recsys.mirror.ball import NormBall
from recsys.mirror.descent import TwistedMirrorDescent
from recsys.mirror.lift import lift, reader
from recsys.mirror.matrices import TraceBoundedMatrices
from recsys.mirror.regret import Run, linear
from recsys.mirror.simplex import Simplex


def run_descent(geometry, gradients, step, share=0.0, twist=None):
    return Run(TwistedMirrorDescent(geometry, step, share, twist), map(linear, gradients))


def compute_constant_regret(geometry, gradients, comparators):
    return np.sum(gradients * (geometry.centre - comparators))


def generate_switching_losses(rounds=1200):
    best = np.repeat(np.eye(4)[[0, 2, 1]], rounds // 3, axis=0)
    losses = np.random.default_rng(0).random(best.shape) < 0.8 - 0.7 * best
    return losses.astype(float), best


@pytest.mark.parametrize("p", [1.5, 2.0])
def test_example_4_bounds_regret_against_drifting_point(p):
    ball, angles = NormBall(2, p=p), np.linspace(0, 2 * np.pi, 2000)
    path = np.column_stack([np.cos(angles), np.sin(angles)])
    path /= np.linalg.norm(path, p, axis=1, keepdims=True)
    gradients = np.random.default_rng(0).normal(-path, 0.3)
    run = run_descent(ball, gradients, 0.08)
    assert run.regret(path) <= run.interval_bound(path) <= run.shifting_bound(path)
    assert run.shifting_bound(path) < compute_constant_regret(ball, gradients, path) / 4


def test_example_6_bounds_fixed_share_but_not_plain_descent():
    losses, best = generate_switching_losses()
    run, plain = run_descent(Simplex(4), losses, 0.4, 0.002), run_descent(Simplex(4), losses, 0.4)
    assert 0 < run.regret(best) <= run.shifting_bound(best) < plain.regret(best)
    assert plain.shifting_bound(best) is None


def test_example_6_matches_published_formula():
    losses, best = np.tile([1.0, 0.0], (10, 1)), np.repeat(np.eye(2), 5, axis=0)
    printed = (math.log(2) + 9 * math.log(1 / 0.9) + math.log(2 / 0.1)) / 0.5 + 0.5 * 10 / 8
    assert run_descent(Simplex(2), losses, 0.5, 0.1).shifting_bound(best) == pytest.approx(printed)


def test_theorem_3_bounds_intervals_where_plain_descent_fails():
    losses, best = generate_switching_losses()
    run, plain = run_descent(Simplex(4), losses, 0.4, 0.002), run_descent(Simplex(4), losses, 0.4)
    for interval in [(400, 800), (800, 1200), (700, 1000)]:
        bound = run.interval_bound(best, *interval)
        assert run.regret(best, *interval) <= bound < plain.regret(best, *interval)


GEOMETRIES = {
    "ball": NormBall(3, 2.0, 1.4),
    "simplex": Simplex(3),
    "matrices": TraceBoundedMatrices(3, 2.0),
    "matrices with a diagonal bound": TraceBoundedMatrices(3, 2.0, 0.9),
}


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
@pytest.mark.parametrize(
    "twist_options", [{}, {"share": 0.1}, {"twist": np.flip}], ids=["plain", "share", "flip"]
)
def test_theorem_3_holds_on_every_interval_for_any_twist(geometry, twist_options):
    random = np.random.default_rng(3)
    gradients = random.normal(size=(12, *geometry.centre.shape))
    best = [geometry.from_dual(geometry.project(-4 * gradient)) for gradient in gradients[::4]]
    path = np.repeat(best, 4, axis=0)
    run = run_descent(geometry, gradients, 0.6, **twist_options)
    slack = [
        run.interval_bound(path, start, stop) - run.regret(path, start, stop)
        for stop in range(1, 13)
        for start in range(stop)
    ]
    assert min(slack) >= -1e-5


def test_theorem_3_is_tight_for_exponential_weights():
    losses, _ = generate_switching_losses(90)
    run, expert = run_descent(Simplex(4), losses, 0.4), [0, 1, 0, 0]
    assert run.interval_bound(expert, 20, 70) == pytest.approx(run.regret(expert, 20, 70))


def test_run_tracks_custom_convex_loss():
    targets = np.repeat([[0.6, 0.0], [0.0, -0.6]], 200, axis=0)
    losses = [lambda w, u=u: (np.sum((w - u) ** 2), 2 * (w - u)) for u in targets]
    run = Run(TwistedMirrorDescent(NormBall(2), 0.25), losses)
    # Each round halves the distance, so a jump of squared length d costs 4d/3.
    assert run.regret(targets) == pytest.approx((0.36 + 0.72) * 4 / 3)
    assert run.regret(targets) <= run.interval_bound(targets)


@pytest.mark.parametrize("diagonal_bound", [None, 1.0], ids=["tau-gamma", "beta-tau-gamma"])
def test_theorem_7_bounds_regret_against_switching_matrix(diagonal_bound):
    rounds, random = 4000, np.random.default_rng(4)
    matrices = [np.array([[1.0, -1.0], [1.0, -1.0]]), np.array([[-1.0, 1.0], [1.0, -1.0]])]
    path = np.repeat([lift(matrix) for matrix in matrices], rounds // 2, axis=0)
    readers = np.array([2 * reader((2, 2), *cell) for cell in random.integers(2, size=(rounds, 2))])
    gradients = -np.sign(np.einsum("tab,tab->t", readers, path))[:, None, None] * readers
    geometry = TraceBoundedMatrices(8, 4.0, diagonal_bound)
    step = geometry.theory_step(rounds, gamma=4.0 if diagonal_bound else 1.0) * 3
    run = run_descent(geometry, gradients, step, 1 / rounds)
    assert 0 < run.regret(path) <= run.interval_bound(path) <= run.shifting_bound(path)
    assert run.shifting_bound(path) < compute_constant_regret(geometry, gradients, path) / 2


def test_theorem_7_returns_none_for_large_step():
    geometry = TraceBoundedMatrices(2, 1.0)
    assert run_descent(geometry, [np.eye(2)], 1.0, 0.1).shifting_bound(geometry.centre) > 0
    assert run_descent(geometry, [np.eye(2)], 1.1, 0.1).shifting_bound(geometry.centre) is None


def test_theorem_7_holds_only_with_corrected_constant():
    rounds, size, trace, step = 20_000, 4, 2.0, 0.02
    share, slopes = 1 / rounds, np.repeat(np.tile([1.0, -1.0], 20), 500)
    gradients = slopes[:, None, None] * 2 * reader((1, 1), 0, 0)
    path = np.repeat([lift(np.array([[-slope]])) for slope in slopes[::500]], 500, axis=0)
    run = run_descent(TraceBoundedMatrices(size, trace), gradients, step, share)

    printed_n_star = math.log((1 - share + share / size) * trace)
    bracket = trace * (math.log(size) + share * rounds - rounds * math.log1p(-share))
    printed = (bracket + printed_n_star * 40 * 2 * trace) / step + step * rounds * trace
    assert printed == pytest.approx(6_684, abs=1)
    assert run.regret(path) == pytest.approx(24_753, abs=1)
    assert run.shifting_bound(path) == pytest.approx(85_912, abs=1)
