"""Sending and reading that ride out outages, on any transport.

A command in the log is answered exactly once, whoever leads by then, so a change of leader only needs patience.
Only a failure of the transport leaves doubt, and a repeat with the same `commandID` settles that.
"""

import asyncio
import logging
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing
from functools import partial
from itertools import count, groupby, islice
from typing import Final, TypeVar, cast, overload

from msgspec.structs import replace

from evenhand.bus import Unavailable, Unreachable
from evenhand.client.tasks import within
from evenhand.client.transport import COMMANDS_PER_SEND_MAX, Batch, Selected, Transport, check_sequence
from evenhand.model.commands import Command
from evenhand.model.errors import Refused
from evenhand.model.messages import Reply
from evenhand.model.record import wire_name
from evenhand.model.selection import Selection
from evenhand.model.topics import topic_of
from evenhand.wire import json

T = TypeVar("T")
C = TypeVar("C", bound=Command)
logger: Final = logging.getLogger("evenhand.client")

_RETRY_SECONDS: Final = 0.25
_REPEAT_SECONDS: Final = 30.0  # A restore passes over commands, so who waits without a bound must send them again.


class Connection:
    """`timeout` bounds each wait for Replies or for the log. Calls that are `patient` wait without a bound.

    A program may start before its servers do. One that a person has just typed is better off with `fail_fast`, which
    does not try an address again if nothing has ever answered there.
    """

    def __init__(
        self,
        transport: Transport,
        timeout: float | None,
        actor: str | None = None,
        *,
        fail_fast: bool = False,
        warn: Callable[[str], None] = logger.warning,
    ) -> None:
        self.transport = transport
        self.timeout = timeout
        self.warn = warn
        self._actor = actor
        self._fail_fast = fail_fast
        self._id_prefix = secrets.token_hex(10)
        self._id_numbers = count(1)

    def new_id(self) -> str:
        return f"{self._id_prefix}-{next(self._id_numbers)}"

    async def send(self, commands: Iterable[Command], *, patient: bool = False) -> list[Reply]:
        """The Replies, in order. All are awaited before the topic changes, so the commands take effect in order."""
        replies: list[Reply] = []
        for chunk in chunks(map(self._stamp, commands)):
            replies += await self._attempt(partial(self.transport.send, chunk), patient)
        return replies

    async def require(self, *commands: Command, patient: bool = False, harmless: Iterable[str] = ()) -> list[Reply]:
        """Like `send`, but passes warnings on, and raises the first rejection whose code is not `harmless`."""
        replies = await self.send(commands, patient=patient)
        for reply in replies:
            check(reply, *harmless)
            for warning in reply.warnings:
                self.warn(warning)
        return replies

    async def end(self, topic: str, *, patient: bool = False) -> int:
        return await self._attempt(lambda: self.transport.end(topic), patient)

    @overload
    def read(
        self, topic: str, position: int, until: int | None = None, sequence: int | None = None
    ) -> AsyncGenerator[Batch, None]: ...

    @overload
    def read(
        self,
        topic: str,
        position: int,
        until: int | None = None,
        sequence: int | None = None,
        *,
        selection: Selection | None,
    ) -> AsyncGenerator[Selected, None]: ...

    async def read(
        self,
        topic: str,
        position: int,
        until: int | None = None,
        sequence: int | None = None,
        *,
        selection: Selection | None = None,
    ) -> AsyncGenerator[Selected, None]:
        """As `Transport.read`, through any outage. `sequence` is that of the message before `position`, if known."""
        while True:
            try:
                async with aclosing(self.transport.read(topic, position, until, selection)) as batches:
                    async for batch in batches:
                        sequence = check_sequence(topic, sequence, batch)
                        position = batch[-1][0]
                        yield batch
                return
            except Unavailable as trouble:
                logger.info("Reading %s again: %s", topic, trouble)
                await asyncio.sleep(_RETRY_SECONDS)

    def _stamp(self, command: Command) -> Command:
        if self._actor and not command.actor:
            command = replace(command, actor=self._actor)
        return command if command.command_id else replace(command, command_id=self.new_id())

    async def _attempt(self, attempt: Callable[[], Awaitable[T]], patient: bool) -> T:
        trouble: Unavailable | None = None

        def complaint(seconds: float) -> str:
            cause = trouble or "Is one running? Commands that reached the log take effect when one does."
            return f"No scheduler answered within {seconds:g} s for {self.transport}. {cause}"

        async with within(None if patient else self.timeout, complaint):
            while True:
                try:
                    async with asyncio.timeout(_REPEAT_SECONDS if patient else None):
                        result = await attempt()
                    self._fail_fast = False
                    return result
                except TimeoutError:
                    logger.info("No scheduler has answered for %g s. Trying again.", _REPEAT_SECONDS)
                except Unavailable as error:
                    if self._fail_fast and isinstance(error, Unreachable):
                        raise
                    trouble = error
                    logger.info("Trying again: %s", error)
                    await asyncio.sleep(_RETRY_SECONDS)


def command_of(kind: type[C], **fields: object) -> C:
    """A command from a user's values, checked as the scheduler will check it. None stands for a field's default."""
    return cast(C, json.parse_command({"kind": kind.__name__} | {wire_name(name): fields[name] for name in fields}))


def chunks(commands: Iterable[Command]) -> Iterator[list[Command]]:
    """Runs of commands that a transport can send at once."""
    for _, run in groupby(commands, topic_of):
        while chunk := list(islice(run, COMMANDS_PER_SEND_MAX)):
            yield chunk


def check(reply: Reply, *harmless_codes: str) -> None:
    if not reply.accepted and reply.code not in harmless_codes:
        raise Refused(reply.reason, reply.code)
