"""A history that lasts for one job."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from evenhand.history.database import Database
from evenhand.history.migrate import migrate


@contextmanager
def scratch_history() -> Iterator[sa.Connection]:
    """Empty tables in a temporary SQLite file, and one transaction on them."""
    with tempfile.TemporaryDirectory(prefix="evenhand-") as folder, Database(f"sqlite:///{folder}/scratch") as database:
        migrate(database)
        with database.write() as connection:
            yield connection
            connection.rollback()
