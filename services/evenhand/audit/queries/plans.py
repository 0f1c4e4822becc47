"""The plans that held at a moment."""

from typing import Final

import sqlalchemy as sa

from evenhand.audit.answers import Plan
from evenhand.audit.queries.scope import Scope
from evenhand.history import tables

_PLANS: Final = tables.plans


def held(scope: Scope) -> dict[int, Plan]:
    """By the ID of their job, the most senior first."""
    ask = tables.asks.c
    job = sa.func.coalesce(ask.job_id, ask.allocation_id), sa.func.coalesce(ask.gang_key, ask.allocation_key), ask.queue
    query = sa.select(*job, *_PLANS.c["since_ns", "starts_ns", "nodes"])
    query = query.join_from(_PLANS, tables.asks, ask.allocation_id == _PLANS.c.allocation_id + 0)
    query = query.where(scope.held(_PLANS), scope.own(tables.asks)).order_by(_PLANS.c.seniority, _PLANS.c.ordinal + 0)
    return {job_id: Plan(*fields) for job_id, *fields in scope.connection.execute(query)}
