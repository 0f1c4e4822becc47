"""The last defence against a defect in Evenhand: finding the command with which a batch cannot be decided or encoded.

Every successor would read the same command and fail the same way, so starting again does not help. The leader tries
parts of the batch on copies of the committed state, rejects the command that makes the difference, and goes on.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Final, TypeVar

from evenhand.bus import Log, Stored
from evenhand.model.commands import Delivery, Unreadable
from evenhand.model.errors import EvenhandError
from evenhand.scheduler.intake import Framed
from evenhand.wire import avro

logger = logging.getLogger(__name__)

Decided = TypeVar("Decided")
Pending = Stored | Delivery  # A command as it was read, or the rejection that stands in for it.

_REASON: Final = "the scheduler failed on this command, so it changed nothing; the scheduler's log has the cause"


class Stuck(EvenhandError):
    """A partition cannot get past a batch. The text says where it stands, and what to do."""


def delivery_of(stored: Stored) -> Delivery:
    command = stored.command() if isinstance(stored, Framed) else avro.read_command(stored.value)
    return Delivery(command, stored.topic, stored.offset)


def _command_id(stored: Stored) -> str | None:
    return stored.command().command_id if isinstance(stored, Framed) else avro.find_command_id(stored.value or b"")


async def without_culprits(
    records: Sequence[Stored], attempt: Callable[[Sequence[Pending]], Decided], log: Log
) -> Decided:
    """Returns the first `attempt` at the whole batch that succeeds. Each attempt must start from the same state."""
    commands: list[Pending] = list(records)
    sound = -1  # The batch is known to succeed when cut to this length.
    while True:
        try:
            return await asyncio.to_thread(attempt, commands)
        except Exception as error:
            sound, failure = await _longest_sound(commands, attempt, sound, error)
        if sound < 0:
            raise Stuck(
                f"Deciding fails even without a new command, so there is none to reject or skip: {failure!r}. This is "
                "a defect in Evenhand. Report it, and run a release that does not have it."
            ) from failure
        culprit = records[sound]
        name = log.name(culprit.topic)
        if commands[sound] is not culprit:
            raise Stuck(
                f"The command at offset {culprit.offset} of {name} can be neither served nor rejected: {failure!r}. "
                f"Start with --skip-command {name}:{culprit.offset} to pass over it without a Reply."
            ) from failure
        logger.error("Rejecting the command at offset %d of %s, which failed.", culprit.offset, name, exc_info=failure)
        rejection = Unreadable(_REASON, "internal", _command_id(culprit))
        commands[sound] = Delivery(rejection, culprit.topic, culprit.offset)


async def _longest_sound(
    commands: Sequence[Pending],
    attempt: Callable[[Sequence[Pending]], object],
    sound: int,
    failure: Exception,
) -> tuple[int, Exception]:
    """Bisects for a length at which the batch succeeds, but fails with one command more. Returns that failure too."""
    failing = len(commands)
    while failing - sound > 1:
        middle = (sound + failing) // 2
        try:
            await asyncio.to_thread(attempt, commands[:middle])
            sound = middle
        except Exception as error:
            failing, failure = middle, error
    return sound, failure
