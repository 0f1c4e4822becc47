"""`on_preemption(group=…)`."""

import asyncio
import os
import secrets
import sys
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from evenhand.bus import open_bus
from evenhand.client import Client, Gap, Refused, Release, TimedOut, groups
from evenhand.client.tasks import cancel
from evenhand.feed import publisher
from evenhand.model.topics import FEED
from tests.client.cluster import claim, decided, decisions, expire, node, running, scheduler
from tests.feed.support import feeding, steps
from tests.support.kafka_admin import Admin
from tests.support.processes import Process
from tests.support.waiting import TIMEOUT, eventually

PREEMPTIONS = int(os.getenv("EVENHAND_TEST_PREEMPTIONS", "60"))


@pytest.fixture
def group():
    return f"team {secrets.token_hex(4)}"


async def preempt(client, *keys, queue="root.default", application=None):
    """Each victim has a node to itself."""
    sized = [(key, application or key, {"nodeSelector": {"for": [key]}}) for key in keys]
    await client.send(*({**node(key), "attributes": {"for": key}} for key in keys))
    for owner, place, user in (("", queue, "ada"), ("claim-", "root.owner", "olga")):
        commands = []
        for key, app, where in sized:
            submit, ask = claim(owner + key)
            commands += [submit | {"queue": place, "user": user, "applicationID": owner + app}]
            commands += [ask | where | {"applicationID": owner + app}]
        await client.send(*commands)


async def ended(client):
    return {one.allocation_key for one in await decisions(client) if isinstance(one, Release) and one.phase == "DONE"}


async def have_ended(client, keys):
    async def all_ended():
        return await ended(client) >= set(keys)

    await eventually(all_ended)


async def settled(url, group):
    """Waits until the group has a place in every shard of an SQLite log."""
    async with open_bus(url) as bus:
        log = bus.log("default")
        shards = await log.shards(FEED)
        await eventually(lambda: all(bus.reading.progress(group, log.name(shard)) for shard in shards))


async def test_members_share_the_requests_and_a_newcomer_repeats_none(url, group):
    handled, keys = [[], []], []
    async with Client(url) as client, feeding(url):
        members = []
        for own in handled:
            members.append(asyncio.create_task(client.on_preemption(own.append, group=group)))
            while not own:
                keys.append(f"k{len(keys)}")
                await preempt(client, keys[-1])
                await have_ended(client, keys)
        request = await decided(client, Release, allocation_key=keys[-1])
        await cancel(*members)
    assert sorted(release.allocation_key for own in handled for release in own) == sorted(keys)
    assert handled[1][0] == replace(request, sequence=0)


async def test_a_successor_handles_what_was_open_and_what_ended_meanwhile_but_nothing_finished(
    client, quick_url, group
):
    handled = []

    async def stuck_on_one(release):
        handled.append(release.allocation_key)
        if release.allocation_key == "stuck":
            await asyncio.Future()

    async with feeding(quick_url):
        first = asyncio.create_task(client.on_preemption(stuck_on_one, group=group))
        await preempt(client, "early")
        await have_ended(client, ["early"])
        for key in ("stuck", "finished"):
            await preempt(client, key, application="one")
            await eventually(lambda key=key: key in handled)
        await have_ended(client, ["finished"])
        await steps(quick_url)
        await cancel(first)
        await preempt(client, "overdue", queue="root.impatient")
        await have_ended(client, ["overdue"])
        again = []
        second = asyncio.create_task(client.on_preemption(lambda one: again.append(one.allocation_key), group=group))
        await eventually(lambda: len(again) >= 2)
        await have_ended(client, ["stuck"])
        await cancel(second)
    assert sorted(again) == ["overdue", "stuck"]


async def test_a_new_group_gets_what_is_unconfirmed_though_the_feed_has_expired_and_nothing_that_is_over(
    client, crew, quick_url, group
):
    await preempt(client, "over", queue="root.impatient")
    await have_ended(client, ["over"])
    await preempt(client, "unconfirmed")
    await decided(client, Release, allocation_key="unconfirmed")
    async with feeding(quick_url, from_now=True):
        handled = []
        crew.start(client.on_preemption(lambda release: handled.append(release.allocation_key), group=group))
        await have_ended(client, ["unconfirmed"])
    assert handled == ["unconfirmed"]


async def test_a_new_group_passes_over_the_past_that_a_new_feed_is_still_writing(client, crew, quick_url, group):
    await preempt(client, "over", queue="root.impatient", application="one")
    await have_ended(client, ["over"])
    async with open_bus(quick_url) as bus:
        await bus.log("default").create([FEED])
    handled = []
    crew.start(client.on_preemption(lambda release: handled.append(release.allocation_key), group=group))
    await settled(quick_url, group)
    async with feeding(quick_url):
        await preempt(client, "new", queue="root.impatient", application="one")
        await eventually(lambda: handled)
    assert handled == ["new"]


