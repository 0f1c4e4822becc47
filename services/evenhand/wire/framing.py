"""Commands as a schema registry's clients write them: a zero byte, the schema's ID in four bytes, then the body."""

import json
from collections.abc import Sequence
from functools import cache
from io import BytesIO
from typing import Any, Final

from fastavro import parse_schema, schemaless_reader
from fastavro.read import SchemaResolutionError
from fastavro.schema import to_parsing_canonical_form

from evenhand.model.commands import Command, Unreadable
from evenhand.model.errors import Refused
from evenhand.model.quantities import Resource
from evenhand.wire.checking import check_command, check_size, quoted, unreadable
from evenhand.wire.schemas import released

MAGIC: Final = b"\0"
FRAME_BYTES: Final = 5

_SCHEMA_LENGTH_MAX: Final = 200_000
_PARTS_MAX: Final = 2_000
_DEPTH_MAX: Final = 8


def frame(schema_id: int) -> bytes:
    return MAGIC + schema_id.to_bytes(FRAME_BYTES - 1)


def schema_id_of(data: bytes | None) -> int | None:
    """None for a record in any other framing."""
    if data and data.startswith(MAGIC) and len(data) >= FRAME_BYTES:
        return int.from_bytes(data[1:FRAME_BYTES])
    return None


class WriterSchema:
    """A record named like a kind of command, or a union of such, as somebody registered it.

    Avro's rules resolve it against today's schema: a field that it lacks takes its default, and a field that only it
    has is passed over.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        """The last text is the schema, and the others are those that it refers to. Raises `Refused`."""
        if sum(map(len, texts)) > _SCHEMA_LENGTH_MAX:
            raise Refused(f"its schema is longer than the limit of {_SCHEMA_LENGTH_MAX:,} characters", "limit")
        named: dict[str, Any] = {}
        try:
            *_, schema = [parse_schema(json.loads(text), named) for text in texts]
            self._is_union = isinstance(schema, list)
            branches = [_Expansion(named).of(branch) for branch in (schema if self._is_union else [schema])]
            # The canonical form has no logical types, which would turn numbers into dates.
            self._branches: list[Any] = [parse_schema(json.loads(to_parsing_canonical_form(one))) for one in branches]
        except Refused:
            raise
        except Exception as error:  # fastavro lets through whatever the text provokes.
            raise Refused(f"its schema is not valid Avro: {quoted(str(error))}", "unreadable") from None

    def read(self, data: bytes) -> Command | Unreadable:
        """Never raises: what is no valid command comes back as its cause."""
        fields: dict[str, Any] = {}
        try:
            check_size(data)
            body = BytesIO(data[FRAME_BYTES:])
            writer = self._branch(body)
            start = body.tell()
            fields = _decoded(body, writer)  # So that a command that cannot be resolved still gets its Reply.
            if body.read(1):
                raise Refused("the Avro record is followed by more bytes", "unreadable")
            kind = writer["name"].rpartition(".")[2]
            if kind not in _readers():
                raise Refused(f"its schema is named {quoted(kind)}, not one of {', '.join(_readers())}", "unreadable")
            body.seek(start)
            resolved = _decoded(body, writer, _readers()[kind])
            return check_command(resolved | {"kind": kind}, lambda _, stored: Resource.of(stored))
        except Refused as refusal:
            return unreadable(refusal, fields.get("commandID"))

    def _branch(self, body: BytesIO) -> Any:
        index = _decoded(body, "long") if self._is_union else 0
        branch = self._branches[index] if 0 <= index < len(self._branches) else None
        if not (isinstance(branch, dict) and branch["type"] == "record"):
            raise Refused("by its schema the command is not an Avro record", "unreadable")
        return branch


def _decoded(body: BytesIO, writer: Any, reader: Any = None) -> Any:
    try:
        return schemaless_reader(body, writer, reader)
    except SchemaResolutionError as error:
        raise Refused(f"its schema does not match Evenhand's: {ascii(str(error))[1:-1][:300]}", "unreadable") from None
    except Exception:  # fastavro lets through whatever the bytes provoke.
        raise Refused("the Avro record is truncated or damaged", "unreadable") from None


@cache
def _readers() -> dict[str, Any]:
    """The newest schema of each kind."""
    return {schema.name: parse_schema(schema.source) for schema in released("commands")}


class _Expansion:
    """Writes out a schema's named types, and refuses one with which a few bytes could exhaust the stack or memory.

    A recursive type ends at the bound on depth. Every part must take a byte, or an array could hold billions of it.
    """

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self._written: set[str] = set()
        self._parts = 0

    def of(self, schema: Any, depth: int = 0) -> Any:
        self._parts += 1
        if depth > _DEPTH_MAX or self._parts > _PARTS_MAX:
            raise Refused("its schema is recursive, too deep or too large", "limit")
        match self._named.get(schema, schema) if isinstance(schema, str) else schema:
            case list(branches):
                return ["null" if one in ("null", {"type": "null"}) else self.of(one, depth) for one in branches]
            case "null" | {"type": "null"} | {"type": "fixed", "size": 0} | {"fields": []}:
                raise Refused("its schema has a part that takes no bytes, such as a null outside a union", "limit")
            case {"type": "array", "items": items}:
                return {"type": "array", "items": self.of(items, depth + 1)}
            case {"type": "map", "values": values}:
                return {"type": "map", "values": self.of(values, depth + 1)}
            case {"type": "record" | "error" | "enum" | "fixed", "name": name} as whole:
                repeated = name in self._written
                self._written.add(name)
                own = [
                    {"name": one["name"], "type": self.of(one["type"], depth + 1)} for one in whole.get("fields", ())
                ]
                return name if repeated else whole | ({"fields": own} if own else {})
            case primitive:
                return primitive
