"""Decodes EventRecords in bulk, for history, where they are most of the work."""

from functools import cache

from msgspec.structs import replace

from evenhand.model.messages import EventRecord, Message
from evenhand.model.record import Headers
from evenhand.wire.avro import decode_message
from evenhand.wire.reading import Reader
from evenhand.wire.schemas import written


class EventDecoder:
    """The events of a batch differ in little but their sequence and names, so the rest is decoded once for all."""

    def __init__(self) -> None:
        self._header, self._reader = _released()
        self._alike: dict[bytes, Message] = {}

    def decode(self, data: bytes, headers: Headers) -> Message:
        """Gives and raises what `decode_message` does."""
        if headers or not data.startswith(self._header):
            return decode_message(data, headers)
        head, tail = self._reader.split(data)
        if (alike := self._alike.get(tail)) is None:
            alike = self._alike[tail] = decode_message(data)
        return replace(alike, sequence=head["sequence"], object_id=head["objectID"], reference_id=head["referenceID"])


@cache
def _released() -> tuple[bytes, Reader]:
    schema = written("messages", EventRecord.__name__, 1)
    return schema.header, Reader(schema)
