"""Opens the database that holds history, and turns its failures into one line each.

Nothing is kept in a PostgreSQL session: every setting is local to a transaction, and no statement is prepared. A pooler
such as PgBouncer may give each transaction another session, and give that session to another client next.
"""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, Self

import sqlalchemy as sa

from evenhand.history.urls import name_of, parse_url
from evenhand.model.errors import EvenhandError, Refused
from evenhand.present.times import parse_duration

REVISION: Final = "0002"
"""The migration that makes the tables which this version reads and writes."""

_WAIT_SECONDS: Final = 5  # For a connection, or for SQLite's write lock.
_QUERY_SECONDS: Final = 60
_QUERY_SECONDS_MAX: Final = 2_000_000  # PostgreSQL counts milliseconds in 32 bits.
# A server that vanishes without closing its connections is noticed within half a minute.
_POSTGRESQL_DEFAULTS: Final = {
    "application_name": "evenhand",
    "client_encoding": "utf8",
    "connect_timeout": str(_WAIT_SECONDS),
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_READ_ONLY: Final = "25006"  # A server is so during a failover.
_IDLED: Final = "25P03"  # The session was ended for idling in a transaction.
_CANCELLED: Final = "57014"


class DatabaseUnavailable(EvenhandError):
    """The database cannot be reached, is busy or is full. Trying again later may succeed."""


class Database:
    """A pool of connections, safe to share between threads. Nothing connects until it is used.

    `url` is `postgresql://user@host/name`, with `?schema=NAME` to keep the tables in that schema, or `sqlite:///file`.
    On PostgreSQL, `?query_timeout=5m` sets how long one query of a reader may run; 0 is no limit.
    """

    def __init__(self, url: str) -> None:
        parsed = parse_url(url)
        self.name = name_of(parsed)
        self.postgresql = parsed.drivername != "sqlite"
        self.schema = parsed.normalized_query.get("schema", (None,))[-1]
        self._query_seconds = _query_seconds(parsed)
        self.file = None if self.postgresql or parsed.database == ":memory:" else Path(parsed.database or "")
        try:
            self.engine = _postgresql(parsed, self.schema) if self.postgresql else _sqlite(parsed)
        except sa.exc.ArgumentError as error:
            raise EvenhandError(f"the database URL has a bad option: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def read(self, patient: bool = False) -> Iterator[sa.Connection]:
        """A transaction in which all queries see the same whole batches. Unless `patient`, each has a time limit."""
        with self._connection() as connection:
            if self.postgresql:
                connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
                milliseconds = 0 if patient else math.ceil(self._query_seconds * 1000)
                connection.exec_driver_sql(f"SET LOCAL statement_timeout = {milliseconds}")
            else:
                connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that commits unless the block raises."""
        with self._connection() as connection, connection.begin():
            if not self.postgresql:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def revision(self) -> str | None:
        """The last migration that has been run."""
        if self.file is not None and not self.file.exists():
            return None
        with self.read() as connection:
            if not sa.inspect(connection).has_table("alembic_version", self.schema):
                return None
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    def check(self) -> None:
        """Raises unless the database answers and has the tables of this version."""
        found = self.revision()
        if found is None:
            where = self.name + (f" (schema {self.schema})" if self.schema else "")
            raise EvenhandError(f"the database {where} has no history tables; `evenhand migrate` makes them")
        if found < REVISION:
            raise EvenhandError(f"the tables in {self.name} are those of an older version; run `evenhand migrate`")
        if found > REVISION:
            raise EvenhandError(f"the tables in {self.name} are those of a newer version ({found}); upgrade Evenhand")

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        driver = self.engine.dialect.loaded_dbapi
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.TimeoutError as error:
            raise DatabaseUnavailable(f"every connection to the database {self.name} is busy") from error
        except (sa.exc.DBAPIError, driver.Error) as error:  # Bulk writes go past SQLAlchemy, to the driver.
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            text = f"cannot use the database {self.name}: {str(cause).strip().partition(chr(10))[0]}"
            state = getattr(cause, "sqlstate", None)
            if state == _READ_ONLY:
                self.engine.dispose()  # A new connection may reach the server that has taken over.
            if state == _CANCELLED:
                text += f". A query may run for {self._query_seconds:g} s: ask about less, or raise ?query_timeout="
                text += " in the database URL"
            raise (DatabaseUnavailable if _may_pass(cause, driver) else EvenhandError)(text) from error


def open_database(url: str) -> Database:
    """The database at `url`, once it has answered and has the tables of this version."""
    database = Database(url)
    try:
        database.check()
    except EvenhandError:
        database.close()
        raise
    return database


def _may_pass(error: object, driver: Any) -> bool:
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:  # Such as a missing table.
        return False
    operational = isinstance(error, driver.OperationalError | driver.InterfaceError)
    return operational or getattr(error, "sqlstate", None) in (_READ_ONLY, _IDLED)


def _query_seconds(url: sa.URL) -> float:
    given = url.normalized_query.get("query_timeout", (_QUERY_SECONDS,))[-1]
    try:
        return min(parse_duration(given, name="query_timeout"), _QUERY_SECONDS_MAX)
    except Refused as error:
        raise EvenhandError(f"the database URL has a bad option: {error}") from None


def choose_schema(schema: str | None) -> str:
    """The SQL with which a transaction begins. Without a schema, it undoes what another client left in the session."""
    path = "DEFAULT" if schema is None else '"{}"'.format(schema.replace('"', '""'))
    return f"SET LOCAL search_path TO {path}"


def _postgresql(url: sa.URL, schema: str | None) -> sa.Engine:
    url = url.set(query={**_POSTGRESQL_DEFAULTS, **url.query}).difference_update_query(["schema", "query_timeout"])
    # A prepared statement would also keep a plan that was made while a table was small, and scan it for ever after.
    engine = sa.create_engine(url, pool_pre_ping=True, connect_args={"prepare_threshold": None})

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql(choose_schema(schema), execution_options={"no_parameters": True})

    return engine


def _sqlite(url: sa.URL) -> sa.Engine:
    # With no isolation level the driver begins no transaction by itself, so ours cover reads and DDL too.
    arguments = {"timeout": _WAIT_SECONDS, "isolation_level": None, "check_same_thread": False}
    pool = sa.StaticPool if url.database == ":memory:" else sa.QueuePool
    engine = sa.create_engine(url, connect_args=arguments, poolclass=pool)

    @sa.event.listens_for(engine, "connect")
    def tune(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")  # Readers and the projector do not wait for each other.
        connection.execute("PRAGMA cache_size = -65536")

    return engine
