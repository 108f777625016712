"""Times and replay order."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from recsys.errors import InputError
from recsys.io.timestamps import parse_timestamp
from recsys.ratings.read import read_ratings
from recsys.ratings.slices import argsort_times

DATETIMES = [
    datetime(2020, 9, 22, 15, 26, 40, tzinfo=UTC),
    datetime(2020, 3, 4, 0, 5, 0, tzinfo=UTC),
    datetime(2021, 1, 2, 12, 0, 9, tzinfo=UTC),
]
INDIA = timezone(timedelta(hours=5.5))


def format_times_csv(times):
    return "user;item;rating;date\n" + "".join(
        f"{index};1;4;{time}\n" for index, time in enumerate(times)
    )


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%dT%H:%M:%S%z",
        " %Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%d.%m.%Y, %H:%M:%S",
        "%m/%d/%y %I:%M:%S %p",
        "%m-%d-%Y %I:%M:%S\u202f%p",
        "%d %b %Y %H:%M:%S",
        "%B %d, %Y at %I:%M:%S %p",
        "%a %b %d %H:%M:%S %z %Y",
        "%a %b %d %Y %H:%M:%S GMT%z",
        "%Y%m%d%H%M%S",
    ],
)
def test_parses_date_and_time_formats(read_content, pattern):
    zone = INDIA if "%z" in pattern else UTC
    ratings = read_content(
        format_times_csv(time_value.astimezone(zone).strftime(pattern) for time_value in DATETIMES),
        order="file",
    )
    assert ratings.times.tolist() == [time_value.timestamp() for time_value in DATETIMES]


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%Y%m%d", "%d-%b-%Y", "%m %d, %Y", "%d/%m/%Y"])
def test_parses_date_formats(read_content, pattern):
    ratings = read_content(
        format_times_csv(time_value.strftime(pattern) for time_value in DATETIMES), order="file"
    )
    assert ratings.times.tolist() == [
        time_value.timestamp() // 86400 * 86400 for time_value in DATETIMES
    ]


@pytest.mark.parametrize(
    "number",
    [lambda s: s * 1000, lambda s: s * 10**6, lambda s: s * 10**9, lambda s: s / 86400 + 25569],
)
def test_infers_numeric_time_unit(read_content, number):
    seconds = [int(time_value.timestamp()) for time_value in DATETIMES]
    assert read_content(
        format_times_csv(map(number, seconds)), order="file"
    ).times == pytest.approx(seconds, abs=1e-3)


def test_keeps_counter_times(read_content):
    assert read_content(format_times_csv([50_000, 3, 100_000])).times.tolist() == [
        3,
        50_000,
        100_000,
    ]
    assert read_content("a,1,4,40000\nb,1,4,40001\n").times.tolist() == [40_000, 40_001]


@pytest.mark.parametrize(
    "content",
    [
        "user,item,rating,time,date\na,1,4,13:00,2020-01-02\nb,1,4,9:30,2020-01-02\n",
        "a 1 4 2020-01-02 13:00:00\nb 1 4 2020-01-02 09:30:00\n",
    ],
)
def test_combines_date_and_clock_columns(read_content, content):
    ratings = read_content(content)
    assert ratings.user_ids == ["b", "a"]
    assert ratings.times[0] == datetime(2020, 1, 2, 9, 30, tzinfo=UTC).timestamp()


def test_dates_option_resolves_field_order(read_content):
    content = format_times_csv(["03/04/2020", "04/03/2020"])
    assert read_content(content, dates="day-first").user_ids == ["1", "0"]
    assert read_content(content, dates="month-first").user_ids == ["0", "1"]
    with pytest.raises(InputError, match=r"line 2: .*dates='day-first'"):
        read_content(content)
    assert len(read_content(format_times_csv(["03/03/2020", "04/04/2020"]))) == 2


def test_one_late_date_determines_field_order(read_content):
    ratings = read_content(format_times_csv(["03/04/2020"] * 500 + ["13/04/2020"]))
    assert ratings.times[0] == datetime(2020, 4, 3, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("times", "dates"),
    [
        (["22/09/2020", "23/09/2020", "09/24/2020"], None),
        (["01/02/2020", "01/02/2020", "22/09/2020"], "month-first"),
        (["2020-01-01", "2020-01-02", "2020-02-30"], None),
        (["2020-01-01", "2020-01-02", "Monday"], None),
        (["2020-01-01", "2020-01-02", "2020-01-03 25:00"], None),
        (["2020-01-01", "2020-01-02", "2020-01-03 10:00 CST"], None),
        (["2020-01-01", "2020-01-02", "2020-0"], None),
        (["2020-01-01", "2020-01-02", "2020"], None),
    ],
)
def test_invalid_date_is_reported_with_its_line(read_content, times, dates):
    with pytest.raises(InputError, match=f"line 4: the date '{times[2]}'"):
        read_content(format_times_csv(times), dates=dates)


def test_order_option(read_content):
    content = format_times_csv(range(100, 0, -1))
    file_order = [str(index) for index in range(100)]
    assert read_content(content, order="file").user_ids == file_order
    assert read_content(content).user_ids == file_order[::-1]
    first, repeated, other = (
        read_content(content, order="shuffle", seed=seed) for seed in (1, 1, 2)
    )
    assert first.user_ids == repeated.user_ids != other.user_ids
    assert [100 - int(user) for user in first.user_ids] == first.times.tolist()
    assert first.users.tolist() == list(range(100))


@pytest.mark.parametrize("step", [0, 1e-7, 1e-3, 1, 1e9, 1e300])
def test_argsort_times_equals_stable_argsort(step):
    random = np.random.default_rng(0)
    times = 1.6e9 + step * random.integers(-50, 50, 70_000)
    times[::1000] = random.integers(0, 2e9, 70)
    assert np.array_equal(argsort_times(times), np.argsort(times, kind="stable"))


@pytest.mark.parametrize(
    "value",
    [
        *(0, 17, 2.5, -3, 44096, 44096.5, 20200922, 20201399, 20200922122640, 1.6e9, 2e11),
        *(1600000000123, 1.6e15, 1600000000 * 10**9, np.int64(20200922), np.float32(7)),
        *("20200922", " 1600000000 ", "2020-09-22", "2020-09-22T12:26:40+02:00", "22/09/2020"),
        *("Sep 22, 2020 3:26 PM", "2020/09/22 01:02:03", date(2020, 9, 22), DATETIMES[0]),
        *(datetime(2020, 9, 22, 1), np.datetime64("2020-09-22T01:02:03"), pd.Timestamp(2020, 9, 2)),
    ],
    ids=repr,
)
def test_scalar_parser_agrees_with_column_parser(value):
    frame = pd.DataFrame({"user": [1], "item": [1], "rating": [4], "time": [value]})
    assert parse_timestamp(value) == read_ratings(frame).times[0]


def test_scalar_parser_values():
    midnight = datetime(2020, 9, 22, tzinfo=UTC).timestamp()
    assert [parse_timestamp(value) for value in (20200922, 2e11, 5, None)] == [
        midnight,
        2e8,
        5,
        None,
    ]


@pytest.mark.parametrize(
    "value", [np.nan, np.inf, 10**400, "", "soon", "03/04/2020", pd.NaT, np.datetime64("NaT"), [1]]
)
def test_scalar_parser_rejects_invalid_value(value):
    with pytest.raises(InputError):
        parse_timestamp(value)


@pytest.mark.parametrize(
    ("content", "columns", "clock"),
    [
        ("user,item,rating,year,month,day\na,1,4,2020,1,2\nb,1,3,2019,12,30\n", None, (0, 0)),
        ("Day,Month,Year,user,item,rating\n2,Jan,2020,a,1,4\n30,Dec,2019,b,1,3\n", None, (0, 0)),
        (
            "user,item,rating,year,month,day,hour,minute\na,1,4,2020,1,2,0,0\nb,1,3,2019,12,30,9,5\n",
            None,
            (9, 5),
        ),
        (
            "user,item,rating,year,month,day,time\na,1,4,20,1,2,0:00\nb,1,3,19,12,30,9:05\n",
            None,
            (9, 5),
        ),
        ("a,1,4,2020.0,1,2\nb,1,3,2019.0,12,30\n", "1,2,3,4+5+6", (0, 0)),
    ],
)
def test_combines_date_part_columns(read_content, content, columns, clock):
    ratings = read_content(content, columns=columns)
    assert ratings.user_ids == ["b", "a"]
    assert ratings.times[0] == datetime(2019, 12, 30, *clock, tzinfo=UTC).timestamp()


def test_day_of_month_without_year_is_not_the_time(read_content):
    ratings = read_content("user,item,rating,month,day\na,1,4,1,30\nb,1,3,2,1\n")
    assert ratings.times is None
    assert "'day' is not used as the time" in ratings.notices[0]


@pytest.mark.parametrize("separator", "-/.")
def test_two_digit_year_needs_dates_option_if_it_may_come_first(read_content, separator):
    content = format_times_csv(["19-12-30", "20-01-15", "21-06-02"]).replace("-", separator)
    with pytest.raises(InputError, match=r"pass dates='day-first' or dates='year-first'$"):
        read_content(content)
    assert read_content(content, dates="year-first").user_ids == ["0", "1", "2"]
    assert read_content(content, dates="day-first").user_ids == ["2", "1", "0"]


def test_two_digit_year_is_last_if_first_field_spans_decades(read_content):
    ratings = read_content(format_times_csv(["22/09/20", "03/10/20", "15/08/20"]))
    assert ratings.user_ids == ["2", "0", "1"]
    assert "as day-first" in ratings.notices[0]
