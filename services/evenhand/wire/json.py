"""Commands and messages as the JSON that people read and write: `vcore` in cores, durations in seconds."""

import json
import re
from collections.abc import Mapping
from typing import Any, Final

import msgspec

from evenhand.model.commands import Command, Unreadable
from evenhand.model.errors import Refused
from evenhand.model.messages import Message
from evenhand.model.quantities import Resource, json_of
from evenhand.wire.checking import check_command, check_size, fields_of, quoted, unreadable
from evenhand.wire.memo import Memo

# What a strict decoder can raise. The lenient reader then accepts the input, or names its fault.
STRICT_ERRORS: Final = (ValueError, msgspec.MsgspecError, Refused, RecursionError)

_COMMAND_ID: Final = re.compile(rb'"commandID"\s*:\s*"([ !#-\[\]-~]*)"')


def parse_resource(_type: type, written: object) -> Resource:
    if not isinstance(written, Mapping) or not all(isinstance(name, str) for name in written):
        raise Refused(f'write amounts by type, such as {{"vcore": 2, "memory": "4Gi"}}, not {quoted(written)}')
    return Resource.parse(written)


_encoder: Final = msgspec.json.Encoder(enc_hook=json_of)
encode: Final = _encoder.encode
encode_lines: Final = _encoder.encode_lines

# Keyed by JSON text, since as dictionary keys `true` and `1` are the same.
_resources: Final = Memo[bytes, Resource](lambda text: parse_resource(Resource, msgspec.json.decode(text)))


def cached_resource(_type: type, written: object) -> Resource:
    """The `dec_hook` of the strict decoders."""
    return _resources[encode(written)]


decode_strictly: Final = msgspec.json.Decoder(Command, dec_hook=cached_resource).decode
_decode_message: Final = msgspec.json.Decoder(Message, dec_hook=cached_resource).decode


def parse_command(fields: Mapping[str, object]) -> Command:
    """The command that a JSON object describes. Raises `Refused`, naming the field and the cause."""
    return check_command(fields, parse_resource)


def checked(command: Command) -> Command:
    """A command made in Python as the scheduler would read it, or `Refused`. Constructors check nothing."""
    return parse_command(_as_written(command) | {"kind": type(command).__name__})


def _as_written(value: Any) -> Any:
    """msgspec would take a record within a record on trust, so each becomes a mapping."""
    if isinstance(value, msgspec.Struct):
        return {name: _as_written(getattr(value, field.name)) for name, field in fields_of(type(value)).items()}
    return list(map(_as_written, value)) if value and isinstance(value, tuple | list) else value


def read_command(data: bytes) -> Command | Unreadable:
    """Never raises: what is no valid command comes back as its cause."""
    fields: dict[str, Any] | None = None
    try:
        check_size(data)
        try:
            command: Command = decode_strictly(data)
        except STRICT_ERRORS:
            fields = parse_object(data)
            command = parse_command(fields)
    except Refused as refusal:
        return unreadable(refusal, find_command_id(data) if fields is None else fields.get("commandID"))
    return command


def decode_message(data: bytes | str) -> Message:
    try:
        message: Message = _decode_message(data)
    except STRICT_ERRORS as error:
        raise Refused(f"this is no message in JSON: {error}", "unreadable") from None
    return message


def parse_object(data: bytes) -> dict[str, Any]:
    """Unlike msgspec, the standard parser lets NaN and lone surrogates through, so their field can be named."""
    try:
        value = json.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Refused(f"the command is not UTF-8 text (byte {error.start + 1})", "unreadable") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        raise Refused(f"the command is not valid JSON: {cause}; write one whole object a line", "unreadable") from None
    except RecursionError:
        raise Refused("the command's JSON is nested too deeply", "unreadable") from None
    except ValueError:
        raise Refused("the command has a number with too many digits", "unreadable") from None
    if not isinstance(value, dict):
        raise Refused(f"a command is one JSON object, not {quoted(value)}", "unreadable")
    return value


def find_command_id(data: bytes) -> str | None:
    """The `commandID` in JSON that cannot be parsed, if there is no doubt about it."""
    matches = _COMMAND_ID.finditer(data)
    first, second = next(matches, None), next(matches, None)
    return first[1].decode() if first and not second else None
