"""`evenhand migrate`"""

import sys
from typing import Annotated

import typer

from evenhand.cli import output
from evenhand.cli.options import DbOption, db_url


def register(app: typer.Typer) -> None:
    app.command()(migrate)


def migrate(
    db: DbOption = None,
    sql: Annotated[
        bool, typer.Option("--sql", help="Print the SQL for an empty database (PostgreSQL, without --db) instead.")
    ] = False,
) -> None:
    """Create the history tables, or bring them to this version.

    It is safe to run again. To keep the tables in a PostgreSQL schema of their own, end the URL with `?schema=NAME`.
    """
    from evenhand.history import Database
    from evenhand.history import migrate as migrations

    if sql:
        sys.stdout.write(migrations.migration_sql(Database(db or "postgresql://")))
        return
    with Database(db_url(db)) as database:
        state = "have been brought" if migrations.migrate(database) else "are already"
        output.line(f"The tables in {database.name} {state} up to date.")
