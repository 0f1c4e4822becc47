"""How far the feed has read the journal. It commits a bookmark together with its records."""

from contextlib import suppress

import msgspec

from evenhand.bus import Log, LostRecords, MissingTopic, Stored
from evenhand.journal.reader import find_last
from evenhand.journal.records import Position
from evenhand.model.record import Record
from evenhand.model.topics import FEED_POSITION


class Bookmark(Record, frozen=True):
    """A leader begins with one that has no position, before it knows where its predecessor stopped."""

    leader: str
    position: Position | None = None


async def last_bookmark(log: Log) -> Bookmark | None:
    """The newest that has a position."""
    while True:
        try:
            with suppress(LostRecords):  # Old bookmarks were removed meanwhile.
                return await find_last(log, FEED_POSITION, _bookmark_in)
        except MissingTopic:
            return None


async def feed_position(log: Log) -> Position | None:
    """The feed still needs the entries after this. None if no feed has run."""
    bookmark = await last_bookmark(log)
    return bookmark.position if bookmark else None


def _bookmark_in(stored: Stored) -> Bookmark | None:
    with suppress(msgspec.DecodeError):
        bookmark = msgspec.json.decode(stored.value or b"", type=Bookmark)
        return bookmark if bookmark.position else None
    return None
