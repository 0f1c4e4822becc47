"""The tables of history, with their indexes, and the views on them. `rows` says what the columns mean.

Every index slows the projector, so each is here for a question that must stay quick however long history grows.
"""

from types import NoneType, UnionType
from typing import Any, Final, get_args

import msgspec
import sqlalchemy as sa

from evenhand.history import rows
from evenhand.history.columns import TEXT, Json, column_type

metadata: Final = sa.MetaData()

TABLE_OF: Final[dict[type[rows.Row], sa.Table]] = {}
"""Every table that is derived from the log."""


BLOCK_BITS: Final = 10
_EXPRESSIONS: Final = {"BLOCK": f"(sequence >> {BLOCK_BITS})", "NEXT": "(sequence + 1)"}


def _table(name: str, kind: type[rows.Row], key_length: int = 2, **indexes: str) -> sa.Table:
    """The table of a row class. An index leaves out the rows whose first column is null, unless that is `to_ns`."""
    columns = []
    for number, field in enumerate(msgspec.structs.fields(kind)):
        nullable = isinstance(field.type, UnionType) and NoneType in get_args(field.type)
        sql_type = column_type(get_args(field.type)[0] if nullable else field.type)
        columns.append(sa.Column(field.name, sql_type, primary_key=number < key_length, nullable=nullable))
    table = TABLE_OF[kind] = sa.Table(name, metadata, *columns)
    for suffix, names in indexes.items():
        first = table.c[names.split()[0]]
        _index(table, suffix, names, first.is_not(None) if first.nullable and first.name != "to_ns" else None)
    return table


def _index(table: sa.Table, suffix: str, names: str, where: sa.ColumnElement[bool] | None) -> None:
    indexed = [sa.text(_EXPRESSIONS[name]) if name in _EXPRESSIONS else table.c[name] for name in names.split()]
    sa.Index(f"{table.name}_by_{suffix}", *indexed, postgresql_where=where, sqlite_where=where)


positions: Final = _table("positions", rows.Position, key_length=1)
# These indexes order events by blocks of 1,024 sequences. PostgreSQL stores equal keys once, so an event then takes
# about 7 bytes of an index and not 60. In return, a page of events must sort a block or two.
event_rows: Final = _table(
    "event_rows",
    rows.Event,
    time="time_ns partition BLOCK",
    ask="allocation_id partition",
    application="application_id partition BLOCK",
    queue="queue partition BLOCK",
    node="node_id partition BLOCK",
    user="user_name partition BLOCK",
    detail="change_detail partition BLOCK",
)
_index(event_rows, "pair", "partition NEXT", sa.column("paired"))
configurations: Final = _table("configurations", rows.Configuration)
queues: Final = _table("queues", rows.Queue, end="to_ns partition", path="path partition from_ns")
queue_usage: Final = _table("queue_usage", rows.QueueUsage, end="to_ns partition", path="path partition from_ns")
capacities: Final = _table("capacities", rows.Capacity, end="to_ns partition")
nodes: Final = _table("nodes", rows.Node, end="to_ns partition", id="node_id partition from_ns")
drains: Final = _table("drains", rows.Drain, end="to_ns partition")
quarantines: Final = _table("quarantines", rows.Quarantine, end="to_ns partition")
past_usage: Final = _table("past_usage", rows.PastUsage, end="to_ns partition")
applications: Final = _table("applications", rows.Application, end="to_ns partition", id="application_id partition")
application_states: Final = _table(
    "application_states", rows.ApplicationState, end="to_ns partition", application="application_number"
)
holds: Final = _table("holds", rows.Hold, end="to_ns partition", application="application_number")
asks: Final = _table(
    "asks",
    rows.Ask,
    end="to_ns partition",
    key="allocation_key partition allocation_id",
    application="application_id partition allocation_id",
    node="node_id to_ns",
    job="job_id partition allocation_id",
)
_index(asks, "request", "to_ns partition", asks.c.requested_ns.is_not(None))
ask_sizes: Final = _table("ask_sizes", rows.AskSize, end="to_ns partition", ask="allocation_id")
gangs: Final = _table("gangs", rows.Gang, end="to_ns partition", key="gang_key partition", job="job_id")
dependencies: Final = _table("dependencies", rows.Dependency, end="to_ns partition", ask="allocation_id")
plans: Final = _table("plans", rows.Plan, end="to_ns partition", ask="allocation_id")
reservations: Final = _table("reservations", rows.Reservation, end="to_ns partition", ask="allocation_id")
group_waits: Final = _table("group_waits", rows.GroupWait, end="to_ns partition", group="group_id from_ns")
preemptions: Final = _table(
    "preemptions",
    rows.Preemption,
    start="from_ns",
    end="to_ns partition",
    victim="allocation_id",
    preemptor="preemptor_id",
)
prunings: Final = _table("prunings", rows.Pruning, key_length=1)
daily_usage: Final = _table("daily_usage", rows.DailyUsage, end="to_ns partition")
ended_applications: Final = _table("ended_applications", rows.EndedApplication)

