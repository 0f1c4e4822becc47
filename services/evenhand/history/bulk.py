"""Writes many rows at once: by COPY on PostgreSQL, by one prepared statement on SQLite.

Both use the driver's own connection, inside SQLAlchemy's transaction. SQLAlchemy's inserts cost five times as much.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import Any, Final

import sqlalchemy as sa
from msgspec.structs import astuple

from evenhand.history import rows
from evenhand.history.book import Book
from evenhand.history.columns import Json, json_text, jsonb_bytes
from evenhand.history.tables import TABLE_OF

# How each type of column is sent. A binary COPY names no types, so `jsonb` can go as the bytes that it expects.
_SENT_AS: Final = {sa.Text: "text", sa.BigInteger: "int8", sa.Double: "float8", sa.Boolean: "bool", Json: "bytea"}


def write(connection: sa.Connection, book: Book) -> None:
    """A changed row is replaced whole, which costs PostgreSQL what an update of an indexed column would."""
    for kind in TABLE_OF:
        insert(connection, kind, book.added[kind], book.changed[kind].values())


def insert(
    connection: sa.Connection, kind: type[rows.Row], added: Collection[rows.Row], changed: Collection[rows.Row] = ()
) -> None:
    if added or changed:
        put = _copy if connection.dialect.name == "postgresql" else _insert
        put(connection.connection.driver_connection, TABLE_OF[kind], added, changed)


def _copy(driver: Any, table: sa.Table, added: Collection[rows.Row], changed: Collection[rows.Row]) -> None:
    with driver.cursor() as cursor:
        if changed:
            keys = [astuple(row)[1] for row in changed]
            delete = f"DELETE FROM {table.name} WHERE partition = %s AND {table.c[1].name} = ANY(%s::bigint[])"
            cursor.execute(delete, [next(iter(changed)).partition, f"{{{','.join(map(str, keys))}}}"])
        with cursor.copy(f"COPY {table.name} ({_names(table)}) FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([_SENT_AS[type(column.type)] for column in table.c])
            for values in _values(table, chain(changed, added), jsonb_bytes):
                copy.write_row(values)


def _insert(driver: Any, table: sa.Table, added: Collection[rows.Row], changed: Collection[rows.Row]) -> None:
    into = f"INTO {table.name} ({_names(table)}) VALUES ({', '.join('?' * len(table.c))})"
    driver.executemany(f"REPLACE {into}", _values(table, changed, json_text))
    driver.executemany(f"INSERT {into}", _values(table, added, json_text))


def _names(table: sa.Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.c)


def _values(table: sa.Table, some: Iterable[rows.Row], encode: Callable[[object], object]) -> Iterator[list[Any]]:
    places = [place for place, column in enumerate(table.c) if isinstance(column.type, Json)]
    for row in some:
        values = list(astuple(row))
        for place in places:
            if values[place] is not None:
                values[place] = encode(values[place])
        yield values
