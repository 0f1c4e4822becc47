"""A gang as one job. History has a row for each member in each attempt."""

from collections.abc import Sequence
from typing import Final

import sqlalchemy as sa
from msgspec.structs import replace

from evenhand.audit.answers import AskRow
from evenhand.audit.queries.amounts import Total
from evenhand.audit.queries.scope import Condition, Scope
from evenhand.history import tables

_ASKS: Final = tables.asks


def exists(scope: Scope, gang_key: str) -> bool:
    gangs = tables.gangs
    return bool(scope.connection.scalar(sa.select(sa.exists().where(scope.own(gangs), gangs.c.gang_key == gang_key))))


def is_member(scope: Scope, gang_key: str) -> Condition:
    """Whether an ask belongs to a gang with this key."""
    gangs = tables.gangs
    return _ASKS.c.job_id.in_(sa.select(gangs.c.job_id).where(scope.own(gangs), gangs.c.gang_key == gang_key))


def has_key(scope: Scope, key: str) -> Condition:
    """Whether an ask or its gang has this key. As a union, each side can use its index."""
    ids = sa.select(_ASKS.c.allocation_id).where(scope.own(_ASKS)).correlate(None)
    return _ASKS.c.allocation_id.in_(
        ids.where(_ASKS.c.allocation_key == key).union_all(ids.where(is_member(scope, key)))
    )


def as_one(lead: AskRow, lives: Sequence[AskRow]) -> AskRow:
    """The attempt that `lead` belongs to, in its state. `lives` are those of the gang's members, oldest first."""
    # While a gang is being requeued, some members are still in the attempt before.
    latest = {member.rank: member for member in lives if member.attempt <= lead.attempt}
    members = [member for _, member in sorted(latest.items()) if member.attempt == lead.attempt]
    total = Total()
    for member in latest.values():
        total.add(member.resource)
    ended = [member.ended_nano for member in members if member.ended_nano is not None]
    # The first to be asked to end, or to lose its node, says more than one that had finished.
    telling = min(members, key=lambda member: (member.termination_type == "STOPPED_BY_RM", not member.requeued))
    return replace(
        lead,
        allocation_key=lead.gang_key,
        allocation_id=members[0].allocation_id,
        resource=total.resource(),
        tags={name: value for name, value in lead.tags.items() if all(m.tags.get(name) == value for m in members)},
        node_selector={
            name: values
            for name, values in lead.node_selector.items()
            if all(member.node_selector.get(name) == values for member in members)
        },
        node_id=members[0].node_id,
        asked_nano=min(member.asked_nano for member in members),
        ended_nano=max(ended) if lead.state == "ENDED" else None,
        termination_type=telling.termination_type if lead.state == "ENDED" else lead.termination_type,
        requeued=lead.state == "ENDED" and any(member.requeued for member in members),
        devices={},
        rank=None,
        members=len(latest),
        node_ids=tuple(member.node_id for member in members if member.node_id is not None),
    )


def lost_with_victims(scope: Scope, *where: Condition) -> sa.Subquery:
    """The members that had ended, or been asked to, when their gang was preempted. Their work is lost too.

    `where` is about `preemptions`. Each row has the `ordinal` of the first of its gang's victims that meets it.
    """
    victims, member = tables.preemptions, _ASKS.alias()
    its = scope.own(member) & (member.c.allocation_id == victims.c.allocation_id + 0)
    first = sa.select(member.c.job_id, member.c.attempt, sa.func.min(victims.c.ordinal).label("ordinal"))
    first = first.join_from(victims, member, its).where(scope.own(victims), member.c.gang_key.is_not(None), *where)
    gangs = first.group_by(member.c.job_id, member.c.attempt).subquery()
    stopped = sa.func.coalesce(_ASKS.c.requested_ns, _ASKS.c.to_ns).label("stopped_ns")
    query = sa.select(gangs.c.ordinal, *_ASKS.c["allocation_id", "resource", "allocated_ns"], stopped)
    same = (scope.own(_ASKS), _ASKS.c.job_id == gangs.c.job_id, _ASKS.c.attempt == gangs.c.attempt)
    return query.where(*same, _ASKS.c.termination_type != "PREEMPTED_BY_SCHEDULER").subquery()
