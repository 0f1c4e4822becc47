from datetime import timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND, nanos
from evenhand.present.times import MOMENT_MAX, format_time, is_whole_day, parse_duration, parse_time, spoken_duration

NOON = 1_772_366_400 * SECOND  # 2026-03-01T12:00:00Z
HOUR = 3600 * SECOND
EAST = timezone(timedelta(hours=2))


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2026-03-01T12:00:00Z", NOON),
        ("2026-03-01t12:00z", NOON),
        ("2026-03-01T07:00:00-05:00", NOON),
        ("2026-03-01 14:00", NOON),
        ("2026-03-01 14:00:00.000000001", NOON + 1),
        ("2026-03-01", NOON - 14 * HOUR),
        ("2h ago", NOON - 2 * HOUR),
        ("1h30m ago", NOON - 3 * HOUR // 2),
        (" 1.5 Days ago ", NOON - 36 * HOUR),
        ("now", NOON),
        ("2h", NOON - 2 * HOUR),
        ("in 2 hours", NOON + 2 * HOUR),
        ("2026-03-01 12:00:00 UTC", NOON),
        ("2026-03-01  12:00:00.250 utc", NOON + SECOND // 4),
        ("2026-03-01 15:00:00.000 +03", NOON),
        ("2026-03-01 13:00 Europe/Berlin", NOON),
        ("14:00:01", NOON + SECOND),
        ("9:00", NOON - 5 * HOUR),
        ("12:00 UTC", NOON),
        ("Today", NOON - 14 * HOUR),
        ("yesterday", NOON - 38 * HOUR),
        ("yesterday 14:00", NOON - 24 * HOUR),
        ("tomorrow 9:00", NOON + 19 * HOUR),
        ("2026-03", NOON - 14 * HOUR),
        ("1772366400", NOON),
        (str(NOON + 7), NOON + 7),
    ],
)
def test_times_are_read_in_the_given_zone_unless_they_name_one(text, moment):
    assert parse_time(text, NOON, EAST) == moment


@pytest.mark.parametrize(
    "text",
    [
        "",
        "25:00",
        "3:00 pm",
        "12:00 CST",
        "12:00 Europe/Nowhere",
        "1/2/2026",
        "2 fortnights ago",
        "2026-13-01",
        "2026",
        "-1h ago",
        "0001-01-01",
        "9" * 19,
    ],
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(Refused, match="time"):
        parse_time(text, NOON)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 10**15 - 1), st.integers(0, 9))
def test_seconds_of_up_to_15_digits_are_read_as_they_were_typed(digits, places):
    assert nanos(float(f"{digits}e-{places}")) == digits * 10 ** (9 - places)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-MOMENT_MAX, MOMENT_MAX))
def test_a_formatted_time_is_read_back_to_the_nanosecond(moment):
    assert parse_time(format_time(moment, EAST), 0) == moment


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (0.25, "250ms"), (4.56, "4.5s"), (60, "1m"), (200, "3m 20s"), (7260, "2h 1m"), (190_800, "2d 5h")],
)
def test_durations_have_at_most_two_units(seconds, text):
    assert spoken_duration(round(seconds * SECOND)) == text


@pytest.mark.parametrize(("text", "hours"), [("2h", 2), ("15:00", 1), ("13:00", 23), ("today 13:00", -1)])
def test_a_deadline_lies_ahead(text, hours):
    assert parse_time(text, NOON, EAST, ahead=True) == NOON + hours * HOUR


def test_the_abbreviation_tells_apart_the_hour_that_comes_twice():
    first, second = (parse_time(f"2026-10-25 02:30 {name}", 0, ZoneInfo("Europe/Berlin")) for name in ("CEST", "CET"))
    assert second - first == HOUR


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (90, 90), (" 1.5 ", 1.5), ("90s", 90), ("5m", 300), ("5 Min", 300), ("1d", 86_400), ("1h 30m", 5400),
        ("250ms", 0.25), ("01:30:00", 5400), ("100:00:01", 360_001), ("2-12", 216_000), ("1-00:30", 88_200),
        ("1-00:00:05", 86_405), (timedelta(minutes=2), 120),
    ],
)  # fmt: skip
def test_durations_are_read_with_their_units(given, seconds):
    assert parse_duration(given) == seconds


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("1:30", "write 1h30m or 1m30s"), ("-5m", "negative"), (-1, "negative"), ("", "not a duration"),
        ("5 moons", "not a duration"), ("1h30", "not a duration"), ("00:61:00", "not a duration"),
        (True, "not a duration"), (float("nan"), "not a duration"), (None, "not a duration"),
    ],
)  # fmt: skip
def test_what_is_no_duration_is_refused_by_name(given, cause):
    with pytest.raises(Refused, match=f"^lease: .*{cause}"):
        parse_duration(given, "lease")


def test_a_day_or_a_month_is_told_from_an_instant():
    assert all(map(is_whole_day, ["2026-12-31", " 2026-12", "20261231", "Yesterday", "2026-12-31 UTC"]))
    assert not any(map(is_whole_day, ["2026-12-31 00:00", "2026-12-31T00", "today 9:00", "1772366400", "2d ago", ""]))
