"""The scheduler on the real logs, in this process and as `evenhand scheduler`."""

import asyncio
import json
import os
import socket
from contextlib import asynccontextmanager, nullcontext, suppress

import pytest

from evenhand.bus import CommitFailed, open_bus
from evenhand.bus.kafka import writer as kafka_writer
from evenhand.journal import last_entry
from evenhand.journal.reader import find_last
from evenhand.model.errors import EvenhandError
from evenhand.model.topics import DECISIONS, JOURNAL, REPLIES, WORKLOAD, topic_of
from evenhand.scheduler import Scheduler, Settings
from evenhand.scheduler.snapshotter import take_in_child
from evenhand.wire import avro
from tests.scheduler.world import QUEUES, app, ask, command, node, recovered
from tests.support.logs import read_values, stored_values
from tests.support.processes import evenhand
from tests.support.waiting import eventually


@asynccontextmanager
async def leading(bus, **settings):
    scheduler = Scheduler(bus, ["default"], Settings(config_text=QUEUES, **settings))
    async with asyncio.TaskGroup() as group:
        task = group.create_task(scheduler.run())
        await eventually(lambda: scheduler.statuses["default"].batches)
        yield scheduler.statuses["default"]
        task.cancel()


async def send(log, *commands):
    for one in commands:
        await log.append(topic_of(one), [avro.encode(one)])


async def published(log, topic, count):
    async with await log.reader({topic: 0}) as reader:
        return [avro.decode_message(value) for value in await read_values(reader, count)]


async def test_a_standby_process_takes_over_on_sigterm(bus_url, spawn, tmp_path):
    (queues := tmp_path / "queues.yaml").write_text(QUEUES)
    first = spawn("scheduler", "--bus", bus_url, "--queues", queues)
    await eventually(lambda: "leading as" in first.output)
    second = spawn("scheduler", "--bus", bus_url)
    async with open_bus(bus_url) as bus:
        log = bus.log("default")
        await send(log, node(), app(), ask("x"))
        await published(log, DECISIONS, 1)
        await eventually(lambda: "standing by" in second.output)
        assert "leading as" not in second.output
        assert first.stop() == 0
        await send(log, ask("y"))
        decisions = await published(log, DECISIONS, 2)
    assert [(one.sequence, one.allocation_key, one.queue) for one in decisions] == [
        (1, "x", "root.a"),
        (2, "y", "root.a"),
    ]
    assert second.stop() == 0
    assert "Traceback" not in first.output + second.output


async def test_two_processes_share_two_partitions(kafka_url, spawn):
    first = spawn("scheduler", "--bus", kafka_url, "--partition", "cpu", "--partition", "gpu")
    await eventually(lambda: first.output.count("leading as") == 2)
    second = spawn("scheduler", "--bus", kafka_url, "--partition", "cpu,gpu")
    async with open_bus(kafka_url) as bus:

        async def leaders():
            entries = [await last_entry(bus.log(partition)) for partition in ("cpu", "gpu")]
            return {entry and int(entry.leader.rpartition(":")[2].partition("/")[0]) for entry in entries}

        async def shared():
            return await leaders() == {first.pid, second.pid}

        await eventually(shared)
        for partition in ("cpu", "gpu"):
            await send(bus.log(partition), node(partition), app("a", "default"), ask("x"))
            (allocation,) = await published(bus.log(partition), DECISIONS, 1)
            assert (allocation.partition, allocation.node_id) == (partition, partition)


def test_a_broker_that_cannot_be_reached_at_the_start_is_one_line():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = evenhand("scheduler", "--bus", f"kafka://127.0.0.1:{closed.getsockname()[1]}?timeout=1")
    assert result.returncode == 1
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1


def test_a_configuration_without_the_partition_is_one_line(sqlite_url, tmp_path):
    (queues := tmp_path / "queues.yaml").write_text(QUEUES)
    result = evenhand("scheduler", "--bus", sqlite_url, "--queues", queues, "--partition", "gpu")
    assert result.returncode == 1
    assert "gpu" in result.stderr and result.stderr.count("\n") == 1


async def test_a_child_process_takes_a_snapshot_or_says_why_not(bus_url):
    async with open_bus(bus_url) as bus:
        with pytest.raises(EvenhandError, match=r"snapshots|no log at"):
            await take_in_child(bus_url, "default")
        settings = {"snapshot_facts_min": 1, "take_snapshot": lambda partition: take_in_child(bus_url, partition)}
        async with leading(bus, **settings) as status:
            await eventually(lambda: status.snapshots)
        replica = await recovered(bus.log("default"))
    assert replica.snapshot_offset is not None
    assert json.loads(replica.state.config_text) == json.loads(QUEUES)


async def test_the_producer_is_replaced_before_its_sequence_numbers_wrap(kafka_url, monkeypatch):
    async with open_bus(kafka_url) as bus, leading(bus) as status:
        log = bus.log("default")
        monkeypatch.setattr(kafka_writer, "_RECORDS_MAX", 30)
        await send(log, node(), app())
        for count in range(1, 9):
            await send(log, ask(f"k{count}"))
            decisions = await published(log, DECISIONS, count)
    assert [one.allocation_key for one in decisions] == [f"k{count}" for count in range(1, 9)]
    assert status.takeovers > 1


async def test_removing_an_application_with_200_000_asks_commits_whole_in_one_term(kafka_url):
    count = 200_000
    async with open_bus(kafka_url) as bus, leading(bus, snapshot_facts_min=10 * count) as status:
        log, removals = bus.log("default"), []
        await send(log, app())
        template = avro.encode(ask("@@@@@@"))
        await log.append(WORKLOAD, [template.replace(b"@@@@@@", b"%06d" % number) for number in range(count)])
        await eventually(lambda: status.commands == count + 1, 200)
        status.observers.append(lambda outcome, _: removals.append(outcome.sequences.decisions))
        await send(log, command("RemoveApplication", applicationID="a", commandID="remove"))
        await eventually(lambda: removals, 200)
        assert (await published(log, REPLIES, 1))[0].accepted
        last = await eventually(lambda: find_last(log, DECISIONS, lambda stored: avro.decode_message(stored.value)))
    assert (removals[0], last.sequence, status.takeovers) == (count, count, 1)


@pytest.mark.parametrize("waits_for_sends", [True, False])
async def test_a_partial_commit_is_caught_when_the_wait_for_sends_is_removed(kafka_url, monkeypatch, waits_for_sends):
    async def send_without_waiting(producer, name, values):
        batch = producer.client.create_batch()
        batch.append(key=None, value=values[0], timestamp=None)
        sent = await producer.client.send_batch(batch, name, partition=0)
        sent.add_done_callback(lambda done: done.cancelled() or done.exception())
        return [0]

    monkeypatch.setattr(kafka_writer, "check_sizes", lambda values: None)  # So that the broker refuses the entry.
    if not waits_for_sends:
        monkeypatch.setattr(kafka_writer._Producer, "send", send_without_waiting)
    async with open_bus(kafka_url) as bus:
        log = bus.log("default")
        await log.prepare()
        async with await log.writer() as writer:
            with suppress(CommitFailed):
                await writer.commit({JOURNAL: [os.urandom(3_000_000)], DECISIONS: [b"decision"]})
        async with await log.writer() as successor:
            ends = await successor.commit({JOURNAL: [b"next"], DECISIONS: [b"next"]})
        entries, decisions = [await stored_values(log, topic, ends[topic]) for topic in (JOURNAL, DECISIONS)]
    with nullcontext() if waits_for_sends else pytest.raises(AssertionError, match="published in part"):
        assert len(entries) == len(decisions), "a batch was published in part"
