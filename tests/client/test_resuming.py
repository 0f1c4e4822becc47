"""A client that restarts, or misses decisions, asks the scheduler how things stand."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from evenhand.client import Client, Refused, Release, Unavailable
from evenhand.client import queries as client_queries
from evenhand.model import limits
from evenhand.model.topics import DECISIONS
from tests.client.cluster import claim, decided, expire, node, running
from tests.support.waiting import TIMEOUT, eventually

CORE = {"vcore": 1}


class Reads:
    """Stands between a client and `decisions`."""

    def __init__(self, client, url):
        self.begun = 0
        self._url = url
        self._through = asyncio.Event()
        self._through.set()
        transport = client._connection.transport
        self._read, transport.read = transport.read, self.read

    async def read(self, topic, position, *more):
        self.begun += topic == DECISIONS
        async for batch in self._read(topic, position, *more):
            if topic == DECISIONS and not self._through.is_set():
                await self._through.wait()
                raise Unavailable("The cable was cut.")
            yield batch

    @asynccontextmanager
    async def missed(self):
        """What is decided meanwhile expires before the client reads again."""
        self._through.clear()
        yield
        await expire(self._url)
        self._through.set()


async def test_a_running_job_is_found_after_its_decisions_have_expired(url):
    async with Client(url) as client, Client(url) as restarted:
        await client.send(node())
        ask = await running(client, "job", tags={"command": "x"})
        waiting = await client.ask("job", "waits", CORE)
        await expire(url)
        assert await (await restarted.ask("job", "job", CORE, resume=True)).allocated(0) == ask.allocation
        assert (await restarted.attach("job")).allocation == ask.allocation
        asks = await restarted.asks("job")
        assert {key: handle.allocation_id for key, handle in asks.items()} == {
            "job": ask.allocation_id,
            "waits": waiting.allocation_id,
        }
        await asks["job"].release(exit_code=4)
        assert (await ask.ended(TIMEOUT)).exit_code == 4
        assert (await asks["waits"].allocated(TIMEOUT)).node_id == "n1"


async def test_what_is_not_there_is_said_or_asked_for(client):
    assert await client.asks("nothing") == {}
    with pytest.raises(Refused, match="no live or recently ended job has the key 'nothing'"):
        await client.attach("nothing")
    await client.send(node(vcore=2))
    await client.submit("app")
    new = await client.ask("app", "new", {"vcore": 3}, resume=True)
    resized = await client.ask("app", "new", {"vcore": 2}, resume=True)
    assert (await resized.allocated(TIMEOUT)).allocation_id == new.allocation_id


async def test_a_long_list_and_a_busy_scheduler_are_no_concern_of_the_caller(client, monkeypatch):
    monkeypatch.setattr(limits, "QUERIED_ASKS_MAX", 1)
    monkeypatch.setattr(client_queries, "_BUSY_SECONDS", 0)
    await client.send(node(vcore=30))
    await client.submit("app")
    tags = dict.fromkeys("abcd", "x" * 16_000)
    made = await asyncio.gather(*(client.ask("app", f"k{number}", CORE, tags=tags) for number in range(30)))
    await asyncio.gather(*(ask.allocated(TIMEOUT) for ask in made))
    assert [len(asks) for asks in await asyncio.gather(*(client.asks("app") for _ in range(5)))] == [30] * 5


async def test_an_application_of_another_user_or_queue_is_not_joined(client):
    await client.submit("app", queue="root.default", user="vera")
    for queue in ("", "default", "root.default", "Root.Default"):
        await client.submit("app", queue=queue, user="vera", exist_ok=True)
    with pytest.raises(Refused, match="for the user 'vera'"):
        await client.submit("app", user="omar", exist_ok=True)
    with pytest.raises(Refused, match=r"in the queue root\.default"):
        await client.submit("app", queue="root.owner", user="vera", exist_ok=True)


async def test_a_consumer_finds_a_request_that_has_expired_from_the_topic(url):
    told = []
    async with Client(url) as client:
        await client.send(node())
        victim = await running(client, "victim")
        await client.send(*claim())
        request = await decided(client, Release)
        await expire(url)
        client._crew.start(client.on_preemption(told.append))
        await victim.ended(TIMEOUT)
    assert told == [request]


async def test_a_producer_and_a_consumer_catch_up_after_a_gap(client, quick_url):
    told = []
    async with Client(quick_url) as absent:
        reads = Reads(absent, quick_url)
        await client.send(node())
        victim = await running(absent, "victim")
        waiting = await absent.ask("victim", "waits", {"gpu": 1})
        consumer = absent._crew.start(absent.on_preemption(told.append))
        await eventually(lambda: reads.begun == 2)
        async with reads.missed():
            await client.send(node("gpus", gpu=1), *claim())
            await decided(client, Release)
        assert (await waiting.allocated(TIMEOUT)).node_id == "gpus"
        assert (await victim.ended(TIMEOUT)).termination_type == "PREEMPTED_BY_SCHEDULER"
        assert [release.allocation_key for release in told] == ["victim"]
        assert not consumer.done()


async def test_finished_work_is_not_run_again_and_interrupted_work_is(client, quick_url):
    await client.send(node(vcore=3))
    asks = {key: await running(client, key) for key in ("good", "bad", "lost")}
    await asks["good"].release(exit_code=0)
    await asks["bad"].release(exit_code=2)
    await client.send({"kind": "RemoveNode", "nodeID": "n1"})
    await expire(quick_url)
    async with Client(quick_url) as restarted:
        again = {key: await restarted.ask(key, key, CORE, resume=True) for key in asks}
        assert [again[key].allocation_id == asks[key].allocation_id for key in asks] == [True, True, False]
        assert (await again["good"].allocated(0)).node_id == "n1"
        assert [(await again[key].ended(0)).exit_code for key in ("good", "bad")] == [0, 2]
        assert (await (await restarted.attach("bad")).ended(0)).exit_code == 2
        retry = await restarted.ask("bad", "bad", CORE, resume=True)  # This client has seen that failure.
        assert retry.allocation_id > asks["bad"].allocation_id


async def test_a_requeued_ask_is_followed_through_its_attempts(client, quick_url):
    await client.send(node("n1"))
    ask = await running(client, "job", requeue=2, time_limit="1h")
    await client.send({"kind": "RemoveNode", "nodeID": "n1"})
    async with Client(quick_url) as restarted:
        again = await restarted.attach("job")
        assert again.allocation is None
        await client.send(node("n2"))
        second = await ask.allocated(TIMEOUT, attempt=2)
        assert (second.node_id, second.ends_by_nano - second.timestamp_nano) == ("n2", 3600 * 10**9)
        assert await again.allocated(TIMEOUT) == second
        await client.send({"kind": "RemoveNode", "nodeID": "n2"})
        await again.release()  # It has not heard the third attempt's ID.
    end = await ask.ended(TIMEOUT)
    assert (end.attempt, end.node_id, end.requeued) == (3, None, False)
