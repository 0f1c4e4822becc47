"""How long jobs waited for their allocations."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final, NamedTuple

import sqlalchemy as sa

from evenhand.audit.answers import Page, WaitRow
from evenhand.audit.queries import asks, grouping
from evenhand.audit.queries.scope import Condition, Scope
from evenhand.audit.questions import Waits
from evenhand.history import tables
from evenhand.model.quantities import SECOND, Resource, spoken_amount
from evenhand.present.times import MOMENT_MAX

_ASKS: Final = tables.asks
_NEVER: Final = sa.literal(MOMENT_MAX, sa.BigInteger)
# Nearly every ask has these, so any other type, such as a GPU, says more about its size.
_ORDINARY: Final = ("vcore", "memory", "ephemeral-storage", "pods")


class _Wait(NamedTuple):
    since: int
    allocated: int | None
    ended: int | None
    size: Resource
    group: list[Any]


class _Size(NamedTuple):
    name: str
    bound: int

    def __str__(self) -> str:
        return f"up to {spoken_amount(self.name, self.bound)}"


@dataclass(slots=True)
class _Tally:
    """In nanoseconds."""

    waits: "array[int]" = field(default_factory=lambda: array("q"))
    withdrawn: int = 0
    still_waiting: int = 0
    oldest: int = 0

    def row(self, group: dict[str, str | None]) -> WaitRow:
        waits = sorted(self.waits)
        mean = sum(waits) / len(waits) / SECOND if waits else None
        p50, p90, p99, longest = (_percentile(waits, percent) for percent in (50, 90, 99, 100))
        oldest = self.oldest / SECOND if self.still_waiting else None
        return WaitRow(group, len(waits), mean, p50, p90, p99, longest, self.withdrawn, self.still_waiting, oldest)


def listing(scope: Scope, question: Waits) -> Page[WaitRow]:
    by = grouping.dimensions(question)
    periods = grouping.periods(scope, by)
    sizes = {place: part.partition(":")[2] for place, part in enumerate(by) if part.partition(":")[0] == "size"}
    last = scope.until - (scope.until == scope.month_end)  # That instant is the next month's.
    tallies: dict[tuple[Any, ...], _Tally] = defaultdict(_Tally)
    for since, allocated, ended, size, group in _waits(scope, question, by, last):
        over = next((moment for moment in (allocated, ended) if moment is not None and moment <= last), None)
        if over is None and since > last:
            continue
        for place, each in periods.items():
            group[place] = each.name_at(last if over is None else over)
        for place, name in sizes.items():
            group[place] = _size_class(size, name)
        tally = tallies[tuple(group)]
        if over is None:
            tally.still_waiting, tally.oldest = tally.still_waiting + 1, max(tally.oldest, scope.until - since)
        elif allocated is None:
            tally.withdrawn += 1
        else:
            tally.waits.append(over - since)
    found = [
        tallies[group].row({part: None if value is None else str(value) for part, value in zip(by, group, strict=True)})
        for group in sorted(tallies, key=grouping.in_order)
    ]
    return scope.page_of_all(question, found)


def _waits(scope: Scope, question: Waits, by: Sequence[str], last: int) -> Iterator[_Wait]:
    """Each attempt of a gang waits once, at its whole size, from when the last of its members could start."""
    gangs: dict[tuple[int, int], _Wait] = {}
    for row in scope.stream(_query(scope, question, by, last)):
        gang_key, job_id, attempt, asked, unheld, freed, allocated, ended, size, *group = row
        wait = _Wait(max(asked, unheld or 0, freed or 0), allocated, ended, size, group)
        if gang_key is None:
            yield wait
        elif others := gangs.get((job_id, attempt)):
            total = Resource.of(Counter(others.size.stored) + Counter(size.stored))
            gangs[job_id, attempt] = others._replace(since=max(others.since, wait.since), size=total)
        else:
            gangs[job_id, attempt] = wait
    yield from gangs.values()


def _kept_back(scope: Scope, last: int) -> list[sa.ColumnElement[Any]]:
    """Until when an ask was held, and waited for other jobs. That is its owner's time, not the queue's."""

    def until(table: sa.Table, *where: Condition) -> sa.ScalarSelect[Any]:
        its = scope.own(table), table.c.allocation_id == _ASKS.c.allocation_id, table.c.from_ns <= last
        return sa.select(sa.func.max(sa.func.coalesce(table.c.to_ns, _NEVER))).where(*its, *where).scalar_subquery()

    versions = tables.ask_sizes
    before_start = versions.c.ordinal < sa.func.coalesce(_ASKS.c.allocated_ordinal, _NEVER)
    held = sa.case((_ASKS.c.resized, until(versions, versions.c.held, before_start)), (_ASKS.c.held, _NEVER))
    return [held, until(tables.dependencies)]


def _query(scope: Scope, question: Waits, by: Sequence[str], last: int) -> sa.Select[Any]:
    """The asks that waited at some time in the window, if only for an instant. One that was adopted never competed."""
    allocated, ended = scope.as_then(_ASKS.c.allocated_ns), scope.as_then(_ASKS.c.to_ns)
    query = sa.select(*_ASKS.c["gang_key", "job_id", "attempt", "from_ns"], *_kept_back(scope, last), allocated, ended)
    return query.add_columns(asks.size(scope), *grouping.columns(scope, _ASKS, by)).where(
        scope.begun(_ASKS),
        _ASKS.c.from_ns <= last,
        _ASKS.c.to_ns.is_(None) | (_ASKS.c.to_ns >= scope.start),
        _ASKS.c.allocated_ns.is_(None) | (_ASKS.c.allocated_ns >= scope.start),
        ~_ASKS.c.adopted,
        sa.true() if scope.start <= last else sa.false(),
        *grouping.filters(scope, _ASKS, question),
    )


@lru_cache(maxsize=4096)
def _size_class(resource: Resource, name: str) -> _Size | None:
    """The amount, rounded up to a power of two of its unit. Without a `name`, of the type that says most."""
    amounts = resource.positive().stored
    name = name or min(amounts, key=lambda each: (_ORDINARY.index(each) if each in _ORDINARY else -1, each), default="")
    if name not in amounts:
        return None
    unit = 1000 if name == "vcore" else 1
    return _Size(name, unit << ((amounts[name] - 1) // unit).bit_length())


def _percentile(ordered: Sequence[int], percent: int) -> float | None:
    """By nearest rank, so it is a wait that happened."""
    return ordered[-(-len(ordered) * percent // 100) - 1] / SECOND if ordered else None
