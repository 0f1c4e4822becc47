"""Journal entries, snapshots and checkpoints, and following them to a state."""

from evenhand.journal.checkpoints import Checkpoint, Pruned, find_checkpoint
from evenhand.journal.feed import feed_position
from evenhand.journal.reader import JournalReader, last_entry
from evenhand.journal.records import FORMAT, Entry, JournalError, Position, encode_entry, encode_mark
from evenhand.journal.replica import Replica, take_snapshot

__all__ = [
    "FORMAT",
    "Checkpoint",
    "Entry",
    "JournalError",
    "JournalReader",
    "Position",
    "Pruned",
    "Replica",
    "encode_entry",
    "encode_mark",
    "feed_position",
    "find_checkpoint",
    "last_entry",
    "take_snapshot",
]
