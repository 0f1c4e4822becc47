"""Journal entries, and the records that carry them.

Facts are encoded in blocks, so that no single call holds the interpreter for long, and a block is cut into as many
records as its bytes need. An entry's records are written in one transaction, so nothing comes between them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final, Literal

from evenhand.engine import Sequences
from evenhand.model import limits
from evenhand.model.errors import EvenhandError
from evenhand.model.facts import Fact
from evenhand.model.record import Record
from evenhand.model.topics import COMMAND_TOPICS
from evenhand.model.versions import NEWEST
from evenhand.wire import avro

FORMAT: Final = NEWEST  # The newest that this release reads and can write.
RESTORING: Final = "evenhand restore"  # A mark with this name ends every commit of a restore but the last.

_BLOCK_FACTS: Final = 2_000
PIECE_BYTES: Final = limits.RECORD_BYTES_MAX - 10_000  # The rest of a record is far smaller than that.


class JournalError(EvenhandError):
    """The journal cannot be trusted or understood. Trying again will not help, so the text says what to do."""


class Position(Record, frozen=True):
    """Where a reader of the journal stands. The default is the start."""

    offset: int = 0  # of the next record
    number: int = 0  # of the last entry read
    log_id: str = ""
    digest: int = 0  # of that entry's last record, or 0 if it is not known


class Entry(Record, frozen=True):
    """One batch of the scheduler. It may have no facts: then it only moves the time, the offsets or the sequences."""

    log_id: str  # chosen with the first entry, and the same in every later one
    number: int  # gapless, from 1
    leader: str
    time: int
    offsets: dict[str, int]  # the next to read, by command topic and by any `deferred_key`
    sequences: Sequences  # the last of each output topic
    unfinished: bool  # the batch was cut short, and the next one goes on deciding
    facts: Sequence[Fact]
    version: int = FORMAT  # the write version, which a later entry may raise and none lowers


def deferred_key(topic: str) -> str:
    """Among an entry's offsets: from where on the topic's commands in a schema registry's framing are still unread."""
    return f"{topic}/framed"


def oldest_unread(offsets: Mapping[str, int]) -> dict[str, int]:
    """By command topic, given an entry's offsets."""
    return {topic: offsets.get(deferred_key(topic), offsets[topic]) for topic in COMMAND_TOPICS if topic in offsets}


class JournalRecord(Record, frozen=True):
    """A part of an entry, or the mark with which a leader begins. That has only its `format` and `leader`."""

    format: int
    kind: Literal["LEADER", "BATCH"]
    leader: str
    log_id: str = ""
    number: int = 0
    time: int = 0
    offsets: dict[str, int] = {}
    decisions: int = 0
    events: int = 0
    replies: int = 0
    unfinished: bool = False
    part: int = 0  # counts the entry's records from 0
    block_ends: bool = True  # `facts`, joined to those since the last such record, is a whole list of facts
    entry_ends: bool = True
    facts: bytes = b""

    def entry(self, facts: Sequence[Fact] = ()) -> Entry:
        sequences = Sequences(self.decisions, self.events, self.replies)
        return Entry(
            self.log_id,
            self.number,
            self.leader,
            self.time,
            self.offsets,
            sequences,
            self.unfinished,
            facts,
            self.format,
        )


CODEC: Final = avro.Codec(JournalRecord)


def encode_mark(leader: str, version: int = FORMAT) -> bytes:
    return CODEC.encode(JournalRecord(version, "LEADER", leader))


def encode_entry(entry: Entry, version: int | None = None) -> list[bytes]:
    """In its own version, unless another is given. Raises `Refused` for a fact that the version cannot hold."""
    version = version or entry.version
    pieces = list(_pieces(entry.facts, version)) or [(b"", True)]
    return [
        CODEC.encode(
            JournalRecord(
                format=version,
                kind="BATCH",
                leader=entry.leader,
                log_id=entry.log_id,
                number=entry.number,
                time=entry.time,
                offsets=entry.offsets,
                decisions=entry.sequences.decisions,
                events=entry.sequences.events,
                replies=entry.sequences.replies,
                unfinished=entry.unfinished,
                part=part,
                block_ends=block_ends,
                entry_ends=part == len(pieces) - 1,
                facts=piece,
            )
        )
        for part, (piece, block_ends) in enumerate(pieces)
    ]


def _pieces(facts: Sequence[Fact], version: int) -> Iterator[tuple[bytes, bool]]:
    for first in range(0, len(facts), _BLOCK_FACTS):
        block = avro.encode_facts(facts[first : first + _BLOCK_FACTS], version)
        for start in range(0, len(block), PIECE_BYTES):
            yield block[start : start + PIECE_BYTES], start + PIECE_BYTES >= len(block)
