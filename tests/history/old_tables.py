"""Histories as release 0.1 stored them, to be migrated."""

import sqlalchemy as sa
from alembic import command

from evenhand.history import migrate, tables


def make_old_tables(database):
    with database.write() as connection:
        if database.postgresql:
            migrate._prepare_postgresql(connection, database)
        command.upgrade(migrate._config(connection=connection), "0001")


def copy_to_old_tables(source, database):
    """The columns that 0.1 had, of a history of today."""
    make_old_tables(database)
    with source.read() as reading, database.write() as writing:
        for name in set(sa.inspect(writing).get_table_names()) - {"alembic_version"}:
            new = tables.events if name == "events" else tables.metadata.tables[name]
            columns = [new.c[column["name"]] for column in sa.inspect(writing).get_columns(name)]
            old = sa.table(name, *(sa.column(column.name, column.type) for column in columns))
            if found := reading.execute(sa.select(*columns)).mappings().all():
                writing.execute(old.insert(), list(map(dict, found)))