# The log cannot give back the next three, so `verify` and `rebuild` leave them alone. A backup holds the tokens.

# What each directory held after its last `evenhand backup`, so that `evenhand prune` can tell what is covered.
backups: Final = sa.Table(
    "backups",
    metadata,
    sa.Column("partition", TEXT, primary_key=True),
    sa.Column("place", TEXT, primary_key=True),
    sa.Column("log_id", TEXT, nullable=False),
    sa.Column("from_ns", sa.BigInteger, nullable=False),
    sa.Column("to_ns", sa.BigInteger, nullable=False),
)
# The wall time at which an idle projector last found nothing more in the log. It tells idleness from an outage.
watermarks: Final = sa.Table(
    "watermarks",
    metadata,
    sa.Column("partition", TEXT, primary_key=True),
    sa.Column("caught_up_ns", sa.BigInteger, nullable=False),
)
tokens: Final = sa.Table(
    "tokens",
    metadata,
    sa.Column("digest", TEXT, primary_key=True),
    sa.Column("name", TEXT, nullable=False),
    sa.Column("user_name", TEXT, nullable=False),
    sa.Column("user_groups", Json(tuple[str, ...]), nullable=False),
    sa.Column("role", TEXT, nullable=False),
    sa.Column("created_ns", sa.BigInteger, nullable=False),
    sa.Column("revoked_ns", sa.BigInteger),
    sa.Column("scope", TEXT),
    sa.Index("tokens_by_name", "name", unique=True),
)


def _view_of_asks(name: str, columns: str) -> sa.TableClause:
    shared = "partition allocation_id allocation_key application_id application_number queue user_name placeholder"
    names = f"{shared} resource from_ns to_ns {columns}".split()
    return sa.table(name, *(sa.column(column, asks.c[column].type) for column in names))


# The migrations create the views. Each has a row for every stretch that an ask spent at one size.
allocations: Final = _view_of_asks("allocations", "node_id tags termination_type")
waits: Final = _view_of_asks("waits", "group_id")

_EVENT_COLUMNS: Final = """partition sequence time_ns type object_id reference_id change_type change_detail message
    resource queue application_id user_name node_id allocation_key allocation_id"""
events: Final = sa.table(
    "events", *(sa.column(name, event_rows.c.get(name, asks.c.allocation_key).type) for name in _EVENT_COLUMNS.split())
)
"""Every event, with all that `event_rows` leaves out."""


def held_at(table: sa.FromClause, time_ns: int | None) -> sa.ColumnElement[bool]:
    """Whether a row held after all that happened at `time_ns`, or holds now if that is None."""
    still: sa.ColumnElement[Any] = table.c.to_ns.is_(None)
    if time_ns is None:
        return still
    return sa.and_(table.c.from_ns <= time_ns, sa.or_(still, table.c.to_ns > time_ns))


def in_subtree(column: sa.ColumnElement[str], path: str) -> sa.ColumnElement[bool]:
    """Whether the column names the queue or one beneath it. `/` is the character after `.`."""
    return sa.or_(column == path, sa.and_(column > f"{path}.", column < f"{path}/"))
