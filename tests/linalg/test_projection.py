import cvxpy as cp
import numpy as np
import pytest

from recsys.linalg.projection import project_onto_trace_ball
from recsys.linalg.scs import solve_with_scs


@pytest.mark.parametrize("shape", [(4, 6), (6, 4), (1, 5), (1, 1)], ids=str)
@pytest.mark.parametrize("radius", [0.01, 3.0, 100.0])
def test_projection_matches_cvxpy(shape, radius):
    matrix = np.random.default_rng(0).normal(size=shape)
    point = cp.Variable(shape)
    distance = cp.Minimize(cp.sum_squares(point - matrix))
    solve_with_scs(cp.Problem(distance, [cp.normNuc(point) <= radius]), 1e-8)
    np.testing.assert_allclose(project_onto_trace_ball(matrix, radius), point.value, atol=1e-5)


def test_projection_of_zero_is_zero():
    assert not project_onto_trace_ball(np.zeros((3, 2)), 1.0).any()
