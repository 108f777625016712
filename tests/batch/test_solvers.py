"""Both solvers against independent optima: closed forms, and an interior-point method."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys._utils import parallel
from recsys._utils.progress import ignore_progress
from recsys.batch import entry_loss, native, reference
from recsys.batch.canonical import CanonicalForm
from recsys.batch.certificate import DualPoint
from recsys.batch.lagrangian import AugmentedLagrangian
from recsys.batch.least_norm import UnconstrainedProblem
from recsys.batch.low_rank import LowRankPlusSparseMatrix
from recsys.batch.problem import Problem
from recsys.errors import InputError
from recsys.linalg import spectral_norm
from recsys.ratings.synthetic import low_rank, movielens_like

# The comparisons leave a margin for the reference's last digits.
pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def draw_cells(shape, count, seed=0, occupied_shape=None):
    generator = np.random.default_rng(seed)
    rows, columns = (
        generator.integers(size, size=count, dtype=np.int32) for size in occupied_shape or shape
    )
    signal = generator.normal(size=shape[0])[rows] * generator.normal(size=shape[1])[columns]
    targets = signal + generator.normal(0, 0.5, count)
    return {"rows": rows, "columns": columns, "targets": targets, "shape": shape}


def build_centred_problem(ratings, **form):
    targets = ratings.values - ratings.values.mean()
    return Problem(
        rows=ratings.users, columns=ratings.items, targets=targets, shape=ratings.shape, **form
    )


DATA = {
    "sparse": draw_cells((9, 7), 30),
    "wide": draw_cells((3, 10), 25),
    "repeated cells": draw_cells((4, 3), 80),
    "empty rows and columns": draw_cells((8, 8), 25, occupied_shape=(5, 4)),
    "one row": draw_cells((1, 6), 15),
    "one column": draw_cells((6, 1), 15),
    "one rating": draw_cells((3, 3), 1),
    "all equal": draw_cells((5, 6), 20) | {"targets": np.full(20, 1.5)},
    "all zero": draw_cells((5, 6), 20) | {"targets": np.zeros(20)},
}
FORMS = {
    "penalty": {"penalty": 1.3},
    "rank 0": {"penalty": 100.0},
    "bound": {"trace_bound": 3.0},
    "slack bound": {"trace_bound": 200.0},
}


def convert_to_dense(fit):
    return (fit.left * fit.singular_values) @ fit.right.T


def build_weight_matrix(problem):
    return np.sqrt(np.outer(*np.split(problem.norm_weights, [problem.shape[0]])))


def compute_optimum(problem):
    """Use an interior-point method, which shares no code with either solver."""
    matrix = cp.Variable(problem.shape)
    errors = matrix[problem.rows, problem.columns] - problem.targets
    norm = cp.normNuc(cp.multiply(build_weight_matrix(problem), matrix))
    cost = cp.norm1(errors) if problem.loss == "absolute" else cp.sum_squares(errors) / 2
    constraints = [norm <= problem.trace_bound] if problem.trace_bound else []
    constraints += [cp.abs(matrix) <= problem.box] if problem.box else []
    cost += problem.penalty * norm if problem.penalty else 0
    return cp.Problem(cp.Minimize(cost), constraints).solve(cp.CLARABEL)


def assert_valid_solution(problem, solution, optimum):
    """The matrix is feasible, has the stated objective, and the interval contains the optimum."""
    matrix = convert_to_dense(solution.fit)
    norm = np.linalg.norm(build_weight_matrix(problem) * matrix, "nuc")
    assert norm == pytest.approx(solution.fit.trace_norm)
    assert norm <= (problem.trace_bound or np.inf) * (1 + 1e-9)
    assert np.abs(matrix).max() <= (problem.box or np.inf) * (1 + 1e-9)
    errors = matrix[problem.rows, problem.columns] - problem.targets
    loss = np.abs(errors).sum() if problem.loss == "absolute" else errors @ errors / 2
    assert solution.objective == pytest.approx(loss + (problem.penalty or 0) * norm, abs=1e-9)
    margin = 1e-6 * (1 + optimum)
    assert solution.lower_bound - margin <= optimum <= solution.objective + margin


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("box", [None, 0.6])
def test_native_interval_contains_optimum(data, form, loss, box):
    problem = Problem(**DATA[data], **FORMS[form], loss=loss, box=box)
    solution = native.solve(problem, 0.005)
    assert_valid_solution(problem, solution, compute_optimum(problem))
    assert solution.converged and solution.proved and solution.gap <= 0.005
    if form == "rank 0":
        assert solution.fit.rank == 0


@pytest.mark.parametrize("solve", [native.solve, reference.solve], ids=["native", "cvxpy"])
@pytest.mark.parametrize("seed", range(24))
def test_interval_contains_optimum_of_random_problem(solve, seed):
    generator = np.random.default_rng(seed)
    shape = tuple(generator.integers(1, 9, 2).tolist())
    problem = Problem(
        **draw_cells(shape, generator.integers(1, 70), seed),
        **{("penalty", "trace_bound")[seed % 2]: 10 ** generator.uniform(-0.5, 1)},
        loss=("absolute", "squared")[seed // 2 % 2],
        box=(None, 0.7)[seed // 4 % 2],
        weights=generator.uniform(0.5, 3, sum(shape)) if seed >= 8 else None,
    )
    solution = solve(problem, 0.005)
    assert_valid_solution(problem, solution, compute_optimum(problem))
    assert solution.converged


@pytest.mark.parametrize("seed", range(12))
def test_arbitrary_slopes_give_valid_bound(seed):
    """The bound stays below the optimum for slopes that are far from optimal, or clipped."""
    generator = np.random.default_rng(seed)
    form = [{"penalty": 2.0}, {"trace_bound": 1.0}][seed % 2]
    loss, weights = ("absolute", "squared")[seed // 2 % 2], generator.uniform(0.5, 2, 11)
    canonical = CanonicalForm(
        Problem(**draw_cells((6, 5), 60, seed), **form, loss=loss, weights=weights)
    )
    slopes = AugmentedLagrangian(
        canonical.problem, canonical.row_starts, np.float32
    ).loss.slope_matrix
    slopes.data *= generator.uniform(0.5, 3, 60)
    point, optimum = DualPoint(canonical.problem, slopes), compute_optimum(canonical.problem)
    for dual in (point, point.clip_norms(1.0)):
        assert 0 < dual.certify(1e-3).value <= optimum


def test_fully_observed_matrix_is_soft_thresholded():
    """The rank must grow beyond the first block of columns."""
    matrix = np.random.default_rng(0).normal(size=(150, 120))
    rows, columns = np.indices(matrix.shape, np.int32).reshape(2, -1)
    values = np.linalg.svd(matrix, compute_uv=False)
    penalty = (values[84] + values[85]) / 2
    problem = Problem(
        rows=rows, columns=columns, targets=matrix.ravel(), shape=matrix.shape, penalty=penalty
    )
    solution = native.solve(problem, 1e-6)
    assert solution.converged and solution.fit.rank == 85
    np.testing.assert_allclose(solution.fit.singular_values, values[:85] - penalty, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_objective_scales_with_target_unit(unit):
    problem = Problem(**DATA["sparse"], trace_bound=3.0, box=0.6)
    scaled = replace(problem, targets=problem.targets * unit, trace_bound=3 * unit, box=0.6 * unit)
    objective = native.solve(problem, 1e-3).objective
    assert native.solve(scaled, 1e-3).objective / unit**2 == pytest.approx(objective, rel=1e-3)


def test_exhausted_budget_gives_wider_unconverged_interval():
    problem = build_centred_problem(
        movielens_like(60_000, 1500, 600), loss="absolute", trace_bound=1000.0
    )
    full, limited = native.solve(problem, 0.01), native.solve(problem, 0.01, budget=1e8)
    assert full.converged and not limited.converged
    assert 0 < limited.lower_bound < full.lower_bound <= full.objective < limited.objective
    assert limited.objective < problem.objective_at_zero
    assert native.solve(problem, 0.01, budget=1e8).objective == limited.objective


def test_tolerance_below_rounding_error_is_unconverged():
    problem = Problem(**DATA["sparse"], trace_bound=3.0)
    solution = native.solve(problem, 1e-18)
    assert not solution.converged and solution.gap < 1e-5
    assert_valid_solution(problem, solution, compute_optimum(problem))


def test_probabilistic_bound_is_labelled(monkeypatch):
    problem = build_centred_problem(low_rank(), penalty=8.0)
    proved = native.solve(problem, 1e-4)
    monkeypatch.setattr(spectral_norm, "_MAX_GRAM_SIZE", 10)
    probabilistic = native.solve(problem, 0.002)
    assert proved.proved and "proved" in proved.method
    assert not probabilistic.proved and "probabilistic" in probabilistic.method
    assert probabilistic.converged and probabilistic.lower_bound <= proved.objective


@pytest.mark.parametrize("has_sparse_term", [False, True])
def test_gradient_matches_finite_differences(has_sparse_term, monkeypatch):
    """In both precisions, which have separate loops, and for any number of threads."""
    form = CanonicalForm(Problem(**draw_cells((13, 6), 150), loss="absolute", trace_bound=30.0))
    double, single = (
        AugmentedLagrangian(form.problem, form.row_starts, dtype)
        for dtype in (np.float64, np.float32)
    )
    double.has_sparse_term = single.has_sparse_term = has_sparse_term
    size = sum(form.problem.shape) * (32 + has_sparse_term)
    point, direction = np.random.default_rng(1).normal(0, 0.3, (2, size))
    gradient, single_gradient = np.empty(size), np.empty(size, np.float32)
    upper, lower = (double.evaluate(point + step * direction, gradient) for step in (1e-6, -1e-6))
    monkeypatch.setattr(entry_loss, "_MIN_WORK_PER_THREAD", 1)
    for cpu_count in (1, 2, 7):
        monkeypatch.setattr(parallel, "CPU_COUNT", cpu_count)
        double.evaluate(point, gradient)
        single.evaluate(point.astype(np.float32), single_gradient)
        assert gradient @ direction == pytest.approx((upper - lower) / 2e-6, rel=1e-5)
        np.testing.assert_allclose(single_gradient, gradient, atol=1e-4)


@st.composite
def draw_problem(draw):
    shape = draw(st.tuples(st.integers(1, 6), st.integers(1, 6)))
    cell = st.tuples(*(st.integers(0, size - 1) for size in shape), st.integers(-8, 8))
    rows, columns, targets = np.array(draw(st.lists(cell, min_size=1, max_size=30)), np.int32).T
    return Problem(
        rows=rows,
        columns=columns,
        targets=targets / 4,
        shape=shape,
        loss=draw(st.sampled_from(["absolute", "squared"])),
        box=draw(st.sampled_from([None, 0.8])),
        **{draw(st.sampled_from(["penalty", "trace_bound"])): draw(st.floats(0.05, 20))},
    )


@given(draw_problem(), st.sampled_from([1e3, 1e5, native.DEFAULT_BUDGET]))
def test_lower_bound_is_below_optimum_and_objective(problem, budget):
    solution = native.solve(problem, 0.01, budget=budget)
    assert solution.lower_bound <= solution.objective
    assert_valid_solution(problem, solution, compute_optimum(problem))


@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("shape", [(900, 300), (300, 900)], ids=str)
def test_sparse_term_narrows_gap_at_rank_limit(loss, shape, monkeypatch):
    ratings = movielens_like(15_000, *shape)
    assert ratings.count_repeats() > 1000
    problem = build_centred_problem(ratings, loss=loss, trace_bound=700.0)
    unlimited = native.solve(problem, 0.01)
    monkeypatch.setattr("recsys.batch.search._MAX_FACTOR_BYTES", 1)
    low_rank_only = native.solve(problem, 0.01, budget=2e8)
    solution = native.solve(problem, 0.01, budget=2e8, allow_sparse=True)
    assert isinstance(solution.fit, LowRankPlusSparseMatrix) and "sparse" in solution.method
    assert solution.fit.rank <= 16 < unlimited.fit.rank
    assert solution.gap < 0.75 * low_rank_only.gap
    assert solution.lower_bound <= unlimited.objective

    matrix = convert_to_dense(solution.fit) + solution.fit.sparse.toarray()
    assert np.linalg.norm(matrix, "nuc") <= solution.fit.trace_norm <= 700 * (1 + 1e-12)
    np.testing.assert_allclose(
        solution.fit.get_entries(*np.indices(matrix.shape)), matrix, atol=1e-9
    )
    assert not solution.fit.get_entries([-1, 0, 5000], [0, 5000, 0]).any()
    expected_loss = problem.compute_loss(matrix[problem.rows, problem.columns])
    assert solution.objective == pytest.approx(expected_loss)


@pytest.mark.parametrize("loss", ["absolute", "squared"])
def test_dual_refinement_raises_lower_bound(loss, monkeypatch):
    problem = build_centred_problem(movielens_like(30_000, 3000, 300), loss=loss, trace_bound=900.0)
    monkeypatch.setattr("recsys.batch.search._MAX_FACTOR_BYTES", 1)
    refined = native.solve(problem, 0.001, budget=2e8, allow_sparse=True)
    monkeypatch.setattr("recsys.batch.dual_refinement._MAX_STEPS", 0)
    unrefined = native.solve(problem, 0.001, budget=2e8, allow_sparse=True)
    assert refined.objective == unrefined.objective
    assert 0 < refined.gap < 0.9 * unrefined.gap


@pytest.mark.parametrize("solver", ["native", "cvxpy"])
@pytest.mark.parametrize("seed", range(8))
def test_least_norm_matches_two_stage_program(solver, seed):
    """With repeated cells, the box and weights. The reference minimises the loss, then the norm."""
    problem = Problem(
        **draw_cells((7, 6), 35, seed),
        trace_bound=1000.0,
        loss=("absolute", "squared")[seed % 2],
        box=(None, 0.9)[seed // 2 % 2],
        weights=np.random.default_rng(seed).uniform(0.5, 3, 13) if seed >= 4 else None,
    )
    matrix = cp.Variable(problem.shape)
    errors = matrix[problem.rows, problem.columns] - problem.targets
    loss = cp.norm1(errors) if problem.loss == "absolute" else cp.sum_squares(errors) / 2
    box = [cp.abs(matrix) <= problem.box] if problem.box else []
    min_loss = cp.Problem(cp.Minimize(loss), box).solve(cp.CLARABEL)
    norm = cp.normNuc(cp.multiply(build_weight_matrix(problem), matrix))
    min_norm = cp.Problem(cp.Minimize(norm), [*box, loss <= min_loss + 1e-6]).solve(cp.CLARABEL)

    unconstrained = UnconstrainedProblem(problem, 0.002)
    if solver == "native":
        result = unconstrained.solve_natively(ignore_progress)
    else:
        result = unconstrained.solve_with(reference.solve)
    solution = unconstrained.build_solution(result)
    assert_valid_solution(problem, solution, min_loss)
    assert solution.converged and result.norm_lower_bound <= 1.001 * min_norm
    assert solution.fit.trace_norm == pytest.approx(min_norm, rel=0.02)


def test_optimal_start_needs_no_stage():
    problem, stages = build_centred_problem(low_rank(), penalty=8.0), []
    start = native.solve(problem, 1e-5).fit
    warm = native.solve(problem, 0.002, start=start, progress=lambda *stage: stages.append(stage))
    assert warm.converged and not stages


def test_solve_does_not_modify_input_arrays():
    data = draw_cells((6, 9), 50)
    native.solve(Problem(**data, trace_bound=3.0, box=0.5, loss="absolute"), 0.01)
    np.testing.assert_equal(data, draw_cells((6, 9), 50))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trace_bound": 1.0}, "exactly one of penalty and trace_bound"),
        ({"penalty": -1.0}, "penalty= must be a positive"),
        ({"targets": np.full(30, np.nan)}, "finite"),
        ({"targets": np.zeros(3)}, "30 rows for 3 targets"),
        ({"shape": (2, 2)}, "outside"),
        ({"box": 1.0, "shape": (6000, 6000)}, r"top=\(5000, 5000\)"),
        ({"weights": np.ones(3)}, "16 positive numbers"),
    ],
)
def test_problem_rejects_invalid_attributes(changes, message):
    with pytest.raises(InputError, match=message):
        Problem(**DATA["sparse"] | {"penalty": 1.0} | changes)
