"""The log in an SQLite file, for the processes of one machine. The directory `<file>.d` holds its locks and pipes."""

from evenhand.bus.sqlite.log import SqliteBus

__all__ = ["SqliteBus"]
