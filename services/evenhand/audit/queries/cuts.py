"""History as it was in the middle of an instant, just before one preemption.

A batch has one time, so times alone cannot tell what came before a decision in it. Ordinals can: they count a
partition's happenings across all tables. A *cut* is an ordinal: what has that one or a later one is yet to come.
"""

from dataclasses import dataclass
from typing import Any, Final

import sqlalchemy as sa

from evenhand.history import tables
from evenhand.model.errors import Refused

# For a column of time, the column beside it that has the ordinal of the same happening.
_ORDINALS: Final = {
    "to_ns": "end_ordinal",
    "allocated_ns": "allocated_ordinal",
    "requested_ns": "request_ordinal",
    "removal_requested_ns": "removal_ordinal",
}
# In these tables a row ends when the next one about the same thing begins.
_VERSIONS_OF: Final = {
    "configurations": "partition",
    "queues": "path",
    "nodes": "node_id",
    "application_states": "application_number",
    "ask_sizes": "allocation_id",
    "reservations": "allocation_id",
    "group_waits": "group_id",
    "plans": "allocation_id",
    "drains": "node_id",
}
# In these, a row ends when its ask does, or with the named step of it.
_ENDS_WITH_ASK: Final = {
    "preemptions": ("end_ordinal",),
    "ask_sizes": ("end_ordinal",),
    "reservations": ("end_ordinal", "allocated_ordinal"),
    "plans": ("end_ordinal", "allocated_ordinal"),
    "dependencies": ("end_ordinal", "allocated_ordinal"),
}


@dataclass(frozen=True)
class Cut:
    time: int
    ordinal: int
    allocation_id: int  # the victim's
    allocation_key: str

    def as_then(self, column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        """The column, but null where it holds the cut's own time for something that came after the cut."""
        if not isinstance(column, sa.Column) or not (done := self._happened(column.table, column.name)):
            return column
        later = sa.case((sa.or_(*done), column))
        return sa.type_coerce(sa.case((column == self.time, later), else_=column), column.type)

    def _happened(self, table: sa.Table, name: str) -> list[sa.ColumnElement[bool]]:
        """Conditions, any of which shows that it came before the cut. With none, the time has to do."""
        found = []
        if name in _ORDINALS and _ORDINALS[name] in table.c:
            found.append(table.c[_ORDINALS[name]] < self.ordinal)
        if name == "to_ns" and (thing := _VERSIONS_OF.get(table.name)):
            other = table.alias()
            follows = (other.c[thing] == table.c[thing], other.c.ordinal.between(table.c.ordinal + 1, self.ordinal - 1))
            found.append(sa.exists().where(other.c.partition == table.c.partition, *follows).correlate(table))
        for step in _ENDS_WITH_ASK.get(table.name, ()) if name == "to_ns" else ():
            ask = tables.asks.alias()
            its = (ask.c.partition == table.c.partition, ask.c.allocation_id == table.c.allocation_id)
            found.append(sa.exists().where(*its, ask.c[step] < self.ordinal).correlate(table))
        return found


def cut_before(connection: sa.Connection, partition: str, allocation_id: int) -> Cut:
    """Just before this allocation was asked to end, and for a claim's first victim before the claim too."""
    victims, asks, kept = tables.preemptions.c, tables.asks.c, tables.reservations.c
    query = sa.select(victims.from_ns, victims.allocation_key, victims.preemptor_id)
    victim = connection.execute(query.where(victims.partition == partition, victims.allocation_id == allocation_id))
    if (row := victim.first()) is None:
        raise Refused(f"history has no preemption of the allocationID {allocation_id}", "unknown")
    own = (asks.partition == partition, asks.allocation_id == allocation_id)
    request = connection.execute(sa.select(asks.request_ordinal).where(*own)).scalar_one()
    claimants = _members(connection, partition, row.preemptor_id)
    query = sa.select(kept.ordinal).where(kept.partition == partition, kept.allocation_id.in_(claimants))
    claims = sorted(connection.scalars(query.where(kept.kind == "CLAIM", kept.ordinal + 0 < request)))[
        -len(claimants) :
    ]
    first = claims[0] if claims and claims[-1] == request - 1 else request
    return Cut(row.from_ns, first, allocation_id, row.allocation_key)


def _members(connection: sa.Connection, partition: str, allocation_id: int | None) -> list[int | None]:
    """The asks that claim room together with this one, itself included."""
    asks = tables.asks.c
    ours = sa.select(asks.job_id, asks.attempt, asks.allocation_id).where(asks.partition == partition)
    own = connection.execute(ours.where(asks.allocation_id == allocation_id, asks.gang_key.is_not(None))).first()
    if own is None:
        return [allocation_id]
    same = ours.where(asks.job_id == own.job_id, asks.attempt == own.attempt)
    return [member.allocation_id for member in connection.execute(same)]
