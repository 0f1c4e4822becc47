"""Amounts of resources, as people write them and as they are stored."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from typing import Final

import msgspec

from evenhand.model.errors import Refused
from evenhand.model.limits import AMOUNT_MAX, NAME_LENGTH_MAX, RESOURCE_TEXT_LENGTH_MAX, RESOURCE_TYPES_MAX

SECOND: Final = 10**9

_SUFFIXES: Final = (
    {"": 1}
    | {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
    | {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
)
_QUANTITY: Final = re.compile(r"([0-9]{1,64}(?:\.[0-9]{1,64})?)[ \t]*([a-zA-Z]{0,8})")
_INTERNED_MAX: Final = 16_384


def parse_quantity(name: str, value: object) -> int:
    """The stored units in `value`, a number or a text such as `500m` or `4Gi`, of the resource type `name`."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Refused(f"the amount of {name} must be a number or a text such as '4Gi'")
    if isinstance(value, int) and abs(value) > AMOUNT_MAX:
        raise Refused(f"the amount of {name} does not fit in 64 bits")
    text = format(Decimal(repr(value)), "f") if isinstance(value, float) else str(value).strip()
    quoted = repr(text[:80])
    match = _QUANTITY.fullmatch(text)
    if match is None:
        cause = "is negative" if text.startswith("-") else "is not a quantity"
        raise Refused(f"{name}: {quoted} {cause}; write digits and an optional suffix, such as 2 or 4Gi")
    amount = Fraction(match[1]) if "." in match[1] else int(match[1])
    if match[2] == "m":
        if name != "vcore":
            raise Refused(f"{name}: {quoted} has the suffix m, which only vcore takes")
    elif match[2] in _SUFFIXES:
        amount *= _SUFFIXES[match[2]] * (1000 if name == "vcore" else 1)
    else:
        raise Refused(f"{name}: {quoted} has an unknown suffix; use one of {' '.join(_SUFFIXES).strip()}")
    if amount.denominator != 1:
        unit = "thousandths of a core" if name == "vcore" else "units"
        raise Refused(f"{name}: {quoted} does not come to whole {unit}")
    if amount > AMOUNT_MAX:
        raise Refused(f"{name}: {quoted} does not fit in 64 bits")
    return int(amount)


def shown_amount(name: str, stored: int) -> int | float:
    """A stored amount in the units that people use."""
    if name != "vcore":
        return stored
    return stored / 1000 if stored % 1000 else stored // 1000


def spoken_amount(name: str, stored: int) -> str:
    """A stored amount as people say it: `1.5 cores`, `4 GiB`, `2 gpu`."""
    if name == "vcore":
        return f"{shown_amount(name, stored):,} core{'' if stored == 1000 else 's'}"
    if name not in ("memory", "ephemeral-storage"):
        return f"{stored:,} {name}"
    power = min(max(abs(stored).bit_length() - 1, 0) // 10, 6)
    number = f"{stored / 1024**power:.2f}".rstrip("0").rstrip(".")
    unit = f"{'KMGTPE'[power - 1]}iB" if power else "B"
    return f"{number} {unit}" if name == "memory" else f"{number} {unit} {name}"


def nanos(seconds: float) -> int:
    """Seconds as nanoseconds, read as the decimal that was typed."""
    if seconds == int(seconds):
        return int(seconds) * SECOND
    if abs(seconds) < 1e12 and (milliseconds := round(seconds * 1000)) / 1000 == seconds:  # A float keeps 15 digits.
        return milliseconds * 10**6
    return round(Decimal(repr(seconds)) * SECOND)


class Resource(Mapping[str, int | float]):
    """Immutable amounts by resource type.

    As a mapping it has people's units (`vcore` in cores). `stored` has the integers of Avro and SQL (`vcore` in
    thousandths), sorted by name, and must not be changed. Make one with `parse` or `of`, which share equal values.
    """

    __slots__ = ("__dict__", "items_stored", "stored")

    def __init__(self, items: tuple[tuple[str, int], ...]) -> None:
        self.items_stored = items
        self.stored = dict(items)

    @staticmethod
    def of(stored: Mapping[str, int]) -> "Resource":
        """From stored units."""
        key = tuple(stored.items())
        found = _interned.get(key)
        if found is None:
            _check(stored)
            if len(_interned) >= _INTERNED_MAX:
                _interned.clear()
            items = tuple(sorted(key))
            found = _interned[key] = _interned.setdefault(items, Resource(items))
        return found

    @staticmethod
    def parse(written: Mapping[str, object]) -> "Resource":
        """From people's units, such as `{"vcore": 0.5, "memory": "4Gi"}`."""
        if isinstance(written, Resource):
            return written
        _check_count(written)
        return Resource.of({name: parse_quantity(name, value) for name, value in written.items()})

    def positive(self) -> "Resource":
        """Without the types that are zero."""
        if all(self.stored.values()):
            return self
        return Resource.of({name: amount for name, amount in self.items_stored if amount})

    def json(self) -> msgspec.Raw:
        """The JSON form, in people's units. It serves as msgspec's `enc_hook`."""
        return self._json

    @cached_property
    def _json(self) -> msgspec.Raw:
        shown: dict[str, int | float] = dict(self.stored)
        if "vcore" in shown:
            shown["vcore"] = self["vcore"]
        return msgspec.Raw(msgspec.json.encode(shown))

    def __getitem__(self, name: str) -> int | float:
        return shown_amount(name, self.stored[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Resource):
            return self.items_stored == other.items_stored
        return isinstance(other, Mapping) and dict(self) == dict(other)

    def __hash__(self) -> int:
        return hash(self.items_stored)

    def __repr__(self) -> str:
        return f"Resource({dict(self)})"

    def __str__(self) -> str:
        """Messages quote this, so the types that would make it long are only counted."""
        parts = [spoken_amount(name, amount) for name, amount in self.items_stored]
        shown = sum(length <= RESOURCE_TEXT_LENGTH_MAX for length in accumulate(len(part) + 2 for part in parts))
        rest = f" and {len(parts) - shown} more" if shown < len(parts) else ""
        return ", ".join(parts[:shown]) + rest or "nothing"


def _check_count(amounts: Mapping[str, object]) -> None:
    if len(amounts) > RESOURCE_TYPES_MAX:
        raise Refused(f"a resource names {len(amounts)} types; the limit is {RESOURCE_TYPES_MAX}", "limit")


def _check(stored: Mapping[str, int]) -> None:
    _check_count(stored)
    for name, amount in stored.items():
        if not 0 < len(name) <= NAME_LENGTH_MAX or not name.isprintable():
            raise Refused(f"{name[:80]!r} is not a resource type: use 1 to {NAME_LENGTH_MAX} printable characters")
        if not 0 <= amount <= AMOUNT_MAX:
            raise Refused(f"the amount of {name} is negative or does not fit in 64 bits")


_interned: dict[tuple[tuple[str, int], ...], Resource] = {}
NOTHING: Final = Resource(())
json_of: Final = attrgetter("_json")  # `Resource.json` without a call into Python, since each message has a resource.
