"""Snapshots of the state. They only shorten recovery, so whatever is wrong with one, it is passed over.

A snapshot has the write version of its journal. The versions share one layout, which grows only by fields with
defaults, at the end of a row. Release 0.1 ignores those, and under write version 1 they hold nothing that it knows of.
"""

import zlib
from typing import TypeVar

import msgspec

from evenhand.bus import Log
from evenhand.engine import State
from evenhand.engine.state.snapshot import Snapshot, dump, load
from evenhand.journal.chunks import Candidate, find_candidates, split
from evenhand.journal.records import FORMAT, Position
from evenhand.model.errors import Refused
from evenhand.model.quantities import Resource
from evenhand.model.topics import SNAPSHOTS

Decoded = TypeVar("Decoded")


class Image(msgspec.Struct, frozen=True):
    position: Position
    offsets: dict[str, int]
    state: Snapshot


def encode_snapshot(state: State, position: Position, offsets: dict[str, int], version: int = FORMAT) -> list[bytes]:
    return split(_encode(Image(position, offsets, dump(state))), version, position.number)


def open_snapshot(candidate: Candidate) -> tuple[State, Position, dict[str, int]]:
    """Raises `Refused` with what is wrong."""
    image = _decode(candidate.joined(), Image)
    return load(image.state), image.position, image.offsets


async def find_snapshots(log: Log) -> list[Candidate]:
    """The newest first."""
    return await find_candidates(log, SNAPSHOTS)


def encode_state(state: State) -> bytes:
    return zlib.compress(_encode(dump(state)))


def decode_state(encoded: bytes) -> State:
    return load(_decode(zlib.decompress(encoded), Snapshot))


def _encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=lambda resource: resource.stored)


def _decode(encoded: bytes, kind: type[Decoded]) -> Decoded:
    try:
        return msgspec.msgpack.decode(encoded, type=kind, dec_hook=lambda _, stored: Resource.of(stored))
    except msgspec.DecodeError as error:
        raise Refused(f"it cannot be decoded: {error}") from None
