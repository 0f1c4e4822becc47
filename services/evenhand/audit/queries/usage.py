"""Resource-hours in a window: one sweep through the allocations in order of their start, holding only the live ones."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, pairwise, starmap
from typing import Any, Final, NamedTuple, TypeAlias

import sqlalchemy as sa

from evenhand.audit.answers import Page, UsageRow
from evenhand.audit.queries.amounts import hours
from evenhand.audit.queries.pools import Pool, Pools
from evenhand.audit.queries.scope import Scope
from evenhand.audit.queries.spans import holding
from evenhand.audit.queries.tree import is_beneath
from evenhand.audit.questions import Usage
from evenhand.history import rows, tables
from evenhand.model.errors import Refused
from evenhand.model.quantities import NOTHING, Resource

Group: TypeAlias = tuple[str | None, ...]

_RUNS: Final = tables.allocations
_COLUMNS: Final = {"queue": "queue", "user": "user_name", "app": "application_id"}


def listing(scope: Scope, question: Usage) -> Page[UsageRow]:
    by = dimensions(question.by)
    sweep = _Sweep()
    for version in scope.load(rows.Queue, scope.overlaps(tables.queues)):
        sweep.plan(version.from_ns, partial(sweep.promise, version.path, version.guaranteed))
        if version.to_ns is not None:
            sweep.plan(version.to_ns, partial(sweep.promise, version.path, NOTHING))
    for since, until, piece in _pieces(scope, question, by, sweep):
        sweep.plan(since, partial(sweep.begin, piece))
        sweep.plan(until, partial(sweep.end, piece))
    sweep.run(scope.until)
    in_order = sorted(sweep.sums, key=lambda key: ([(value is None, value) for value in key[0]], key[1]))
    found = [sweep.sums[group, name].row(dict(zip(by, group, strict=True)), name) for group, name in in_order]
    return scope.page_of_all(question, found)


def dimensions(text: str) -> list[str]:
    by = list(dict.fromkeys(part.strip() for part in text.split(",")))
    for part in by:
        kind, _, name = part.partition(":")
        if part not in _COLUMNS and not (kind in ("tag", "node") and name):
            raise Refused(f"usage cannot be grouped by {part[:80]!r}; use queue, user, app, tag:NAME or node:ATTRIBUTE")
    return by


class _Run(NamedTuple):
    """A row of the view `allocations`. The tags are read only to group by them."""

    from_ns: int
    to_ns: int | None
    queue: str
    user_name: str
    application_id: str
    node_id: str
    resource: Resource
    placeholder: bool
    preempted_ns: int | None
    tags: dict[str, str] = {}
    application_tags: dict[str, str] = {}


@dataclass(eq=False, slots=True)
class _Piece:
    """A stretch of an allocation at one size and in one group. Without a group it only draws on the pools."""

    queue: str
    resource: Resource
    group: Group | None
    placeholder: bool
    preempted: int | None  # What it did until then is lost.
    since: int = 0
    drawn: list[tuple[Pool | None, float]] = field(default_factory=list)  # for each type, with the pool's reading


@dataclass(slots=True)
class _Sum:
    """Stored units times nanoseconds."""

    real: int = 0
    within: float = 0
    placeholder: int = 0
    lost: int = 0

    def row(self, group: dict[str, str | None], name: str) -> UsageRow:
        parts = (self.real + self.placeholder, self.within, self.real - self.within, self.placeholder, self.lost)
        # The pools' readings are floats, whose dust must not show as something borrowed.
        return UsageRow(group, name, *(hours(name, part) if part > parts[0] * 1e-9 else 0.0 for part in parts))


class _Sweep:
    def __init__(self) -> None:
        self.sums: dict[tuple[Group, str], _Sum] = defaultdict(_Sum)
        self._pools = Pools()
        self._live: dict[str, dict[_Piece, None]] = defaultdict(dict)
        self._agenda: list[tuple[int, int, Callable[[int], None]]] = []
        self._turns = count()

    def plan(self, moment: int, action: Callable[[int], None]) -> None:
        heapq.heappush(self._agenda, (moment, next(self._turns), action))

    def run(self, until: int) -> None:
        while self._agenda and self._agenda[0][0] <= until:
            moment, _, action = heapq.heappop(self._agenda)
            action(moment)

    def promise(self, path: str, guaranteed: Resource, moment: int) -> None:
        if guaranteed == self._pools.guarantee(path):
            return
        beneath = [piece for leaf, live in self._live.items() if is_beneath(leaf, path) for piece in live]
        for piece in beneath:
            self.end(piece, moment)
        self._pools.promise(moment, path, guaranteed)
        for piece in beneath:
            self.begin(piece, moment)

    def begin(self, piece: _Piece, moment: int) -> None:
        self._live[piece.queue][piece] = None
        piece.since, piece.drawn = moment, []
        for name, amount in piece.resource.items_stored:
            pool = self._pools.of(piece.queue, name)
            piece.drawn.append((pool, pool.draw(moment, amount) if pool else 0))

    def end(self, piece: _Piece, moment: int) -> None:
        del self._live[piece.queue][piece]
        for (name, amount), (pool, reading) in zip(piece.resource.items_stored, piece.drawn, strict=True):
            covered = pool.draw(moment, -amount) - reading if pool else 0
            if piece.group is None:
                continue
            total, work = self.sums[piece.group, name], amount * (moment - piece.since)
            if piece.preempted is not None:
                total.lost += amount * max(min(moment, piece.preempted) - piece.since, 0)
            if piece.placeholder:
                total.placeholder += work
            else:
                total.real += work
                total.within += amount * covered


def _pieces(scope: Scope, question: Usage, by: list[str], sweep: _Sweep) -> Iterator[tuple[int, int, _Piece]]:
    nodes: dict[str, list[rows.Node]] = defaultdict(list)
    if any(part.startswith("node:") for part in by):
        for version in scope.load(rows.Node, scope.overlaps(tables.nodes)):
            nodes[version.node_id].append(version)
    start, top = scope.start, question.queue or "root"
    for run in starmap(_Run, scope.stream(_runs(scope, by))):
        since, until = max(run.from_ns, start), scope.until if run.to_ns is None else min(run.to_ns, scope.until)
        if since >= until:
            continue
        sweep.run(since)
        wanted = is_beneath(run.queue, top)
        wanted = wanted and question.app in (None, run.application_id) and question.user in (None, run.user_name)
        versions = nodes[run.node_id]
        cuts = sorted({version.from_ns for version in versions if since < version.from_ns < until})
        for begin, end in pairwise([since, *cuts, until]):
            group = tuple(_value(part, run, holding(versions, begin)) for part in by) if wanted else None
            yield begin, end, _Piece(run.queue, run.resource, group, run.placeholder, run.preempted_ns)


def _runs(scope: Scope, by: list[str]) -> sa.Select[Any]:
    """Those that the question leaves out too, since they draw on the same pools."""
    victims = tables.preemptions
    request = sa.select(victims.c.from_ns).where(scope.own(victims), victims.c.allocation_id == _RUNS.c.allocation_id)
    preempted = sa.case((_RUNS.c.termination_type == "PREEMPTED_BY_SCHEDULER", request.scalar_subquery()))
    query = sa.select(*(_RUNS.c[name] for name in _Run._fields[:-3]), preempted).where(scope.overlaps(_RUNS))
    if any(part.startswith("tag:") for part in by):
        apps = tables.applications
        tags = sa.select(apps.c.tags).where(scope.own(apps), apps.c.application_number == _RUNS.c.application_number)
        query = query.add_columns(_RUNS.c.tags, tags.scalar_subquery().label("application_tags"))
    return query.order_by(_RUNS.c.from_ns)


def _value(dimension: str, run: _Run, node: rows.Node | None) -> str | None:
    kind, _, name = dimension.partition(":")
    if kind == "node":
        return node.attributes.get(name) if node else None
    value: str | None = run.tags.get(name, run.application_tags.get(name)) if name else getattr(run, _COLUMNS[kind])
    return value
