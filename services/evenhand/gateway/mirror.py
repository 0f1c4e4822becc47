"""A partition's present state, folded from the journal when someone asks. Until then it costs nothing."""

import asyncio
import time
from collections.abc import Callable
from typing import Final, TypeVar

from evenhand.bus import Log, Unavailable
from evenhand.engine import State
from evenhand.journal import Pruned, Replica

Seen = TypeVar("Seen")

_STALE_SECONDS: Final = 600  # After so long, the newest snapshot is a shorter way than the journal.
_PATIENCE_SECONDS: Final = 30


class Mirror:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._replica: Replica | None = None
        self._used = 0.0
        self._lock = asyncio.Lock()

    async def look(self, look: Callable[[State], Seen]) -> Seen:
        """Calls `look` in a thread, with all that was committed before the call."""
        # Shielded, so that a long first fold is not begun anew by every impatient caller.
        looking = asyncio.create_task(self._look(look, time.monotonic() + _PATIENCE_SECONDS))
        looking.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.wait_for(asyncio.shield(looking), _PATIENCE_SECONDS)
        except TimeoutError:
            raise Unavailable("The gateway is still reading the journal. Try again.") from None

    async def _look(self, look: Callable[[State], Seen], deadline: float) -> Seen:
        async with self._lock:
            if time.monotonic() > deadline:
                raise TimeoutError
            return await asyncio.to_thread(look, await self._caught_up())

    async def _caught_up(self) -> State:
        replica, self._replica = self._replica, None
        if replica and time.monotonic() - self._used > _STALE_SECONDS:
            await replica.close()
            replica = None
        replica = replica or await Replica.open(self._log)
        try:
            await replica.catch_up()
        except Pruned:
            await replica.close()
            return await self._caught_up()
        except BaseException:
            await replica.close()
            raise
        self._replica, self._used = replica, time.monotonic()
        return replica.state
