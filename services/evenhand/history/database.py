"""Opens the database that holds history, and turns its failures into one line each."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, Self

import sqlalchemy as sa

from evenhand.model.errors import EvenhandError

REVISION: Final = "0001"
"""The migration that makes the tables which this version reads and writes."""

_WAIT_SECONDS: Final = 5  # For a connection, or for SQLite's write lock.
_DRIVERS: Final = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
    "sqlite": "sqlite",
    "sqlite+pysqlite": "sqlite",
}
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
# A server that is read-only during a failover, and a session that was ended for idling in a transaction.
_PASSING_STATES: Final = ("25006", "25P03")


class DatabaseUnavailable(EvenhandError):
    """The database cannot be reached, is busy or is full. Trying again later may succeed."""


class Database:
    """A pool of connections, safe to share between threads. Nothing connects until it is used.

    `url` is `postgresql://user@host/name`, with `?schema=NAME` to keep the tables in that schema, or `sqlite:///file`.
    """

    def __init__(self, url: str) -> None:
        parsed = _parse(url)
        self.name = parsed.set(drivername=parsed.get_backend_name(), query={}).render_as_string(hide_password=True)
        self.postgresql = parsed.drivername != "sqlite"
        self.schema = parsed.normalized_query.get("schema", (None,))[-1]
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
    def read(self) -> Iterator[sa.Connection]:
        """A transaction in which all queries see the same whole batches."""
        with self._connection() as connection:
            if self.postgresql:
                connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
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
    return operational or getattr(error, "sqlstate", None) in _PASSING_STATES


def _parse(url: str) -> sa.URL:
    # The text is never repeated in an error, since it may hold a password.
    wanted = "the database URL must be postgresql://USER@HOST/NAME or sqlite:///FILE"
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise EvenhandError(wanted) from None
    if parsed.drivername not in _DRIVERS or "@" in (parsed.host or ""):
        raise EvenhandError(f"{wanted}, with any @ in a password written as %40")
    parsed = parsed.set(drivername=_DRIVERS[parsed.drivername])
    if parsed.drivername == "sqlite" and (parsed.host or parsed.username or parsed.query or not parsed.database):
        raise EvenhandError("an SQLite URL is sqlite:///relative/file or sqlite:////absolute/file, with no options")
    return parsed


def _postgresql(url: sa.URL, schema: str | None) -> sa.Engine:
    options = {**_POSTGRESQL_DEFAULTS, **url.query}
    options.pop("schema", None)
    # Never prepared: a plan that was made while a table was small would scan it for ever after.
    engine = sa.create_engine(url.set(query=options), pool_pre_ping=True, connect_args={"prepare_threshold": None})

    @sa.event.listens_for(engine, "connect", insert=True)
    def choose_schema(connection: Any, _: object) -> None:
        if schema is not None:
            connection.execute("SELECT set_config('search_path', quote_ident(%s), false)", [schema])
            connection.commit()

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
