"""Snapshots as checksummed chunks. They only shorten recovery, so whatever is wrong with one, it is passed over.

A snapshot has the write version of its journal. The versions share one layout, which grows only by fields with
defaults, at the end of a row. Release 0.1 ignores those, and under write version 1 they hold nothing that it knows of.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from evenhand.bus import Log, LostRecords, Stored
from evenhand.engine import State
from evenhand.engine.state.snapshot import Snapshot, dump, load
from evenhand.journal.records import FORMAT, PIECE_BYTES, Position
from evenhand.model.errors import Refused
from evenhand.model.quantities import Resource
from evenhand.model.topics import SNAPSHOTS

logger = logging.getLogger(__name__)


class Chunk(msgspec.Struct, frozen=True, array_like=True):
    """`digest` is the SHA-256 of the whole. It also tells apart the chunks of two writers that interleave."""

    format: int
    number: int  # of the last entry folded
    digest: bytes
    index: int
    count: int
    data: bytes


class Image(msgspec.Struct, frozen=True):
    position: Position
    offsets: dict[str, int]
    state: Snapshot


class Candidate:
    """The chunks of one snapshot that stand in the topic, from `offset` on."""

    def __init__(self, offset: int, chunks: list[Chunk]) -> None:
        self.offset = offset
        self.number = chunks[0].number
        self.version = chunks[0].format
        self._chunks = chunks

    def open(self) -> tuple[State, Position, dict[str, int]]:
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
        try:
            image = msgspec.msgpack.decode(whole, type=Image, dec_hook=lambda _, stored: Resource.of(stored))
        except msgspec.DecodeError as error:
            raise Refused(f"it cannot be decoded: {error}") from None
        return load(image.state), image.position, image.offsets


def encode_snapshot(state: State, position: Position, offsets: dict[str, int], version: int = FORMAT) -> list[bytes]:
    whole = msgspec.msgpack.encode(Image(position, offsets, dump(state)), enc_hook=lambda resource: resource.stored)
    digest = hashlib.sha256(whole).digest()
    starts = range(0, len(whole), PIECE_BYTES)
    return [
        msgspec.msgpack.encode(
            Chunk(version, position.number, digest, index, len(starts), whole[start : start + PIECE_BYTES])
        )
        for index, start in enumerate(starts)
    ]


async def find_snapshots(log: Log) -> list[Candidate]:
    """The newest first."""
    while True:
        span = (await log.spans([SNAPSHOTS]))[SNAPSHOTS]
        if span.start == span.end:
            return []
        try:
            async with await log.reader({SNAPSHOTS: span.start}) as reader:
                return _candidates(
                    [stored async for some in reader.read_until({SNAPSHOTS: span.end}) for stored in some]
                )
        except LostRecords:
            logger.debug("An old snapshot was removed from %s while it was read.", log.name(SNAPSHOTS))


def _candidates(records: Iterable[Stored]) -> list[Candidate]:
    chunks: defaultdict[bytes, list[Chunk]] = defaultdict(list)
    offsets: dict[bytes, int] = {}
    for stored in records:
        try:
            chunk = msgspec.msgpack.decode(stored.value or b"", type=Chunk)
        except msgspec.DecodeError:
            continue  # Its snapshot is then found to lack a chunk.
        chunks[chunk.digest].append(chunk)
        offsets.setdefault(chunk.digest, stored.offset)
    found = [Candidate(offset, chunks[digest]) for digest, offset in offsets.items()]
    return sorted(found, key=lambda candidate: candidate.number, reverse=True)
