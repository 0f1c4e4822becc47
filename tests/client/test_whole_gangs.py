"""`gang` under Evenhand's rules, where the scheduler takes it as one job."""

import pytest

from evenhand.client import Allocation, Client, Ended, Gang, Refused, TimedOut
from evenhand.model import limits
from tests.client.cluster import OWN_QUEUES, claim, decisions, expire, node, running, scheduler
from tests.support.waiting import TIMEOUT

CORE = {"vcore": 1}
PAIR = {"b": CORE, "a": CORE}


@pytest.fixture
def quick_url(sqlite_url):
    with scheduler(sqlite_url, OWN_QUEUES):
        yield sqlite_url


async def placeholders(client):
    return [message for message in await decisions(client) if isinstance(message, Allocation) and message.placeholder]


async def test_it_starts_without_placeholders_and_its_name_can_be_used_again(client):
    await client.send(node("n1", vcore=2), node("n2", vcore=2))
    ids = set()
    for _ in range(2):
        tags = {"tags": {"all": "1"}, "member_tags": {"a": {"own": "2"}}}
        gang = await client.gang("g", PAIR, one_per_node=True, allow_preempt_self=False, timeout=TIMEOUT, **tags)
        b, a = gang.allocations.values()
        assert (gang.gang_key, b.gang.rank, a.gang.rank, {a.node_id, b.node_id}) == ("g", 0, 1, {"n1", "n2"})
        assert (a.tags, b.tags) == ({"all": "1", "own": "2"}, {"all": "1"})
        ids.add(a.allocation_id)
        await gang.release()
        await gang.ended(TIMEOUT)
    assert (len(ids), await placeholders(client)) == (2, [])


async def test_a_soft_gang_still_takes_placeholders(client):
    await client.send(node(vcore=2))
    gang = await client.gang("g", PAIR, style="Soft", timeout=TIMEOUT)
    assert (gang.gang_key, len(await placeholders(client))) == (None, 2)
    with pytest.raises(Refused, match="requeue needs a whole gang"):
        await client.gang("h", PAIR, style="Soft", requeue=1)


async def test_it_is_followed_through_a_requeue_although_a_member_had_finished(client, crew):
    await client.send(node(vcore=2))
    gang = await client.gang("g", PAIR, requeue=1, timeout=TIMEOUT)
    await gang.members["b"].release(exit_code=0)
    crew.start(client.on_preemption(lambda _: None))
    await client.send(*claim(vcore=2))
    owner = await client.attach("claim")
    await owner.allocated(TIMEOUT)
    await owner.release()
    assert [allocation.attempt for allocation in (await gang.allocated(TIMEOUT, attempt=2)).values()] == [2, 2]
    assert list((await client.attach("g")).members) == ["b", "a"]
    await gang.release()
    assert [release.attempt for release in (await gang.ended(TIMEOUT)).values()] == [2, 2]


async def test_it_ends_if_it_is_cancelled_half_way_through_a_requeue(client):
    await client.send(node("n1"), node("n2"))
    gang = await client.gang("g", PAIR, requeue=1, timeout=TIMEOUT)
    await client.send({"kind": "RemoveNode", "nodeID": gang.allocations["a"].node_id})
    await gang.release(graceful=True)
    await gang.members["b"].release()
    ends = await gang.ended(TIMEOUT)
    assert {key: (end.attempt, end.requeued) for key, end in ends.items()} == {"a": (2, False), "b": (1, False)}


async def test_a_held_gang_is_let_go_or_withdrawn(client):
    await client.send(node(vcore=4))
    gang = await client.gang("g", PAIR, held=True, wait=False)
    with pytest.raises(TimedOut, match="'g' still waits"):
        await gang.allocated("100ms")
    await gang.update(held=False, time_limit="2h")
    assert all(allocation.ends_by_nano for allocation in (await gang.allocated(TIMEOUT)).values())
    other = await client.gang("h", {"c": CORE, "d": CORE}, held=True, wait=False)
    await other.release()
    with pytest.raises(Ended):
        await other.allocated(TIMEOUT)


async def test_a_restarted_producer_takes_up_its_gang_and_does_not_run_it_twice(client, quick_url):
    await client.send(node(vcore=2))
    gang = await client.gang("g", PAIR, timeout=TIMEOUT)
    await gang.members["b"].release(exit_code=0)
    await expire(quick_url)
    ids = [member.allocation_id for member in gang.members.values()]
    async with Client(quick_url) as restarted:
        again = await restarted.gang("g", PAIR, resume=True, timeout=TIMEOUT)
        assert [member.allocation_id for member in again.members.values()] == ids
        assert list(await restarted.asks("g")) == ["b", "a"]
        with pytest.raises(Refused, match="has other members"):
            await restarted.gang("g", {"a": CORE}, resume=True)
        await gang.members["a"].release(exit_code=0)
        await again.ended(TIMEOUT)
    async with Client(quick_url) as restarted:
        for found in (await restarted.gang("g", PAIR, resume=True), await restarted.attach("g")):
            assert isinstance(found, Gang)
            assert [(end.allocation_id, end.exit_code) for end in (await found.ended(0)).values()] == [
                (allocation_id, 0) for allocation_id in ids
            ]


async def test_a_gang_is_found_although_the_end_of_a_member_is_forgotten(client, quick_url, monkeypatch):
    monkeypatch.setattr(limits, "ENDED_JOBS_REMEMBERED", 1)
    await client.send(node(vcore=3))
    gang = await client.gang("g", PAIR, timeout=TIMEOUT)
    await gang.members["b"].release()
    await (await running(client, "other")).release()
    async with Client(quick_url) as restarted:
        again = await restarted.attach("g")
        await again.release()
        assert "no longer remembered" in (await again.ended(TIMEOUT))["b"].message
