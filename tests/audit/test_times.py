from datetime import timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.audit.times import MOMENT_MAX, format_time, parse_time, spoken_duration
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND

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
        ("1772366400", NOON),
        (str(NOON + 7), NOON + 7),
    ],
)
def test_times_are_read_in_the_given_zone_unless_they_name_one(text, moment):
    assert parse_time(text, NOON, EAST) == moment


@pytest.mark.parametrize(
    "text", ["", "2h", "2 fortnights ago", "2026-13-01", "2026", "-1h ago", "0001-01-01", "9" * 19]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(Refused, match="time"):
        parse_time(text, NOON)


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
