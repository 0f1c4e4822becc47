"""What the gateway writes on a caller's commands, and takes off the answers again."""

import hashlib
from contextlib import suppress
from typing import Final, TypeVar

from msgspec.structs import replace

from evenhand.model.commands import Command, Sender, SubmitApplication
from evenhand.model.errors import Refused
from evenhand.model.limits import NAME_LENGTH_MAX
from evenhand.model.messages import Message, NodeState, Reply
from evenhand.wire import avro, json
from evenhand.wire.checking import check_size

M = TypeVar("M", bound=Message)

_PREFIX_LENGTH: Final = 32
COMMAND_ID_LENGTH_MAX: Final = NAME_LENGTH_MAX - _PREFIX_LENGTH


class Stamp:
    """One caller's. Their commandIDs get a prefix, so that nobody else can use one first or fetch its Reply."""

    def __init__(self, caller: Sender | None) -> None:
        self._caller = caller
        self._prefix = ""
        if caller:
            digest = hashlib.sha256(f"{caller.role} {caller.user}".encode()).hexdigest()
            self._prefix = f"{digest[: _PREFIX_LENGTH - 1]}/"

    def command(self, written: bytes, spare_id: str) -> tuple[Command, bool]:
        """The command exactly as it goes in the log, and whether it came with a `commandID`. Raises `Refused`."""
        command, caller = self._parse(written), self._caller
        if len(command.command_id or "") > COMMAND_ID_LENGTH_MAX:
            raise Refused(f"commandID is longer than the gateway's limit of {COMMAND_ID_LENGTH_MAX} characters")
        named = command.command_id is not None
        own_id = self.in_log(command.command_id or spare_id)
        command = replace(command, sender=caller, actor=caller.user if caller else command.actor, command_id=own_id)
        if caller and caller.role != "operator" and isinstance(command, SubmitApplication):
            command = replace(command, user=caller.user, groups=caller.groups)
        check_size(avro.encode(command))
        return command, named

    def in_log(self, command_id: str) -> str:
        return self._prefix + command_id

    def given_back(self, message: M) -> M:
        """With the caller's own commandID as they wrote it. Any other message is returned as it is."""
        if isinstance(message, Reply | NodeState) and self.answers_caller(message):
            return replace(message, command_id=(message.command_id or "").removeprefix(self._prefix))
        return message

    def answers_caller(self, message: Message) -> bool:
        stamped = message.command_id if isinstance(message, Reply | NodeState) else None
        return bool(self._prefix and stamped and stamped.startswith(self._prefix))

    def _parse(self, written: bytes) -> Command:
        """What is stamped anyway may be left out."""
        with suppress(*json.STRICT_ERRORS):
            command: Command = json.decode_strictly(written)
            return command
        fields = json.parse_object(written) | {"sender": None}
        if self._caller and str(fields.get("kind")).lower() == "submitapplication" and fields.get("user") is None:
            fields["user"] = self._caller.user
        return json.parse_command(fields)
