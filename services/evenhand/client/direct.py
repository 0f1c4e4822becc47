"""The transport for those who may use the log itself."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Final, cast

from evenhand.bus import Bus, LostRecords, MissingTopic, Span, Unavailable
from evenhand.client.errors import Gap
from evenhand.client.skipping import decode_selected
from evenhand.client.tasks import cancel
from evenhand.client.transport import OLDEST, Selected, check_sequence
from evenhand.model.commands import Command
from evenhand.model.messages import Reply
from evenhand.model.selection import Selection
from evenhand.model.topics import REPLIES, topic_of
from evenhand.model.versions import beyond
from evenhand.wire import avro, json

_COMMANDS_PER_APPEND: Final = 2_000  # The scheduler works on one slice while the next is encoded.
_READ_SECONDS: Final = 1.0
_CATCH_UP_SECONDS: Final = 0.02


class _Sending:
    """The Replies of one `send`, by the place of their command."""

    def __init__(self, commands: Sequence[Command], new_as_json: bool) -> None:
        self.commands = commands
        self.new_as_json = new_as_json
        self.replies: list[Reply | None] = [None] * len(commands)
        self.missing = len(commands)
        self.failure: Exception | None = None
        self.settled = asyncio.Event()

    def encode(self, command: Command) -> bytes:
        return json.encode(command) if self.new_as_json and beyond(command, 1) else avro.encode(command)

    def fail(self, failure: Exception) -> None:
        self.failure = failure
        self.settled.set()


class DirectTransport:
    """Closing it closes the bus."""

    def __init__(self, bus: Bus, partition: str) -> None:
        self._bus = bus
        self.log = bus.log(partition)
        self._partition = partition
        self._unanswered: dict[str, deque[tuple[_Sending, int]]] = {}
        self._new_as_json = False
        self._listener: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()

    def __str__(self) -> str:
        return f"partition {self._partition!r} on {self._bus}"

    async def send(self, commands: Sequence[Command]) -> list[Reply]:
        await self._listen()
        sending = _Sending(commands, self._new_as_json)
        for place, command in enumerate(commands):
            self._unanswered.setdefault(command.command_id or "", deque()).append((sending, place))
        try:
            for first in range(0, len(commands), _COMMANDS_PER_APPEND):
                values = [sending.encode(command) for command in commands[first : first + _COMMANDS_PER_APPEND]]
                await self.log.append(topic_of(commands[0]), values)
            await sending.settled.wait()
        except MissingTopic as missing:  # The log may be being restored.
            raise Unavailable(str(missing)) from None
        finally:
            if sending.missing:
                self._abandon(sending)
        if sending.failure:
            raise sending.failure
        return cast(list[Reply], sending.replies)

    async def end(self, topic: str) -> int:
        return (await self._span(topic)).end

    async def read(
        self, topic: str, position: int, until: int | None, selection: Selection | None = None
    ) -> AsyncGenerator[Selected, None]:
        """The sets of the selection may change while it reads."""
        start = (await self._span(topic)).start if position == OLDEST else position
        try:
            async with await self.log.reader({topic: start}) as reader:
                while until is None or reader.positions[topic] < until:
                    if records := await reader.read(_READ_SECONDS if until is None else _CATCH_UP_SECONDS):
                        batch = decode_selected(topic, records, selection)
                        if until is None:  # Past Kafka's commit marker, whose expiry would look like a gap.
                            batch[-1] = reader.positions[topic], batch[-1][1]
                        yield batch
        except (LostRecords, MissingTopic) as lost:
            raise Gap(str(lost)) from None

    async def close(self) -> None:
        await cancel(self._listener)
        await self._bus.close()

    async def _span(self, topic: str) -> Span:
        try:
            return (await self.log.spans([topic]))[topic]
        except MissingTopic as missing:  # A scheduler may be just starting.
            raise Unavailable(str(missing)) from None

    async def _listen(self) -> None:
        """The position is taken before any command is published, so that no Reply can be missed."""
        async with self._starting:
            if self._listener is None or self._listener.done():
                self._listener = asyncio.create_task(self._match_replies(await self.end(REPLIES)))

    async def _match_replies(self, position: int) -> None:
        try:
            own, sequence = Selection(command_ids=self._unanswered.keys()), None
            async with aclosing(self.read(REPLIES, position, None, own)) as batches:
                async for batch in batches:
                    sequence = check_sequence(REPLIES, sequence, batch)
                    for _, reply in batch:
                        if isinstance(reply, Reply):
                            self._match(reply)
        except Exception as error:
            # Replies that were lost come again when their commands are repeated.
            for sending in self._sendings():
                sending.fail(Unavailable(str(error)) if isinstance(error, Gap) else error)

    def _sendings(self) -> set[_Sending]:
        return {sending for places in self._unanswered.values() for sending, _ in places}

    def _notice_old_scheduler(self) -> None:
        """It finds no commandID in an Avro schema that it lacks, so the sender would wait in vain. In JSON it does."""
        for sending in self._sendings():
            if not sending.new_as_json and any(beyond(command, 1) for command in sending.commands):
                self._new_as_json = True
                sending.fail(Unavailable("The scheduler could not read a command."))

    def _match(self, reply: Reply) -> None:
        if reply.command_id is None:
            if reply.code == "unreadable":
                self._notice_old_scheduler()
        elif places := self._unanswered.get(reply.command_id):
            sending, place = places.popleft()
            if not places:
                del self._unanswered[reply.command_id]
            sending.replies[place] = reply
            sending.missing -= 1
            if not sending.missing:
                sending.settled.set()

    def _abandon(self, sending: _Sending) -> None:
        for command_id in (command.command_id or "" for command in sending.commands):
            places = self._unanswered.pop(command_id, ())
            if others := deque(place for place in places if place[0] is not sending):
                self._unanswered[command_id] = others
