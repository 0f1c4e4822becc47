"""Something too large for one record, as checksummed chunks in a topic that is trimmed."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from evenhand.bus import Log, LostRecords, Stored
from evenhand.journal.records import FORMAT, PIECE_BYTES
from evenhand.model.errors import Refused

logger = logging.getLogger(__name__)


class Chunk(msgspec.Struct, frozen=True, array_like=True):
    """`digest` is the SHA-256 of the whole. It also tells apart the chunks of two writers that interleave."""

    format: int
    number: int  # of the last entry folded
    digest: bytes
    index: int
    count: int
    data: bytes


class Candidate:
    """The chunks of one whole that stand in the topic, from `offset` on."""

    def __init__(self, offset: int, chunks: list[Chunk]) -> None:
        self.offset = offset
        self.number = chunks[0].number
        self.version = chunks[0].format
        self._chunks = chunks

    def joined(self) -> bytes:
        """Raises `Refused` with what is wrong."""
        first = self._chunks[0]
        if not 1 <= first.format <= FORMAT:
            raise Refused(f"it is in format {first.format}, and this release reads 1 to {FORMAT}")
        pieces = {chunk.index: chunk.data for chunk in self._chunks}
        if len(pieces) != first.count:
            raise Refused(f"it has {len(pieces)} of its {first.count} chunks")
        whole = b"".join(pieces[index] for index in sorted(pieces))
        if hashlib.sha256(whole).digest() != first.digest:
            raise Refused("its checksum is wrong")
        return whole


def split(whole: bytes, version: int, number: int) -> list[bytes]:
    digest, starts = hashlib.sha256(whole).digest(), range(0, len(whole), PIECE_BYTES)
    return [
        msgspec.msgpack.encode(Chunk(version, number, digest, index, len(starts), whole[start : start + PIECE_BYTES]))
        for index, start in enumerate(starts)
    ]


async def append_chunks(log: Log, topic: str, chunks: Iterable[bytes]) -> None:
    for chunk in chunks:  # One at a time, since each call has a deadline.
        await log.append(topic, [chunk])


async def find_candidates(log: Log, topic: str) -> list[Candidate]:
    """Those of the newest entry first."""
    while True:
        span = (await log.spans([topic]))[topic]
        if span.start == span.end:
            return []
        try:
            async with await log.reader({topic: span.start}) as reader:
                return candidates_in([stored async for some in reader.read_until({topic: span.end}) for stored in some])
        except LostRecords:
            logger.debug("Old records were removed from %s while it was read.", log.name(topic))


def candidates_in(records: Iterable[Stored]) -> list[Candidate]:
    chunks: defaultdict[bytes, list[Chunk]] = defaultdict(list)
    offsets: dict[bytes, int] = {}
    for stored in records:
        try:
            chunk = msgspec.msgpack.decode(stored.value or b"", type=Chunk)
        except msgspec.DecodeError:
            continue  # Its whole is then found to lack a chunk.
        chunks[chunk.digest].append(chunk)
        offsets.setdefault(chunk.digest, stored.offset)
    found = [Candidate(offset, chunks[digest]) for digest, offset in offsets.items()]
    return sorted(found, key=lambda candidate: candidate.number, reverse=True)
