"""A queue's properties. A doubtful one gives a warning, and is never a reason to refuse the file."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Final, NamedTuple

from evenhand.config.document import Node
from evenhand.config.reader import Reader
from evenhand.config.remarks import quoted
from evenhand.model.limits import DURATION_SECONDS_MAX, NAME_LENGTH_MAX, TAGS_MAX
from evenhand.model.quantities import SECOND
from evenhand.model.settings import FIXED_TAG, Properties

_UNITS: Final = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6}
_UNITS.update(s=SECOND, m=60 * SECOND, h=3600 * SECOND)
_LONG_UNITS: Final = {"d": 86_400 * SECOND, "w": 7 * 86_400 * SECOND}  # Go has none, so YuniKorn's properties do not.
_DURATION_PART: Final = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS | _LONG_UNITS)})")
_DURATION: Final = re.compile(rf"\+?(?:{_DURATION_PART.pattern})+")
_DURATION_LENGTH_MAX: Final = 64
_OFFSET: Final = re.compile(r"[+-]?[0-9]{1,64}")


@lru_cache(maxsize=1024)  # Aliases can repeat one text very often.
def _long_duration(text: str) -> int | None:
    """Nanoseconds, from Go's form with days and weeks. More than the longest duration gives the longest."""
    if len(text) > _DURATION_LENGTH_MAX or not _DURATION.fullmatch(text):
        return None
    total = 0
    for number, unit in _DURATION_PART.findall(text):
        whole, _, fraction = number.partition(".")
        total += int(whole + fraction) * (_UNITS.get(unit) or _LONG_UNITS[unit]) // 10 ** len(fraction)
    return min(total, DURATION_SECONDS_MAX * SECOND) if 0 < total < 2**63 else None


def _duration(text: str) -> int | None:
    return None if any(unit in text for unit in _LONG_UNITS) else _long_duration(text)


def _offset(text: str) -> int | None:
    return int(text) if _OFFSET.fullmatch(text) and -(2**31) <= int(text) < 2**31 else None


class _Property(NamedTuple):
    field: str  # It is empty for a property that is kept in `Properties.extra`.
    read: Callable[[str], object]  # It gives None for a bad value.
    default: object
    advice: str


def _choice(field: str, meanings: Mapping[str, object]) -> _Property:
    """The first word is the default."""
    first, *others = meanings
    advice = f"{' or '.join(others)}, or {first} (which now applies)"
    return _Property(field, lambda text: meanings.get(text.lower()), meanings[first], advice)


def _time(field: str, default_seconds: int) -> _Property:
    default = f"{default_seconds}s" if default_seconds else "none"
    advice = f"a duration above zero such as 90s or 1h30m ({default} now applies)"
    return _Property(field, _duration, default_seconds * SECOND, advice)


def _period() -> _Property:
    """With `none`, a queue turns off what it would inherit."""
    advice = "a duration above zero such as 90m, 12h or 7d, or none (which now applies)"
    return _Property("", lambda text: 0 if text.lower() == "none" else _long_duration(text), 0, advice)


def _switch() -> _Property:
    meanings = {"false": 0, "no": 0, "off": 0, "true": 1, "yes": 1, "on": 1}
    return _Property("", lambda text: meanings.get(text.lower()), 0, "true, or false (which now applies)")


RULES: Final = "scheduling.rules"
_OF_ROOT: Final = (RULES, "node.quarantine")
_OF_OWN_RULES: Final = ("preemption.withinqueue", "preemption.fairshare", "preemption.relocate", "fairshare.halflife")

_PROPERTIES: Final[dict[str, _Property | None]] = {
    "application.sort.policy": _Property(
        "sort_fair", {"fifo": False, "stateaware": False, "fair": True}.get, False, "fair, or fifo (which now applies)"
    ),
    "application.sort.priority": _choice("sort_by_priority", {"enabled": True, "disabled": False}),
    "priority.policy": _choice("priority_fence", {"default": False, "fence": True}),
    "priority.offset": _Property("priority_offset", _offset, 0, "a whole number of 32 bits (0 now applies)"),
    "preemption.policy": _choice("preemption_policy", {word: word for word in ("default", "fence", "disabled")}),
    "preemption.delay": _time("preemption_delay", 30),
    "preemption.minruntime": _time("min_runtime", 0),
    "preemption.grace": _time("grace", 300),
    "preemption.overdue": _choice("release_overdue", {"hold": False, "release": True}),
    "quota.preemption.delay": _time("quota_delay", 0),
    RULES: _choice("", {word: word for word in ("yunikorn", "evenhand")}),
    "timelimit.default": _period(),
    "timelimit.max": _period(),
    "priority.max": _Property("", _offset, 2**31 - 1, "a whole number of 32 bits (no bound now applies)"),
    "preemption.withinqueue": _choice("", {"never": 0, "lowerpriority": 1}),
    "preemption.fairshare": _switch(),
    "preemption.relocate": _switch(),
    "fairshare.halflife": _period(),
    "node.quarantine": _period(),
    # YuniKorn's back-off between tries. Evenhand never polls, so they do nothing.
    "application.unschedasks.backoff": None,
    "application.unschedasks.backoff.delay": None,
}
_NONE: Final = Properties()


def read_properties(reader: Reader, node: Node | None) -> Properties:
    entries = reader.entries(node, "properties")
    if not entries:
        return _NONE
    if len(entries) > TAGS_MAX:
        raise reader.mistake(entries[TAGS_MAX][0], f"more than {TAGS_MAX} properties", "limit")
    written: dict[str, str] = {}
    values: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for key, value in entries:
        name = reader.text(key, "the name of a property", NAME_LENGTH_MAX)
        text = written[name] = reader.text(value, f"the property {quoted(name)}")
        if name.startswith(FIXED_TAG) and name != FIXED_TAG:
            extra[name] = text
        elif name not in _PROPERTIES:
            reader.warnings.append(reader.unknown(key, "property", [*_PROPERTIES, _fixing(name)]))
        elif known := _PROPERTIES[name]:
            meaning = known.read(text)
            if meaning is None:
                reader.warn(value, f"bad value {quoted(text)} for the property {name}; write {known.advice}")
            (values if known.field else extra)[known.field or name] = known.default if meaning is None else meaning
    return Properties(written=written, extra=extra, **values)


def _fixing(mistyped: str) -> str:
    return FIXED_TAG + (mistyped.partition(".")[2] or "NAME")


def warn_of_idle_properties(reader: Reader, node: Node, own: Properties, on_root: bool, own_rules: bool) -> None:
    """Names the properties that do nothing where they stand."""
    for name, value in own.extra.items():
        if name in _OF_ROOT and not on_root:
            reader.warn(node, f"the property {name} does nothing here; set it on root")
        elif name in _OF_OWN_RULES and value and not own_rules:
            reader.warn(node, f"the property {name} does nothing unless root has {RULES}: evenhand")
