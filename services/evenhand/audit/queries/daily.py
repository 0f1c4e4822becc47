"""The daily totals that stand for pruned usage: how they are made, and how they answer a question.

A preemption makes lost work of all that its victim had done, also on days that are already summed up. The prune that
covers the preemption adds rows with only that loss to those days. Until then it is worked out for each question.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from itertools import chain
from typing import Final

import msgspec
import sqlalchemy as sa

from evenhand.audit.queries import sweep, tags
from evenhand.audit.queries.scope import Scope, open_scope
from evenhand.audit.queries.sweep import Group, Hours
from evenhand.audit.queries.tree import is_beneath
from evenhand.audit.questions import Lag, Usage
from evenhand.history import bulk, rows, tables
from evenhand.history.recorder import select_rows
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND
from evenhand.present.periods import PERIODS, Periods
from evenhand.present.times import as_datetime, format_time

_TOTALS: Final = tables.daily_usage
_COLUMNS: Final = {"queue": "queue", "user": "user_name"}


class NotKept(Refused):
    def __init__(self, dimension: str, row: rows.DailyUsage) -> None:
        kept = ", ".join([*_COLUMNS, *row.labels])
        super().__init__(f"usage up to {format_time(row.to_ns)} is kept only by {kept}, and not by {dimension[:80]}")


def kept_dimensions(typed: Iterable[str]) -> tuple[str, ...]:
    """Totals always have the queue and the user. By application they would be nearly as many as the asks."""
    found = dict.fromkeys(part.strip() for text in typed for part in text.split(","))
    for part in found.keys() - _COLUMNS.keys():
        kind, _, name = part.partition(":")
        if kind not in ("tag", "node") or not name:
            raise Refused(f"daily totals cannot be kept by {part[:80]!r}; use tag:NAME or node:ATTRIBUTE")
    return tuple(part for part in found if part not in _COLUMNS)


def add_totals(connection: sa.Connection, partition: str, before: int, dimensions: Sequence[str]) -> None:
    """Sums up the time from where history begins. Nothing in that history may be later than `before`."""
    if (
        connection.scalar(sa.select(tables.positions.c.first_ns).where(tables.positions.c.partition == partition))
        is None
    ):
        return
    scope = replace(open_scope(connection, partition, Lag()), until=before)
    bounds = sorted({scope.start, *_midnights(scope.start, before), before})
    found = [*_late_losses(scope, dimensions), *_summed(scope, bounds, dimensions)]
    last = connection.scalar(sa.select(sa.func.max(_TOTALS.c.number)).where(scope.own(_TOTALS))) or 0
    numbered = [msgspec.structs.replace(row, number=number) for number, row in enumerate(found, last + 1)]
    bulk.insert(connection, rows.DailyUsage, numbered)


def _midnights(since: int, until: int) -> Iterator[int]:
    """In UTC and in the local zone, which are the defaults of the gateway and of the command line."""
    for zone in (UTC, None):
        day = as_datetime(since, zone).date() + timedelta(1)
        while (midnight := int(datetime.combine(day, time(), zone).timestamp()) * SECOND) < until:
            yield midnight
            day += timedelta(1)


def _summed(
    scope: Scope, bounds: Sequence[int], dimensions: Sequence[str], *where: sa.ColumnElement[bool]
) -> Iterator[rows.DailyUsage]:
    """For each stretch between two bounds."""
    whole = replace(scope, freshness=msgspec.structs.replace(scope.freshness, first_nano=bounds[0], pruned=False))
    found = sweep.sums(whole.between(bounds[0], bounds[-1]), [*_COLUMNS, *dimensions], where, bounds)
    for ((queue, user, *values, stretch), name), total in found.items():
        span, labels = bounds[stretch : stretch + 2], dict(zip(dimensions, values, strict=True))
        yield rows.DailyUsage(
            scope.freshness.partition, 0, span[0], span[1], queue, user, labels, name, *total.hours(name)
        )


def _late_losses(scope: Scope, dimensions: Sequence[str]) -> Iterator[rows.DailyUsage]:
    """What the victims of preemptions since the last prune had done before it."""
    victims, pruned = tables.preemptions.c, scope.freshness.first_nano
    late = (scope.own(tables.preemptions), victims.from_ns > pruned, victims.allocated_ns < pruned)
    if (earliest := scope.connection.scalar(sa.select(sa.func.min(victims.allocated_ns)).where(*late))) is None:
        return
    spans = sa.select(_TOTALS.c.from_ns, _TOTALS.c.to_ns).where(scope.own(_TOTALS), _TOTALS.c.to_ns > earliest)
    if bounds := sorted(set(chain.from_iterable(scope.connection.execute(spans.distinct())))):
        theirs = tables.allocations.c.allocation_id.in_(sa.select(victims.allocation_id).where(*late))
        for row in _summed(scope, bounds, dimensions, theirs):
            if row.lost:
                yield msgspec.structs.replace(row, hours=0.0, within_guarantee=0.0, borrowed=0.0, placeholder=0.0)


def sums(scope: Scope, by: Sequence[str], question: Usage) -> tuple[int, dict[tuple[Group, str], Hours]]:
    """Where the totals in the window begin, and their sums by group and resource type."""
    since, until = scope.since or 0, min(scope.until, scope.freshness.first_nano)
    window = (scope.own(_TOTALS), _TOTALS.c.to_ns > since, _TOTALS.c.from_ns < until)
    start = scope.connection.scalar(sa.select(sa.func.min(_TOTALS.c.from_ns)).where(*window))
    totals: dict[tuple[Group, str], Hours] = defaultdict(Hours)
    if start is None:
        return until, totals
    dimensions = scope.connection.scalars(
        sa.select(tables.prunings.c.dimensions).where(scope.own(tables.prunings))
    ).one()
    late = (row for row in _late_losses(scope, dimensions) if row.to_ns > since and row.from_ns < until)
    periods = {part: Periods(part, scope.zone, start, until) for part in by if part in PERIODS}
    is_wanted = _filter(question)
    for row in chain(select_rows(scope.connection, rows.DailyUsage, *window), late):
        if is_wanted(row):
            _check_whole(row, since, until, periods.values())
            group = tuple(periods[part].name_at(row.from_ns) if part in periods else _value(row, part) for part in by)
            figures = Hours(row.hours, row.within_guarantee, row.borrowed, row.placeholder, row.lost)
            totals[group, row.resource] = totals[group, row.resource].plus(figures)
    return start, totals


def _filter(question: Usage) -> Callable[[rows.DailyUsage], bool]:
    equal = [
        *([("app", question.app)] if question.app else []),
        *((f"tag:{n}", v) for n, v in map(tags.parsed, question.tag)),
    ]

    def is_wanted(row: rows.DailyUsage) -> bool:
        if question.user not in (None, row.user_name) or not is_beneath(row.queue, question.queue or "root"):
            return False
        return all((found := _value(row, part)) is not None and value in (None, found) for part, value in equal)

    return is_wanted


def _value(row: rows.DailyUsage, dimension: str) -> str | None:
    if dimension in _COLUMNS:
        return str(getattr(row, _COLUMNS[dimension]))
    if dimension not in row.labels:
        raise NotKept(dimension, row)
    return row.labels[dimension]


def _check_whole(row: rows.DailyUsage, since: int, until: int, periods: Iterable[Periods]) -> None:
    """A share of a total would be a guess, and a bill must not be one."""
    cuts = chain((since, until), *(each.starts_between(row.from_ns, row.to_ns) for each in periods))
    if (cut := next((moment for moment in cuts if row.from_ns < moment < row.to_ns), None)) is not None:
        raise Refused(
            f"usage from {format_time(row.from_ns)} to {format_time(row.to_ns)} was pruned to one total, which cannot "
            f"be split at {format_time(cut)}; begin and end at such times, in UTC or the zone that prune runs in"
        )
