"""The state at a place in the journal. A standby stays at the leader's bookmark, since no fold can be taken back."""

import asyncio
from collections import deque
from typing import Final, Self

from evenhand.bus import Log
from evenhand.bus.interface import Closing
from evenhand.feed.steps import fold_steps
from evenhand.journal import Entry, Position, Replica
from evenhand.model.steps import JobStep

_CATCH_UP_SECONDS: Final = 0.02
_FACTS_MAX: Final = 10_000  # For one commit, unless a single entry has more.


class Cursor(Closing):
    """After an error or a cancelled call, it is of no further use."""

    def __init__(self, replica: Replica) -> None:
        self.position = replica.position
        self._state = replica.state
        self._reader = replica.reader
        self._unfolded: deque[tuple[Entry, Position]] = deque()

    @classmethod
    async def open(cls, log: Log, not_after: int) -> Self:
        return cls(await Replica.open(log, not_after))

    @classmethod
    async def at_end(cls, log: Log) -> Self:
        replica = await Replica.open(log)
        await replica.catch_up()
        return cls(replica)

    @property
    def time(self) -> int:
        return self._state.now

    def has_passed(self, offset: int) -> bool:
        return not self._unfolded and self._reader.offset >= offset

    async def skip_to(self, number: int) -> None:
        def fold() -> None:
            while self._unfolded and self.position.number < number:
                entry, self.position = self._unfolded.popleft()
                self._state.fold(entry.time, entry.facts, entry.sequences)

        while self.position.number < number:
            if await self._fill(_CATCH_UP_SECONDS):
                await asyncio.to_thread(fold)

    async def next_steps(self, partition: str, timeout: float) -> list[JobStep] | None:
        """Those of the next entries, or None if no entry came."""

        def fold() -> list[JobStep]:
            steps, room = [], _FACTS_MAX
            while self._unfolded and room > 0:
                entry, self.position = self._unfolded.popleft()
                steps += fold_steps(self._state, entry, partition)
                room -= len(entry.facts)
            return steps

        return await asyncio.to_thread(fold) if await self._fill(timeout) else None

    async def close(self) -> None:
        await self._reader.close()

    async def _fill(self, timeout: float) -> bool:
        if not self._unfolded:
            self._unfolded += await self._reader.read(timeout)
        return bool(self._unfolded)
