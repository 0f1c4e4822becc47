"""`evenhand verify` and `evenhand rebuild`: history against the log."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import typer

from evenhand.cli import options, output

if TYPE_CHECKING:
    from evenhand.bus import Log
    from evenhand.history import Database

Result = TypeVar("Result")
Job: TypeAlias = Callable[["Log", "Database", str, Callable[[int], None]], Awaitable[Result]]


def register(app: typer.Typer) -> None:
    app.command()(verify)
    app.command()(rebuild)


def verify(
    bus: options.BusOption = None,
    db: options.DbOption = None,
    partition: options.PartitionOption = options.DEFAULT_PARTITION,
    as_json: output.Json = False,
) -> None:
    """Check that the history tables hold exactly what the log gives.

    The exit status is 1, and the first difference is shown, if a row was changed, removed or added. It only reads, and
    the services may go on running. It needs temporary disk space for a copy of the partition's history.
    """
    from evenhand.audit.replay.verify import verify as job

    verdict = _run(job, "Folding entries", bus, db, partition)
    if as_json:
        output.json_lines([verdict])
    elif verdict.difference is not None:
        output.line(f"History differs from the log. {verdict.difference}. `evenhand rebuild` makes it anew.")
    else:
        behind = f" It has yet to take in {verdict.entries_behind:,} more." if verdict.entries_behind else ""
        output.line(f"History matches the log: {verdict.rows:,} rows from {verdict.entries:,} entries.{behind}")
    if verdict.difference is not None:
        raise typer.Exit(1)


def rebuild(
    bus: options.BusOption = None,
    db: options.DbOption = None,
    partition: options.PartitionOption = options.DEFAULT_PARTITION,
) -> None:
    """Make a partition's history anew from the log.

    Readers see the old rows until it has succeeded, and a failure leaves them as they were. A running projector waits,
    and then goes on. Tokens and other partitions are left alone.
    """
    from evenhand.audit.replay.rebuild import rebuild as job

    options.require_both(bus, db, "This replaces history")
    position = _run(job, "Writing entries", bus, db, partition)
    output.line(f"History is rebuilt from {position.entry:,} entries and {position.event_sequence:,} events.")


def _run(job: Job[Result], doing: str, bus: str | None, db: str | None, partition: str) -> Result:
    import asyncio

    from evenhand.bus import open_bus
    from evenhand.history import open_database
    from evenhand.journal import last_entry

    async def run() -> Result:
        with open_database(options.db_url(db)) as database:
            async with open_bus(options.bus_url(bus)) as opened:
                log = opened.log(partition)
                newest = await last_entry(log)
                with output.progress(doing, newest.number if newest else 0) as advance:
                    return await job(log, database, partition, advance)

    return asyncio.run(run())
