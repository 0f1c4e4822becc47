"""Commands in a schema registry's framing, while the registry comes and goes."""

import asyncio
import random

import pytest

from evenhand.bus import BusError, open_bus
from evenhand.client import Client
from evenhand.journal import last_entry
from evenhand.model.topics import DECISIONS, NODES, REPLIES, WORKLOAD
from evenhand.operations import status as operations
from evenhand.scheduler import checks, intake
from evenhand.wire import avro
from evenhand.wire.registry import Registry
from evenhand.wire.schemas import written
from tests.scheduler.test_service import leading, published, send
from tests.scheduler.world import app, ask, command, node
from tests.support.logs import stored_values
from tests.support.registry import FakeRegistry, framed
from tests.support.waiting import TIMEOUT, eventually


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(intake, "_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(intake, "_LOOK_SECONDS", 0.02)
    with FakeRegistry() as server:
        yield server


@pytest.fixture
async def registry(server):
    async with Registry(server.url) as registry:
        yield registry


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(intake, "_PATIENCE_SECONDS", 0.02)


def in_framing(server, kind, **fields):
    """Each has a schema ID of its own, which no scheduler has seen."""
    schema = written("commands", kind).source
    return framed(server.add(schema), schema, fields)


def submission(server, name):
    return in_framing(server, "SubmitApplication", commandID=name, applicationID=name, user="ada", queue="root.a")


def plain(name):
    return avro.encode(command("SubmitApplication", commandID=name, applicationID=name, user="ada", queue="root.a"))


async def answered(log, count):
    return [reply.command_id for reply in await published(log, REPLIES, count)]


async def test_commands_wait_for_the_registry_through_a_takeover_and_others_go_on(bus_url, server, registry, impatient):
    server.away = 503
    async with open_bus(bus_url) as bus:
        log = bus.log("default")
        async with leading(bus, registry=registry) as status:
            await log.append(WORKLOAD, [plain("p1"), submission(server, "f1"), plain("p2"), submission(server, "f2")])
            assert await answered(log, 2) == ["p1", "p2"]
            [problem] = await eventually(lambda: operations._deferred(log))
            assert "commands.workload from offset 1" in problem and await status.lag() == 3
        async with leading(bus, registry=registry):
            await log.append(WORKLOAD, [submission(server, "f3"), plain("p3")])
            assert await answered(log, 3) == ["p1", "p2", "p3"]
            server.away = None
            await answered(log, 6)
            await log.append(WORKLOAD, [plain("p4")])
            assert await answered(log, 7) == ["p1", "p2", "p3", "f1", "f2", "f3", "p4"]
            assert not await operations._deferred(log)


@pytest.mark.parametrize("bound", [{"commands_max": 3}, {"work_max": 1}, {"work_max": 200}], ids=str)
async def test_each_framing_keeps_its_order_and_nothing_comes_twice(sqlite_url, server, registry, impatient, bound):
    rng, sent = random.Random(7), []
    async with open_bus(sqlite_url) as bus:
        log = bus.log("default")
        for _ in range(5):
            async with leading(bus, registry=registry, **bound):
                for _ in range(4):
                    server.away = rng.choice([None, 401, 404, 500])
                    names = [f"{rng.choice('fp')}{len(sent) + number}" for number in range(5)] + [f"p-{len(sent)}"]
                    await log.append(WORKLOAD, [submission(server, x) if x[0] == "f" else plain(x) for x in names])
                    sent += names

                    async def last_is_answered(last=names[-1]):
                        return any(last.encode() in value for value in await stored_values(log, REPLIES))

                    await eventually(last_is_answered)
        server.away = None
        async with leading(bus, registry=registry):
            replies = await published(log, REPLIES, len(sent))
    for framing in "fp":
        assert [one.command_id for one in replies if one.command_id[0] == framing] == [
            x for x in sent if x[0] == framing
        ]
    assert all(reply.accepted for reply in replies)


async def test_no_lease_expires_for_heartbeats_that_wait_for_the_registry(sqlite_url, server, registry, impatient):
    server.away = 503
    async with open_bus(sqlite_url) as bus, leading(bus, registry=registry), Client(sqlite_url) as client:
        log = bus.log("default")
        await log.append(NODES, [in_framing(server, "Heartbeat", nodeID="n")])
        await client.send({"kind": "RegisterNode", "nodeID": "n", "capacity": {"vcore": 1}, "lease": 1})
        await client.send(
            {
                "kind": "SubmitApplication",
                "applicationID": "timer",
                "user": "ada",
                "queue": "root.a",
                "completingTimeout": 2.5,
            },
            {"kind": "Ask", "applicationID": "timer", "allocationKey": "k", "resource": {"gpu": 1}},
            {"kind": "Release", "applicationID": "timer", "allocationKey": "k"},
        )
        async with asyncio.timeout(TIMEOUT):
            async for _, event in client.follow("events", 0):
                assert event.event_change_detail not in ("NODE_SCHEDULABLE", "NODE_DECOMISSION")
                if event.event_change_detail == "APP_COMPLETED":
                    break


async def test_what_the_registry_lacks_or_is_not_avro_is_rejected_and_holds_nothing_up(sqlite_url, server, registry):
    proto = server.add("message Ask {}", schemaType="PROTOBUF")
    server.add(written("commands", "Ask").source, "ask")
    union = server.add(["evenhand.commands.Ask"], references=[{"name": "x", "subject": "ask", "version": 1}])
    through_union = b"\0" + union.to_bytes(4) + b"\0" + avro.encode(ask("x"))[10:]
    async with open_bus(sqlite_url) as bus, leading(bus, registry=registry):
        log = bus.log("default")
        await send(log, node(), app())
        await log.append(WORKLOAD, [b"\0\0\0\0\x63body", b"\0" + proto.to_bytes(4), through_union])
        assert (await published(log, DECISIONS, 1))[0].allocation_key == "x"
        assert [reply.reason for reply in await published(log, REPLIES, 2)] == [
            "the schema registry does not have schema 99",
            "schema 1 of the registry is not an Avro schema",
        ]


async def test_waiting_commands_that_expire_are_not_lost_in_silence(sqlite_url, server, registry, impatient):
    server.away = 503
    async with open_bus(sqlite_url) as bus:
        log = bus.log("default")
        async with leading(bus, registry=registry):
            await log.append(WORKLOAD, [submission(server, "f"), plain("p")])
            await answered(log, 1)
        await log.trim(WORKLOAD, 2)
        with pytest.raises(BusError, match="Commands were lost"):
            await checks.command_offsets(log, (await last_entry(log)).offsets, skip_lost=False)
