"""How commands reach the scheduler and messages come back: on the bus itself, or through a gateway.

A transport makes one attempt. Retries, timeouts and the check for gaps are `Connection`'s.
"""

from collections.abc import AsyncGenerator, Sequence
from typing import Final, Protocol, TypeAlias

from evenhand.client.errors import Gap
from evenhand.model.commands import Command
from evenhand.model.messages import Message, Reply
from evenhand.model.selection import Selection, Skipped

OLDEST: Final = 0  # The position of the oldest message that a topic still holds.
COMMANDS_PER_SEND_MAX: Final = 10_000  # Far below the commandIDs that are remembered, so that a retry is safe.

Batch: TypeAlias = list[tuple[int, Message]]  # Each message follows the position from which to read on after it.
Selected: TypeAlias = Sequence[tuple[int, Message | Skipped]]


class Transport(Protocol):
    """Serves one partition, for many tasks at once. Any call may be cancelled.

    Each raises `evenhand.bus.Unavailable` if another attempt may succeed, and another `EvenhandError` if not.
    Its `str` says where it leads, without any secret.
    """

    async def send(self, commands: Sequence[Command]) -> list[Reply]:
        """Publishes commands of one topic in order, each with a `commandID`, and returns their Replies in order."""

    async def end(self, topic: str) -> int:
        """The position after all that is committed now."""

    def read(
        self, topic: str, position: int, until: int | None, selection: Selection | None = None
    ) -> AsyncGenerator[Selected, None]:
        """The committed messages from `position` on: for ever, or at least up to `until`, a result of `end`.

        With a `selection`, `Skipped` may stand for messages outside it. They may also come as they are.
        Raises `Gap` if the topic does not hold that position, which cannot happen with `OLDEST`.
        """

    async def close(self) -> None: ...


def check_sequence(topic: str, last: int | None, batch: Selected) -> int | None:
    """Raises `Gap` unless the batch goes on after the sequence number `last`. Returns its own last."""
    for _, message in batch:
        first = message.first if isinstance(message, Skipped) else message.sequence
        if last is not None and first != last + 1:
            raise Gap(f"On {topic}, message {first} follows message {last}: some are lost.")
        last = message.sequence
    return last
