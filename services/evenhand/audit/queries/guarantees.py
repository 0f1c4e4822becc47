"""The periods in which a queue stayed below its guarantee though it had demand, and those in which it was above."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Final

import sqlalchemy as sa

from evenhand.audit.answers import Excess, Page, Shortfall
from evenhand.audit.queries.amounts import hours
from evenhand.audit.queries.scope import Condition, Scope
from evenhand.audit.questions import Excesses, Report, Shortfalls
from evenhand.history import rows, tables
from evenhand.model.quantities import SECOND, shown_amount

_USAGE: Final = tables.queue_usage


@dataclass(slots=True)
class _Period:
    """Of one queue and type, in stored units. Between two changes, the least and the most are the same."""

    queue: str
    resource: str
    since: int
    until: int
    least_guaranteed: int
    most_guaranteed: int
    least_used: int
    most_used: int
    most_demand: int
    above: int  # the amount above the guarantee, times nanoseconds

    def extend(self, other: "_Period") -> None:
        self.until = other.until
        self.least_guaranteed = min(self.least_guaranteed, other.least_guaranteed)
        self.most_guaranteed = max(self.most_guaranteed, other.most_guaranteed)
        self.least_used = min(self.least_used, other.least_used)
        self.most_used = max(self.most_used, other.most_used)
        self.most_demand = max(self.most_demand, other.most_demand)
        self.above += other.above

    @property
    def head(self) -> tuple[str, str, int, int, float]:
        return self.queue, self.resource, self.since, self.until, (self.until - self.since) / SECOND

    def shown(self, amount: int) -> int | float:
        return shown_amount(self.resource, amount)


def shortfalls(scope: Scope, question: Shortfalls) -> Page[Shortfall]:
    periods = _periods(scope, question, _USAGE.c.waiting_asks > 0, lambda now: now.most_demand > 0 > now.above)
    found = [
        Shortfall(
            *each.head, each.shown(each.most_guaranteed), each.shown(each.least_used), each.shown(each.most_demand)
        )
        for each in periods
    ]
    return scope.page_of_all(question, found)


def excesses(scope: Scope, question: Excesses) -> Page[Excess]:
    periods = _periods(scope, question, _USAGE.c.allocations > 0, lambda now: now.above > 0)
    found = [
        Excess(
            *each.head, each.shown(each.least_guaranteed), each.shown(each.most_used), hours(each.resource, each.above)
        )
        for each in periods
    ]
    return scope.page_of_all(question, found)


def _periods(scope: Scope, question: Report[Any], likely: Condition, holds: Callable[[_Period], bool]) -> list[_Period]:
    """The longest periods throughout which something `holds`. It can only where the usage is `likely`."""
    promises: dict[str, list[rows.Queue]] = defaultdict(list)
    wanted = tables.in_subtree(tables.queues.c.path, question.queue or "root")
    for version in scope.load(rows.Queue, scope.overlaps(tables.queues), wanted):
        if version.guaranteed:
            promises[version.path].append(version)
    found: list[_Period] = []
    for path, versions in promises.items():
        latest: dict[str, _Period] = {}
        for part in filter(holds, _between_changes(scope, path, versions, likely)):
            if (before := latest.get(part.resource)) and before.until == part.since:
                before.extend(part)
            else:
                latest[part.resource] = part
                found.append(part)
    return sorted(found, key=lambda period: (period.since, period.queue, period.resource))


def _between_changes(scope: Scope, path: str, versions: list[rows.Queue], likely: Condition) -> Iterator[_Period]:
    query = sa.select(_USAGE.c.from_ns, _USAGE.c.to_ns, _USAGE.c.allocated, _USAGE.c.pending)
    query = query.where(scope.overlaps(_USAGE), _USAGE.c.path == path, likely)
    for usage in scope.stream(query.order_by(_USAGE.c.from_ns)):
        for version in versions:
            since = max(usage.from_ns, version.from_ns, scope.start)
            until = min(end for end in (usage.to_ns, version.to_ns, scope.until) if end is not None)
            for name, promised in version.guaranteed.items_stored if since < until else ():
                used, demand = usage.allocated.stored.get(name, 0), usage.pending.stored.get(name, 0)
                above = (used - promised) * (until - since)
                yield _Period(path, name, since, until, promised, promised, used, used, demand, above)
