import importlib
import os
import re
import statistics
import sys
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from recsys import InputError, Options, Rules, compare, replay
from recsys.evaluation import plot_regret, plot_rmse, plot_sweep, prefix_regrets
from recsys.evaluation.compare import workers, write_report
from recsys.evaluation.compare.cell import Cell, compute_cell
from recsys.evaluation.compare.code_identity import compute_library_hash, serialize_spec
from recsys.forecasters.mean import Mean
from recsys.forecasters.registry import resolve_spec
from recsys.ratings import synthetic
from recsys.ratings.slices import shuffle_ratings

RATINGS = synthetic.low_rank(20, 40, 500, seed=1)
HOSTILE_LABEL = r"=<script>alert(1)</script> $\x$ 100%"
USER_MODULE = """
import numpy as np
import grid_helper
from recsys.forecasters.mean import Mean

class Shifted(Mean):
    def __init__(self, game, options=None, shift=0.0):
        super().__init__(game, options)
        self.shift = shift

    def _observe(self, chunk):
        return np.full(len(chunk), grid_helper.get_level() + self.shift)
"""
LOCK = threading.Lock()


class LockedMean(Mean):
    def _observe(self, chunk):
        with LOCK:
            return super()._observe(chunk)


class ProcessKiller:
    """Terminates the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (1,)


@pytest.fixture
def run_cells_in_process(monkeypatch):
    """Avoid the start-up cost of worker processes."""

    def compute_cells(cells, data, jobs):
        return ((cell, compute_cell(cell, data[cell.data_hash])) for cell in cells)

    monkeypatch.setattr(workers, "run_locally", compute_cells)


@pytest.fixture
def write_user_modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_modules(source=USER_MODULE, level=3.0):
        (tmp_path / "grid_user.py").write_text(source)
        (tmp_path / "grid_helper.py").write_text(f"def get_level():\n    return {level}\n")
        importlib.invalidate_caches()
        for name in ("grid_user", "grid_helper"):
            sys.modules.pop(name, None)

    write_modules()
    yield write_modules
    write_modules()


def create_cell(forecaster, data_hash="", **changes):
    forecaster_hash, pickled_spec = serialize_spec(resolve_spec(forecaster), Options())
    fields = {"library_hash": compute_library_hash(), "rules": Rules(radius=0.5)} | changes
    return Cell(
        data_hash=data_hash, forecaster_hash=forecaster_hash, pickled_spec=pickled_spec, **fields
    )


def create_axes():
    return Figure().gca()


def test_summary_is_mean_and_deviation_of_plain_replays(run_cells_in_process):
    shuffles = {"data": partial(shuffle_ratings, RATINGS)}
    comparison = compare(shuffles, ["r2", "biases"], radii=[0.1, 0.3], seeds=2, prefixes=1)
    row = comparison.to_frame().query("forecaster == 'r2' and radius == 0.3").iloc[0]
    scores = [
        replay(shuffles["data"](seed), "r2", Rules(radius=0.3)).scores["r2"] for seed in (0, 1)
    ]
    errors = [score.rmse for score in scores]
    assert (row.rmse, row.rmse_sd) == (statistics.mean(errors), statistics.stdev(errors))
    assert row.regret_high == pytest.approx(statistics.mean(score.regret[1] for score in scores))
    assert row.bound == pytest.approx(statistics.mean(score.bound for score in scores))
    assert "±" in comparison._repr_html_()
    with pytest.raises(InputError, match="radius="):
        plot_rmse(comparison, create_axes())


def test_regret_curve_is_against_best_matrix_so_far(run_cells_in_process):
    result, axes = replay(RATINGS, "biases"), create_axes()
    expected = [np.mean(prefix.regret["biases"]) for prefix in prefix_regrets(result, 4)]
    assert plot_regret(compare(RATINGS, "biases", prefixes=4), axes) is axes
    plot_regret(result, axes, prefixes=4)
    for line in axes.lines:
        assert line.get_xdata().tolist() == [0, 125, 250, 375, 500]
        assert line.get_ydata() == pytest.approx([0, *expected])
    assert expected[0] > 1.2 * result.regret_curve("biases")[124]
    assert plot_rmse(result, create_axes()).lines[0].get_ydata()[-1] == pytest.approx(
        result.scores["biases"].rmse
    )


def test_identical_seeds_are_stated_instead_of_zero_deviation(run_cells_in_process):
    text = compare(RATINGS, "biases", seeds=3, prefixes=1)._repr_html_()
    assert "3 (identical)" in text
    assert "The seed changes nothing for biases" in text
    assert "±" not in text


def test_sweep_applies_to_forecasters_with_that_parameter(run_cells_in_process):
    rules, forecasters = Rules(offset="none", radius=0.2), ["tmd", "tmd:step=1", "biases"]
    sweep = {"step": np.array([0.01, 0.1, 0.1])}
    comparison = compare(RATINGS, forecasters, rules=rules, sweep=sweep, regret=False)
    frame = comparison.to_frame().set_index("forecaster")
    assert list(frame.index) == ["tmd:step=0.01", "tmd:step=0.1", "tmd:step=1", "biases"]
    assert frame.seeds.tolist() == [1] * 4
    expected = replay(RATINGS, frame.index, rules, regret=False).to_frame().rmse
    assert frame.rmse.tolist() == expected.tolist()
    line = plot_sweep(comparison, "step", create_axes()).lines[0]
    assert line.get_xydata().tolist() == [[0.01, expected.iloc[0]], [0.1, expected.iloc[1]]]


def test_forecaster_radius_is_independent_of_comparator_radius(run_cells_in_process):
    comparison = compare(RATINGS, ["r2", "biases"], [0.2], forecaster_radii=[0.1, 0.4], prefixes=1)
    smaller, larger, biases = comparison.trials
    assert (comparison.computed, biases.forecaster_radius) == (4, None)
    hindsight = replay(RATINGS, [], Rules(radius=0.2)).hindsight
    for trial in (smaller, larger):
        rules = Rules(radius=trial.forecaster_radius)
        loss = replay(RATINGS, "r2", rules, regret=False).scores["r2"].loss
        assert trial.metrics["regret_low"] == pytest.approx(loss - hindsight.loss)
    assert ("bound" in smaller.metrics, "bound" in larger.metrics) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": 10**9}, "100,000 trials"),
        ({"sweep": {"stepp": [1]}}, "stepp"),
        ({"sweep": {"step": []}}, "step"),
        ({"radii": [0]}, "radii="),
        ({"forecasters": []}, "at least one"),
        ({"forecasters": "no_such_module:Class"}, "no_such_module"),
    ],
)
def test_compare_rejects_invalid_grid(arguments, message):
    with pytest.raises(InputError, match=message):
        compare(RATINGS, **arguments)


def test_cache_resumes_interrupted_grid_and_notices_changes(run_cells_in_process, tmp_path):
    def interrupt(stage, fraction):
        if fraction >= 0.5:
            raise KeyboardInterrupt

    grid = {"forecasters": ["mean"], "seeds": 4, "regret": False, "cache": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        compare(RATINGS, **grid, progress=interrupt)
    assert compare(RATINGS, **grid).reused == 2
    assert compare(RATINGS, **grid).computed == 0

    values = RATINGS.values.copy()
    values[-1] += 0.5 if values[-1] < 5 else -0.5
    assert compare(replace(RATINGS, values=values), **grid).reused == 0
    assert compare(RATINGS, **grid, rules=Rules(loss="squared")).reused == 0


def test_cache_notices_edit_to_user_class_or_its_helper(
    run_cells_in_process, write_user_modules, tmp_path
):
    def run_grid():
        comparison = compare(RATINGS, ["grid_user:Shifted", "mean"], regret=False, cache=tmp_path)
        return comparison.computed, comparison.trials[0].metrics["mae"]

    def compute_mae(level):
        return pytest.approx(np.abs(RATINGS.values - level).mean())

    assert run_grid() == (2, compute_mae(3))
    write_user_modules()
    assert run_grid() == (0, compute_mae(3))
    write_user_modules(USER_MODULE.replace("+ self.shift", "+ 1"))
    assert run_grid() == (1, compute_mae(4))
    write_user_modules(level=2.0)
    assert run_grid() == (1, compute_mae(2))


def test_hash_covers_notebook_code_and_closures():
    def hash_notebook_class(source):
        namespace = {"__name__": "__main__", "Mean": Mean}
        exec(source, namespace)
        return create_cell(namespace["Mine"]).key

    source = "LEVEL = 1\nclass Mine(Mean):\n    def _observe(self, chunk): return LEVEL + 2"
    variants = [source, source, source.replace("1", "5"), source.replace("+", "-")]
    assert len(set(map(hash_notebook_class, variants))) == 3

    def create_factory(step):
        return lambda game, options: Mean(game, options, step)

    assert len({create_cell(create_factory(step)).key for step in (1, 1, 2)}) == 2


def test_class_with_unpicklable_global_still_runs():
    assert compute_cell(create_cell(LockedMean), RATINGS)["rmse"] > 0


def test_report_lists_failed_cell_and_escapes_labels(run_cells_in_process, tmp_path):
    forecasters = {"minimax": "minimax", f"_{HOSTILE_LABEL}": "biases"}
    comparison = compare({HOSTILE_LABEL: RATINGS}, forecasters, prefixes=2, cache=tmp_path / "c")
    assert [bool(trial.metrics) for trial in comparison.trials] == [False, True]
    assert "minimax" in comparison.failures[0]
    assert len(list((tmp_path / "c").iterdir())) == 2

    write_report(comparison, tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (page.count("<svg"), "Failed cells" in page) == (2, True)
    assert not re.search(r'<script|<link|src=|href="[^#]', page)
    assert pd.read_csv(tmp_path / "summary.csv").file[0] == f"'{HOSTILE_LABEL}"
    assert r"\$\textbackslash{}x\$ 100\%" in (tmp_path / "summary.tex").read_text("utf-8")
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.pdf")] == [b"%PDF"] * 2
    curves = pd.read_csv(tmp_path / "curves.csv").dropna(subset="regret_low")
    assert curves.rounds.tolist() == [250, 500]
    assert curves.regret_low.iloc[-1] == pytest.approx(comparison.trials[1].metrics["regret_low"])


def test_dead_worker_process_fails_only_its_own_cell():
    data = {"fatal": ProcessKiller(), "valid": RATINGS}
    cells = [create_cell("mean", data_hash) for data_hash in data]
    (_, first), (_, second) = workers.run_locally(cells, data, jobs=1)
    assert "died" in first["error"]
    assert second["rmse"] > 0


def test_worker_rejects_cell_from_other_library_version():
    assert "another version" in compute_cell(create_cell("mean", library_hash=""), RATINGS)["error"]


def test_dask_cluster_runs_user_class_and_survives_lost_worker(
    run_cells_in_process, write_user_modules, tmp_path
):
    import psutil
    from distributed import Client, LocalCluster

    grid = {
        "forecasters": [importlib.import_module("grid_user").Shifted, "biases"],
        "sweep": {"shift": [0, 1]},
        "seeds": 4,
        "regret": False,
    }
    local = compare(RATINGS, **grid)
    for path in tmp_path.glob("*.py"):  # The workers cannot import the user's modules.
        path.unlink()
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        process_ids, killed = client.run(os.getpid), []

        def kill_worker_with_data(stage, fraction):
            if not killed:
                keys = client.has_what()
                killed.append(max(keys, key=lambda name: "ratings" in " ".join(keys[name])))
                psutil.Process(process_ids[killed[0]]).kill()

        address = cluster.scheduler_address
        remote = compare(RATINGS, **grid, scheduler=address, progress=kill_worker_with_data)
        assert killed[0] not in client.scheduler_info()["workers"]
    assert remote.failures == []
    frames = (result.to_frame().filter(regex="^(?!seconds)") for result in (remote, local))
    pd.testing.assert_frame_equal(*frames)
