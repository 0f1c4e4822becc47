"""Avro single-object encoding: `C3 01`, the schema's CRC-64-AVRO fingerprint, then the body.

A command is written in the oldest version that holds it, and facts in the journal's write version. A message's body is
always version 1. What a later version adds goes in a record header named after that version, encoded the same way.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Final, Generic, TypeVar, get_args

import msgspec

from evenhand.model.commands import Command, Unreadable
from evenhand.model.errors import Refused
from evenhand.model.facts import Fact
from evenhand.model.messages import Message
from evenhand.model.quantities import Resource
from evenhand.model.record import Headers, Record
from evenhand.model.versions import NEWEST, beyond, version_needed
from evenhand.wire import json
from evenhand.wire.checking import check_command, check_size, unreadable, valid_command_id
from evenhand.wire.reading import Reader
from evenhand.wire.schemas import HEADER_BYTES, MARKER, Family, released, written
from evenhand.wire.writing import Writer, record_writer, value_writer

Stored = TypeVar("Stored", bound=Record)

_FACTS: Final = "Facts"
_FACT_KINDS: Final = {kind.__name__: kind for kind in get_args(Fact)}

_COMMAND_KINDS: Final = frozenset(get_args(Command))
_HEADER_NAMES: Final = {version: f"evenhand.v{version}" for version in range(2, NEWEST + 1)}

_write_long: Final = value_writer("long")


class UnknownSchema(Refused):
    """The fingerprint is in none of this release's schemas: a newer release, or another program, wrote the record."""


def encode(record: Command | Message) -> bytes:
    """The value of a log record: all of a command, or a message's body, which goes with `headers_of` the message.

    The record must keep to its field types: `wire.json.checked` makes sure of that for a command.
    """
    kind = type(record)
    if kind in _COMMAND_KINDS:
        return _writer("commands", kind, version_needed(record))(record)
    return _writer("messages", kind, 1)(record)


def headers_of(message: Message) -> Headers:
    """What the message's body cannot hold. There is no header while all of that is at its default."""
    if not beyond(message, 1):
        return ()
    return tuple([(name, write(message)) for name, write in _header_writers(type(message))])


def read_command(data: bytes | None) -> Command | Unreadable:
    """The command in a record of Avro or JSON. Never raises: what is no valid command comes back as its cause."""
    if not data:
        return Unreadable("the record is empty")
    if data[0] == 0:
        return Unreadable("a zero byte begins schema registry framing, which needs a schema ID and --registry")
    if not data.startswith(MARKER):
        return json.read_command(data)
    reader = None
    try:
        reader, kind = _reader_for("commands", data)
        check_size(data)
        fields = reader.read(data)
        try:
            command: Command = msgspec.convert(fields, kind, dec_hook=_resource)
        except (msgspec.ValidationError, Refused):
            command = check_command(fields | {"kind": kind.__name__}, _resource)
    except Refused as refusal:
        return unreadable(refusal, reader.read_first(data) if reader else None)
    return command


def find_command_id(data: bytes) -> str | None:
    """The `commandID` in a record of Avro or JSON, found without decoding the rest."""
    found = _readers("commands", None).get(data[:HEADER_BYTES])
    return valid_command_id(found[0].read_first(data) if found else json.find_command_id(data))


def decode_message(data: bytes, headers: Headers = ()) -> Message:
    """Pass the record's headers too, or the fields added since version 1 have their defaults.

    The headers of other programs and of later versions are passed over. Raises `Refused`, or `UnknownSchema`.
    """
    reader, kind = _reader_for("messages", data)
    fields = reader.read(data)
    for name, header in headers:
        if name in _HEADER_NAMES.values():
            fields = _merged(fields, _reader_for("headers", header, kind.__name__)[0].read(header))
    message: Message = _converted(fields, kind)
    return message


def sequence_of(data: bytes) -> int:
    """A message's `sequence`, without reading the rest."""
    sequence: int | None = _reader_for("messages", data)[0].read_first(data)
    if sequence is None:
        raise Refused("the Avro record is truncated or damaged", "unreadable")
    return sequence


