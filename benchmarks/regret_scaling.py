"""The regret of both proved forms of R² on n×n games: `python -m benchmarks.regret_scaling`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks import RESULTS
from recsys._utils.random import create_keyed_generator
from recsys.forecasters.r2 import ClosedFormR2
from recsys.forecasters.r2_playout import PlayoutR2
from recsys.game import Game, compute_theorem_5_term
from recsys.ratings.scale import UNIT_SCALE
from recsys.ratings.table import Rounds
from recsys.settings import Options

SIDES = (8, 12, 16, 24, 32, 64, 128, 256, 512)
MAX_PLAYOUT_SIDE = 32
PLAYOUT_REGRET, CLOSED_FORM_REGRET = "paper's form: regret", "closed form: regret"
CLOSED_FORM_BOUND = "closed form: bound for this run"
_WORST_CASE = "closed form: worst-case rate, 2.08n^1.75"
_THEOREM_5, _CONSTANT_REGRET = "Theorem 5's figure, 2n^1.5", "always predicting 0: n²"
# Each curve's colour and Matplotlib format string.
_STYLES = {
    _CONSTANT_REGRET: ("#999999", ":"),
    _WORST_CASE: ("#0072B2", "--"),
    CLOSED_FORM_BOUND: ("#56B4E9", ".-"),
    CLOSED_FORM_REGRET: ("#0072B2", "o-"),
    _THEOREM_5: ("#D55E00", "--"),
    PLAYOUT_REGRET: ("#D55E00", "s-"),
}


def _play_game(side: int, seed: int) -> dict[str, float]:
    """Reveal a rank-one ±1 matrix in random order. It is in the class, so regret equals loss."""
    generator = create_keyed_generator(seed, "scaling", side)
    matrix = np.outer(*generator.choice([-1.0, 1.0], (2, side)))
    users, items = np.divmod(generator.permutation(matrix.size).astype(np.int32), side)
    stream = Rounds(users, items, matrix[users, items])
    game = Game(
        shape=(side, side), scale=UNIT_SCALE, radius=1.0, box=True, offset="none", binary=True
    )
    closed_form = ClosedFormR2(game)
    row = {
        "n": side,
        CLOSED_FORM_REGRET: game.losses(closed_form.observe(stream), stream.values).sum(),
        CLOSED_FORM_BOUND: closed_form.guarantee().bound,
        _WORST_CASE: 1.75 * game.unit_trace_bound * (2 * side**3) ** 0.25,
        _THEOREM_5: compute_theorem_5_term(game.radius, game.shape),
        _CONSTANT_REGRET: len(stream),
    }
    if side <= MAX_PLAYOUT_SIDE:
        playout_form = PlayoutR2(game, Options(oracle="native", playouts=1, seed=seed))
        row[PLAYOUT_REGRET] = game.losses(playout_form.observe(stream), stream.values).sum()
    return row


def measure_regrets(sides: Sequence[int] = SIDES, seed_count: int = 3) -> pd.DataFrame:
    """Return a column for each curve, indexed by n, with means over the seeds."""
    games = [_play_game(side, seed) for side in sides for seed in range(seed_count)]
    return pd.DataFrame(games).groupby("n").mean()


def fit_exponent(curve: "pd.Series[float]") -> float:
    """Return the slope of the least-squares line through log(value) against log(n)."""
    curve = curve.dropna()
    return float(np.polyfit(np.log(curve.index), np.log(curve), 1)[0])


def plot_regrets(table: pd.DataFrame) -> Figure:
    """Draw the result of `measure_regrets` on logarithmic axes."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, (color, line_format) in _STYLES.items():
        if name in table:
            axes.loglog(table.index, table[name], line_format, color=color, label=name)
    axes.set(title="Regret of R² over a whole n×n game", xlabel="n", ylabel="regret")
    axes.set_xticks(table.index, map(str, table.index))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    return figure


def main(
    side: Annotated[list[int] | None, typer.Option(min=1, help=f"Default: {SIDES}.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="The number of games for each n.")] = 3,
    out: Annotated[Path, typer.Option(help="The directory for the chart.")] = RESULTS,
) -> None:
    table, chart_path = measure_regrets(side or SIDES, seeds), out / "regret-against-n.svg"
    out.mkdir(parents=True, exist_ok=True)
    plot_regrets(table).savefig(chart_path, metadata={"Date": None})
    print(table.round(1).to_string(na_rep=""))
    for name in (PLAYOUT_REGRET, CLOSED_FORM_REGRET, CLOSED_FORM_BOUND):
        if name in table and table[name].count() > 1:
            print(f"{name} grows as n^{fit_exponent(table[name]):.2f}")
    print(f"Wrote {chart_path}")


if __name__ == "__main__":
    typer.run(main)
