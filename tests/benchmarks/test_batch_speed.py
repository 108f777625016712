from benchmarks.batch_speed import compare_with_cvxpy, compare_with_soft_impute
from recsys.ratings.synthetic import low_rank


def test_every_objective_is_above_lower_bound():
    ratings = low_rank(20, 20, 300)
    for table in (compare_with_soft_impute(ratings, 2.0), compare_with_cvxpy(ratings, 10)):
        assert table["objective"].min() >= table["lower bound"].max()
        assert table["objective"].max() <= 1.02 * table["objective"].min()
