"""Moments and durations, as people type and read them. A moment is nanoseconds since 1970, as in messages.

Every typed time goes through `parse_time`, and every typed duration through `parse_duration`.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Final, TypeAlias
from zoneinfo import ZoneInfo

from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND

MOMENT_MAX: Final = 2**63 - 2  # SQL holds moments in 64 bits.

Duration: TypeAlias = float | str | timedelta  # A number is seconds.

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS: Final = {
    spelling: size
    for size, spellings in (
        (SECOND // 1000, "ms millisecond milliseconds"),
        (SECOND, "s sec secs second seconds"),
        (60 * SECOND, "m min mins minute minutes"),
        (3600 * SECOND, "h hr hrs hour hours"),
        (86_400 * SECOND, "d day days"),
        (7 * 86_400 * SECOND, "w week weeks"),
    )
    for spelling in spellings.split()
}
_NUMBER: Final = r"(?:[0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_PART: Final = f"({_NUMBER}) ?([a-z]+) ?"
_SLURM_WITH_DAYS: Final = re.compile("([0-9]{1,5})-([01]?[0-9]|2[0-3])(?::([0-5][0-9]))?(?::([0-5][0-9]))?")
_SLURM: Final = re.compile("()([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")
_FRACTION: Final = re.compile(r"(?<=:[0-9]{2}:[0-9]{2})[.,]([0-9]+)")
_DAYS: Final = {"yesterday": -1, "today": 0, "tomorrow": 1}


def parse_duration(given: Duration, name: str = "") -> float:
    """The seconds in a number of them, in a `timedelta`, or in a text: `90`, `5m`, `1h 30m`, `01:30:00`, `2-12:00`.

    The forms with colons are Slurm's. A refusal begins with `name`, the field or flag that was being read.
    """
    lead = f"{name}: " if name else ""
    if isinstance(given, str):
        text = " ".join(given.lower().split())
        if (length := _length(text)) is not None:
            return length / SECOND
        if both := re.fullmatch("([0-9]{1,6}):([0-5][0-9])", text):
            # Slurm reads this as minutes and seconds, and most people as hours and minutes.
            choices = f"{int(both[1])}h{both[2]}m or {int(both[1])}m{both[2]}s"
            raise Refused(f"{lead}{text!r} could be hours or minutes; write {choices}")
        with suppress(ValueError):
            if 0 <= float(text) < math.inf:
                return float(text)
    elif isinstance(given, timedelta):
        return parse_duration(given.total_seconds(), name)
    elif type(given) is not bool and isinstance(given, int | float) and 0 <= given < math.inf:
        return given
    cause = "is negative" if str(given).lstrip().startswith("-") else "is not a duration"
    raise Refused(f"{lead}{repr(given)[:80]} {cause}; write seconds, or 90s, 5m, 1h30m, 2d or 01:30:00")


def _length(text: str) -> int | None:
    """The nanoseconds in a duration that shows its units."""
    if slurm := _SLURM.fullmatch(text) or _SLURM_WITH_DAYS.fullmatch(text):
        return sum(int(count or 0) * _UNITS[unit] for count, unit in zip(slurm.groups(), "dhms", strict=True))
    return _sum_of_units(text)


def _sum_of_units(text: str) -> int | None:
    if not re.fullmatch(f"(?:{_PART}){{1,6}}", text):
        return None
    parts = re.findall(_PART, text)
    if any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(int(Decimal(count) * _UNITS[unit]) for count, unit in parts)


def parse_time(text: str, now_ns: int, zone: tzinfo | None = UTC, *, ahead: bool = False) -> int:
    """The moment in `text`. A time without a zone is in `zone`, where None is the local one.

    It takes ISO 8601, all that we print (`2026-12-25 15:45:26 UTC`, `15:45`), a date or month (its start), `today`,
    `yesterday 9:00`, `tomorrow`, `now`, `2h ago`, `in 2h`, Unix seconds, and a message's `timestampNano`.

    A bare `2h` counts back and a bare `15:45` is today's. For a time that must lie `ahead`, such as a deadline, they
    count forward and mean the next 15:45.
    """
    try:
        moment = _read(" ".join(text.split()), now_ns, zone, ahead)
    except (ValueError, OverflowError):
        example = "'in 2h'" if ahead else "'2h ago'"
        raise Refused(
            f"{text[:80]!r} is not a time; write 2026-03-01T14:30:00Z, 2026-03-01, 14:30 or {example}"
        ) from None
    return checked_moment(moment)


def victim_in(text: str) -> int | None:
    """The `allocationID` in `before:17`, which stands for the moment just before that allocation was preempted."""
    found = re.fullmatch("before[: ] ?([0-9]{1,18})", text.strip().lower())
    return int(found[1]) if found else None


def is_time_of_day(text: str) -> bool:
    """Whether a typed time has no date, as `15:45` has not."""
    return bool(re.match("[0-9]{1,2}:", text.strip()))


def is_whole_day(text: str) -> bool:
    """Whether a time that `parse_time` takes names a day or a month, and so means its first instant."""
    day = text.lower().split()
    timeless = not any(":" in word or word[0].isdigit() for word in day[1:])
    return bool(day) and timeless and (day[0] in _DAYS or bool(re.fullmatch("[0-9-]{7,9}|[0-9-]{4}-[0-9-]{5}", day[0])))


def checked_moment(moment: int) -> int:
    if abs(moment) > MOMENT_MAX:
        raise Refused("a time must lie between the years 1678 and 2261")
    return moment


def _read(text: str, now_ns: int, zone: tzinfo | None, ahead: bool) -> int:
    words = text.lower()
    if words == "now":
        return now_ns
    if re.fullmatch("[0-9]{10}|[0-9]{19}", text):
        return int(text.ljust(19, "0"))
    for length, forward in ((words, ahead), (words.removesuffix(" ago"), False), (words.removeprefix("in "), True)):
        if (nanoseconds := _sum_of_units(length)) is not None:
            return now_ns + nanoseconds if forward else now_ns - nanoseconds
    # `datetime` stops at microseconds, and two batches may be closer than that.
    fraction = _FRACTION.search(text)
    rest = int(fraction[1][:9].ljust(9, "0")) if fraction else 0
    text, zone, abbreviation = _split_zone(_FRACTION.sub("", text), zone)
    today = as_datetime(now_ns, zone).date()
    moment = _nanoseconds(_on_the_calendar(text, today), zone, abbreviation) + rest
    if ahead and moment <= now_ns and is_time_of_day(text):
        return _nanoseconds(_on_the_calendar(text, today + timedelta(1)), zone, abbreviation) + rest
    return moment


def _split_zone(text: str, zone: tzinfo | None) -> tuple[str, tzinfo | None, str | None]:
    """Takes off a last word that names a zone. One such as `CET` is left to check, since zones share abbreviations."""
    rest, _, last = text.rpartition(" ")
    if not rest or last.lower() in _DAYS or not last[0].isalpha():
        return text, zone, None
    if last.upper() in ("UTC", "GMT", "Z"):
        return rest, UTC, None
    if not re.fullmatch(r"[A-Za-z]{1,20}(/[A-Za-z_+0-9-]{1,30}){1,2}", last):
        return rest, zone, last
    try:
        return rest, ZoneInfo(last), None
    except (KeyError, OSError):
        raise Refused(f"there is no time zone {last!r}; write one such as Europe/Berlin, or +01:00") from None


def _on_the_calendar(text: str, today: date) -> datetime:
    day, _, hour = text.lower().partition(" ")
    if day in _DAYS:
        text = f"{today + timedelta(_DAYS[day])} {hour or time()}"
    elif is_time_of_day(text):
        text = f"{today} {text}"
    elif re.fullmatch("[0-9]{4}-[0-9]{2}", text):
        text += "-01"
    return datetime.fromisoformat(re.sub(" (?=[0-9]:)", " 0", text).upper().replace(" +", "+").replace(" -", "-"))


def _nanoseconds(written: datetime, zone: tzinfo | None, abbreviation: str | None) -> int:
    readings = [written]
    if written.tzinfo is None:  # When the clocks go back, an hour comes twice, and only the abbreviation tells which.
        folds = (written.replace(fold=fold) for fold in (0, 1))
        readings = [each.replace(tzinfo=zone) if zone else each.astimezone() for each in folds]
    if abbreviation is not None:
        names = [(each.tzname() or "").upper() for each in readings]
        if abbreviation.upper() not in names:
            raise Refused(
                f"{abbreviation[:20]!r} is not the time zone in use, which is {names[0]}; write the time in 24 hours, "
                "with UTC, an offset such as +01:00, or a name such as Europe/Berlin"
            )
        readings = [readings[names.index(abbreviation.upper())]]
    return (readings[0] - _EPOCH) // timedelta(microseconds=1) * 1000


def as_datetime(moment: int, zone: tzinfo | None = UTC) -> datetime:
    return (_EPOCH + timedelta(microseconds=moment // 1000)).astimezone(zone)


def format_time(moment: int, zone: tzinfo | None = UTC) -> str:
    """ISO 8601 with its zone, which `parse_time` reads back exactly."""
    written = as_datetime(moment, zone).isoformat(timespec="seconds")
    fraction = f".{moment % SECOND:09}".rstrip("0").rstrip(".")
    return written[:19] + fraction + written[19:].replace("+00:00", "Z")


def spoken_duration(duration: int) -> str:
    """Nanoseconds in at most two units: `250ms`, `4.5s`, `3m 20s`, `2d 5h`."""
    if 0 < duration < SECOND:
        return f"{duration / 10**6:.3g}ms" if duration < 999 * 10**6 else "1s"
    if duration < 60 * SECOND:
        return f"{duration // 10**8 / 10:g}s"
    large, small = next(pair for pair in (("d", "h"), ("h", "m"), ("m", "s")) if duration >= _UNITS[pair[0]])
    count, rest = divmod(duration, _UNITS[large])
    return f"{count}{large} {rest // _UNITS[small]}{small}" if rest >= _UNITS[small] else f"{count}{large}"


def clock(moment: int, today: int | None = None) -> str:
    """In UTC, to the second. The date is left out on the day of `today`."""
    written = format_time(moment)[:19].replace("T", " ")
    return written[11:] if today is not None and format_time(today)[:10] == written[:10] else written
