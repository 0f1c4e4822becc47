"""What reports group by, and which asks they count."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

import sqlalchemy as sa

from evenhand.audit.queries import tags
from evenhand.audit.queries.scope import Condition, Scope
from evenhand.audit.questions import Usage, Waits
from evenhand.history import tables
from evenhand.model.errors import Refused
from evenhand.present.periods import PERIODS, Periods

_COLUMNS: Final = {"queue": "queue", "user": "user_name", "app": "application_id"}
_COMMON: Final = (*_COLUMNS, *PERIODS, "tag:NAME")
_CHOICES: Final[Mapping[type, tuple[str, ...]]] = {
    Usage: (*_COMMON, "node:ATTRIBUTE", "rule"),
    Waits: (*_COMMON, "size", "size:TYPE"),
}


def dimensions(question: Usage | Waits) -> list[str]:
    by, choices = list(dict.fromkeys(part.strip() for part in question.by.split(","))), _CHOICES[type(question)]
    for part in by:
        kind, _, name = part.partition(":")
        if not (any(choice.startswith(f"{kind}:") for choice in choices) if name else part in choices):
            what, listed = type(question).__name__.lower(), f"{', '.join(choices[:-1])} or {choices[-1]}"
            raise Refused(f"{what} cannot be grouped by {part[:80]!r}; use {listed}")
    return by


def columns(scope: Scope, asks: sa.FromClause, by: Sequence[str]) -> list[sa.Label[Any]]:
    """One for each dimension. It is null for one that SQL does not work out."""

    def column(part: str) -> sa.ColumnElement[Any]:
        if part.startswith("tag:"):
            return tags.value_of_ask(scope, asks, part.removeprefix("tag:"))
        return asks.c[_COLUMNS[part]] if part in _COLUMNS else sa.null()

    return [column(part).label(f"dimension_{place}") for place, part in enumerate(by)]


def periods(scope: Scope, by: Sequence[str]) -> dict[int, Periods]:
    """Those among the dimensions, by their places."""
    lengths = {place: part for place, part in enumerate(by) if part in PERIODS}
    return {place: Periods(length, scope.zone, scope.start, scope.until) for place, length in lengths.items()}


def filters(scope: Scope, asks: sa.FromClause, question: Usage | Waits) -> list[Condition]:
    equal = ((asks.c.application_id, question.app), (asks.c.user_name, question.user))
    where = [column == value for column, value in equal if value is not None]
    if question.queue is not None:
        where.append(tables.in_subtree(asks.c.queue, question.queue))
    return where + tags.on_ask(scope, asks, question.tag)


def in_order(group: Sequence[Any]) -> list[tuple[bool, Any]]:
    """The key that sorts groups, with a missing value last."""
    return [(value is None, value) for value in group]
