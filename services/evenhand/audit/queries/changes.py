"""How a queue, and the configuration, changed over time."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import zip_longest
from typing import Final

import sqlalchemy as sa

from evenhand import config
from evenhand.audit.answers import ConfigurationRow, Page, Sample
from evenhand.audit.queries.scope import Scope, SqlRow
from evenhand.audit.queries.spans import holding
from evenhand.audit.queries.tree import Tree, latest_usage
from evenhand.audit.questions import Configurations, QueueHistory
from evenhand.config.difference import difference
from evenhand.history import rows, tables
from evenhand.model.quantities import NOTHING
from evenhand.model.settings import PartitionConfig, PartitionSettings
from evenhand.present.words import by_whom

_USAGE: Final = tables.queue_usage
_NAMED_ONLY: Final = {
    "limits": "limits", "submit_acl": "submitacl", "admin_acl": "adminacl", "template": "childtemplate",
}  # fmt: skip


def configurations(scope: Scope, question: Configurations) -> Page[ConfigurationRow]:
    table, after = tables.configurations, scope.after(int)
    where = [scope.begun(table), sa.true() if after is None else table.c.ordinal < after]
    found = scope.load(rows.Configuration, *where, order=[table.c.ordinal.desc()], limit=question.limit + 1)
    parsed = cache(partial(_parsed, scope.freshness.partition))
    listed: list[ConfigurationRow] = []
    for row, before in zip_longest(found, found[1:]):  # The last of a full page's rows only shows that there are more.
        if scope.since is not None and row.from_ns < scope.since:
            break
        wanted = question.changes and len(listed) < question.limit
        changes = tuple(difference(parsed(before and before.text), parsed(row.text))) if wanted else None
        listed.append(ConfigurationRow(row.from_ns, row.actor, row.text, row.message, changes))
    return scope.page(question, listed, lambda index: found[index].ordinal)


def _parsed(partition: str, text: str | None) -> PartitionConfig:
    """Before the first configuration there was an empty one."""
    if text is None:
        return PartitionConfig(partition, PartitionSettings(), {})
    return config.partition_of(config.load(text), partition)


def history(scope: Scope, question: QueueHistory) -> Page[Sample]:
    path, after = question.queue, scope.after(int)
    versions = scope.load(rows.Queue, scope.begun(tables.queues), tables.queues.c.path == path)
    if not versions:
        return scope.page(question, [], str)
    capacities = scope.load(rows.Capacity, scope.overlaps(tables.capacities)) if path == "root" else []
    start = max(scope.start, versions[0].from_ns)
    first = start if after is None else after + 1
    changes = _changes(scope, versions)
    moments, usage = _steps(scope, question, start, first, capacities)
    if scope.cut:
        moments.append(scope.until)
    moments = sorted(each for each in {start, *moments, *changes} if first <= each <= scope.until)[: question.limit + 1]
    victims = _victims(scope, path, first, moments)
    samples = []
    for moment in moments:
        queue, capacity = holding(versions, moment), holding(capacities, moment)
        maximum = capacity.capacity if capacity else queue.maximum if queue else NOTHING
        if scope.cut and moment == scope.until and queue:
            tree = Tree(scope)
            used, maximum = tree.usage[path], tree.capacity if path == "root" else maximum
        else:
            used = holding(usage, moment) or _usage_at(scope.at(moment), path)
        samples.append(
            Sample(
                timestamp_nano=moment,
                used=used.allocated,
                demand=used.pending,
                guaranteed=queue.guaranteed if queue else NOTHING,
                max=maximum,
                running=used.allocations,
                waiting=used.waiting_asks,
                preempted=victims[moment],
                change=changes.get(moment),
            )
        )
    return scope.page(question, samples, lambda index: moments[index])


def _steps(
    scope: Scope, question: QueueHistory, start: int, first: int, capacities: list[rows.Capacity]
) -> tuple[list[int], list[rows.QueueUsage]]:
    """The moments to show, and the usage at them if it came with them."""

    def usage_from(moment: int, limit: int) -> list[rows.QueueUsage]:
        lasted = sa.or_(_USAGE.c.to_ns.is_(None), _USAGE.c.to_ns > _USAGE.c.from_ns)
        where = (scope.begun(_USAGE), _USAGE.c.path == question.queue, _USAGE.c.from_ns >= moment, lasted)
        return scope.load(rows.QueueUsage, *where, order=[_USAGE.c.from_ns], limit=limit)

    if (points := question.points) and len(usage_from(start, points + 1)) + len(capacities) > points:
        return [start + (scope.until - start) * step // (points - 1) for step in range(points)], []
    usage = usage_from(min(first, scope.until + 1), question.limit + 1)
    return [row.from_ns for row in (*usage, *capacities)], usage


def _usage_at(scope: Scope, path: str) -> rows.QueueUsage:
    found: SqlRow = scope.connection.execute(latest_usage(scope, path, _USAGE)).one()
    return rows.QueueUsage(*found)


def _victims(scope: Scope, path: str, first: int, moments: list[int]) -> Counter[int]:
    """Each victim counts toward the first moment that is not before its preemption."""
    table, found = tables.preemptions, Counter[int]()
    if moments:
        where = (
            scope.begun(table),
            table.c.from_ns.between(first, moments[-1]),
            tables.in_subtree(table.c.queue, path),
        )
        for moment, count in scope.stream(
            sa.select(table.c.from_ns, sa.func.count()).where(*where).group_by("from_ns")
        ):
            found[moments[bisect_right(moments, moment - 1)]] += count
    return found


def _changes(scope: Scope, versions: list[rows.Queue]) -> dict[int, str]:
    table = tables.configurations
    applied = sa.select(table.c.from_ns, table.c.actor).where(scope.begun(table), table.c.from_ns >= scope.start)
    actors = {row.from_ns: row.actor for row in scope.connection.execute(applied.order_by(table.c.ordinal))}
    found = {}
    for moment in {end for version in versions for end in (version.from_ns, version.to_ns) if end is not None}:
        if text := "; ".join(_differences(holding(versions, moment - 1), holding(versions, moment))):
            found[moment] = f"{text} (configured{by_whom(actor)})" if (actor := actors.get(moment)) else text
    return found


def _differences(old: rows.Queue | None, new: rows.Queue | None) -> Iterator[str]:
    if old is None or new is None:
        if old is not new:
            yield "created" if new else "removed"
        return
    before, after = _settings(old), _settings(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"{name}: {before.get(name) or 'none'} -> {after.get(name) or 'none'}"
    for field, name in _NAMED_ONLY.items():
        if getattr(old.settings, field) != getattr(new.settings, field):
            yield f"{name} changed"


def _settings(queue: rows.Queue) -> dict[str, object]:
    return queue.settings.properties.written | {
        "guaranteed": queue.guaranteed,
        "max": queue.maximum,
        "maxapplications": queue.settings.max_applications,
        "kind": "leaf" if queue.leaf else "parent",
        "status": "draining" if queue.left_out else "dynamic" if queue.dynamic else "configured",
    }
