"""When snapshots are taken, and the child process that takes them without sharing the leader's interpreter."""

import asyncio
import gc
import logging
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Final, NoReturn

from evenhand.bus import open_bus
from evenhand.engine import State
from evenhand.journal import take_snapshot
from evenhand.model.errors import EvenhandError
from evenhand.scheduler.status import Status

logger = logging.getLogger(__name__)

_LIVE_PER_FACT: Final = 2  # So folding what follows a snapshot costs less than loading it.
_REST_SECONDS_MAX: Final = 60.0


def is_due(uncovered: int, state: State, facts_min: int) -> bool:
    live = len(state.asks) + len(state.nodes) + len(state.apps)
    return uncovered >= max(facts_min, live // _LIVE_PER_FACT)


class Snapshotter:
    """Counts what a restart would have to fold, and takes a snapshot when that is large beside the live state."""

    def __init__(self, take: Callable[[], Awaitable[None]], facts_min: int, status: Status) -> None:
        self._take = take
        self._facts_min = facts_min
        self._status = status
        self._uncovered = 0
        self._due = asyncio.Event()

    def count(self, facts: int, state: State) -> None:
        self._uncovered += facts
        if is_due(self._uncovered, state, self._facts_min):
            self._due.set()

    async def run(self) -> NoReturn:
        loop = asyncio.get_running_loop()
        while True:
            await self._due.wait()
            self._due.clear()
            self._uncovered, started = 0, loop.time()
            try:
                await self._take()
                self._status.snapshots += 1
            except (EvenhandError, OSError) as error:
                logger.warning("No snapshot was taken, so a restart will take longer: %s", error)
            await asyncio.sleep(min(loop.time() - started, _REST_SECONDS_MAX))  # It gets half of a core at most.


async def take_in_child(bus_url: str, partition: str) -> None:
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-c", f"from {__name__} import child_main; child_main()", partition),
        env=os.environ | {"EVENHAND_BUS": bus_url},  # Not an argument, since it may hold a password.
        stdin=pipe,
        stdout=pipe,
        start_new_session=True,  # Ctrl-C is for the parent.
    )
    assert child.stdin is not None and child.stdout is not None
    try:
        cause = await child.stdout.read()
        await child.wait()
    finally:
        if child.returncode is None:
            child.kill()  # A handover must not wait for it.
            await child.wait()
        child.stdin.close()
    if child.returncode:
        raise EvenhandError(cause.decode().strip() or f"its process ended with status {child.returncode}")


def child_main() -> None:
    async def take() -> None:
        async with open_bus(os.environ["EVENHAND_BUS"]) as bus:
            await take_snapshot(bus.log(sys.argv[1]))

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    os.nice(10)
    gc.set_threshold(1_000_000)
    try:
        asyncio.run(take())
    except EvenhandError as error:
        print(error)
        sys.exit(1)
