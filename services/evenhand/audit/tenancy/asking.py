"""A tenant's questions, and their answers."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from evenhand.audit.queries.names import with_known_names
from evenhand.audit.queries.scope import Scope
from evenhand.audit.queries.tree import is_beneath
from evenhand.audit.questions import Asked, Configurations, Question, Result
from evenhand.audit.tenancy import fields
from evenhand.audit.tenancy.redaction import Tenant, doubtful_events, leaves_of
from evenhand.history import tables


def answer(
    tenant: Tenant, scope: Scope, question: Question[Result], answerer: Callable[[Scope, Any], Result]
) -> Result:
    scope = dataclasses.replace(scope, subtree=tenant.scope)
    question = _confined(tenant, with_known_names(scope, question))
    whole = answerer(scope, question)
    events = own_events(tenant, scope.connection, scope.freshness.partition, set(doubtful_events(whole)))
    return tenant.redacted(whole, tenant.sees(getattr(question, "queue", None)), events)


def own_events(tenant: Tenant, connection: sa.Connection, partition: str, sequences: Collection[int]) -> set[int]:
    """Those of the sequences whose events history puts in the tenant's queues."""
    if not sequences:
        return set()
    events = tables.event_rows.c
    query = sa.select(events.sequence, events.queue).where(
        events.partition == partition, events.sequence.in_(sequences)
    )
    return {sequence for sequence, queue in connection.execute(query) if tenant.sees(queue)}


def _confined(tenant: Tenant, question: Asked) -> Asked:
    """A filter or a grouping by what is hidden would give it away, so it covers only the tenant's queues."""
    if isinstance(question, Configurations):
        raise tenant.refusal("read queues.yaml, which names the users of other queues")
    queue = getattr(question, "queue", None)
    if tenant.sees(queue) or not (private := _private_parameters(question)):
        return question
    if hasattr(question, "queue") and is_beneath(tenant.scope, queue or "root"):
        return replace(question, queue=tenant.scope)
    raise tenant.refusal(f"ask by {private[0]} about other queues")


def _private_parameters(question: Question[Any]) -> list[str]:
    kind = type(question)
    private = [
        field.name
        for field in msgspec.structs.fields(kind)
        if getattr(question, field.name) not in (None, ())
        and any(leaves_of(field.type))
        and fields.PUBLIC_PARAMETERS.isdisjoint((field.name, f"{kind.__name__}.{field.name}"))
    ]
    by = [part.strip() for part in getattr(question, "by", "queue").split(",")]
    return private + [part[:80] for part in by if part.partition(":")[0] not in fields.PUBLIC_DIMENSIONS]
