"""The scheduler on the real logs, in this process and as `evenhand scheduler`."""

import asyncio
import json
import os
import socket
import threading
import time
from contextlib import asynccontextmanager, nullcontext, suppress

import pytest

from evenhand.bus import BusError, CommitFailed, open_bus
from evenhand.bus.kafka import writer as kafka_writer
from evenhand.bus.kafka.membership import KafkaMembership
from evenhand.bus.kafka.offsets import fetch_offset
from evenhand.bus.kafka.producer import Producer
from evenhand.engine import Engine
from evenhand.journal import last_entry
from evenhand.model import limits
from evenhand.model.errors import EvenhandError
from evenhand.model.quantities import SECOND
from evenhand.model.topics import DECISIONS, JOURNAL, NODES, REPLIES, WORKLOAD, topic_of
from evenhand.scheduler import Scheduler, Settings
from evenhand.scheduler.snapshotter import take_in_child
from evenhand.wire import avro
from tests.scheduler.world import QUEUES, app, ask, command, node, recovered, release
from tests.support.logs import read_values, stored_values
from tests.support.processes import evenhand
from tests.support.waiting import TIMEOUT, eventually


@asynccontextmanager
async def leading(bus, **settings):
    scheduler = Scheduler(bus, ["default"], Settings(**{"config_text": QUEUES} | settings))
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


async def test_the_writer_goes_on_when_its_sequence_numbers_wrap(kafka_url, monkeypatch):
    async def start_near_the_end(producer):
        await start(producer)
        producer._sequences.default_factory = lambda: 2**31 - 3

    start = Producer.start
    monkeypatch.setattr(Producer, "start", start_near_the_end)
    async with open_bus(kafka_url) as bus, leading(bus) as status:
        log = bus.log("default")
        await send(log, node(), app())
        for count in range(1, 9):
            await send(log, ask(f"k{count}"))
            decisions = await published(log, DECISIONS, count)
    assert [one.allocation_key for one in decisions] == [f"k{count}" for count in range(1, 9)]
    assert status.takeovers == 1


async def test_removing_a_large_application_is_one_commit_of_many_requests(kafka_url):
    count = 20_000
    async with open_bus(kafka_url) as bus, leading(bus, snapshot_facts_min=10 * count):
        log, removal = bus.log("default"), command("RemoveApplication", applicationID="a", commandID="remove")
        template = avro.encode(ask("@@@@@@"))
        asks = [template.replace(b"@@@@@@", b"%06d" % number) for number in range(count)]
        await log.append(WORKLOAD, [avro.encode(app()), *asks, avro.encode(removal)])
        assert (await published(log, REPLIES, 1))[0].accepted
        releases = await published(log, DECISIONS, count)
        assert sum(map(len, map(avro.encode, releases))) > limits.RECORD_BYTES_MAX
    assert [one.sequence for one in releases] == list(range(1, count + 1))
    assert len({one.timestamp_nano for one in releases}) == 1


async def test_a_step_that_takes_long_does_not_hold_up_the_heartbeats_of_the_group(kafka_url, monkeypatch):
    beats = threading.Semaphore(0)

    async def counted_heartbeat(membership):
        await heartbeat(membership)
        beats.release()

    def step_through_three_heartbeats(*arguments):
        while beats.acquire(blocking=False):
            pass
        waited.append(all(beats.acquire(timeout=TIMEOUT) for _ in range(3)))
        return step(*arguments)

    heartbeat, step, waited = KafkaMembership._heartbeat, Engine.step, []
    monkeypatch.setattr(KafkaMembership, "_heartbeat", counted_heartbeat)
    monkeypatch.setattr(Engine, "step", step_through_three_heartbeats)
    async with open_bus(kafka_url) as bus, leading(bus):
        assert waited[0]


async def test_kafkas_tools_see_how_far_commands_and_heartbeats_are_served(kafka_url):
    async with open_bus(kafka_url) as bus, leading(bus):
        log, group = bus.log("default"), bus.settings.lag_group("default", "scheduler")

        async def shown_as(*expected):
            offsets = [await fetch_offset(bus.cluster, group, log.name(topic)) for topic in (NODES, WORKLOAD)]
            return offsets == [(offset, "") for offset in expected]

        await send(log, node(lease=600), app(), ask("x"))
        await eventually(lambda: bus.cluster.retry("read offsets", lambda: shown_as(1, 2)))
        await send(log, command("Heartbeat", nodeID="n"))
        await eventually(lambda: shown_as(2, 2))


async def test_a_successor_reads_its_commands_before_it_preempts(bus_url):
    """The ask would be past its delay when the successor starts, but it was withdrawn meanwhile."""
    patient = QUEUES.replace('"1s"', '"1h"')
    async with open_bus(bus_url) as bus:
        log = bus.log("default")
        async with leading(bus, config_text=patient) as status:
            await send(log, node(), app("a"), app("b"), ask("x", vcore=4), ask("y", vcore=4))
            await published(log, DECISIONS, 2)
            await send(log, ask("withdrawn", "b", 4, priority=1), ask("kept", "b", 4))
            await eventually(lambda: status.commands == 7)
        filler = [avro.encode(ask("x", vcore=4))] * 30
        await log.append(WORKLOAD, [*filler, avro.encode(release("withdrawn", "b"))])
        async with leading(bus, wall_clock=lambda: time.time_ns() + 3_601 * SECOND, commands_max=10):
            *_, withdrawal, request = await published(log, DECISIONS, 4)
    assert (withdrawal.allocation_key, withdrawal.phase) == ("withdrawn", "DONE")
    assert request.preemptor.allocation_key == "kept"


@pytest.mark.parametrize("waits_for_sends", [True, False])
async def test_a_partial_commit_is_caught_when_the_wait_for_sends_is_removed(kafka_url, monkeypatch, waits_for_sends):
    async def send_heedless_of_failure(producer, records):
        for name, values in records.items():
            with suppress(BusError):
                await send_all(producer, {name: values})
        return {name: [0] for name in records}

    send_all = Producer.send
    monkeypatch.setattr(kafka_writer, "check_sizes", lambda values: None)  # So that the broker refuses the entry.
    if not waits_for_sends:
        monkeypatch.setattr(Producer, "send", send_heedless_of_failure)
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
