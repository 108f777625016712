import numpy as np
import pytest

from recsys.errors import InputError
from recsys.linalg.sparse_accumulator import SparseAccumulator, get_cell

SHAPE = (40, 50)


def add_random_cells(sparse, dense, count):
    generator = np.random.default_rng(count)
    rows, columns = (generator.integers(size, size=count, dtype=np.int32) for size in SHAPE)
    values = generator.choice([-1, 0.5, 2], count).astype(sparse.entries[2].dtype)
    sparse.add(rows, columns, values)
    np.add.at(dense, (rows, columns), values)


def test_accumulator_matches_dense_sum_across_restores():
    sparse, dense = SparseAccumulator(), np.zeros(SHAPE)
    for count in (0, 1, 3, 200, 2000, 7):
        add_random_cells(sparse, dense, count)
        state, sparse = sparse.state(), SparseAccumulator()
        sparse.restore(state)
    rows, columns, values = sparse.entries
    assert len(set(zip(rows, columns, strict=True))) == sparse.size
    np.testing.assert_array_equal(dense[rows, columns], values)
    assert sparse.squared_norm == pytest.approx(np.square(dense).sum())
    with np.errstate(over="ignore"):  # The hash wraps around, which only NumPy reports.
        assert [get_cell(sparse.buffers, 3, column) for column in range(50)] == dense[3].tolist()


@pytest.mark.parametrize("count", [0, 1, 500])
@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 16), (np.float32, 5), (np.float64, 16)])
def test_multiply_matches_dense_product(count, dtype, width):
    sparse, dense = SparseAccumulator(dtype), np.zeros(SHAPE)
    add_random_cells(sparse, dense, count)
    left, right = (np.random.default_rng(0).normal(size=(size, width)) for size in SHAPE)
    assert sparse.multiply(right, 40) == pytest.approx(dense @ right, abs=1e-4)
    assert sparse.multiply(left, 50, transposed=True) == pytest.approx(dense.T @ left, abs=1e-4)


@pytest.mark.parametrize("key", ["rows", "columns", "values", "squared_norm"])
def test_restore_rejects_truncated_array(key):
    sparse = SparseAccumulator()
    add_random_cells(sparse, np.zeros(SHAPE), 20)
    state = sparse.state()
    with pytest.raises(InputError, match="shape"):
        SparseAccumulator().restore(state | {key: state[key][:-1]})


def test_require_within_rejects_cell_outside_shape():
    sparse = SparseAccumulator()
    add_random_cells(sparse, np.zeros(SHAPE), 500)
    sparse.require_within(SHAPE)
    with pytest.raises(InputError, match="columns"):
        sparse.require_within((40, 49))
