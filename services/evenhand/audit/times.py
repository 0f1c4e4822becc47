"""Moments and durations, as people type and read them. A moment is nanoseconds since 1970, as in messages."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Final

from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND

MOMENT_MAX: Final = 2**63 - 2  # SQL holds moments in 64 bits.

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS: Final = {
    spelling: size
    for size, spellings in (
        (SECOND // 1000, "ms"),
        (SECOND, "s sec secs second seconds"),
        (60 * SECOND, "m min mins minute minutes"),
        (3600 * SECOND, "h hour hours"),
        (86_400 * SECOND, "d day days"),
        (7 * 86_400 * SECOND, "w week weeks"),
    )
    for spelling in spellings.split()
}
_PART: Final = r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?([a-z]+) ?"
_FRACTION: Final = re.compile(r"(?<=:[0-9]{2}:[0-9]{2})[.,]([0-9]+)")


def parse_time(text: str, now_ns: int, zone: tzinfo | None = UTC) -> int:
    """The moment in `text`: ISO 8601, a date, `2h ago`, `now`, Unix seconds, or a message's `timestampNano`.

    A time without a zone is in `zone`, where None is the local one.
    """
    try:
        moment = _read(text.strip(), now_ns, zone)
    except (ValueError, KeyError, OverflowError):
        raise Refused(f"{text[:80]!r} is not a time; write 2026-03-01T14:30:00Z, 2026-03-01 or '2h ago'") from None
    return checked_moment(moment)


def checked_moment(moment: int) -> int:
    if abs(moment) > MOMENT_MAX:
        raise Refused("a time must lie between the years 1678 and 2261")
    return moment


def _read(text: str, now_ns: int, zone: tzinfo | None) -> int:
    words = text.lower()
    if words == "now":
        return now_ns
    if re.fullmatch(f"(?:{_PART}){{1,6}} ago", words):
        return now_ns - sum(int(Decimal(count) * _UNITS[unit]) for count, unit in re.findall(_PART, words))
    if re.fullmatch("[0-9]{10}|[0-9]{19}", text):
        return int(text.ljust(19, "0"))
    # `datetime` stops at microseconds, and two batches may be closer than that.
    fraction = _FRACTION.search(text)
    written = datetime.fromisoformat(_FRACTION.sub("", text).upper())
    if written.tzinfo is None:
        written = written.replace(tzinfo=zone) if zone else written.astimezone()
    return (written - _EPOCH) // timedelta(microseconds=1) * 1000 + int(
        fraction[1][:9].ljust(9, "0") if fraction else 0
    )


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
