"""Running a feed, and reading it as any consumer would."""

import json
from contextlib import asynccontextmanager

from evenhand.bus import open_bus
from evenhand.feed import Feed, Settings
from evenhand.journal import feed_position, last_entry
from evenhand.local.stack import background
from evenhand.model.topics import FEED
from tests.support.waiting import eventually


@asynccontextmanager
async def feeding(url, **settings):
    """Yields the status of a feed that has a bus of its own."""
    async with open_bus(url) as bus, background() as start:
        feed = Feed(bus, ["default"], Settings(**settings))
        start(feed.run())
        await eventually(lambda: feed.statuses["default"].role != "recovering")
        yield feed.statuses["default"]


async def records(url):
    """All of the feed, once it has published what is decided by now. Each shard is in order."""
    async with open_bus(url) as bus:
        log = bus.log("default")
        number = (await last_entry(log)).number

        async def published():
            position = await feed_position(log)
            return position and position.number >= number

        await eventually(published)
        shards = await log.shards(FEED)
        await eventually(lambda: _settled(log, shards))
        spans = await log.spans(shards)
        async with await log.reader({shard: span.start for shard, span in spans.items()}) as reader:
            ends = {shard: span.end for shard, span in spans.items()}
            return [record async for some in reader.read_until(ends) for record in some]


async def _settled(log, shards):
    """A commit's markers reach the shards one by one."""
    return not await log.held_up(shards, 0)


async def steps(url, key=None):
    found = [json.loads(record.value) for record in await records(url)]
    return [step for step in found if key in (None, step["allocationKey"])]