async def test_a_handler_that_raises_ends_the_call_and_leaves_the_request_to_the_next(client, quick_url, group):
    async with feeding(quick_url):
        failing = asyncio.create_task(client.on_preemption(lambda _: 1 / 0, group=group))
        await settled(quick_url, group)
        await preempt(client, "victim")
        with pytest.raises(ZeroDivisionError):
            await asyncio.wait_for(failing, TIMEOUT)
        assert not await ended(client)
        second = asyncio.create_task(client.on_preemption(lambda _: None, group=group))
        await have_ended(client, ["victim"])
        await cancel(second)


async def test_a_place_that_has_expired_is_a_gap(client, quick_url, group):
    async with feeding(quick_url):
        member = asyncio.create_task(client.on_preemption(print, group=group))
        await settled(quick_url, group)
        await cancel(member)
        await client.send(node())
        await running(client, "job")
        await steps(quick_url)
    for index in range(6):
        await expire(quick_url, f"{FEED}#{index}")
    with pytest.raises(Gap, match=f"Delete group {group}"):
        await asyncio.wait_for(client.on_preemption(print, group=group), TIMEOUT)


async def test_partitions_that_are_added_to_the_feed_are_served(kafka_url, group, monkeypatch):
    monkeypatch.setattr(groups, "_RECOUNT_SECONDS", 0.1)
    monkeypatch.setattr(publisher, "_UPKEEP_SECONDS", 0)
    url, keys = f"{kafka_url}&feed_partitions=1", ["a", "b", "c", "d"]
    with scheduler(url), Admin(url) as admin:
        async with Client(url) as client, feeding(url), open_bus(url) as bus:
            log = bus.log("default")
            member = asyncio.create_task(client.on_preemption(lambda _: None, group=group))
            await admin.add_partitions(log.name(FEED), 2)
            await preempt(client, "first")
            await have_ended(client, ["first"])
            await preempt(client, *keys)
            await have_ended(client, keys)
            await cancel(member)
            assert all((await log.ends(await log.shards(FEED))).values())


async def test_what_a_group_cannot_do_is_said(quick_url, tmp_path):
    async with Client(quick_url, timeout=0.3) as client, Client(url="http://127.0.0.1:9") as remote:
        with pytest.raises(TimedOut, match="needs `evenhand feed`"):
            await client.on_preemption(print, group="g")
        with pytest.raises(Refused, match="not both"):
            await client.on_preemption(print, group="g", checkpoint=tmp_path / "place")
        with pytest.raises(Refused, match="group must be a name"):
            await client.on_preemption(print, group="")
        with pytest.raises(Refused, match="not a gateway"):
            await remote.on_preemption(print, group="g")


def took_over_at(feed):
    """Each line of its log starts with the time."""
    return max([line for line in feed.output.splitlines() if "in JSON after entry" in line], default="")


async def test_no_request_is_missed_while_a_member_and_the_feed_are_killed(kafka_url, group, spawn, tmp_path):
    url, keys = f"{kafka_url}&session_timeout=3", [f"k{number}" for number in range(PREEMPTIONS)]
    command = [sys.executable, Path(__file__).with_name("consumer.py"), url, group]
    with scheduler(url):
        feeds = [spawn("feed", "--bus", url) for _ in range(2)]
        members = [Process(command, tmp_path / f"member-{number}.log") for number in range(3)]
        try:
            async with Client(url) as client:
                extra = []
                while not all(member.output for member in members):
                    await preempt(client, *(some := [f"x{len(extra) + number}" for number in range(6)]))
                    await have_ended(client, extra := extra + some)
                    await client.send(*({"kind": "RemoveNode", "nodeID": key} for key in some))
                for first in range(0, PREEMPTIONS, 20):
                    await preempt(client, *(some := keys[first : first + 20]))
                    await decided(client, Release, allocation_key=some[0])
                    if first == PREEMPTIONS // 40 * 20:
                        members[0].kill()
                        max(feeds, key=took_over_at).kill()
                    await have_ended(client, some)
                    await client.send(*({"kind": "RemoveNode", "nodeID": key} for key in some))
            found = await steps(url)
        finally:
            for member in members:
                member.kill()
                member.wait()
    handled = [Counter(member.output.split()) for member in members]
    assert sum(handled, Counter()).keys() == {*keys, *extra}
    # On a busy machine a session may lapse, which repeats a few.
    assert sum(handled, Counter()).total() < 1.5 * len(keys + extra)
    assert len({step["id"] for step in found}) == len(found)
    assert sorted(step["allocationKey"] for step in found if step["step"] == "STOP_REQUESTED") == sorted(keys + extra)
    print(f"{len(keys + extra)} preemptions; handled: {[own.total() for own in handled]}; {len(found)} records")
