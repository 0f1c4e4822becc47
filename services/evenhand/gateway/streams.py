"""Topics as server-sent events. An event's `id` is a position in the log, so any gateway can resume any stream."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Final, Literal

import msgspec
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from starlette.types import Receive, Scope, Send

from evenhand.client.tasks import cancel
from evenhand.gateway.access import Caller, Unauthorized, admit, still_admitted, tenant_of
from evenhand.gateway.backend import InPath, Partition, backend_of
from evenhand.gateway.batches import Item, Run, joined
from evenhand.gateway.description import Shapes
from evenhand.gateway.errors import answer, problem_of
from evenhand.gateway.guard import HEAD_ONLY
from evenhand.gateway.stamps import Stamp
from evenhand.gateway.tail import IDLE_SECONDS
from evenhand.gateway.tenants import StreamRedactor
from evenhand.model.commands import Sender
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.messages import Message
from evenhand.model.selection import SELECTION_NAMES_MAX, Selection
from evenhand.wire import json

router: Final = APIRouter(tags=["Streams"])

Topic = Literal["decisions", "events", "replies"]
Batches = AsyncGenerator[list[Item | Run], None]
_POSITION_MAX: Final = 2**63 - 1


class End(msgspec.Struct):
    """The position after all that is committed now."""

    position: int


class Stream(Response):
    """Sends each chunk once the reader has taken the ones before, until either side or the gateway ends."""

    def __init__(
        self, request: Request, caller: Sender | None, chunks: AsyncGenerator[bytes, None], media_type: str
    ) -> None:
        self._backend = backend_of(request)
        self._caller = caller
        self._chunks = chunks
        self.status_code, self.media_type, self.background = 200, media_type, None
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})  # nginx would hold it back.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def pump() -> None:
            async with aclosing(self._chunks):
                async for chunk in self._chunks:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    await asyncio.sleep(0)  # A fast reader with a long way to go must not hold up the others.

        async def hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        with self._backend.streams.held(self._caller):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if HEAD_ONLY not in scope:
                tasks = [asyncio.create_task(job) for job in (pump(), hang_up(), self._backend.stopping.wait())]
                try:
                    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    await cancel(*tasks)
                done.pop().result()
            await send({"type": "http.response.body"})


@router.get("/partitions/{partition}/streams/{topic}")
@Shapes(Message, "text/event-stream")
async def stream_topic(
    request: Request,
    partition: InPath,
    caller: Caller,
    topic: Topic,
    position: Annotated[
        int | None, Query(ge=0, le=_POSITION_MAX, description="Where to begin: 0 is the oldest. By default the end.")
    ] = None,
    until: Annotated[int | None, Query(ge=0, le=_POSITION_MAX, description="Stop there, or at the end.")] = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=_POSITION_MAX, description="Overrides `position`.")] = None,
    node: Annotated[
        list[str] | None, Query(description="Only messages about this node, or another name given.")
    ] = None,
    app: Annotated[list[str] | None, Query(description="The same, for an application.")] = None,
    command_id: Annotated[list[str] | None, Query(alias="commandID", description="The same, for a command.")] = None,
) -> Response:
    """Follow a topic. Each event's `data` is one message, and its `id` the position after it.

    A position that the topic no longer holds is a 410. The last event of a stream with `until` is named `end`.
    One that fails ends with an event named `problem`. In a filtered stream, an event named `skipped` stands for the
    messages from the sequence number `first` to `sequence`.
    """
    tail, stamp = partition.tails[topic], Stamp(caller)
    subjects = Selection(
        nodes=frozenset(node or ()),
        applications=frozenset(app or ()),
        command_ids=frozenset(map(stamp.in_log, command_id or ())),
    ).subjects()
    if len(subjects) > SELECTION_NAMES_MAX:
        raise Refused(f"the stream is filtered by {len(subjects):,} names; the limit is {SELECTION_NAMES_MAX}", "limit")
    start, end = await tail.locate(position if last_event_id is None else last_event_id)
    batches = tail.follow(start, end, None if until is None else min(until, end), subjects or None)
    events = _events(request, stamp, start, as_shown(request, partition, stamp, batches))
    return Stream(request, caller, events, "text/event-stream")


@router.get("/partitions/{partition}/streams/{topic}/end", dependencies=[Depends(admit)])
@Shapes(End)
async def end_of_topic(partition: InPath, topic: Topic) -> Response:
    """The position after all that is committed now. Take it before a command, to see all that follows from it."""
    return answer(End((await partition.log.ends([topic]))[topic]))


def as_shown(request: Request, partition: Partition, stamp: Stamp, batches: Batches) -> Batches:
    """Without what the caller may not see."""
    if (tenant := tenant_of(request)) is None:
        return batches
    redactor = StreamRedactor(tenant, backend_of(request).database, partition.name)

    async def redacted() -> Batches:
        async with aclosing(batches):
            async for parts in batches:
                yield await redactor.redacted(parts, stamp)

    return redacted()


async def _events(request: Request, stamp: Stamp, start: int, batches: Batches) -> AsyncGenerator[bytes, None]:
    def event(item: Item | Run) -> bytes:
        if isinstance(item, Run):
            return b"event: skipped\nid: %d\ndata: %s\n\n" % (item.position, json.encode(item.skipped))
        message = stamp.given_back(item.message)
        return b"id: %d\ndata: %s\n\n" % (item.position, item.json if message is item.message else json.encode(message))

    yield b"retry: 1000\nid: %d\n\n" % start  # A reader that is cut off before its first message can resume too.
    spoke = time.monotonic()
    unsent: list[Item | Run] = []  # Runs wait for a message to go with.
    try:
        async with aclosing(batches):
            async for items in batches:
                if not still_admitted(request):
                    raise Unauthorized("the token has been revoked, or the gateway has begun to need one")
                unsent = joined(unsent + items)
                # Half, or a stream that is woken just before its time would stay silent for twice as long.
                if any(isinstance(item, Item) for item in unsent) or time.monotonic() - spoke > IDLE_SECONDS / 2:
                    yield b"".join(map(event, unsent)) or b":\n\n"
                    spoke, unsent = time.monotonic(), []
    except EvenhandError as error:
        yield b"event: problem\ndata: %s\n\n" % json.encode(problem_of(error))
    else:
        yield b"".join(map(event, unsent)) + b"event: end\ndata: {}\n\n"
