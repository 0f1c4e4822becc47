"""A partition of its own on the tests' Kafka, with processes to serve it."""

import asyncio
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import groupby
from pathlib import Path

from evenhand.bus import Log, Reader, open_bus
from evenhand.model.commands import Command
from evenhand.model.messages import Message
from evenhand.model.topics import topic_of
from evenhand.wire import avro
from tests.support.processes import EVENHAND, Process
from tests.support.servers import KAFKA, Servers
from tests.support.waiting import eventually

PATIENCE_SECONDS = 300

Encoded = list[tuple[str, list[bytes]]]


class Stand:
    def __init__(self, url: str, log: Log, home: Path) -> None:
        self.url = url
        self.log = log
        self.processes: list[Process] = []
        self.home = home

    def spawn(self, *command: str) -> Process:
        self.processes.append(Process([*command, "--bus", self.url], self.home / f"{len(self.processes)}.log"))
        return self.processes[-1]

    def scheduler(self) -> Process:
        return self.spawn(*EVENHAND, "scheduler")

    async def send(self, commands: Encoded) -> None:
        for topic, values in commands:
            for start in range(0, len(values), 5_000):
                await self.log.append(topic, values[start : start + 5_000])

    async def follow(self, topic: str) -> Reader:
        """From now on."""
        return await self.log.reader(await self.log.ends([topic]))


@contextmanager
def kafka() -> Iterator[str]:
    with Servers() as servers:
        yield servers.url(KAFKA)


@asynccontextmanager
async def open_stand(server: str) -> AsyncIterator[Stand]:
    url = f"{server}{'&' if '?' in server else '?'}topic_pattern=bench-{secrets.token_hex(4)}.{{partition}}.{{topic}}"
    with tempfile.TemporaryDirectory() as home:
        async with open_bus(url) as bus:
            stand = Stand(url, bus.log("default"), Path(home))
            await stand.log.prepare()
            try:
                yield stand
            except Exception as error:
                error.add_note("".join(process.output for process in stand.processes))
                raise
            finally:
                for process in stand.processes:
                    process.kill()
                    process.wait()


def encoded(commands: Iterable[Command]) -> Encoded:
    return [(topic, list(map(avro.encode, some))) for topic, some in groupby(commands, topic_of)]


async def said(process: Process, words: str) -> None:
    await eventually(lambda: words in process.output, PATIENCE_SECONDS)


async def receive(reader: Reader, count: int) -> AsyncIterator[list[Message]]:
    while count:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (records := await reader.read(1, count)):
                pass
        count -= len(records)
        yield [avro.decode_message(stored.value or b"") for stored in records]


async def wait_for_messages(reader: Reader, count: int) -> None:
    async for _ in receive(reader, count):
        pass
