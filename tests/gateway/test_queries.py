"""A client that asks the scheduler through a gateway."""

import pytest

from evenhand.client import Client, Refused, Reply
from tests.gateway.support import ask, make_token, node
from tests.support.waiting import TIMEOUT

MARKER = "alice's secret"


@pytest.mark.parametrize("scope", [None, "root.b"])
async def test_a_producer_learns_nothing_of_another_users_jobs(dev, scope):
    name = f"private-{scope}"
    dev.given(node(name, **{name: 2}))
    token = make_token(dev.db, "bob", "producer", name=name, scope=scope)
    async with Client(url=dev.url, token=dev.tokens["producer"]) as alice, Client(url=dev.url, token=token) as bob:
        start = await bob.position("replies")
        await alice.submit(name, queue="root.a")
        for key in (f"{name}-ended", name):
            await (await alice.ask(name, key, {name: 1}, tags={"note": MARKER})).allocated(TIMEOUT)
        await (await alice.attach(f"{name}-ended")).release(message=MARKER)
        assert (await alice.asks(name))[name].allocation.tags == {"note": MARKER}

        for call in (bob.asks(name), bob.submit(name, exist_ok=True), bob.attach(name), bob.attach(f"{name}-ended")):
            with pytest.raises(Refused, match=r"another user's|no live or recently ended"):
                await call
        replies = await bob.send({"kind": "Query"}, {"kind": "Query", "nodeID": name})
        assert [reply.result.asks for reply in replies] == [(), ()]
        streamed = [reply async for _, reply in bob.follow("replies", start, until=await bob.position("replies"))]
        assert len(streamed) > 10
        assert all(isinstance(reply, Reply) and reply.result is None for reply in streamed)


async def test_a_producer_of_more_applications_than_a_stream_selects_misses_nothing(dev):
    async with Client(url=dev.url, token=dev.tokens["producer"]) as client:
        asks = []
        for number in range(20):
            await client.submit(f"many-{number}", queue="root.b")
            asks.append(await client.ask(f"many-{number}", f"many-{number}", {"many": 1}, resume=True))
        dev.given(node("many", many=21), ask("many-0", "not-followed", {"many": 1}))
        assert {(await each.allocated(TIMEOUT)).node_id for each in asks} == {"many"}
