"""Which rows outlast a prune. One that still held at its time always does, and so does the story of live work.

Every table that is derived from the log must be named here, either in `STORIES` or in `SUMMARIES`.
"""

from collections.abc import Callable
from typing import Any, Final, TypeAlias

import sqlalchemy as sa

from evenhand.history import rows, tables
from evenhand.history.tables import TABLE_OF
from evenhand.present.times import MOMENT_MAX

Keys: TypeAlias = sa.SelectBase

_ASKS: Final = tables.asks
_APPLICATIONS: Final = tables.applications
_PREEMPTIONS: Final = tables.preemptions


def key_of(table: sa.Table) -> sa.Column[int]:
    return table.c[1]


def ended_by(table: sa.FromClause, time_ns: int) -> sa.ColumnElement[bool]:
    """An event is over at once."""
    return table.c["to_ns" if "to_ns" in table.c else "time_ns"] <= time_ns


class Retention:
    """Each rule gives the keys of rows that stay. It may give live rows too, and a key more than once."""

    def __init__(self, partition: str, before: int) -> None:
        self._partition = partition
        self._before = before
        live = sa.select(_ASKS.c.allocation_id).where(self._live(_ASKS))
        # A live job has its earlier attempts and its finished members. Only a single ask's first lacks a `job_id`.
        jobs = sa.select(_ASKS.c.job_id).where(self._live(_ASKS), _ASKS.c.job_id.is_not(None)).correlate(None)
        of_jobs = sa.select(_ASKS.c.allocation_id).where(self._own(_ASKS), _ASKS.c.job_id.in_(jobs))
        live = sa.union_all(live, jobs, of_jobs).subquery().select()
        # Both sides of a preemption stay while either lives.
        sides, victims = (_PREEMPTIONS.c.allocation_id, _PREEMPTIONS.c.preemptor_id), self._own(_PREEMPTIONS)
        others = [
            sa.select(other).where(victims, own.in_(live), other.is_not(None)) for own, other in (sides, sides[::-1])
        ]
        self._ask_ids = sa.union_all(live, *others)
        self._asks = self._rows(_ASKS, _ASKS.c.allocation_id.in_(self._ask_ids)).subquery()
        self._application_numbers = sa.union_all(
            sa.select(_APPLICATIONS.c.application_number).where(self._live(_APPLICATIONS)),
            sa.select(self._asks.c.application_number),
        )

    def count_removed(self, connection: sa.Connection, kind: type[rows.Row]) -> int:
        """Counted as a difference, since PostgreSQL takes quadratic time over a long NOT IN."""
        table, rule = TABLE_OF[kind], STORIES[kind]
        weight = sa.case((table.c.paired, 2), else_=1) if kind is rows.Event else sa.literal(1)
        ended = sa.select(sa.func.sum(weight)).where(self._own(table), ended_by(table, self._before))
        kept = rule and connection.scalar(ended.where(key_of(table).in_(rule(self, table))))
        return int(connection.scalar(ended) or 0) - int(kept or 0)

    def remove(self, connection: sa.Connection) -> None:
        """All at once, so it is for a temporary history. No rule goes by a row that is itself removed."""
        for kind, rule in STORIES.items():
            table = TABLE_OF[kind]
            ended = sa.delete(table).where(self._own(table), ended_by(table, self._before))
            connection.execute(ended if rule is None else ended.where(key_of(table).not_in(rule(self, table))))

    def _own(self, table: sa.Table) -> sa.ColumnElement[bool]:
        return table.c.partition == self._partition

    def _live(self, table: sa.Table) -> sa.ColumnElement[bool]:
        return self._own(table) & tables.held_at(table, self._before)

    def _rows(self, table: sa.Table, *where: sa.ColumnElement[bool]) -> sa.Select[Any]:
        return sa.select(table).where(self._own(table), *where).correlate(None)

    def _keys(self, table: sa.Table, *where: sa.ColumnElement[bool]) -> Keys:
        return self._rows(table, *where).with_only_columns(key_of(table))

    def _during(self, table: sa.Table, lives: sa.Select[Any], concerns: Callable[[Any], Any]) -> Keys:
        """`lives` gives a name, a start and an end. A row stays if it concerns a name within the span of its lives."""
        name, start, end = lives.subquery().c
        bounds = (sa.func.min(start).label("since"), sa.func.max(sa.func.coalesce(end, MOMENT_MAX)).label("until"))
        spans = sa.select(name.label("name"), *bounds).group_by(name).subquery()
        first, last = (table.c.from_ns, table.c.to_ns) if "to_ns" in table.c else (table.c.time_ns, table.c.time_ns)
        return self._keys(table, concerns(spans.c.name), last >= spans.c.since, first <= spans.c.until)

    # The rules

    def of_asks(self, table: sa.Table) -> Keys:
        return self._keys(table, table.c.allocation_id.in_(self._ask_ids))

    def of_applications(self, table: sa.Table) -> Keys:
        return self._keys(table, table.c.application_number.in_(self._application_numbers))

    def of_jobs(self, table: sa.Table) -> Keys:
        return self._keys(table, table.c.job_id.in_(sa.select(self._asks.c.job_id)))

    def events(self, table: sa.Table) -> Keys:
        kept = self._rows(_APPLICATIONS, _APPLICATIONS.c.application_number.in_(self._application_numbers))
        lives = kept.with_only_columns(*_APPLICATIONS.c["application_id", "from_ns", "to_ns"])
        own = self._during(
            table, lives, lambda name: (table.c.application_id == name) & table.c.allocation_id.is_(None)
        )
        return sa.union_all(self.of_asks(table), own)

    def reasons(self, table: sa.Table) -> Keys:
        """Those of every group that an ask has waited in."""
        asks, sizes = self._asks.c, tables.ask_sizes
        wait = (asks.from_ns, sa.func.coalesce(asks.allocated_ns, asks.to_ns))
        earlier = sa.select(sizes.c.group_id, *wait).where(
            self._own(sizes), sizes.c.allocation_id == asks.allocation_id
        )
        groups = (sa.select(asks.group_id, *wait), earlier)
        return sa.union_all(*(self._during(table, lives, lambda name: table.c.group_id == name) for lives in groups))

    def queues(self, table: sa.Table) -> Keys:
        lives = sa.select(*self._asks.c["queue", "from_ns", "to_ns"])
        return self._during(table, lives, lambda name: (name + ".").between(table.c.path + ".", table.c.path + "/"))

    def nodes(self, table: sa.Table) -> Keys:
        lives = sa.select(*self._asks.c["node_id", "allocated_ns", "to_ns"])
        return self._during(table, lives, lambda name: table.c.node_id == name)


STORIES: Final[dict[type[rows.Row], Callable[[Retention, sa.Table], Keys] | None]] = {
    # Rows are removed in this order, so that none outlasts one that it refers to.
    rows.Event: Retention.events,
    rows.GroupWait: Retention.reasons,
    rows.Reservation: Retention.of_asks,
    rows.Plan: Retention.of_asks,
    rows.Dependency: Retention.of_asks,
    rows.Preemption: Retention.of_asks,
    rows.AskSize: Retention.of_asks,
    rows.Ask: Retention.of_asks,
    rows.Gang: Retention.of_jobs,
    rows.Hold: Retention.of_applications,
    rows.ApplicationState: Retention.of_applications,
    rows.Application: Retention.of_applications,
    rows.QueueUsage: None,
    rows.PastUsage: None,
    rows.Capacity: None,
    rows.Drain: None,
    rows.Quarantine: None,
    rows.Node: Retention.nodes,
    rows.Queue: Retention.queues,
    rows.Configuration: None,
}
"""For each table whose ended rows are removed: which of them belong to the story of live work, if any."""

SUMMARIES: Final = (rows.Position, rows.Pruning, rows.DailyUsage, rows.EndedApplication)
"""These stand for what is removed."""
