"""Compares resources with what lies above them. Only the types that both sides name count."""

from collections.abc import Mapping
from typing import TypeAlias

from evenhand.config.document import Node
from evenhand.config.reader import Reader
from evenhand.model.quantities import Resource, shown_amount

Ceiling: TypeAlias = Mapping[str, tuple[int, str]]  # For each type: the most allowed, and what allows no more.


def lowered(ceiling: Ceiling, bound: Resource, source: str) -> Ceiling:
    """`bound` must be within `ceiling`."""
    return {**ceiling, **{name: (amount, source) for name, amount in bound.items_stored}} if bound else ceiling


def check_within(reader: Reader, node: Node, what: str, amounts: Mapping[str, int], ceiling: Ceiling) -> None:
    for name, amount in amounts.items():
        if name in ceiling and amount > ceiling[name][0]:
            most, source = ceiling[name]
            cause = f"{what} has {name} {shown_amount(name, amount)}, above the {shown_amount(name, most)} of {source}"
            raise reader.mistake(node, cause)
