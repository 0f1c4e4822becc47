"""The embedded stack in a thread of its own, so that it serves blocking and async tests alike."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evenhand.local.stack import Stack, embedded


@contextmanager
def embedded_in_background(data: Path, config_text: str | None) -> Iterator[Stack]:
    """A failure of a service is raised when the block begins or ends."""
    ready: Future[Stack] = Future()
    finished: Future[None] = Future()

    async def serve() -> None:
        async with embedded(data, config_text) as stack:
            ready.set_result(stack)
            await asyncio.wrap_future(finished)

    with ThreadPoolExecutor(1, "evenhand") as pool:
        serving = pool.submit(asyncio.run, serve())
        try:
            outcomes: list[Future[Any]] = [ready, serving]
            wait(outcomes, return_when=FIRST_COMPLETED)
            if ready.done():
                yield ready.result()
        finally:
            if not finished.cancelled():
                finished.set_result(None)
            serving.result()
