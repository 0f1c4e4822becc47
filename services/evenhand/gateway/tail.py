"""One topic for many streams.

All streams that keep up share one reader, whose latest batches stay in memory. It waits for nobody: a stream that falls
behind those batches reads the log by itself, at its own pace, until it is among them again.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Final

from msgspec.structs import replace

from evenhand.bus import Log, LostRecords, Reader
from evenhand.client.errors import Gap
from evenhand.client.tasks import cancel
from evenhand.client.transport import OLDEST
from evenhand.gateway.batches import Batch, Item, Run
from evenhand.gateway.window import Window
from evenhand.model.messages import Reply
from evenhand.model.selection import Subject
from evenhand.wire import avro, json

KEPT_BYTES_MAX: Final = 4_000_000  # of JSON
IDLE_SECONDS: Final = 10.0
_BATCH_RECORDS_MAX: Final = 500  # They are decoded on the event loop.
_READ_SECONDS: Final = 1.0
_CATCH_UP_SECONDS: Final = 0.02


class Tail:
    def __init__(self, log: Log, topic: str) -> None:
        self._log = log
        self._topic = topic
        self._shared: tuple[Window, asyncio.Task[None]] | None = None
        self._followers = 0

    async def locate(self, position: int | None) -> tuple[int, int]:
        """The offset that a position stands for, by default the end; and the end. Raises `Gap`."""
        span = (await self._log.spans([self._topic]))[self._topic]
        start = span.end if position is None else span.start if position == OLDEST else position
        if not span.start <= start <= span.end:
            raise Gap(str(LostRecords(self._topic, self._log.name(self._topic), start, span.start, span.end)))
        return start, span.end

    async def follow(
        self, start: int, end: int, until: int | None = None, subjects: frozenset[Subject] | None = None
    ) -> AsyncGenerator[list[Item | Run], None]:
        """Takes what `locate` gave. With `subjects`, runs stand for the messages about others.

        It yields at least every `IDLE_SECONDS` and after `wake_all`, if need be an empty list.
        """
        try:
            if until is None:
                async with aclosing(self._along(start, end, subjects)) as selected:
                    async for parts in selected:
                        yield parts
            else:
                async with aclosing(self._alone(start, until)) as batches:
                    async for batch in batches:
                        yield batch.select(start, subjects)
        except LostRecords as lost:
            raise Gap(str(lost)) from None

    async def last(self, count: int, end: int) -> list[Item]:
        """The newest so many before `end`. Offsets are not dense, so it may have to look further back."""
        oldest, items, reach = (await self.locate(OLDEST))[0], list[Item](), 2 * count
        while len(items) < count and end > oldest:
            start = max(oldest, end - reach)
            items[:0] = [item async for batch in self._alone(start, end) for item in batch.items if item.offset < end]
            end, reach = start, 2 * reach
        return items[-count:]

    def wake_all(self) -> None:
        if self._shared:
            self._shared[0].wake_all()

    async def _along(
        self, position: int, end: int, subjects: frozenset[Subject] | None
    ) -> AsyncGenerator[list[Item | Run], None]:
        if self._shared is None or self._shared[1].done():
            window = Window(end, KEPT_BYTES_MAX)
            self._shared = window, asyncio.create_task(self._fill(window))
        window, filling = self._shared
        self._followers += 1
        try:
            while True:
                if position < window.start:
                    async with aclosing(self._alone(position, None)) as batches:
                        while position < window.start:
                            batch = await anext(batches)
                            yield batch.select(position, subjects)
                            position = batch.end
                elif shared := window.after(position):
                    yield shared.select(position, subjects)
                    position = shared.end
                elif filling.done():
                    filling.result()  # It ends only by failing.
                elif position > window.end:  # The shared reader has yet to come this far.
                    await window.wait(None, IDLE_SECONDS)
                    yield []
                else:
                    position, runs = await window.wait(subjects, IDLE_SECONDS)
                    if runs or position == window.end:
                        yield list(runs)
        finally:
            self._followers -= 1
            if not self._followers:
                (_, last), self._shared = self._shared or (window, filling), None
                await cancel(last)

    async def _fill(self, window: Window) -> None:
        try:
            async with await self._log.reader({self._topic: window.end}) as reader:
                while True:
                    batch = await _read(reader, self._topic, _READ_SECONDS)
                    batch.start = window.end
                    if batch.end > batch.start:
                        window.add(batch)
        finally:
            window.wake_all()

    async def _alone(self, position: int, until: int | None) -> AsyncGenerator[Batch, None]:
        async with await self._log.reader({self._topic: position}) as reader:
            while until is None or reader.positions[self._topic] < until:
                yield await _read(reader, self._topic, _CATCH_UP_SECONDS)


async def _read(reader: Reader, topic: str, timeout: float) -> Batch:
    start = reader.positions[topic]
    items = []
    for record in await reader.read(timeout, _BATCH_RECORDS_MAX):
        message = avro.decode_message(record.value or b"", record.headers)
        if isinstance(message, Reply) and message.result:  # It is only for its sender, who has got it in answer.
            message = replace(message, result=None)
        items.append(Item(record.offset, record.offset + 1, message, json.encode(message)))
    end = reader.positions[topic]
    if items:  # Past Kafka's commit marker, whose expiry would look like a gap.
        items[-1] = items[-1]._replace(position=end)
    return Batch(start, end, items)
