"""One step of each geometry against cvxpy or a closed form, and input validation."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import logm

from recsys.errors import InputError
from recsys.mirror.ball import NormBall
from recsys.mirror.descent import TwistedMirrorDescent
from recsys.mirror.lift import lift, reader
from recsys.mirror.matrices import TraceBoundedMatrices
from recsys.mirror.regret import Run, linear
from recsys.mirror.simplex import Simplex, track_experts


@pytest.mark.parametrize("p", [1.25, 1.5, 2.0])
@pytest.mark.parametrize("size", [0.2, 5.0])
def test_ball_step_matches_cvxpy(p, size):
    first, second = size * np.random.default_rng(0).normal(size=(2, 4))
    descent = TwistedMirrorDescent(NormBall(4, radius=1.5, p=p), step=0.7)
    descent.update(first)
    w = descent.point
    mirrored = np.sign(w) * np.abs(w) ** (p - 1) * np.linalg.norm(w, p) ** (2 - p)
    u = cp.Variable(4)
    objective = (0.7 * second - mirrored) @ u + cp.pnorm(u, p) ** 2 / 2
    cp.Problem(cp.Minimize(objective), [cp.pnorm(u, p) <= 1.5]).solve(cp.CLARABEL)
    descent.update(second)
    np.testing.assert_allclose(descent.point, u.value, atol=2e-4)


def test_ball_step_does_not_overflow_for_p_near_one():
    descent = TwistedMirrorDescent(NormBall(3, p=1.001), step=1.0)
    descent.update([-900.0, 5.0, 0.0])
    np.testing.assert_allclose(descent.point, [1, 0, 0], atol=1e-12)


@pytest.mark.parametrize("diagonal_bound", [None, 0.8])
@pytest.mark.parametrize("has_constraint", [False, True])
def test_matrix_step_matches_cvxpy(diagonal_bound, has_constraint):
    gradient = np.array([[-2.0, -1.5, 0.3], [-1.5, 0.5, 0.2], [0.3, 0.2, 0.4]])
    normal = np.array([[0, 1.0, 0], [1.0, 0, 0], [0, 0, 0]])
    geometry = TraceBoundedMatrices(
        3, 2.0, diagonal_bound, [(normal, 0.3)] if has_constraint else []
    )
    descent = TwistedMirrorDescent(geometry, step=1.0)
    u = cp.Variable((3, 3), PSD=True)
    limits = [cp.trace(u) <= 2]
    limits += [cp.diag(u) <= diagonal_bound] if diagonal_bound else []
    limits += [cp.trace(normal @ u) <= 0.3] if has_constraint else []
    linear_part = cp.trace((gradient - logm(descent.point) - np.eye(3)) @ u)
    cp.Problem(cp.Minimize(linear_part - cp.von_neumann_entr(u)), limits).solve(cp.CLARABEL)
    descent.update(gradient)
    np.testing.assert_allclose(descent.point, u.value, atol=3e-4)


def test_simplex_descent_equals_fixed_share():
    losses = np.random.default_rng(1).random((200, 4))
    weights, expected = np.full(4, 0.25), []
    for row in losses:
        expected.append(weights)
        weights = weights * np.exp(-0.8 * row)
        weights = 0.95 * weights / weights.sum() + 0.05 / 4
    run = Run(TwistedMirrorDescent(Simplex(4), 0.8, 0.05), map(linear, losses))
    np.testing.assert_allclose(run.points, expected, atol=1e-13)
    np.testing.assert_allclose(track_experts(np.full(4, 0.25), losses, 0.8, 0.05), expected)


@pytest.mark.parametrize("as_point", [np.array, np.diag], ids=["simplex", "matrices"])
def test_plain_descent_recovers_underflowed_weight(as_point):
    geometry = Simplex(2) if as_point is np.array else TraceBoundedMatrices(2, 1.0)
    descent = TwistedMirrorDescent(geometry, step=1.0)
    descent.update(as_point([-2000.0, 0.0]))
    descent.update(as_point([0.0, -2000.0]))
    np.testing.assert_allclose(descent.point, as_point([0.5, 0.5]))


def test_lift_preserves_entries_and_doubles_trace_norm():
    matrix = np.random.default_rng(2).choice([-1.0, 1.0], (3, 5))
    lifted = lift(matrix)
    entries = [[np.vdot(reader((3, 5), i, j), lifted) for j in range(5)] for i in range(3)]
    np.testing.assert_allclose(entries, matrix)
    trace_bound = 2 * np.linalg.norm(matrix, "nuc")
    assert np.trace(lifted) == pytest.approx(trace_bound)
    assert TraceBoundedMatrices(16, trace_bound, np.sqrt(5) / 2).contains(lifted)


def run_two_rounds():
    return Run(TwistedMirrorDescent(Simplex(2), 1.0), [linear([1, 0])] * 2)


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda: NormBall(2, p=1.0), "p=1.0"),
        (lambda: TraceBoundedMatrices(2, 4.0, diagonal_bound=1.0), "centre"),
        (lambda: TwistedMirrorDescent(Simplex(2), 0.0), "step"),
        (lambda: TwistedMirrorDescent(Simplex(2), 1.0, 1.0), "share"),
        (lambda: TwistedMirrorDescent(Simplex(2), 1.0, 0.1, np.flip), "not both"),
        (lambda: TwistedMirrorDescent(Simplex(2), 1.0).update([1.0]), "shape"),
        (lambda: TwistedMirrorDescent(Simplex(2), 1.0).update([1.0, np.nan]), "finite"),
        (lambda: TwistedMirrorDescent(Simplex(2), 1.0, twist=np.sqrt).update([1, 0]), "twist"),
        (lambda: Run(TwistedMirrorDescent(Simplex(2), 1.0), []), "at least one"),
        (lambda: run_two_rounds().regret([[1, 0], [1, 1]]), "round 1 is outside"),
        (lambda: run_two_rounds().regret([1, 0, 0]), "shape"),
        (lambda: run_two_rounds().interval_bound([1, 0], 1, 3), "start=1, stop=3"),
    ],
)
def test_invalid_input_raises_input_error(invalid_call, expected_message):
    with pytest.raises(InputError, match=expected_message):
        invalid_call()
