"""Brings a database's tables to this version, by the Alembic migrations that ship with the package."""

import io
import threading
from importlib.resources import files
from typing import Final

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from evenhand.history.database import REVISION, Database, choose_schema
from evenhand.model.errors import EvenhandError

_ADVISORY_LOCK: Final = int.from_bytes(b"evenhand")
_alembic_lock: Final = threading.Lock()  # Alembic keeps its context in a module.


def migrate(database: Database | str) -> bool:
    """Whether there was anything to do. All is done in one transaction, and rivals wait their turn."""
    if isinstance(database, str):
        with Database(database) as opened:
            return migrate(opened)
    if (database.revision() or "") >= REVISION:
        database.check()
        return False
    if database.file is not None:
        database.file.parent.mkdir(parents=True, exist_ok=True)
    with _alembic_lock, database.write() as connection:
        if database.postgresql:
            _prepare_postgresql(connection, database)
        command.upgrade(_config(connection=connection), REVISION)
    return True


def migration_sql(database: Database) -> str:
    """The SQL that `migrate` would run on an empty database of this kind. Nothing connects."""
    text = io.StringIO()
    config = _config(dialect_name=database.engine.dialect.name, literal_binds=True, output_buffer=text)
    with _alembic_lock:
        command.upgrade(config, REVISION, sql=True)
    if database.schema is None:
        return text.getvalue()
    quoted = '"{}"'.format(database.schema.replace('"', '""'))
    opening = f"BEGIN;\n\nCREATE SCHEMA IF NOT EXISTS {quoted};\n\n{choose_schema(database.schema)};"
    return text.getvalue().replace("BEGIN;", opening, 1)


def _config(**attributes: object) -> Config:
    config = Config(attributes=attributes)
    config.set_main_option("script_location", str(files("evenhand") / "migrations").replace("%", "%%"))
    return config


def _prepare_postgresql(connection: sa.Connection, database: Database) -> None:
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    if encoding not in ("UTF8", "SQL_ASCII"):  # One name outside the encoding would stop the projector for good.
        raise EvenhandError(f"the database {database.name} has the encoding {encoding}; create it with UTF8")
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    # Even with IF NOT EXISTS it takes a privilege that the owner of an existing schema may lack.
    if database.schema is not None and not sa.inspect(connection).has_schema(database.schema):
        connection.execute(sa.schema.CreateSchema(database.schema))
