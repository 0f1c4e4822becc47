"""The services together in one process, on any log and database."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from evenhand import feed, projector
from evenhand.bus import open_bus
from evenhand.client.connection import Connection
from evenhand.client.direct import DirectTransport
from evenhand.history.migrate import migrate
from evenhand.model.commands import Configure
from evenhand.model.topics import FEED_TOPICS, JOURNAL
from evenhand.model.versions import NEWEST
from evenhand.operations.probes import FeedProbe, ProjectorProbe, SchedulerProbe
from evenhand.scheduler import Scheduler, Settings
from evenhand.scheduler.snapshotter import take_in_child

_CONFIGURE_SECONDS = 60


@dataclass(frozen=True)
class Stack:
    bus_url: str
    db_url: str


def sqlite_stack(data: Path) -> Stack:
    home = data.absolute()
    return Stack(f"sqlite:///{home / 'log.db'}", str(URL.create("sqlite", database=str(home / "history.db"))))


@asynccontextmanager
async def embedded(data: Path, config_text: str | None = None) -> AsyncIterator[Stack]:
    """Runs the services on SQLite files in `data`."""
    stack = sqlite_stack(data)
    async with services(stack, config_text):
        yield stack


async def prepare(stack: Stack, partitions: Sequence[str]) -> None:
    async with open_bus(stack.bus_url) as bus:
        for partition in partitions:
            await bus.log(partition).prepare()
            await bus.log(partition).create(FEED_TOPICS)
    await asyncio.to_thread(migrate, stack.db_url)


@asynccontextmanager
async def services(
    stack: Stack, config_text: str | None = None, partitions: Sequence[str] = ("default",), port: int | None = None
) -> AsyncIterator[str | None]:
    """Enters once commands are served under `config_text`. A service that fails interrupts the block.

    With a `port` there is a gateway too, and the block gets its URL.
    """
    await prepare(stack, partitions)
    async with open_bus(stack.bus_url) as bus, background() as start:
        used = any([(await bus.log(partition).ends([JOURNAL]))[JOURNAL] for partition in partitions])
        settings = Settings(
            config_text=None if used else config_text,
            write_version=NEWEST,  # All that reads this journal runs here, so nothing older can be shut out.
            take_snapshot=partial(take_in_child, stack.bus_url),
        )
        scheduler = Scheduler(bus, partitions, settings)
        scheduling, projecting = SchedulerProbe(scheduler.statuses), ProjectorProbe()
        start(scheduler.run())
        start(projector.serve(bus, stack.db_url, partitions, projecting.statuses))
        feeding = feed.Feed(bus, partitions, feed.Settings())
        start(feeding.run())
        for partition, status in scheduler.statuses.items():
            while status.role != "leading" or not feeding.statuses[partition].ready:
                await asyncio.sleep(0.01)
            if used and config_text and config_text != await status.inspect(lambda state: state.config_text):
                await _configure(stack, partition, config_text)
        if port is None:
            yield None
            return
        from evenhand.gateway import serving  # Only now: the web libraries take a while to load.
        from evenhand.operations.server import Address

        probes = scheduling, projecting, FeedProbe(feeding.statuses)
        async with serving(stack.bus_url, stack.db_url, partitions, Address(port=port), probes=probes) as url:
            yield url


@asynccontextmanager
async def background() -> AsyncIterator[Callable[[Coroutine[Any, Any, None]], None]]:
    """Runs jobs for as long as the block. The first error, of either, is raised as it is."""
    tasks: list[asyncio.Task[None]] = []
    try:
        async with asyncio.TaskGroup() as group:
            yield lambda job: tasks.append(group.create_task(job))
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as failures:
        failure = failures.exceptions[0]
        raise failure from failure.__cause__


async def _configure(stack: Stack, partition: str, config_text: str) -> None:
    transport = DirectTransport(open_bus(stack.bus_url), partition)
    try:
        await Connection(transport, timeout=_CONFIGURE_SECONDS).require(Configure(config=config_text))
    finally:
        await transport.close()
