"""The tables of the log. A row holds a run of records, since a row per record would cost forty times as much.

The keys and headers of a run stand in a second row, under the topic's name and `_LABELS`. Release 0.1 never looks
there, so it can share a log with later ones.
"""

import errno
import fcntl
import os
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec

from evenhand.bus.errors import BusError, Fenced, LostRecords, MissingTopic, Unavailable
from evenhand.bus.interface import Labelled, Outgoing, Progress, Span, Stored
from evenhand.bus.parts import chunks
from evenhand.model.record import Headers

_APPLICATION_ID = int.from_bytes(b"EvHd")
_FORMAT = 1
_BUSY_SECONDS = 10
_RUN_BYTES = 256_000
_READ_BYTES = 4 << 20
_PASSING = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PROTOCOL,
)
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE topics (name TEXT PRIMARY KEY, start_offset INTEGER NOT NULL, end_offset INTEGER NOT NULL);
CREATE TABLE runs (topic TEXT NOT NULL, end_offset INTEGER NOT NULL, records BLOB NOT NULL, UNIQUE (topic, end_offset));
CREATE TABLE writers (partition_name TEXT PRIMARY KEY, epoch INTEGER NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
_RUNS_FROM = """
SELECT end_offset, records, (SELECT records FROM runs WHERE topic = ? AND end_offset = run.end_offset)
FROM runs AS run WHERE topic = ? AND end_offset > ? ORDER BY end_offset
"""
_PROGRESS_TABLE = """
CREATE TABLE IF NOT EXISTS progress (
    group_name TEXT, topic TEXT, next_offset INTEGER NOT NULL, note TEXT NOT NULL, PRIMARY KEY (group_name, topic)
)
"""
_LABELS = " labels"
_decode_labels = msgspec.msgpack.Decoder(list[tuple[bytes | None, Headers]]).decode
_decode_run = msgspec.msgpack.Decoder(list[bytes]).decode


def side_directory(path: Path) -> Path:
    """Beside the real file, so that processes which name it through different links share their locks."""
    real = path.resolve()
    return real.with_name(f"{real.name}.d")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        passing = (getattr(error, "sqlite_errorcode", 0) & 0xFF) in _PASSING
        raise (Unavailable if passing else BusError)(f"Cannot use the log {path}: {error}.") from None
    except OSError as error:
        kind = Unavailable if error.errno in (errno.ENOSPC, errno.EDQUOT) else BusError
        raise kind(f"Cannot use the log {path}: {error.strerror}.") from None


class Store:
    """One connection, for one thread at a time. Topics go by their full names."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def create(self, names: Collection[str]) -> None:
        with explained(self._path):
            side_directory(self._path).mkdir(parents=True, exist_ok=True)
            with (side_directory(self._path) / "create").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # Turning on WAL does not wait for others, as writes do.
                with closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)) as new:
                    if not self._is_log(new):
                        new.executescript(_SCHEMA)
        with self._transaction("BEGIN IMMEDIATE") as sql:
            sql.execute(_PROGRESS_TABLE)  # Release 0.1 made logs without it.
            sql.executemany("INSERT OR IGNORE INTO topics VALUES (?, 0, 0)", [(name,) for name in names])

    def spans(self, names: Collection[str]) -> dict[str, Span]:
        with self._transaction("BEGIN") as sql:
            return {name: self._span(sql, name) for name in names}

    def read(self, wanted: Mapping[str, tuple[str, int]]) -> dict[str, list[Stored]]:
        """`wanted` gives the full name and the position of each topic."""
        with self._transaction("BEGIN") as sql:
            return {topic: self._read(sql, topic, name, position) for topic, (name, position) in wanted.items()}

    def write(self, records: Mapping[str, Sequence[Outgoing]], writer: tuple[str, int] | None = None) -> dict[str, int]:
        """Returns each topic's new end. With a `writer`, a partition and an epoch, only if that is still the newest."""
        with self._transaction("BEGIN IMMEDIATE") as sql:
            query = "SELECT 1 FROM writers WHERE partition_name = ? AND epoch = ?"
            if writer and not sql.execute(query, writer).fetchone():
                raise Fenced(f"Another writer has taken over partition {writer[0]}.")
            return {name: self._write(sql, name, values) for name, values in records.items()}

    def fence(self, partition: str) -> int:
        with self._transaction("BEGIN IMMEDIATE") as sql:
            sql.execute("INSERT OR IGNORE INTO writers VALUES (?, 0)", [partition])
            sql.execute("UPDATE writers SET epoch = epoch + 1 WHERE partition_name = ?", [partition])
            return int(sql.execute("SELECT epoch FROM writers WHERE partition_name = ?", [partition]).fetchone()[0])

    def trim(self, name: str, before: int) -> None:
        with self._transaction("BEGIN IMMEDIATE") as sql:
            if before > self._span(sql, name).end:
                raise BusError(f"Cannot trim topic {name} past its end.")
            sql.execute("UPDATE topics SET start_offset = max(start_offset, ?) WHERE name = ?", [before, name])
            sql.execute("DELETE FROM runs WHERE topic IN (?, ?) AND end_offset <= ?", [name, name + _LABELS, before])

    def progress(self, group: str, name: str) -> Progress | None:
        with self._transaction("BEGIN") as sql:
            query = "SELECT next_offset, note FROM progress WHERE group_name = ? AND topic = ?"
            return Progress(*row) if (row := sql.execute(query, [group, name]).fetchone()) else None

    def save_progress(self, group: str, name: str, progress: Progress) -> None:
        with self._transaction("BEGIN IMMEDIATE") as sql:
            sql.execute("INSERT OR REPLACE INTO progress VALUES (?, ?, ?, ?)", [group, name, *progress])

    def _span(self, sql: sqlite3.Connection, name: str) -> Span:
        if row := sql.execute("SELECT start_offset, end_offset FROM topics WHERE name = ?", [name]).fetchone():
            return Span(*row)
        raise MissingTopic(f"The log {self._path} has no topic {name}. A scheduler of that partition creates it.")

    def _read(self, sql: sqlite3.Connection, topic: str, name: str, position: int) -> list[Stored]:
        span = self._span(sql, name)
        if not span.start <= position <= span.end:
            raise LostRecords(topic, name, position, span.start, span.end)
        records: list[Stored] = []
        size = 0
        with closing(sql.execute(_RUNS_FROM, [name + _LABELS, name, position])) as rows:
            for end, run, labels in rows:
                values = _decode_run(run)
                if (skipped := position - (end - len(values))) < 0:
                    break
                numbered = enumerate(values[skipped:], position)
                if labels is None:
                    records += [Stored(topic, offset, value) for offset, value in numbered]
                else:
                    pairs = zip(numbered, _decode_labels(labels)[skipped:], strict=True)
                    records += [Stored(topic, offset, value, *label) for (offset, value), label in pairs]
                position, size = end, size + len(run) + len(labels or b"")
                if size > _READ_BYTES:
                    break
        if not records and position < span.end:
            raise BusError(f"The log {self._path} is damaged: topic {name} lacks the record at offset {position}.")
        return records

    def _write(self, sql: sqlite3.Connection, name: str, values: Sequence[Outgoing]) -> int:
        end = self._span(sql, name).end
        for run in chunks(values, _RUN_BYTES, overhead=5):
            end += len(run)
            rows: dict[str, object] = {name: run}
            if Labelled in map(type, run):
                rows[name] = [one.value if isinstance(one, Labelled) else one for one in run]
                rows[name + _LABELS] = [
                    (one.key, one.headers) if isinstance(one, Labelled) else (None, ()) for one in run
                ]
            for topic, row in rows.items():
                sql.execute("INSERT INTO runs VALUES (?, ?, ?)", [topic, end, msgspec.msgpack.encode(row)])
        sql.execute("UPDATE topics SET end_offset = ? WHERE name = ?", [end, name])
        return end

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with explained(self._path), self._connect() as sql:
            sql.execute(begin)
            yield sql

    def _connect(self) -> sqlite3.Connection:
        try:
            inode = os.stat(self._path).st_ino
        except FileNotFoundError:
            inode = 0
        if self._connection is None:
            self._connection, self._inode = self._open(exists=bool(inode)), inode
        elif inode != self._inode:  # SQLite would go on writing to a file that nobody can open again.
            raise BusError(f"The log {self._path} was deleted or replaced while in use.")
        return self._connection

    def _open(self, exists: bool) -> sqlite3.Connection:
        if exists:
            with ExitStack() as unless_kept:
                sql = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
                unless_kept.callback(sql.close)
                if self._is_log(sql):
                    sql.execute("PRAGMA synchronous = FULL")  # Nobody hears of what a power cut could take back.
                    sql.execute(f"PRAGMA journal_size_limit = {16 << 20}")
                    unless_kept.pop_all()
                    return sql
        raise MissingTopic(f"There is no log at {self._path}. `evenhand dev` or a scheduler creates it.")

    def _is_log(self, sql: sqlite3.Connection) -> bool:
        """False for an empty database, which may become one."""
        application, version, tables = sql.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise BusError(f"{self._path} is not an Evenhand log. The log and the history need a file each.")
        if version > _FORMAT:
            raise BusError(f"The log {self._path} was written by a newer Evenhand. Upgrade to read it.")
        return bool(tables)
