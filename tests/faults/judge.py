"""Whether a run kept the promises, by its topics and tables once all is quiet."""

import asyncio
from collections import Counter, defaultdict

import sqlalchemy as sa
from msgspec.structs import astuple

from evenhand.history import tables
from evenhand.model.messages import Allocation, EventRecord, Release, Reply
from evenhand.model.topics import COMMAND_TOPICS, DECISIONS, EVENTS, REPLIES
from evenhand.wire import read_command
from tests.support.invariants import only, violations
from tests.support.processes import evenhand
from tests.support.streams import published, stored

_EVENT_COLUMNS = "sequence time_ns type object_id reference_id change_type change_detail message resource"


async def judge(services):
    """Returns the commands in the log and the messages, having asserted all that holds of any run."""
    log = services.log

    async def all_answered():
        sent = [read_command(record.value) for record in await stored(log, *COMMAND_TOPICS)]
        return len(await stored(log, REPLIES)) >= len(sent) and sent

    sent = await services.until(all_answered)
    messages = await published(log, DECISIONS, EVENTS, REPLIES)
    await services.history_caught_up()
    with services.database.read() as connection:
        faults = [*violations(sent, messages), *reply_faults(sent, messages), *table_faults(connection, messages)]
    assert not faults, "\n".join(faults[:20])
    verified = await asyncio.to_thread(evenhand, "verify", env=services.env, timeout=600)
    assert verified.returncode == 0, verified.stdout + verified.stderr
    return sent, messages


def reply_faults(sent, messages):
    """Each record of a command gets one Reply, and a repeat gets the same as the first."""
    records, answers = Counter(command.command_id for command in sent), defaultdict(list)
    for reply in only(Reply, messages):
        answers[reply.command_id].append((reply.accepted, reply.reason, reply.allocation_id))
    for command_id in records.keys() | answers.keys():
        if len(answers[command_id]) != records[command_id] or len(set(answers[command_id])) != 1:
            yield f"{command_id} is in the log {records[command_id]} times, and was answered {answers[command_id]}"


def table_faults(connection, messages):
    releases = only(Release, messages)
    expected = {
        (tables.events, _EVENT_COLUMNS): [astuple(event)[1:] for event in only(EventRecord, messages)],
        (tables.asks, "allocation_id allocated_ns node_id"): [
            *((one.allocation_id, one.timestamp_nano, one.node_id) for one in only(Allocation, messages)),
            *((never_ran.allocation_id, None, None) for never_ran in releases if never_ran.node_id is None),
        ],
        (tables.asks, "allocation_key to_ns termination_type"): [
            (done.allocation_key, done.timestamp_nano, done.termination_type)
            for done in releases
            if done.phase == "DONE"
        ],
        (tables.preemptions, "allocation_id from_ns preemptor_key"): [
            (request.allocation_id, request.timestamp_nano, request.preemptor and request.preemptor.allocation_key)
            for request in releases
            if request.phase == "REQUESTED" and request.termination_type == "PREEMPTED_BY_SCHEDULER"
        ],
    }
    for (table, columns), rows in expected.items():
        due = Counter(rows)
        found = Counter(map(tuple, connection.execute(sa.select(*(table.c[name] for name in columns.split())))))
        yield from (f"{table.name} lacks {row}" for row in due - found)
        yield from (f"{table.name} has {row}, which no message calls for" for row in found - due)
