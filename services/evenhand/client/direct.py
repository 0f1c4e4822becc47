"""The transport for those who may use the log itself."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Final, cast

from evenhand.bus import Bus, LostRecords, MissingTopic, Span, Unavailable
from evenhand.client.errors import Gap
from evenhand.client.tasks import cancel
from evenhand.client.transport import OLDEST, Batch
from evenhand.model.commands import Command
from evenhand.model.messages import Reply
from evenhand.model.selection import Selection
from evenhand.model.topics import REPLIES, topic_of
from evenhand.wire import avro

_COMMANDS_PER_APPEND: Final = 2_000  # The scheduler works on one slice while the next is encoded.
_READ_SECONDS: Final = 1.0
_CATCH_UP_SECONDS: Final = 0.02


class _Sending:
    """The Replies of one `send`, by the place of their command."""

    def __init__(self, count: int) -> None:
        self.replies: list[Reply | None] = [None] * count
        self.missing = count
        self.failure: Exception | None = None
        self.settled = asyncio.Event()


class DirectTransport:
    """Closing it closes the bus."""

    def __init__(self, bus: Bus, partition: str) -> None:
        self._bus = bus
        self._log = bus.log(partition)
        self._partition = partition
        self._unanswered: dict[str | None, deque[tuple[_Sending, int]]] = {}
        self._listener: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()

    def __str__(self) -> str:
        return f"partition {self._partition!r} on {self._bus}"

    async def send(self, commands: Sequence[Command]) -> list[Reply]:
        await self._listen()
        sending = _Sending(len(commands))
        for place, command in enumerate(commands):
            self._unanswered.setdefault(command.command_id, deque()).append((sending, place))
        try:
            for first in range(0, len(commands), _COMMANDS_PER_APPEND):
                values = [avro.encode(command) for command in commands[first : first + _COMMANDS_PER_APPEND]]
                await self._log.append(topic_of(commands[0]), values)
            await sending.settled.wait()
        finally:
            if sending.missing:
                self._abandon(sending, commands)
        if sending.failure:
            raise sending.failure
        return cast(list[Reply], sending.replies)

    async def end(self, topic: str) -> int:
        return (await self._span(topic)).end

    async def read(
        self, topic: str, position: int, until: int | None, selection: Selection | None = None
    ) -> AsyncGenerator[Batch, None]:
        start = (await self._span(topic)).start if position == OLDEST else position
        try:
            async with await self._log.reader({topic: start}) as reader:
                while until is None or reader.positions[topic] < until:
                    if records := await reader.read(_READ_SECONDS if until is None else _CATCH_UP_SECONDS):
                        batch = [
                            (record.offset + 1, avro.decode_message(record.value or b"", record.headers))
                            for record in records
                        ]
                        if until is None:  # Past Kafka's commit marker, whose expiry would look like a gap.
                            batch[-1] = reader.positions[topic], batch[-1][1]
                        yield batch
        except LostRecords as lost:
            raise Gap(str(lost)) from None

    async def close(self) -> None:
        await cancel(self._listener)
        await self._bus.close()

    async def _span(self, topic: str) -> Span:
        try:
            return (await self._log.spans([topic]))[topic]
        except MissingTopic as missing:  # A scheduler may be just starting.
            raise Unavailable(str(missing)) from None

    async def _listen(self) -> None:
        """The position is taken before any command is published, so that no Reply can be missed."""
        async with self._starting:
            if self._listener is None or self._listener.done():
                self._listener = asyncio.create_task(self._match_replies(await self.end(REPLIES)))

    async def _match_replies(self, position: int) -> None:
        try:
            async with aclosing(self.read(REPLIES, position, None)) as batches:
                async for batch in batches:
                    for _, reply in batch:
                        self._match(cast(Reply, reply))
        except Exception as error:
            # Replies that were lost come again when their commands are repeated.
            failure = Unavailable(str(error)) if isinstance(error, Gap) else error
            for places in self._unanswered.values():
                for sending, _ in places:
                    sending.failure = failure
                    sending.settled.set()

    def _match(self, reply: Reply) -> None:
        if places := self._unanswered.get(reply.command_id):
            sending, place = places.popleft()
            if not places:
                del self._unanswered[reply.command_id]
            sending.replies[place] = reply
            sending.missing -= 1
            if not sending.missing:
                sending.settled.set()

    def _abandon(self, sending: _Sending, commands: Sequence[Command]) -> None:
        for command in commands:
            places = self._unanswered.pop(command.command_id, ())
            if others := deque(place for place in places if place[0] is not sending):
                self._unanswered[command.command_id] = others
