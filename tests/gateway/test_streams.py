"""Streams that are cut, slow or resumed elsewhere miss nothing and repeat nothing."""

import asyncio
import json
import random
from contextlib import aclosing

import httpx
import pytest

from evenhand.bus import open_bus
from evenhand.client import Client, Gap
from evenhand.gateway import serving, tail
from evenhand.local.stack import services
from evenhand.model.topics import EVENTS
from evenhand.operations.server import Address
from tests.gateway.support import API, QUEUES, app, ask, events_in, node
from tests.support.waiting import TIMEOUT, eventually

STREAM = f"{API}/streams/events"


async def load(client, waves, size, **more):
    await client.send(node("n", x=10**6), app("a"))
    for wave in range(waves):
        await client.send(*(ask("a", f"k{wave}-{number}", {"x": 1}, **more) for number in range(size)))
    await client.send(node("last", y=1))


async def read_in_pieces(http, urls, rng):
    """As a browser would, but it hangs up in the middle of an event again and again, and changes gateway."""
    seen, last_id, cuts = [], None, 0
    while not any(event["objectID"] == "last" for event in seen[-20:]):
        headers, wanted, data = {"Last-Event-ID": last_id} if last_id else {}, rng.randrange(1, 60_000), b""
        async with http.stream("GET", rng.choice(urls) + STREAM, params={"position": 0}, headers=headers) as stream:
            async for chunk in stream.aiter_bytes():
                data += chunk
                if len(data) >= wanted or (b'"last"' in data and data.endswith(b"\n\n")):
                    break
        for event in events_in(data[:wanted].rpartition(b"\n\n")[0].decode()):
            seen.append(json.loads(event["data"]))
            last_id = event["id"]
        cuts += 1
    return [event["sequence"] for event in seen], cuts


async def test_a_stream_cut_and_resumed_under_load_has_no_gap_or_repeat(stack_on_each_log, monkeypatch):
    monkeypatch.setattr(tail, "KEPT_BYTES_MAX", 50_000)  # So that readers fall behind the shared one, and rejoin it.
    stack = stack_on_each_log
    async with (
        services(stack, QUEUES, port=0) as first,
        serving(stack.bus_url, stack.db_url, ["default"], Address()) as second,
        Client(url=first) as client,
        httpx.AsyncClient(timeout=TIMEOUT) as http,
    ):

        async def read_steadily():
            sequences = []
            async with aclosing(client.follow("events", 0)) as messages:
                async for _, event in messages:
                    sequences.append(event.sequence)
                    if event.object_id == "last":
                        break
            return sequences

        readers = [read_in_pieces(http, [first, second], random.Random(seed)) for seed in range(3)]
        _, steady, *pieced = await asyncio.gather(load(client, 20, 40), read_steadily(), *readers)
    assert len(steady) > 2400 and steady == list(range(1, len(steady) + 1))
    for sequences, cuts in pieced:
        assert cuts > 10 and len(sequences) >= len(steady) and sequences == list(range(1, len(sequences) + 1))


async def test_a_reader_that_stalls_holds_up_nobody_and_misses_nothing(http, stack):
    """The decisions come to 20 MB: more than the sockets and the shared reader hold together."""
    tags = {str(number): "x" * 16_000 for number in range(4)}
    async with Client(url=str(http.base_url)) as client, http.stream("GET", f"{API}/streams/decisions") as stalled:

        async def read_all():
            async with aclosing(client.follow("decisions", 0)) as messages:
                async for _, decision in messages:
                    if decision.sequence == 320:
                        return

        await asyncio.gather(load(client, 32, 10, tags=tags), read_all())
        sequences = []
        async for line in stalled.aiter_lines():
            if line.startswith("data: "):
                sequences.append(json.loads(line[6:])["sequence"])
            if len(sequences) == 320:
                break
    assert sequences == list(range(1, 321))


async def test_a_reader_cut_off_before_its_first_message_can_resume(http, stack):
    await http.post(f"{API}/commands", json=node("before", x=1))
    async with http.stream("GET", STREAM) as stream:
        position = (await anext(stream.aiter_text())).split("id: ")[1].split()[0]
    await http.post(f"{API}/commands", json=node("meanwhile", x=1))
    resumed = await http.get(STREAM, params={"until": 2**62}, headers={"Last-Event-ID": position})
    *events, end = events_in(resumed.text)
    assert {json.loads(event["data"])["objectID"] for event in events} == {"meanwhile", "root"} and end[
        "event"
    ] == "end"
    assert (await http.get(STREAM, headers={"Last-Event-ID": "x"})).status_code == 400


async def test_an_expired_position_is_a_gap_and_not_a_jump(http, stack):
    async with Client(url=str(http.base_url)) as client, open_bus(stack.bus_url) as bus:
        await load(client, 1, 2)

        async def projected():
            return (await http.get(f"{API}/node?node=last")).status_code == 200

        await eventually(projected)
        await bus.log("default").trim(EVENTS, 5)
        with pytest.raises(Gap, match="expired"):
            await anext(client.follow("events", 2))
        async with aclosing(client.follow("events", 0)) as oldest:
            assert (await anext(oldest))[1].sequence == 6


async def test_a_client_follows_through_a_restart_of_the_gateway(stack):
    async with services(stack, QUEUES), Client(stack.bus_url) as direct:
        async with serving(stack.bus_url, stack.db_url, ["default"], Address()) as url:
            client = Client(url=url)
            await client.submit("a", queue="root.b")
            waiting = await client.ask("a", "k", {"x": 1})
        await direct.send(node("n", x=1))
        async with client, serving(stack.bus_url, stack.db_url, ["default"], Address(port=httpx.URL(url).port)):
            assert (await waiting.allocated(timeout=TIMEOUT)).node_id == "n"
