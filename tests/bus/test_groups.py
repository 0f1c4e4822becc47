"""Shards, groups and the feed's own leader, which both logs must treat alike."""

import asyncio

import pytest

from evenhand.bus import Fenced, Labelled, MissingTopic, Progress
from evenhand.model.topics import FEED, FEED_POSITION, FEED_TOPICS, JOURNAL
from tests.support.logs import stored_values
from tests.support.waiting import TIMEOUT, eventually


@pytest.fixture
async def shards(log):
    assert await log.create(FEED_TOPICS) == []
    return await log.shards(FEED)


async def test_the_feed_is_made_only_when_asked_for(log):
    with pytest.raises(MissingTopic):
        await log.shards(FEED)
    with pytest.raises(MissingTopic):
        await log.create(FEED_TOPICS, create=False)


async def test_the_feeds_leader_and_writer_do_not_meet_the_schedulers(bus, log, shards):
    for service in ("scheduler", "feed"):
        await asyncio.wait_for((await bus.join(["default"], service)).lead("default"), TIMEOUT)
    scheduler, deposed, feed = await log.writer(), await log.writer("feed"), await log.writer("feed")
    await scheduler.commit({JOURNAL: [b"entry"]})
    with pytest.raises(Fenced):
        await deposed.commit({shards[0]: [b"late"]})
    ends = await feed.commit({FEED_POSITION: [b"1"]} | {shard: [Labelled(shard.encode(), b"key")] for shard in shards})
    assert [await stored_values(log, shard, ends[shard]) for shard in shards] == [[shard.encode()] for shard in shards]


async def test_a_member_keeps_a_shard_until_it_resigns_and_its_successor_finds_the_progress(log, shards):
    first = await log.join("team/a", shards)
    terms = {shard: await asyncio.wait_for(first.lead(shard), TIMEOUT) for shard in shards}
    second = await log.join("team/a", shards)
    await eventually(lambda: sum(term.wanted for term in terms.values()) == 3)
    assert not any(term.lost.is_set() for term in terms.values())

    shard = next(shard for shard in shards if terms[shard].wanted)
    assert await first.load(shard) is None
    await first.save(shard, Progress(0, "x" * 4000))
    terms[shard].resign()
    await asyncio.wait_for(second.lead(shard), TIMEOUT)
    assert await second.load(shard) == Progress(0, "x" * 4000)
    assert await (await log.join("team/b", shards)).load(shard) is None

    await first.close()
    await asyncio.wait_for(asyncio.gather(*map(second.lead, shards)), TIMEOUT)


async def test_a_withdrawn_partition_goes_to_another_member_and_the_rest_stays(bus, log):
    first = await bus.join(["a", "b"])
    terms = [await first.lead(name) for name in "ab"]
    first.withdraw("a")
    await asyncio.wait_for((await bus.join(["a"])).lead("a"), TIMEOUT)
    assert [term.lost.is_set() for term in terms] == [True, False]
