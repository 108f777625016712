import pytest

from benchmarks import closed_form_speed, oracle_speed, regret_scaling


def test_timed_oracles_agree():
    table = oracle_speed.measure_oracle_speed(side=6, pair_count=1)
    assert table["certified error"].max() <= 0.01
    assert table["largest disagreement"].max() <= 0.011


def test_theorem_5_regret_grows_more_slowly_than_cell_count():
    table = regret_scaling.measure_regrets((6, 16, 64, 128), seed_count=3)
    assert 1.3 < regret_scaling.fit_exponent(table[regret_scaling.PLAYOUT_REGRET]) < 1.8
    regrets = table[regret_scaling.CLOSED_FORM_REGRET]
    assert regret_scaling.fit_exponent(regrets) < 1.8
    assert (regrets < table[regret_scaling.CLOSED_FORM_BOUND]).all()
    assert len(regret_scaling.plot_regrets(table).axes[0].lines) == 6


@pytest.mark.parametrize(("name", "side"), [("growing-users", "users"), ("growing-items", "items")])
def test_growing_cases_reach_their_size(name, side):
    assert closed_form_speed.measure_case(name, 2000)[side] == 2000
