"""Asking the scheduler how things stand, in place of reading all that it has decided."""

import asyncio
from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from evenhand.client.connection import Connection, check, command_of
from evenhand.model.commands import Query
from evenhand.model.errors import Refused
from evenhand.model.limits import TAGS_MAX
from evenhand.model.messages import QueryResult

# How a command that is too new is turned down: by the scheduler of release 0.1, by its gateway, and by a journal.
TOO_NEW: Final = ("unreadable", "invalid", "unsupported")
_BUSY_SECONDS: Final = 0.05


class TooOld(Refused):
    def __init__(self, reason: str) -> None:
        super().__init__(f"This needs a scheduler and a gateway that are newer than 0.1: {reason}", "unsupported")


async def query(
    connection: Connection, *, keys: Sequence[str] | None = None, patient: bool = False, **filters: object
) -> list[QueryResult]:
    """The pages of the answer, each of which tells how things stood when it was made. Mostly there is one."""
    parts = [keys[first : first + TAGS_MAX] for first in range(0, len(keys), TAGS_MAX)] if keys else [keys]
    pages = []
    for command in [command_of(Query, keys=part, **filters) for part in parts]:
        pages.append(await _page(connection, command, patient))
        while pages[-1].more:
            pages.append(await _page(connection, replace(command, after=pages[-1].asks[-1].allocation_id), patient))
    return pages


async def _page(connection: Connection, command: Query, patient: bool) -> QueryResult:
    try:
        # A busy scheduler still answers some queries in each batch, so the turn of this one comes.
        while (reply := (await connection.send([command], patient=patient))[0]).code == "busy":
            await asyncio.sleep(_BUSY_SECONDS)
        check(reply)
    except Refused as refusal:
        raise TooOld(str(refusal)) if refusal.code in TOO_NEW else refusal from None
    assert reply.result
    return reply.result
