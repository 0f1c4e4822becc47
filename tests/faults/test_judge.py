"""The judge must catch what it is there for."""

import random
from functools import cache

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from evenhand.history import Database, tables
from evenhand.history.migrate import migrate
from evenhand.model.commands import DrainNode, UpdateAsk
from evenhand.model.messages import Allocation, EventRecord, Release, Reply
from evenhand.model.quantities import SECOND
from evenhand.simulation import simulate
from evenhand.wire.script import ScriptLine
from tests.faults.judge import reply_faults, table_faults
from tests.faults.load import SET_UP, new_ask
from tests.history.support import fill
from tests.scheduler.test_order import Leaders, play
from tests.support.invariants import only, violations

_ASKS = [new_ask("borrower" if number < 30 else "owner", number, random.Random(number)) for number in range(34)]
SENT = [replace(command, command_id=str(number)) for number, command in enumerate([*SET_UP, *_ASKS])]


@pytest.fixture(scope="module")
def outcomes():
    lines = [ScriptLine(1, SECOND * (command in SENT[-4:]), 10 * SECOND, command) for command in SENT]
    return list(simulate([replace(line, run_for=None) for line in lines[: len(SET_UP)]] + lines[len(SET_UP) :]))


@pytest.fixture
def messages(outcomes):
    return [message for outcome in outcomes for message in outcome.messages]


def faults(messages):
    return [*violations(SENT, messages), *reply_faults(SENT, messages)]


def renumbered(messages):
    """Without the gap in `sequence` that would give a fault away."""
    topics = (Allocation | Release, EventRecord, Reply)
    return [replace(message, sequence=n) for kind in topics for n, message in enumerate(only(kind, messages), 1)]


def test_a_sound_run_passes(messages):
    assert any(release.preemptor for release in only(Release, messages))
    assert faults(messages) == faults(renumbered(messages)) == []


@pytest.mark.parametrize("kind", [Allocation, Release, EventRecord, Reply])
@pytest.mark.parametrize("copies", [0, 2], ids=["lost", "repeated"])
def test_a_lost_or_repeated_message_is_caught(messages, kind, copies):
    candidates = [m for m in only(kind, messages) if getattr(m, "event_change_detail", "NODE_ALLOC") == "NODE_ALLOC"]
    place = messages.index(candidates[3])
    messages[place : place + 1] = [messages[place]] * copies
    assert any("sequence" in fault for fault in faults(messages))
    assert faults(renumbered(messages))


def test_an_overfull_node_is_caught(messages):
    crowded = [replace(message, node_id="node-0") if type(message) is Allocation else message for message in messages]
    assert any("overfills node node-0" in fault for fault in faults(crowded))


@pytest.mark.parametrize("table", [tables.events, tables.asks, tables.preemptions], ids=lambda table: table.name)
def test_a_missing_row_is_caught(outcomes, messages, table):
    with Database("sqlite:///:memory:") as database:
        migrate(database)
        fill(database, outcomes)
        with database.write() as connection:
            assert list(table_faults(connection, messages)) == []
            victim = connection.scalar(sa.select(tables.preemptions.c.allocation_id))
            stored = tables.event_rows if table is tables.events else table
            connection.execute(stored.delete().where(stored.c.allocation_id == victim))
            assert any(fault.startswith(f"{table.name} lacks") for fault in table_faults(connection, messages))


@cache
def run_of_jobs():
    return play(1, Leaders())


def _is_member(message):
    return isinstance(message, Allocation) and message.gang is not None


@pytest.mark.parametrize(
    ("applies", "change", "fault"),
    [
        (_is_member, lambda one: {"timestamp_nano": one.timestamp_nano + one.gang.rank}, "of the gang start"),
        (_is_member, lambda one: {"gang": replace(one.gang, rank=0)}, "the wrong places"),
        (_is_member, lambda _: {"node_id": "node-0"}, "share a node"),
        (Allocation, lambda _: {"node_id": "node-3"}, "does not tolerate"),
        (Allocation, lambda _: {"devices": {"gpu-milli": (0,)}}, "overfills a device"),
        (Allocation, lambda _: {"attempt": 1}, "runs as attempt 1"),
        (Allocation, lambda _: {"ends_by_nano": None}, "does not end by its time limit"),
        (Release, lambda _: {"requeued": False}, "with a requeue left"),
        (Release, lambda _: {"termination_type": "TIMEOUT"}, "times out before its limit"),
        (Release, lambda _: {"exit_code": 1}, "of its gang is not asked to stop"),
        (Release, lambda _: {"exit_code": 1}, "has not succeeded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_rule_of_jobs_is_caught(applies, change, fault):
    sent, messages = run_of_jobs()
    chosen = [isinstance(one, applies) if isinstance(applies, type) else applies(one) for one in messages]
    spoiled = [
        replace(one, **change(one)) if is_chosen else one for one, is_chosen in zip(messages, chosen, strict=True)
    ]
    assert any(fault in line for line in violations(sent, spoiled))


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [(UpdateAsk, {"held": True}, "while it is held"), (DrainNode, {"drained": True}, "which is drained")],
)
def test_work_that_starts_against_an_order_is_caught(kind, change, fault):
    sent, messages = run_of_jobs()
    ordered = [replace(command, **change) if isinstance(command, kind) else command for command in sent]
    assert any(fault in line for line in violations(ordered, messages))
