"""One topic for many streams.

All streams that keep up share one reader, whose latest batches stay in memory. It waits for nobody: a stream that falls
behind those batches reads the log by itself, at its own pace, until it is among them again.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Final, NamedTuple

from evenhand.bus import Log, LostRecords, Reader
from evenhand.client.errors import Gap
from evenhand.client.tasks import cancel
from evenhand.client.transport import OLDEST
from evenhand.model.messages import Message
from evenhand.wire import avro, json

KEPT_BYTES_MAX: Final = 4_000_000  # of JSON
_BATCH_RECORDS_MAX: Final = 500  # They are decoded on the event loop.
_IDLE_SECONDS: Final = 1.0
_CATCH_UP_SECONDS: Final = 0.02


class Item(NamedTuple):
    offset: int
    position: int  # from which to read on after it
    message: Message
    json: bytes


class _Batch(NamedTuple):
    """All that stands from the offset `start` to before `end`."""

    start: int
    end: int
    items: list[Item]
    size: int


class _Window:
    """The shared reader and its latest batches."""

    def __init__(self, log: Log, topic: str, start: int) -> None:
        self.batches: deque[_Batch] = deque()
        self.start = self.end = start
        self.news = asyncio.Event()
        self.task = asyncio.create_task(self._fill(log, topic))

    def after(self, position: int) -> _Batch | None:
        """The oldest batch that has something from this position on."""
        found = None
        for batch in reversed(self.batches):
            if batch.end <= position:
                break
            found = batch
        return found

    async def _fill(self, log: Log, topic: str) -> None:
        size = 0
        try:
            async with await log.reader({topic: self.end}) as reader:
                while True:
                    batch = (await _read(reader, topic, _IDLE_SECONDS))._replace(start=self.end)
                    if batch.end > batch.start:
                        self.batches.append(batch)
                        size += batch.size
                        while size > KEPT_BYTES_MAX and len(self.batches) > 1:
                            size -= self.batches.popleft().size
                        self.start, self.end = self.batches[0].start, batch.end
                    self.news.set()  # Also with nothing new, which lets idle streams look about.
                    self.news = asyncio.Event()
        finally:
            self.news.set()


class Tail:
    def __init__(self, log: Log, topic: str) -> None:
        self._log = log
        self._topic = topic
        self._window: _Window | None = None
        self._followers = 0

    async def locate(self, position: int | None) -> tuple[int, int]:
        """The offset that a position stands for, by default the end; and the end. Raises `Gap`."""
        span = (await self._log.spans([self._topic]))[self._topic]
        start = span.end if position is None else span.start if position == OLDEST else position
        if not span.start <= start <= span.end:
            raise Gap(str(LostRecords(self._topic, self._log.name(self._topic), start, span.start, span.end)))
        return start, span.end

    async def follow(self, start: int, end: int, until: int | None = None) -> AsyncGenerator[list[Item], None]:
        """Takes what `locate` gave. While there is nothing new, it yields an empty list about once a second."""
        batches = self._alone(start, until) if until is not None else self._along(start, end)
        try:
            async with aclosing(batches):
                async for batch in batches:
                    yield batch.items
        except LostRecords as lost:
            raise Gap(str(lost)) from None

    async def last(self, count: int, end: int) -> list[Item]:
        """The newest so many before `end`. Offsets are not dense, so it may have to look further back."""
        oldest, items, reach = (await self.locate(OLDEST))[0], list[Item](), 2 * count
        while len(items) < count and end > oldest:
            start = max(oldest, end - reach)
            items[:0] = [item async for batch in self.follow(start, end, end) for item in batch if item.offset < end]
            end, reach = start, 2 * reach
        return items[-count:]

    async def _along(self, position: int, end: int) -> AsyncGenerator[_Batch, None]:
        if self._window is None or self._window.task.done():
            self._window = _Window(self._log, self._topic, end)
        window = self._window
        self._followers += 1
        try:
            while True:
                if position < window.start:
                    async with aclosing(self._alone(position, None)) as batches:
                        while position < window.start:
                            yield (batch := await anext(batches))
                            position = batch.end
                elif shared := window.after(position):
                    yield shared._replace(items=[item for item in shared.items if item.offset >= position])
                    position = shared.end
                elif window.task.done():
                    window.task.result()  # It ends only by failing.
                else:
                    await window.news.wait()
                    if window.end <= position:
                        yield _Batch(position, position, [], 0)
        finally:
            self._followers -= 1
            if not self._followers:
                last, self._window = self._window or window, None
                await cancel(last.task)

    async def _alone(self, position: int, until: int | None) -> AsyncGenerator[_Batch, None]:
        async with await self._log.reader({self._topic: position}) as reader:
            while until is None or reader.positions[self._topic] < until:
                yield await _read(reader, self._topic, _CATCH_UP_SECONDS)


async def _read(reader: Reader, topic: str, timeout: float) -> _Batch:
    start = reader.positions[topic]
    items = []
    for record in await reader.read(timeout, _BATCH_RECORDS_MAX):
        message = avro.decode_message(record.value or b"", record.headers)
        items.append(Item(record.offset, record.offset + 1, message, json.encode(message)))
    end = reader.positions[topic]
    if items:  # Past Kafka's commit marker, whose expiry would look like a gap.
        items[-1] = items[-1]._replace(position=end)
    return _Batch(start, end, items, 100 + sum(len(item.json) for item in items))
