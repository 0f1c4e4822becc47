"""Tells a name that history has never seen from one that merely has no rows, and suggests what was meant."""

import difflib
from collections.abc import Sequence
from typing import Any, Final, cast

import sqlalchemy as sa
from msgspec.structs import replace

from evenhand.audit.answers import NameRow, Page
from evenhand.audit.queries.scope import Scope
from evenhand.audit.questions import Asked, Names, Usage, Why
from evenhand.history import tables
from evenhand.model.errors import Refused
from evenhand.model.limits import QUEUE_PATH_LENGTH_MAX
from evenhand.model.quantities import SECOND
from evenhand.present.times import format_time, spoken_duration
from evenhand.present.words import some

# By the field of a question: what it names, and an indexed column that has every such name.
_NAMES: Final[dict[str, tuple[str, sa.Column[Any]]]] = {
    "key": ("allocation key", tables.asks.c.allocation_key),
    "app": ("application", tables.applications.c.application_id),
    "queue": ("queue", tables.queues.c.path),
    "node": ("node", tables.nodes.c.node_id),
    "user": ("user", tables.event_rows.c.user_name),
    "gang": ("gang", tables.gangs.c.gang_key),
}
_IN_TOTALS: Final = {"queue": [tables.daily_usage.c.queue], "user": [tables.daily_usage.c.user_name]}
_USUAL_LAG_SECONDS: Final = 10
_NEIGHBOURS: Final = 30
_NEWEST: Final = 500
_SEARCHED: Final = 100_000
_FOUND_MAX: Final = 20  # of each kind
_COMPARED_LENGTH: Final = 120  # Comparing is quadratic.


class UnknownName(Refused):
    """The question's `field` names nothing, or is short for several queues. Any of `suggestions` may be meant."""

    def __init__(self, reason: str, field: str, suggestions: Sequence[str]) -> None:
        super().__init__(reason, "unknown")
        self.field = field
        self.suggestions = tuple(suggestions)


def with_known_names(scope: Scope, question: Asked) -> Asked:
    """The question with its names as history has them. Raises `UnknownName`."""
    for field in (*_NAMES, "from_queue"):
        if (name := getattr(question, field, None)) is not None:
            also = [_NAMES["app"][1]] if isinstance(question, Why) else []
            also += _IN_TOTALS.get(field, []) if isinstance(question, Usage) else []
            also += [_NAMES["gang"][1]] if field == "key" else []
            question = replace(question, **{field: _resolve(scope, name, field, also)})
    return question


def _resolve(scope: Scope, typed: str, field: str, also: list[sa.Column[Any]]) -> str:
    """A name may really have spaces around it, so it is tried as it was typed first."""
    kind = field.removeprefix("from_")
    name = typed.lower() if kind == "queue" else typed
    columns = [_NAMES[kind][1], *also]
    for spelling in (name, name.strip()):
        if any(_first(scope, column, column.in_([spelling, spelling]), column, 1) for column in columns):
            return spelling
    name, noun = name.strip(), _NAMES[kind][0]
    if kind == "queue" and (paths := _queues_ending(scope, name)):
        if len(paths) == 1:
            return paths[0]
        listed = some([repr(path) for path in paths])
        raise UnknownName(f"several queues are called {name[:200]!r}: {listed}", field, paths[:_NEIGHBOURS])
    near = _best(name, {found for column in columns for found in _near(scope, column, name[:QUEUE_PATH_LENGTH_MAX])})
    hint = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise UnknownName(f"history has no {noun} {name[:200]!r}{hint}{_pruned(scope)}{_behind(scope)}", field, near)


def _queues_ending(scope: Scope, short: str) -> list[str]:
    """A queue that had been removed by then does not make the name of a live one ambiguous."""
    table = tables.queues
    query = sa.select(table.c.path).where(table.c.path.endswith(f".{short}", autoescape=True)).distinct()
    live: list[str] = sorted(scope.connection.scalars(query.where(scope.held(table))))
    return live or sorted(scope.connection.scalars(query.where(scope.own(table))))


def search(scope: Scope, question: Names) -> Page[NameRow]:
    """By kind, and the shortest first. No index serves a part of a name, so only so many ended rows are searched."""
    found: list[NameRow] = []
    for field, (_, column) in (_NAMES | {"user": ("user", tables.applications.c.user_name)}).items():
        table = column.table
        known = _known(scope, column)
        recent = known.where(scope.begun(table)).order_by(list(table.primary_key)[-1].desc()).limit(_SEARCHED)
        among = sa.union_all(sa.select(recent.subquery()), known.where(scope.held(table))).subquery().c[0]
        query = sa.select(among).where(among.icontains(question.text.strip(), autoescape=True)).group_by(among)
        names = scope.connection.scalars(query.order_by(sa.func.length(among), among).limit(_FOUND_MAX))
        found += [NameRow(cast(Any, "key" if field == "gang" else field), name) for name in names]
    return scope.page_of_all(question, found)


def not_yet(noun: str, name: str) -> Refused:
    return Refused(f"there was no {noun} {name!r} yet at that time", "unknown")


def _pruned(scope: Scope) -> str:
    return f" (what had ended by {format_time(scope.freshness.first_nano)} was pruned)" * scope.freshness.pruned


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
    query = _known(scope, column).where(scope.own(column.table), where).order_by(order).limit(count)
    return list(scope.connection.scalars(query))


def _known(scope: Scope, column: sa.Column[Any]) -> sa.Select[Any]:
    """To a tenant, the users of other queues do not exist."""
    names = sa.select(column)
    return names.where(scope.discloses(column.table.c.queue)) if column.name == "user_name" else names
