"""Reads typed values from the nodes of a document. None stands for a key that is absent or has no value."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Final

from evenhand.config.document import Mapping, Node, Scalar, Sequence
from evenhand.config.remarks import Remark, quoted
from evenhand.model.errors import Refused
from evenhand.model.limits import AMOUNT_MAX, NAME_LENGTH_MAX, RESOURCE_TYPES_MAX, TEXT_LENGTH_MAX, WEIGHT_MAX
from evenhand.model.quantities import NOTHING, Resource, parse_quantity

_FLAGS: Final = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(("false", "no", "n", "off"), False)
_COUNT: Final = re.compile(r"([+-]?[0-9]{1,64})(?:\.0*)?")
_WEIGHT: Final = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


@dataclass(slots=True)
class Reader:
    """Names `place` in its mistakes and warnings. Readers made by `at` share what they collect."""

    place: str = ""
    warnings: list[Remark] = field(default_factory=list)
    spent: Counter[str] = field(default_factory=Counter)
    resource_types: set[str] = field(default_factory=set)

    def at(self, place: str) -> "Reader":
        return Reader(place, self.warnings, self.spent, self.resource_types)

    def mistake(self, node: Node, cause: str, code: str = "invalid") -> Remark:
        return Remark(node.line, cause, self.place, code)

    def unknown(self, node: Scalar, what: str, known: Collection[str]) -> Remark:
        return Remark(node.line, f"unknown {what} {quoted(node.text)}", self.place, misspelt=(node.text, known))

    def warn(self, node: Node, cause: str) -> None:
        self.warnings.append(self.mistake(node, cause))

    def spend(self, node: Node, what: str, amount: int, most: int) -> None:
        """Counts toward a bound on the whole file."""
        self.spent[what] += amount
        if self.spent[what] > most:
            raise self.mistake(node, f"the file has more than {most:,} {what}", "limit")

    def entries(self, node: Node | None, what: str) -> list[tuple[Scalar, Node]]:
        """The keys that have a value, with it."""
        if node is None:
            return []
        if not isinstance(node, Mapping):
            raise self._wrong(node, what, "a mapping")
        if node.repeated:
            raise self.mistake(node.repeated[0], f"the key {quoted(node.repeated[0].text)} is repeated")
        return [(node.keys[key], value) for key, value in node.values.items() if not _is_null(value)]

    def fields(self, node: Node | None, what: str, known: Collection[str]) -> dict[str, Node]:
        if isinstance(node, Mapping):
            for name, key in node.keys.items():
                if name not in known:
                    raise self.unknown(key, "key", known)
        return {key.text: value for key, value in self.entries(node, what)}

    def items(self, node: Node | None, what: str) -> list[Node]:
        if node is None:
            return []
        if not isinstance(node, Sequence):
            raise self._wrong(node, what, "a list")
        return [item for item in node.items if not _is_null(item)]

    def scalar(self, node: Node, what: str, length_max: int = TEXT_LENGTH_MAX) -> Scalar:
        if not isinstance(node, Scalar):
            raise self._wrong(node, what, "a text")
        if len(node.text) > length_max:
            raise self.mistake(node, f"{what} is longer than {length_max:,} characters", "limit")
        return node

    def text(self, node: Node | None, what: str, length_max: int = TEXT_LENGTH_MAX) -> str:
        return "" if node is None else self.scalar(node, what, length_max).text

    def flag(self, node: Node | None, what: str, default: bool = False) -> bool:
        if node is None:
            return default
        found = _FLAGS.get(self._unquoted(node, what, "true or false").lower())
        if found is None:
            raise self._wrong(node, what, "true or false")
        return found

    def count(self, node: Node | None, what: str) -> int:
        if node is None:
            return 0
        found = _COUNT.fullmatch(self._unquoted(node, what, "a whole number"))
        if found is None or not 0 <= int(found[1]) <= AMOUNT_MAX:
            raise self._wrong(node, what, "a whole number that is not negative and fits in 64 bits")
        return int(found[1])

    def weight(self, node: Node, what: str) -> float:
        found = _WEIGHT.fullmatch(self._unquoted(node, what, "a number"))
        if found is None or not 0 <= float(found[0]) <= WEIGHT_MAX:
            raise self._wrong(node, what, f"a number that is not negative and at most {WEIGHT_MAX:g}")
        return abs(float(found[0]))  # -0 is 0.

    def resource_type(self, key: Scalar) -> str:
        name = key.text
        if name not in self.resource_types:
            if not 0 < len(name) <= NAME_LENGTH_MAX or not name.isprintable():
                advice = f"use 1 to {NAME_LENGTH_MAX} printable characters"
                raise self.mistake(key, f"{quoted(name)} is not a resource type: {advice}")
            self.spend(key, "resource types", 1, RESOURCE_TYPES_MAX)
            self.resource_types.add(name)
        if name == "cpu":
            self.warn(key, "the resource 'cpu' is a type of its own, counted in whole units; cores are called 'vcore'")
        return name

    def resource(self, node: Node | None, what: str) -> Resource:
        stored = {}
        for key, value in self.entries(node, what):
            name = self.resource_type(key)
            try:
                stored[name] = parse_quantity(name, self.text(value, f"the amount of {name}"))
            except Refused as refusal:
                raise self.mistake(value, f"{what}: {refusal}") from None
        return Resource.of(stored) if stored else NOTHING

    def _unquoted(self, node: Node, what: str, wanted: str) -> str:
        if not isinstance(node, Scalar):
            raise self._wrong(node, what, wanted)
        if node.style:
            raise self.mistake(node, f"{what} must be {wanted}, without quotes")
        return node.text

    def _wrong(self, node: Node, what: str, wanted: str) -> Remark:
        given = (
            quoted(node.text) if isinstance(node, Scalar) else "a list" if isinstance(node, Sequence) else "a mapping"
        )
        return self.mistake(node, f"{what} must be {wanted}, not {given}")


def _is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.null
