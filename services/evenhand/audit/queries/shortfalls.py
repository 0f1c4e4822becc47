"""The periods in which a queue had demand yet stayed below its guarantee."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

import sqlalchemy as sa

from evenhand.audit.answers import Page, Shortfall
from evenhand.audit.queries.scope import Scope
from evenhand.audit.questions import Shortfalls
from evenhand.history import rows, tables
from evenhand.model.quantities import SECOND, shown_amount

_USAGE: Final = tables.queue_usage


def listing(scope: Scope, question: Shortfalls) -> Page[Shortfall]:
    promises: dict[str, list[rows.Queue]] = defaultdict(list)
    wanted = tables.in_subtree(tables.queues.c.path, question.queue or "root")
    for version in scope.load(rows.Queue, scope.overlaps(tables.queues), wanted):
        if version.guaranteed:
            promises[version.path].append(version)
    found = [period for path, versions in promises.items() for period in _joined(_short(scope, path, versions))]
    return scope.page_of_all(
        question, sorted(found, key=lambda period: (period.since_nano, period.queue, period.resource))
    )


def _short(scope: Scope, path: str, versions: list[rows.Queue]) -> Iterator[Shortfall]:
    """One for each type that was short, between one change and the next."""
    query = sa.select(_USAGE.c.from_ns, _USAGE.c.to_ns, _USAGE.c.allocated, _USAGE.c.pending)
    query = query.where(scope.overlaps(_USAGE), _USAGE.c.path == path, _USAGE.c.waiting_asks > 0)
    for usage in scope.stream(query.order_by(_USAGE.c.from_ns)):
        for version in versions:
            since = max(usage.from_ns, version.from_ns, scope.start)
            until = min(end for end in (usage.to_ns, version.to_ns, scope.until) if end is not None)
            for name, promised in version.guaranteed.items_stored if since < until else ():
                used, demand = usage.allocated.stored.get(name, 0), usage.pending.stored.get(name, 0)
                if demand and used < promised:
                    yield Shortfall(
                        queue=path,
                        resource=name,
                        since_nano=since,
                        until_nano=until,
                        duration=(until - since) / SECOND,
                        guaranteed=shown_amount(name, promised),
                        least_used=shown_amount(name, used),
                        most_demand=shown_amount(name, demand),
                    )


def _joined(parts: Iterator[Shortfall]) -> Iterator[Shortfall]:
    unfinished: dict[str, Shortfall] = {}
    for part in parts:
        before = unfinished.get(part.resource)
        if before and before.until_nano == part.since_nano:
            part = Shortfall(
                queue=part.queue,
                resource=part.resource,
                since_nano=before.since_nano,
                until_nano=part.until_nano,
                duration=(part.until_nano - before.since_nano) / SECOND,
                guaranteed=max(before.guaranteed, part.guaranteed),
                least_used=min(before.least_used, part.least_used),
                most_demand=max(before.most_demand, part.most_demand),
            )
        elif before:
            yield before
        unfinished[part.resource] = part
    yield from unfinished.values()
