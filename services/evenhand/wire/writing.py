"""Avro from records.

An Avro record is its fields' encodings end to end, and fastavro's time goes into walking the schema. Most values come
again and again (IDs, sizes, enums, a batch's time), so fastavro encodes each once and a record is joined from those.
"""

import re
from collections.abc import Callable
from io import BytesIO
from operator import attrgetter, call
from typing import Any, Final

import msgspec
from fastavro import schemaless_writer

from evenhand.model.quantities import Resource
from evenhand.wire.memo import Memo
from evenhand.wire.schemas import Field, record_of

Writer = Callable[[Any], bytes]

_SEQUENCES_AHEAD: Final = 256
_ONE_LONG: Final = re.compile(rb"[\x80-\xff]*[\x00-\x7f]")
_EMPTY: Final[dict[str, object]] = {"map": {}, "array": ()}

_NULL, _PRESENT = b"\x00", b"\x02"  # The branches of ["null", type].

_stored: Final = attrgetter("stored")
_memos: Final[dict[str, Memo[Any, bytes]]] = {}


def value_writer(schema: Any) -> Writer:
    """fastavro parses any schema but a record's anew on each call, which is cheap only for a primitive."""
    primitive = isinstance(schema, str)
    parsed = schema if primitive else record_of([{"name": "value", "type": schema}])

    def write(value: Any) -> bytes:
        buffer = BytesIO()
        schemaless_writer(buffer, parsed, value if primitive else {"value": value}, disable_tuple_notation=True)
        return buffer.getvalue()

    return write


def record_writer(kind: type[msgspec.Struct], fields: list[Field], prefix: bytes) -> Writer:
    """Writes `prefix`, then the schema's `fields` from the like-named ones of a `kind`."""
    own = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    writers = [_field_writer(field, own[field["name"]].type) for field in fields]
    values = attrgetter(*(own[field["name"]].name for field in fields))
    if len(fields) == 1:
        return lambda record: prefix + writers[0](values(record))
    join = b"".join
    return lambda record: prefix + join(map(call, writers, values(record)))


def _field_writer(field: Field, annotation: Any) -> Writer:
    if field["name"] == "sequence":
        return _sequences.__getitem__
    schema = field["type"]
    optional = isinstance(schema, list)
    present = schema[1] if optional else schema
    if isinstance(present, str) or present["type"] == "enum":
        write = _remembering(repr(present), value_writer(present))
        if optional:
            return _remembering(repr(schema), lambda value: _NULL if value is None else _PRESENT + write(value))
        return write
    write = value_writer(schema)

    def write_nested(value: Any) -> bytes:
        return write(msgspec.to_builtins(value, enc_hook=_stored))

    if annotation is Resource:
        return _remembering("Resource", write_nested)
    if not optional and present["type"] == "record":
        return record_writer(annotation, present["fields"], b"")
    empty = None if optional else _EMPTY[present["type"]]
    encoded_empty = write(empty)
    return lambda value: encoded_empty if value == empty else write_nested(value)


def _remembering(type_name: str, write: Writer) -> Writer:
    """All fields of one type share a memo: a key is encoded once for its facts, decisions and events."""
    return _memos.setdefault(type_name, Memo(write)).__getitem__


def _write_sequence(sequence: int) -> bytes:
    """No sequence number comes twice, but its successors come soon: one call encodes them all."""
    numbers = range(sequence, min(sequence + _SEQUENCES_AHEAD, 2**63))
    _count, *encoded, _end = _ONE_LONG.findall(_write_longs(list(numbers)))
    _sequences.update(zip(numbers, encoded, strict=True))
    first: bytes = encoded[0]
    return first


_write_longs: Final = value_writer({"type": "array", "items": "long"})
_sequences: Final = Memo(_write_sequence)
