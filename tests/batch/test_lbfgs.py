import numpy as np
import pytest

from recsys.batch import lbfgs


@pytest.mark.parametrize("entries_per_thread", [1, 1000])
def test_steps_match_bfgs_on_last_two_pairs(entries_per_thread, monkeypatch):
    monkeypatch.setattr(lbfgs, "_MIN_ENTRIES_PER_THREAD", entries_per_thread)
    generator = np.random.default_rng(0)
    root = np.eye(15) + 0.06 * generator.normal(size=(15, 15))
    hessian, diagonal = root @ root.T, generator.uniform(0.8, 1.2, 15)
    start, visited = generator.normal(size=15), []

    def evaluate_quadratic(point, gradient):
        visited.append(point.copy())
        gradient.flat = hessian @ point
        return np.vdot(point, gradient) / 2

    end = lbfgs.minimize_lbfgs(evaluate_quadratic, start, diagonal, step_count=6)
    assert np.array_equal(visited[0], start)
    assert np.array_equal(visited[-1], end)
    steps = np.diff(visited, axis=0)
    assert len(steps) == 6
    for step in range(1, 6):
        pairs = [(s, hessian @ s) for s in steps[:step][-2:]]
        s, y = pairs[-1]
        inverse = np.diag(diagonal) * (s @ y) / (y @ (diagonal * y))
        for s, y in pairs:
            shear = np.eye(15) - np.outer(s, y) / (s @ y)
            inverse = shear @ inverse @ shear.T + np.outer(s, s) / (s @ y)
        assert steps[step] == pytest.approx(-inverse @ hessian @ visited[step])
