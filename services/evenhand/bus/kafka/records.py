"""The committed records in a fetch response."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from aiokafka import errors
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.util import decode_varint

from evenhand.bus.interface import Stored
from evenhand.model.record import Headers

_FRAME = struct.Struct(">qi")  # A batch's first offset, and the length of the rest.


def committed(topic: str, data: bytes, aborted: Iterable[tuple[int, int]], position: int) -> tuple[list[Stored], int]:
    """The records from `position` on, and the next position. `aborted` pairs a producer with a first offset."""
    aborts = sorted(aborted, key=lambda abort: -abort[1])
    aborting: set[int] = set()
    records: list[Stored] = []
    for raw in _batches(data):
        batch = DefaultRecordBatch(raw)
        if not batch.validate_crc():
            raise errors.CorruptRecordException(f"The batch at offset {batch.base_offset} is damaged")
        while aborts and aborts[-1][1] < batch.next_offset:
            aborting.add(aborts.pop()[0])
        if batch.is_control_batch:
            if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            records += _records(topic, batch, raw, position)
        position = batch.next_offset
    return records, position


def _batches(data: bytes) -> Iterator[bytes]:
    """A response may end in part of a batch."""
    start = 0
    while start + _FRAME.size <= len(data):
        end = start + _FRAME.size + _FRAME.unpack_from(data, start)[1]
        if end > len(data):
            return
        yield data[start:end]
        start = end


def _records(topic: str, batch: Any, raw: bytes, position: int) -> list[Stored]:
    try:
        return [
            Stored(topic, record.offset, record.value, record.key, _headers(record.headers) if record.headers else ())
            for record in batch
            if record.offset >= position
        ]
    except (UnicodeDecodeError, errors.CorruptRecordException):
        return [record for record in _without_headers(topic, raw) if record.offset >= position]


def _headers(found: list[tuple[str, bytes | None]]) -> Headers:
    return tuple([(name, data or b"") for name, data in found])


def _without_headers(topic: str, raw: bytes) -> Iterator[Stored]:
    """Brokers accept header names that aiokafka cannot decode. One of them must not block a topic for ever."""
    batch = iter(_DefaultRecordBatchPy(raw))
    buffer, at = batch._buffer, batch._pos
    while at < len(buffer):
        length, at = decode_varint(buffer, at)
        end = at + length
        _, at = decode_varint(buffer, at + 1)  # The attributes, then the time.
        offset, at = decode_varint(buffer, at)
        key_length, at = decode_varint(buffer, at)
        length, at = decode_varint(buffer, at + max(key_length, 0))
        yield Stored(topic, batch.base_offset + offset, None if length < 0 else bytes(buffer[at : at + length]))
        at = end
