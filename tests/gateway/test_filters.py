"""Filtered streams give all that is wanted, account for the rest, and sleep through it."""

import asyncio
import json
import random
from contextlib import AsyncExitStack, aclosing

import pytest

from evenhand.bus import open_bus
from evenhand.bus.discovery import Gateway
from evenhand.client import Client, Gap
from evenhand.client.connection import Connection
from evenhand.client.http import HttpTransport
from evenhand.gateway import batches, serving, tail
from evenhand.local.stack import prepare, services
from evenhand.model.messages import NodeState
from evenhand.model.selection import Selection, Skipped
from evenhand.model.topics import DECISIONS, EVENTS
from evenhand.operations.server import Address
from evenhand.wire import avro
from tests.gateway.support import API, QUEUES, app, ask, bearer, events_in, node
from tests.support.waiting import TIMEOUT


def only(**names):
    return Selection(**{kind: frozenset(some) for kind, some in names.items()})


async def read(url, selection, last, topic=DECISIONS, position=0):
    """All that the stream gives until `last` says so."""
    connection, seen = Connection(HttpTransport(Gateway(url, None), "default"), TIMEOUT), []
    try:
        async with asyncio.timeout(TIMEOUT), aclosing(connection.read(topic, position, selection=selection)) as stream:
            async for batch in stream:
                seen += [message for _, message in batch]
                if any(map(last, seen[-len(batch) :])):
                    return seen
    finally:
        await connection.transport.close()


async def test_under_load_each_stream_gets_exactly_its_own(stack_on_each_log, monkeypatch):
    monkeypatch.setattr(tail, "KEPT_BYTES_MAX", 5_000)  # So that late readers begin by themselves, and then join.
    rng, names = random.Random(1), [f"n{number}" for number in range(6)]
    selections = [only(nodes=[name, "last"]) for name in names] + [only(applications=["b"], nodes=["last"]), None]

    def is_last(message):
        return getattr(message, "node_id", None) == "last"

    async with services(stack_on_each_log, QUEUES, port=0) as url, Client(url=url) as client:
        await client.send(*(node(name, x=1000) for name in names), app("a"), app("b"))
        readers = []
        for wave, selection in enumerate(selections[::-1]):
            readers.insert(0, asyncio.create_task(read(url, selection, is_last)))
            asks = [ask(rng.choice("ab"), f"k{wave}-{n}", {"x": 1}, requiredNode=rng.choice(names)) for n in range(30)]
            await client.send(*asks)
        await client.send({"kind": "SyncNode", "nodeID": "last"})
        *filtered, whole = await asyncio.gather(*readers)
    assert len(whole) == 241
    for selection, seen in zip(selections, filtered, strict=False):
        own = [message for message in seen if not isinstance(message, Skipped)]
        named = selection.nodes | selection.applications
        assert own == [m for m in whole if {m.node_id, getattr(m, "application_id", None)} & named]
        assert 20 < len(own) < 160
        assert sum(run.sequence - run.first + 1 for run in seen if isinstance(run, Skipped)) == len(whole) - len(own)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("batched", [False, True])
async def test_a_gap_among_others_messages_is_noticed(stack, live, batched):
    def state(sequence, name):
        return avro.encode(NodeState("default", sequence, 0, name, True, ()))

    await prepare(stack, ["default"])
    async with serving(stack.bus_url, stack.db_url, ["default"], Address()) as url, open_bus(stack.bus_url) as bus:
        log, asleep = bus.log("default"), asyncio.Event()
        await log.append(DECISIONS, [state(1, "mine")])

        def last(message):
            asleep.set()
            return message.sequence == 6

        reading = read(url, only(nodes=["mine"]), last)
        if live:
            reading = asyncio.create_task(reading)
            await asleep.wait()
        records = [state(2, "other"), state(4, "other"), state(5, "other"), state(6, "mine")]
        for some in [records] if batched else [[record] for record in records]:
            await log.append(DECISIONS, some)
            await read(url, None, lambda _: True, position=(await log.ends([DECISIONS]))[DECISIONS] - 1)
        with pytest.raises(Gap, match="message 4 follows message 2"):
            await reading


async def test_idle_streams_do_no_work_for_others_messages(http, monkeypatch):
    looked, select = [], batches.Batch.select
    monkeypatch.setattr(batches.Batch, "select", lambda *given: looked.append(given[2]) or select(*given))
    async with Client(url=str(http.base_url)) as client, AsyncExitStack() as streams:
        await client.send(node("busy", x=100), app("a"))
        for number in range(20):
            stream = http.stream("GET", f"{API}/streams/decisions", params={"node": f"idle-{number}"})
            await streams.enter_async_context(stream)
        reading = asyncio.create_task(read(str(http.base_url), only(nodes=["busy"]), lambda m: m.sequence == 10))
        for number in range(10):
            await client.send(ask("a", f"k{number}", {"x": 1}))
        await reading
    assert set(looked) == {frozenset({("node", "busy")})}


async def test_an_idle_stream_moves_its_position_on(http, monkeypatch):
    """Or it would expire, and the next reconnection would be a gap."""
    monkeypatch.setattr(tail, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr("evenhand.gateway.streams.IDLE_SECONDS", 0.05)
    await http.post(f"{API}/commands", json=node("first", x=1))
    seen = await read(str(http.base_url), only(nodes=["idle"]), lambda run: run.sequence > 3, EVENTS)
    assert seen[0].first == 1 and all(isinstance(run, Skipped) for run in seen)


def test_filters_by_ones_own_command_id_and_on_events(dev):
    def stream(topic, token, **filters):
        parameters = {"position": 0, "until": 2**62, **filters}
        return dev.http.get(f"{API}/streams/{topic}", params=parameters, headers=bearer(dev.tokens[token]))

    def messages(*given, **filters):
        return [
            json.loads(event["data"]) for event in events_in(stream(*given, **filters).text) if "event" not in event
        ]

    dev.send(app("mine", commandID="same"), "producer")
    dev.send(app("theirs", "root.missing", commandID="same"), "rival")
    assert [(r["commandID"], r["accepted"]) for r in messages("replies", "producer", commandID="same")] == [
        ("same", True)
    ]
    assert [r["accepted"] for r in messages("replies", "rival", commandID=["same", "other"])] == [False]
    assert {event["eventChangeDetail"] for event in messages("events", "reader", app="mine")} == {
        "APP_NEW",
        "QUEUE_APP",
    }
    assert {event["objectID"] for event in messages("events", "reader", node="n1")} == {"n1"}
    assert stream("events", "reader", node=list(range(101))).status_code == 413


async def test_a_selection_too_large_for_a_request_still_gets_its_messages(http):
    await http.post(f"{API}/commands", json=node("7", x=1))
    for names in (map(str, range(101)), ["7", *(str(number) * 500 for number in range(20))]):
        assert await read(str(http.base_url), only(nodes=names), lambda event: event.object_id == "7", EVENTS)
