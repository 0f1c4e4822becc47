"""Days, weeks and months in a time zone, for reports."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Final
from zoneinfo import ZoneInfo

from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND
from evenhand.present.times import as_datetime, checked_moment, is_whole_day

PERIODS: Final[dict[str, Callable[[date], str]]] = {
    "day": date.isoformat,
    "week": lambda day: "{}-W{:02}".format(*day.isocalendar()),
    "month": lambda day: day.isoformat()[:7],
}
"""The name of the period that a day is in. Names sort as their periods do."""


class Periods:
    """The periods of one length that meet a window."""

    def __init__(self, length: str, zone: tzinfo, since: int, until: int) -> None:
        first, last = (as_datetime(moment, zone).date() for moment in (since, max(since, until)))
        starts: dict[str, int] = {}
        for day in (first + timedelta(number) for number in range((last - first).days + 1)):
            starts.setdefault(PERIODS[length](day), _midnight(day, zone))
        self._names, self._starts = list(starts), list(starts.values())

    def name_at(self, moment: int) -> str:
        return self._names[max(bisect_right(self._starts, moment) - 1, 0)]

    def starts_between(self, since: int, until: int) -> list[int]:
        return self._starts[bisect_right(self._starts, since) : bisect_left(self._starts, until)]


def zone_named(text: str | None) -> tzinfo:
    """By default UTC. A `+` in a URL arrives as a blank, so an offset without a sign is east."""
    name = (text or "").strip()
    if name.upper() in ("", "UTC", "GMT", "Z"):
        return UTC
    try:
        if re.fullmatch("[+-]?[0-9]{2}:[0-9]{2}", name):
            return time.fromisoformat(f"00:00{name if name[0] in '+-' else '+' + name}").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, OSError, ValueError):
        raise Refused(f"there is no time zone {name[:80]!r}; write one such as Europe/Berlin, or +01:00") from None


def month_window(text: str, zone: tzinfo, now_ns: int) -> tuple[int, int]:
    """The first instants of a month and of the next."""
    words, today = text.strip().lower(), as_datetime(now_ns, zone).date()
    if written := re.fullmatch("([12][0-9]{3})[-/](0?[1-9]|1[0-2])", words):
        first = date(int(written[1]), int(written[2]), 1)
    elif words in ("this", "last"):
        first = (today - timedelta(today.day if words == "last" else 0)).replace(day=1)
    else:
        raise Refused(f"{text[:80]!r} is not a month; write 2026-12, this or last")
    following = (first + timedelta(31)).replace(day=1)
    return checked_moment(_midnight(first, zone)), checked_moment(_midnight(following, zone))


def notes_on_end(until: object) -> tuple[str, ...]:
    """People who end a window with a date mostly mean to include it."""
    if not (isinstance(until, str) and is_whole_day(until)):
        return ()
    period = "month" if re.match(r"\s*[0-9]{4}-[0-9]{2}(\s|$)", until) else "day"
    said = " ".join(until.split())
    return (f"The window ends at the start of {said}, and so leaves that {period} out. To include it, name the next.",)


def _midnight(day: date, zone: tzinfo) -> int:
    return int(datetime.combine(day, time(), zone).timestamp()) * SECOND
