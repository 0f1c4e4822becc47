"""Commands in, Replies out."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated, Final

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec.structs import replace

from evenhand.client.transport import COMMANDS_PER_SEND_MAX
from evenhand.gateway.access import Caller, shown_to
from evenhand.gateway.backend import InPath
from evenhand.gateway.description import Shapes
from evenhand.gateway.errors import answer
from evenhand.gateway.stamps import Stamp
from evenhand.model.commands import Command
from evenhand.model.errors import Refused
from evenhand.model.messages import Reply
from evenhand.wire import json

router: Final = APIRouter(tags=["Commands"])

_SMALL_BYTES_MAX: Final = 10_000  # Reading so little costs less than handing it to a thread.
_EXAMPLE: Final = [
    {"kind": "SubmitApplication", "applicationID": "render", "queue": "root.default", "user": "ada"},
    {"kind": "Ask", "applicationID": "render", "allocationKey": "frame-1", "resource": {"vcore": 2, "memory": "4Gi"}},
]
_Commands = Annotated[list[Command], msgspec.Meta(max_length=COMMANDS_PER_SEND_MAX)]


@router.post("/partitions/{partition}/commands")
@Shapes(answer=(Reply, list[Reply]), body=(Command, _Commands), example=_EXAMPLE)
async def send_commands(request: Request, partition: InPath, caller: Caller) -> Response:
    """Send one command and get its Reply, or a list and get theirs. They take effect in order.

    A command that the scheduler rejects is a Reply with `accepted: false`, and those after it still take effect.
    If one is malformed, none is sent. After a 5xx, send them again with the same `commandID`s.
    """
    if caller and caller.role == "reader":
        raise Refused("a reader may not send commands", "forbidden")
    stamp, body = Stamp(caller), await request.body()
    read = partial(_read, body, stamp, partition.connection.new_id)
    commands, listed = read() if len(body) <= _SMALL_BYTES_MAX else await asyncio.to_thread(read)
    answers = await partition.connection.send(command for command, _ in commands)
    replies = [
        stamp.given_back(reply) if named else replace(reply, command_id=None)
        for (_, named), reply in zip(commands, answers, strict=True)
    ]
    return answer(shown_to(request, replies if listed else replies[0], own=True))


def _read(body: bytes, stamp: Stamp, new_id: Callable[[], str]) -> tuple[list[tuple[Command, bool]], bool]:
    """What the stamp makes of each command, and whether it was a list."""
    if not body.lstrip().startswith(b"["):
        return [stamp.command(body, new_id())], False
    try:
        parts = msgspec.json.decode(body, type=list[msgspec.Raw])
    except json.STRICT_ERRORS as error:
        raise Refused(f"the list of commands is not valid JSON: {error}", "unreadable") from None
    if len(parts) > COMMANDS_PER_SEND_MAX:
        raise Refused(f"the list has {len(parts):,} commands; the limit is {COMMANDS_PER_SEND_MAX:,}", "limit")
    commands: list[tuple[Command, bool]] = []
    try:
        for part in parts:
            commands.append(stamp.command(bytes(part), new_id()))
    except Refused as refusal:
        raise Refused(f"command {len(commands) + 1} of the list: {refusal}", refusal.code) from None
    return commands, True
