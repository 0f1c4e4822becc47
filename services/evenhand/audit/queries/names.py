"""Tells a name that history has never seen from one that merely has no rows, and suggests what was meant."""

import difflib
from typing import Any, Final

import sqlalchemy as sa
from msgspec.structs import replace

from evenhand.audit.queries.scope import Scope
from evenhand.audit.questions import Asked
from evenhand.history import tables
from evenhand.model.errors import Refused
from evenhand.model.limits import QUEUE_PATH_LENGTH_MAX
from evenhand.model.quantities import SECOND
from evenhand.present.times import spoken_duration

# By the field of a question: what it names, and an indexed column that has every such name.
_NAMES: Final[dict[str, tuple[str, sa.Column[Any]]]] = {
    "key": ("allocation key", tables.asks.c.allocation_key),
    "app": ("application", tables.applications.c.application_id),
    "queue": ("queue", tables.queues.c.path),
    "node": ("node", tables.nodes.c.node_id),
    "user": ("user", tables.events.c.user_name),
}
_USUAL_LAG_SECONDS: Final = 10
_NEIGHBOURS: Final = 30
_NEWEST: Final = 500
_COMPARED_LENGTH: Final = 120  # Comparing is quadratic.


def with_known_names(scope: Scope, question: Asked) -> Asked:
    """The question with its queue in lower case, as paths are. Raises if a name in it is unknown."""
    if queue := getattr(question, "queue", None):
        question = replace(question, queue=queue.lower())
    for field, (noun, column) in _NAMES.items():
        name = getattr(question, field, None)
        if name is None:
            continue
        if not _first(scope, column, column.in_([name, name]), column, 1):
            near = _near(scope, column, name[:QUEUE_PATH_LENGTH_MAX])
            hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
            raise Refused(f"history has no {noun} {name[:200]!r}{hint}{_behind(scope)}", "unknown")
    return question


def not_yet(noun: str, name: str) -> Refused:
    return Refused(f"there was no {noun} {name!r} yet at that time", "unknown")


def _behind(scope: Scope) -> str:
    """Without a projector, a name may be right and yet unknown."""
    lag = scope.freshness.lag
    return (
        f" (history lags the log by up to {spoken_duration(round(lag * SECOND))})" if lag > _USUAL_LAG_SECONDS else ""
    )


def _near(scope: Scope, column: sa.Column[Any], name: str) -> list[str]:
    """Among millions of names, only those that sort near this one and the newest are compared."""
    newest = list(column.table.primary_key)[-1]
    candidates = set(_first(scope, column, sa.true(), newest.desc(), _NEWEST))
    for start in {name, name.lower(), name[:-1], name[: len(name) // 2], name[:1], f"root.{name}"}:
        candidates.update(_first(scope, column, column >= start, column, _NEIGHBOURS))
        candidates.update(_first(scope, column, column < start, column.desc(), _NEIGHBOURS))
    # A slip near the start sorts far away. A near name's start with this one's end may be the one that was meant.
    cuts = [(kept, kept + shift) for kept in range(1, min(len(name), _COMPARED_LENGTH)) for shift in (-1, 0, 1)]
    mended = {near[:kept] + name[rest:] for near in _best(name, candidates) for kept, rest in cuts}
    return _best(name, candidates.union(_first(scope, column, column.in_(mended), column, _NEIGHBOURS)))


def _best(name: str, candidates: set[str]) -> list[str]:
    wanted = name.lower()[-_COMPARED_LENGTH:]

    def likeness(candidate: str) -> float:
        whole = candidate.lower()[-_COMPARED_LENGTH:]
        return 1 if whole.endswith(f".{wanted}") else difflib.SequenceMatcher(None, wanted, whole).ratio()

    ranked = sorted((-likeness(candidate), candidate) for candidate in candidates if candidate is not None)
    return [candidate for score, candidate in ranked[:3] if -score >= max(0.6, -ranked[0][0] - 0.05)]


def _first(scope: Scope, column: sa.Column[Any], where: sa.ColumnElement[bool], order: Any, count: int) -> list[str]:
    query = sa.select(column).where(scope.own(column.table), where).order_by(order).limit(count)
    return list(scope.connection.scalars(query))
