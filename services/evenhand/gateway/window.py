"""The latest batches of a topic, and the streams that wait for more.

A waiting stream is filed under the subjects that it wants, and sleeps through batches about others. So a message
costs the same however many streams are idle.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from evenhand.gateway.batches import Batch, Run
from evenhand.model.selection import Skipped, Subject


class _Mark(NamedTuple):
    """How far the window had come at some time."""

    end: int
    messages: int
    sequence: int | None  # of the last message


class Window:
    def __init__(self, start: int, bytes_max: int) -> None:
        self.start = start
        self._mark = _Mark(start, 0, None)
        self._batches: deque[Batch] = deque()
        self._room = bytes_max
        # Streams that want everything are under None.
        self._waiting: defaultdict[Subject | None, set[asyncio.Future[_Mark]]] = defaultdict(set)

    @property
    def end(self) -> int:
        return self._mark.end

    def after(self, position: int) -> Batch | None:
        """The oldest batch that has something from this position on."""
        found = None
        for batch in reversed(self._batches):
            if batch.end <= position:
                break
            found = batch
        return found

    def add(self, batch: Batch) -> None:
        mark, items = self._mark, batch.items
        if batch.gaps or (items and mark.sequence not in (None, items[0].message.sequence - 1)):
            self.wake_all()  # Nobody may sleep through a gap.
        elif items:
            self._wake([None, *batch.places])
        self._mark = _Mark(
            batch.end, mark.messages + len(items), items[-1].message.sequence if items else mark.sequence
        )
        self._batches.append(batch)
        self._room -= batch.size
        while self._room < 0 and len(self._batches) > 1:
            self._room += self._batches.popleft().size
        self.start = self._batches[0].start

    async def wait(self, subjects: frozenset[Subject] | None, seconds: float) -> tuple[int, list[Run]]:
        """Sleeps from `end` until a batch is about the subjects. Returns where to go on, and what it slept through."""
        loop, before = asyncio.get_running_loop(), self._mark
        woken: asyncio.Future[_Mark] = loop.create_future()
        keys: Iterable[Subject | None] = [None] if subjects is None else subjects
        for key in keys:
            self._waiting[key].add(woken)
        timer = loop.call_later(seconds, self._settle, woken)
        try:
            now = await woken
        finally:
            timer.cancel()
            for key in keys:
                self._waiting[key].remove(woken)
                if not self._waiting[key]:
                    del self._waiting[key]
        if now.sequence is None or now.messages == before.messages:
            return now.end, []
        return now.end, [Run(now.end, Skipped(now.sequence - (now.messages - before.messages) + 1, now.sequence))]

    def wake_all(self) -> None:
        self._wake(self._waiting)

    def _wake(self, keys: Iterable[Subject | None]) -> None:
        for key in keys:
            for woken in self._waiting.get(key, ()):
                self._settle(woken)

    def _settle(self, woken: asyncio.Future[_Mark]) -> None:
        if not woken.done():
            woken.set_result(self._mark)
