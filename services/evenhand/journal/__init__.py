"""Journal entries, snapshots, and following them to a state."""

from evenhand.journal.feed import feed_position
from evenhand.journal.reader import JournalReader, last_entry
from evenhand.journal.records import FORMAT, Entry, JournalError, Position, encode_entry, encode_mark
from evenhand.journal.replica import Replica, take_snapshot

__all__ = [
    "FORMAT",
    "Entry",
    "JournalError",
    "JournalReader",
    "Position",
    "Replica",
    "encode_entry",
    "encode_mark",
    "feed_position",
    "last_entry",
    "take_snapshot",
]
