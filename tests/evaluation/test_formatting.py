import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys._utils.colors import assign_colors
from recsys._utils.formatting import format_error, format_interval, format_number
from recsys.evaluation.tables import Table


def test_format_interval_rounds_outward():
    assert format_interval(-1.23441, 1.23441) == "-1.235 to 1.235"
    assert format_interval(12345.9, 12400.1) == "12,345 to 12,401"


@given(st.floats(-1e200, 1e200), st.floats(-1e200, 1e200))
def test_formatted_interval_contains_original(first, second):
    low, high = sorted([first, second])
    text = format_interval(low, high)
    printed_low, printed_high = map(float, text.replace(",", "").split(" to "))
    assert printed_low <= low <= high <= printed_high
    assert len(text) < 50


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.93456, "0.9346"), (1.5, "1.5000"), (9.3456e-4, "0.0009346"), (9.3456e-12, "9.346e-12")],
)
def test_format_error_keeps_four_significant_digits(value, expected):
    assert format_error(value) == expected


def test_format_number_uses_precision_of_reference():
    assert [format_number(0), format_number(-0.04, 1234), format_number(12.34, 123)] == [
        "0",
        "0",
        "12.3",
    ]


def test_assign_colors_gives_distinct_colors():
    assert len(set(assign_colors(["r2", "tmd", *"abcdefgh"]).values())) == 10


def test_table_escapes_html_and_latex():
    table = Table(["name", "loss"], [[r"[a_b] & \input{x} <i>50%", "-1 ± 2"]], ["loss"])
    assert "&lt;i&gt;" in table.to_html()
    assert table.to_latex().splitlines()[4] == (
        r"{[}a\_b] \& \textbackslash{}input\{x\} \textless{}i\textgreater{}50\% & $-$1 $\pm$ 2 \\"
    )
