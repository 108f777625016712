"""The table of scores, with the method that ran and what is proved about it."""

from collections.abc import Mapping, Sequence

from recsys._utils.formatting import format_error, format_interval, format_number
from recsys.evaluation.hindsight import Hindsight
from recsys.evaluation.result import Score

from ..markup import Html, build_element, build_table

_NUMERIC_COLUMNS = ("RMSE", "MAE", "Loss", "Regret", "Seconds")
_METHOD_COLUMN = "Method and guarantee"
_BOUND_NAMES = {"expected_bound": "expected-regret bound", "bound": "regret bound"}


def build_score_table(rows: Sequence[Mapping[str, str]]) -> Html:
    return build_table(rows, ("Forecaster", *_NUMERIC_COLUMNS, _METHOD_COLUMN), _NUMERIC_COLUMNS)


def build_score_row(label: str, score: Score) -> dict[str, str]:
    bounds = [
        build_element("b", f"{name} {format_number(bound)}" + " (vacuous)" * (key in score.vacuous))
        for key, name in _BOUND_NAMES.items()
        if (bound := getattr(score, key)) is not None
    ]
    guarantee = build_element("small", score.guarantee)
    row = {
        "Forecaster": label,
        "RMSE": format_error(score.rmse or 0.0),
        "MAE": format_error(score.mae or 0.0),
        "Loss": format_number(score.loss),
        "Seconds": f"{score.seconds:.2f}",
        _METHOD_COLUMN: build_element("span", score.method, *bounds, guarantee),
    }
    return row | ({"Regret": format_interval(*score.regret)} if score.regret else {})


def build_hindsight_row(hindsight: Hindsight) -> dict[str, str]:
    method = hindsight.method + ("" if hindsight.converged else "; not converged")
    note = build_element("small", "The comparator of regret. It is fitted to all of the ratings.")
    return {
        "Forecaster": "best in hindsight",
        "Loss": format_interval(hindsight.lower_bound, hindsight.loss),
        "Seconds": f"{hindsight.seconds:.2f}",
        _METHOD_COLUMN: build_element("span", method, note),
    }
