"""Resource-hours in a window: one sweep through the allocations in order of their start, holding only the live ones."""

import heapq
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, pairwise
from operator import add
from typing import Any, Final, NamedTuple, TypeAlias

import sqlalchemy as sa

from evenhand.audit.queries import gangs, grouping
from evenhand.audit.queries.amounts import hours
from evenhand.audit.queries.pools import Pool, Pools
from evenhand.audit.queries.scope import Condition, Scope
from evenhand.audit.queries.spans import holding
from evenhand.audit.queries.tree import is_beneath
from evenhand.history import rows, tables
from evenhand.model.quantities import NOTHING, Resource

Group: TypeAlias = tuple[Any, ...]

_RUNS: Final = tables.allocations


class Hours(NamedTuple):
    """The figures of a `UsageRow`."""

    hours: float = 0.0
    within_guarantee: float = 0.0
    borrowed: float = 0.0
    placeholder: float = 0.0
    lost: float = 0.0

    def plus(self, other: "Hours") -> "Hours":
        return Hours(*map(add, self, other))


def sums(
    scope: Scope, by: Sequence[str], where: Sequence[Condition] = (), bounds: Sequence[int] = ()
) -> dict[tuple[Group, str], "Sum"]:
    """By group and resource type, of the rows of `allocations` that meet all of `where`.

    With `bounds`, a group ends with the number of the stretch between two of them, from 0.
    """
    sweep = _Sweep()
    for version in scope.load(rows.Queue, scope.overlaps(tables.queues)):
        sweep.plan(version.from_ns, partial(sweep.promise, version.path, version.guaranteed))
        if version.to_ns is not None:
            sweep.plan(version.to_ns, partial(sweep.promise, version.path, NOTHING))
    for since, until, piece in _pieces(scope, by, where, bounds, sweep):
        sweep.plan(since, partial(sweep.begin, piece))
        sweep.plan(until, partial(sweep.end, piece))
    sweep.run(scope.until)
    return sweep.sums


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
class Sum:
    """Stored units times nanoseconds."""

    real: int = 0
    within: float = 0
    placeholder: int = 0
    lost: int = 0

    def hours(self, name: str) -> Hours:
        parts = (self.real + self.placeholder, self.within, self.real - self.within, self.placeholder, self.lost)
        # The pools' readings are floats, whose dust must not show as something borrowed.
        return Hours(*(hours(name, part) if part > parts[0] * 1e-9 else 0.0 for part in parts))


class _Sweep:
    def __init__(self) -> None:
        self.sums: dict[tuple[Group, str], Sum] = defaultdict(Sum)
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


def _pieces(
    scope: Scope, by: Sequence[str], where: Sequence[Condition], bounds: Sequence[int], sweep: _Sweep
) -> Iterator[tuple[int, int, _Piece]]:
    """An allocation is cut wherever its group changes: with its node's attributes, and from period to period."""
    periods = grouping.periods(scope, by)
    attributes = {place: part.removeprefix("node:") for place, part in enumerate(by) if part.startswith("node:")}
    nodes: dict[str, list[rows.Node]] = defaultdict(list)
    if attributes:
        for version in scope.load(rows.Node, scope.overlaps(tables.nodes)):
            nodes[version.node_id].append(version)
    start, lost_with_gang = scope.start, _lost_with_gang(scope)
    for run in scope.stream(_runs(scope, by, where)):
        number, from_ns, to_ns, queue, node_id, resource, placeholder, preempted, rule, wanted, *group = run
        preempted, rule = lost_with_gang.get(number, (preempted, rule))
        if "rule" in by:
            group[by.index("rule")] = rule
        since, until = max(from_ns, start), scope.until if to_ns is None else min(to_ns, scope.until)
        if since >= until:
            continue
        sweep.run(since)
        if not wanted:
            yield since, until, _Piece(queue, resource, None, placeholder, preempted)
            continue
        versions = nodes[node_id]
        cuts = {version.from_ns for version in versions if since < version.from_ns < until}
        cuts.update(moment for each in periods.values() for moment in each.starts_between(since, until))
        cuts.update(bounds[bisect_right(bounds, since) : bisect_left(bounds, until)])
        for begin, end in pairwise([since, *sorted(cuts), until]):
            for place, name in attributes.items():
                group[place] = node.attributes.get(name) if (node := holding(versions, begin)) else None
            for place, each in periods.items():
                group[place] = each.name_at(begin)
            stretch = [bisect_right(bounds, begin) - 1] if bounds else []
            yield begin, end, _Piece(queue, resource, (*group, *stretch), placeholder, preempted)


def _lost_with_gang(scope: Scope) -> dict[int, tuple[int, str]]:
    """For each member that was no victim itself, when and by which rule its gang was preempted."""
    victims = tables.preemptions
    members = gangs.lost_with_victims(scope, victims.c.from_ns >= scope.start)
    query = sa.select(members.c.allocation_id, victims.c.from_ns, victims.c.rule).where(scope.own(victims))
    return {row[0]: (row[1], row[2]) for row in scope.stream(query.where(victims.c.ordinal == members.c.ordinal))}


def _runs(scope: Scope, by: Sequence[str], where: Sequence[Condition]) -> sa.Select[Any]:
    """Those that are not wanted too, since they draw on the same pools."""
    victims = tables.preemptions
    its = scope.own(victims), victims.c.allocation_id == _RUNS.c.allocation_id
    preempted = [
        sa.case((_RUNS.c.termination_type == "PREEMPTED_BY_SCHEDULER", sa.select(column).where(*its).scalar_subquery()))
        for column in victims.c["from_ns", "rule"]
    ]
    own = _RUNS.c["allocation_id", "from_ns", "to_ns", "queue", "node_id", "resource", "placeholder"]
    query = sa.select(*own, *preempted, sa.and_(sa.true(), *where).label("wanted"), *grouping.columns(scope, _RUNS, by))
    return query.where(scope.overlaps(_RUNS)).order_by(_RUNS.c.from_ns)
