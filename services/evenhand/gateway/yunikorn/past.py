"""Events, and the counts of the last day, in YuniKorn's shapes."""

import uuid
from typing import Final, get_args

import sqlalchemy as sa

from evenhand.audit import Auditor, questions
from evenhand.gateway.yunikorn.cluster import Json
from evenhand.history import Database, tables
from evenhand.history.recorder import read_position
from evenhand.model.messages import ChangeType, EventRecord, EventType
from evenhand.model.quantities import SECOND

_MINUTE: Final = 60 * SECOND
_MINUTES_SHOWN: Final = 1440


def _numbered(first: int, names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


# The numbers of YuniKorn's scheduler interface. It has retired 205 and 301.
_TYPES: Final = _numbered(1, " ".join(get_args(EventType)))
_CHANGES: Final = _numbered(0, " ".join(get_args(ChangeType)))
DETAILS: Final = (
    _numbered(0, "DETAILS_NONE")
    | _numbered(100, "REQUEST_CANCEL REQUEST_ALLOC REQUEST_TIMEOUT")
    | _numbered(200, "APP_ALLOC APP_REQUEST APP_REJECT APP_NEW APP_ACCEPTED")
    | _numbered(206, "APP_RUNNING APP_COMPLETING APP_COMPLETED APP_FAILING APP_FAILED APP_RESUMING APP_EXPIRED")
    | _numbered(213, "APP_CANNOTRUN_QUEUE APP_RUNNABLE_QUEUE APP_CANNOTRUN_QUOTA APP_RUNNABLE_QUOTA")
    | _numbered(300, "NODE_DECOMISSION")
    | _numbered(302, "NODE_SCHEDULABLE NODE_ALLOC NODE_CAPACITY NODE_OCCUPIED NODE_RESERVATION")
    | _numbered(400, "QUEUE_CONFIG QUEUE_DYNAMIC QUEUE_TYPE QUEUE_MAX QUEUE_GUARANTEED QUEUE_APP QUEUE_ALLOC")
    | _numbered(407, "QUEUE_PREEMPTION")
    | _numbered(500, "ALLOC_CANCEL ALLOC_PREEMPT ALLOC_TIMEOUT ALLOC_REPLACED ALLOC_NODEREMOVED")
    | _numbered(600, "UG_USER_LIMIT UG_GROUP_LIMIT UG_APP_LINK UG_USER_RESOURCE UG_GROUP_RESOURCE")
)


def event(record: EventRecord) -> Json:
    """As protobuf's JSON does, it leaves out what is zero or empty."""
    amounts = {name: {"value": amount} if amount else {} for name, amount in record.resource.items_stored}
    fields = {
        "type": _TYPES[record.type],
        "objectID": record.object_id,
        "message": record.message,
        "timestampNano": record.timestamp_nano,
        "eventChangeType": _CHANGES[record.event_change_type],
        "eventChangeDetail": DETAILS[record.event_change_detail],
        "referenceID": record.reference_id,
    }
    resource = {"resources": amounts} if amounts else {}
    return {name: value for name, value in fields.items() if value} | {"resource": resource}


def instance(log_id: str) -> str:
    """YuniKorn's changes when its events begin anew. Here they do so only with another log."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, log_id))


def batch(database: Database, auditor: Auditor, name: str, start: int, count: int) -> Json:
    """An event's ID is its `sequence` less one."""
    with database.read() as connection:
        position = read_position(connection, name)
    count = min(count, position.event_sequence - start, questions.PAGE_ROWS_MAX)
    records = auditor.answer(questions.Events(after=start, limit=count)).rows if count > 0 else ()
    return {
        "InstanceUUID": instance(position.log_id),
        "LowestID": 0,
        "HighestID": max(0, position.event_sequence - 1),
        "EventRecords": list(map(event, records)),
    }


def counts(database: Database, auditor: Auditor, name: str, column: str, title: str) -> list[Json]:
    """A count of root's, once a minute up to now."""
    freshness, usage = auditor.answer(questions.Lag()), tables.queue_usage.c
    moments = range(freshness.as_of_nano, freshness.first_nano - 1, -_MINUTE)[:_MINUTES_SHOWN][::-1]
    latest = sa.select(usage[column]).where(
        usage.path == "root", usage.partition == name, usage.from_ns <= sa.bindparam("moment")
    )
    latest = latest.order_by(usage.from_ns.desc(), usage.ordinal.desc()).limit(1)
    with database.read() as connection:
        return [{"timestamp": at, title: str(connection.scalar(latest, {"moment": at}) or 0)} for at in moments]
