"""`whatif`, `export`, `verify` and `rebuild`, which go through a long stretch of history, and so are few at a time."""

import asyncio
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import IO, Annotated, Final, TypeVar

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from evenhand.audit.answers import Comparison, Rules, Verdict
from evenhand.audit.replay.rebuild import rebuild
from evenhand.audit.replay.verify import verify
from evenhand.audit.replay.whatif import whatif
from evenhand.bus import Log, Unavailable, open_bus
from evenhand.gateway.access import Caller, audit_of
from evenhand.gateway.backend import InPath, Partition, backend_of
from evenhand.gateway.description import Shapes
from evenhand.gateway.errors import answer
from evenhand.gateway.guard import read_text
from evenhand.history import Database
from evenhand.model.commands import Sender
from evenhand.model.errors import Refused
from evenhand.model.record import Record

T = TypeVar("T")

router: Final = APIRouter(tags=["Audit"])

Moment = Annotated[str | None, Query(max_length=100)]
_CHUNK_BYTES: Final = 1 << 18


@router.post("/partitions/{partition}/whatif", summary="WhatIf")
@Shapes(Comparison, body=str, body_media="application/yaml")
async def audit_whatif(
    request: Request,
    partition: InPath,
    caller: Caller,
    since: Moment = None,
    until: Moment = None,
    rules: Rules | None = None,
) -> Response:
    """Replay the recorded demand under the queues.yaml in the body, or with an empty body under the recorded ones.

    `rules` takes the place of their `scheduling.rules`.
    """
    text, database = await read_text(request) or None, backend_of(request).database
    return answer(
        await _run(request, caller, lambda go_on: whatif(database, partition.name, text, since, until, go_on, rules))
    )


@router.get("/partitions/{partition}/export", summary="Export")
@Shapes(str, "application/jsonl")
async def audit_export(
    request: Request,
    partition: InPath,
    caller: Caller,
    since: Moment = None,
    until: Moment = None,
    configurations: bool = True,
) -> Response:
    """The recorded demand as a command file for `evenhand simulate`."""

    def write(go_on: Callable[[int], None]) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - A slow reader holds this, and no transaction.
        for line in audit_of(request, partition).export(since, until, configurations):
            go_on(file.write(line))
        file.seek(0)
        return file

    return StreamingResponse(_chunks(await _run(request, caller, write)), media_type="application/jsonl")


class Rebuilt(Record, frozen=True):
    entries: int
    events: int


@router.post("/partitions/{partition}/verify", summary="Verify")
@Shapes(Verdict)
async def audit_verify(request: Request, partition: InPath, caller: Caller) -> Response:
    """Check that the history tables hold exactly what the log gives. For operators."""
    return answer(await _against_log(request, caller, partition, verify))


@router.post("/partitions/{partition}/rebuild", summary="Rebuild")
@Shapes(Rebuilt)
async def audit_rebuild(request: Request, partition: InPath, caller: Caller) -> Response:
    """Make the history anew from the log. If the request is broken off, the old rows stay. For operators."""
    position = await _against_log(request, caller, partition, rebuild)
    return answer(Rebuilt(position.entry, position.event_sequence))


async def _against_log(
    request: Request,
    caller: Sender | None,
    partition: Partition,
    job: Callable[[Log, Database, str, Callable[[int], None]], Awaitable[T]],
) -> T:
    """The job blocks, so it gets an event loop, and with that a bus, of its own."""
    if caller is not None and caller.role != "operator":
        raise Refused(f"a {caller.role} may not verify or rebuild history", "forbidden")

    async def work(go_on: Callable[[int], None]) -> T:
        async with open_bus(partition.bus_url) as bus:
            return await job(bus.log(partition.name), backend_of(request).database, partition.name, go_on)

    return await _run(request, caller, lambda go_on: asyncio.run(work(go_on)))


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


async def _run(request: Request, caller: Sender | None, work: Callable[[Callable[[int], None]], T]) -> T:
    """Runs `work` in a thread. The function that it is given raises once nobody waits for the result."""
    backend, abandoned = backend_of(request), threading.Event()

    def go_on(_: int) -> None:
        if abandoned.is_set():
            raise Unavailable("The replay was broken off.")

    with backend.replays.held(caller):
        working = asyncio.ensure_future(asyncio.to_thread(work, go_on))
        try:
            while not (working.done() or backend.stopping.is_set() or await request.is_disconnected()):
                await asyncio.wait([working], timeout=0.5)
        finally:
            abandoned.set()
        return await working