def encode_facts(facts: Sequence[Fact], version: int = NEWEST) -> bytes:
    """Raises `Refused` if the version cannot hold all that a fact says."""
    if version < NEWEST:
        for fact in facts:
            if part := beyond(fact, version):
                raise Refused(
                    f"version {version} of the journal cannot hold {part}, in {type(fact).__name__}", "unsupported"
                )
    header, writers = _fact_writers(version)
    block = [_write_long(len(facts)), *[writers[type(fact)](fact) for fact in facts]] if facts else []
    return b"".join((header, *block, b"\0"))


def decode_facts(data: bytes) -> list[Fact]:
    """Raises `Refused`, or `UnknownSchema`."""
    facts = _reader_for("journal", data, _FACTS)[0].read(data)["facts"]
    return [_converted(fields, _FACT_KINDS[next(iter(fields))]) for fields in facts]


class Codec(Generic[Stored]):
    """For a record whose schema is the file of the same name in `journal/`."""

    def __init__(self, kind: type[Stored]) -> None:
        schema = written("journal", kind.__name__)
        self._kind = kind
        self.encode: Callable[[Stored], bytes] = record_writer(kind, schema.fields, schema.header)

    def decode(self, data: bytes) -> Stored:
        """Raises `Refused`, or `UnknownSchema`."""
        record: Stored = _converted(_reader_for("journal", data, self._kind.__name__)[0].read(data), self._kind)
        return record


def _merged(body: Any, added: Any) -> Any:
    """A header mirrors the body's nesting. What was read is shared, so this makes copies."""
    if isinstance(body, dict) and isinstance(added, dict):
        return body | {name: _merged(body[name], value) if name in body else value for name, value in added.items()}
    if isinstance(body, list) and isinstance(added, list) and len(body) == len(added):
        return list(map(_merged, body, added))
    if body is None and added is None:
        return None
    raise Refused("the record's header does not match its body", "unreadable")


def _resource(_type: type, stored: dict[str, int]) -> Resource:
    return Resource.of(stored)


def _converted(fields: object, kind: Any) -> Any:
    try:
        return msgspec.convert(fields, kind, dec_hook=_resource)
    except msgspec.ValidationError as error:
        raise Refused(f"the Avro record is damaged: {error}", "unreadable") from None


def _reader_for(family: Family, data: bytes, name: str | None = None) -> tuple[Reader, Any]:
    found = _readers(family, name).get(data[:HEADER_BYTES])
    if found is not None:
        return found
    if not data.startswith(MARKER):
        raise Refused("the record does not start with C3 01, as Avro's single-object encoding does", "unreadable")
    if len(data) < HEADER_BYTES:
        raise Refused("the Avro record is truncated within its fingerprint", "unreadable")
    fingerprint = data[len(MARKER) : HEADER_BYTES].hex()
    raise UnknownSchema(
        f"the Avro fingerprint {fingerprint} is not among this release's {family} schemas", "unreadable"
    )


@cache
def _readers(family: Family, name: str | None) -> dict[bytes, tuple[Reader, Any]]:
    """By header. A field that an older schema lacks takes the record's default."""
    kinds = {kind.__name__: kind for kind in get_args(Command if family == "commands" else Message)}
    schemas = [schema for schema in released(family) if name in (None, schema.name)]
    return {schema.header: (Reader(schema), kinds.get(schema.name)) for schema in schemas}


@cache
def _writer(family: Family, kind: type, version: int) -> Writer:
    schema = written(family, kind.__name__, version)
    return record_writer(kind, schema.fields, schema.header)


@cache
def _header_writers(kind: type) -> list[tuple[str, Writer]]:
    versions = [schema.version for schema in released("headers") if schema.name == kind.__name__]
    return [(_HEADER_NAMES[version], _writer("headers", kind, version)) for version in versions]


@cache
def _fact_writers(version: int) -> tuple[bytes, dict[type, Writer]]:
    """`Facts` is one array of a union: each item is its branch's index, then its fields."""
    schema = written("journal", _FACTS, version)
    writers = {}
    for index, branch in enumerate(schema.fields[0]["type"]["items"]):
        kind = _FACT_KINDS[branch["name"]]
        writers[kind] = record_writer(kind, branch["fields"], _write_long(index))
    return schema.header, writers
