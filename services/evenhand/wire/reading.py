"""Avro bodies to mappings.

Each schema starts with the fields that tell one record from the next. The bytes after those repeat (the same size,
queue and flags, the same batch), so fastavro reads each such tail once.
"""

from io import BytesIO
from itertools import takewhile
from typing import Any, Final

from fastavro import schemaless_reader

from evenhand.model.errors import Refused
from evenhand.wire.memo import Memo
from evenhand.wire.schemas import HEADER_BYTES, Field, Schema, record_of

_IDENTIFYING: Final = frozenset(
    {"sequence", "commandID", "applicationID", "allocationKey", "allocationID", "nodeID", "objectID", "referenceID"}
)


class Reader:
    """Reads the single-object encodings of one schema. Results share their nested values, so they must be copied."""

    def __init__(self, schema: Schema) -> None:
        head = list(takewhile(lambda field: field["name"] in _IDENTIFYING, schema.fields))
        self._name = schema.name
        self._first = record_of(schema.fields[:1])
        self._head = record_of(head)
        self._tail = record_of([_with_branch_names(field) for field in schema.fields[len(head) :]])
        self._defaults = {field["name"]: field["default"] for field in schema.fields if "default" in field}
        self._tails = Memo(self._read_tail)

    def read(self, data: bytes) -> dict[str, Any]:
        """The fields by their wire names. Those at their default may be left out, which spares checking them."""
        buffer = BytesIO(data[HEADER_BYTES:])
        try:
            fields: Any = schemaless_reader(buffer, self._head)
            fields.update(self._tails[buffer.read()])
        except Exception as error:  # fastavro lets through whatever the bytes provoke.
            raise Refused(f"the Avro {self._name} {_fault(error)}", "unreadable") from None
        return fields  # type: ignore[no-any-return]

    def split(self, data: bytes) -> tuple[dict[str, Any], bytes]:
        """The fields that tell the record from the next, and the bytes of the others."""
        buffer = BytesIO(data[HEADER_BYTES:])
        try:
            fields: Any = schemaless_reader(buffer, self._head)
        except Exception as error:
            raise Refused(f"the Avro {self._name} {_fault(error)}", "unreadable") from None
        return fields, buffer.read()

    def read_first(self, data: bytes) -> Any:
        """The first field of a record that cannot be read whole, or None."""
        try:
            fields: Any = schemaless_reader(BytesIO(data[HEADER_BYTES:]), self._first)
        except Exception:
            return None
        return next(iter(fields.values()))

    def _read_tail(self, tail: bytes) -> Any:
        buffer = BytesIO(tail)
        fields: Any = schemaless_reader(buffer, self._tail)
        if extra := len(tail) - buffer.tell():
            raise Refused(f"is followed by {extra} more byte{'s' * (extra > 1)}")
        return {name: value for name, value in fields.items() if value != self._defaults.get(name, ...)}


def _with_branch_names(field: Field) -> Field:
    """In an array of several kinds of record, each item's first key becomes its kind.

    A null field takes no bytes, and costs far less than fastavro's `return_record_name`.
    """
    match field["type"]:
        case {"items": list(branches)}:
            named = [item | {"fields": [{"name": item["name"], "type": "null"}, *item["fields"]]} for item in branches]
            return field | {"type": {"type": "array", "items": named}}
    return field


def _fault(error: Exception) -> str:
    if isinstance(error, Refused):
        return str(error)
    if isinstance(error, UnicodeDecodeError):
        return "holds text that is not UTF-8"
    return "is truncated or damaged"
