"""`evenhand backup`, `evenhand restore` and `evenhand prune`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.bus.settings import check_partition
from evenhand.cli import options, output
from evenhand.cli.auditing import clock
from evenhand.model.errors import EvenhandError
from evenhand.present.times import parse_time
from evenhand.present.words import counted, listed

if TYPE_CHECKING:
    from evenhand.archive.plan import Plan
    from evenhand.bus import Log
    from evenhand.history import Database

Directory = Annotated[Path, typer.Argument(metavar="DIR", help="The backup, which has a directory for each partition.")]


def register(app: typer.Typer) -> None:
    app.command()(backup)
    app.command()(restore)
    app.command()(prune)


def backup(
    directory: Directory,
    tokens: Annotated[bool, typer.Option(help="Copy the gateway's tokens too, which needs the database.")] = True,
    bus: options.BusOption = None,
    db: options.DbOption = None,
    partition: options.PartitionsOption = None,
    as_json: output.Json = False,
) -> None:
    """Copy the log and the tokens to a directory, while the services run.

    Run it again with the same directory to add what is new. An interrupted run leaves the earlier backup whole.
    """
    import asyncio
    from contextlib import nullcontext

    from evenhand.archive.backup import backup as job
    from evenhand.bus import open_bus
    from evenhand.history import Database

    async def run(database: "Database | None") -> None:
        warnings: list[str] = []
        async with open_bus(options.bus_url(bus)) as opened:
            for name in options.partitions(partition):
                with output.progress("Copying entries") as advance:
                    done = await job(opened.log(name), database, name, directory.expanduser(), advance)
                warnings = done.warnings  # The last one knows of all the partitions that were given.
                if as_json:
                    output.json_lines([done])
                    continue
                held = "" if done.tokens is None else f", and {counted(done.tokens, 'token')}"
                output.line(
                    f"The backup holds partition {name} up to {clock(done.until_nano, zoned=True)}{held}, in "
                    f"{done.bytes:,} bytes. Entries added: {done.entries_added:,}."
                )
        for warning in warnings:
            output.warning(warning)

    if tokens:
        options.require_both(bus, db, "A backup holds the log and the tokens of one installation")
    with Database(options.db_url(db)) if tokens else nullcontext() as database:
        asyncio.run(run(database))


def restore(
    directory: Directory,
    check: Annotated[
        bool, typer.Option("--check", help="Only check every file of the backup. Connect to nothing.")
    ] = False,
    bus: options.BusOption = None,
    db: options.DbOption = None,
    partition: options.PartitionOption = options.DEFAULT_PARTITION,
    create_topics: options.CreateTopicsOption = True,
) -> None:
    """Fill an empty log from a backup, on Kafka or SQLite, and give the database its tokens and history.

    Every file is checked before anything is written. Start the services afterwards. If it is interrupted, run it again.
    """
    import asyncio

    from evenhand.archive.restore import check_target, open_backup
    from evenhand.archive.restore import restore as job
    from evenhand.archive.tokens import restore_tokens
    from evenhand.bus import open_bus
    from evenhand.history import Database
    from evenhand.history.migrate import migrate

    if not (check or (bus and db)):
        raise EvenhandError("Say where to restore to: give both --bus and --db, or both of their variables.")
    folder, manifest = open_backup(directory.expanduser(), check_partition(partition))
    until = clock(manifest.end.time_ns, zoned=True)
    if check:
        output.line(f"The backup is whole: {counted(len(manifest.files), 'file')}, up to {until}.")
        return

    async def run(database: "Database") -> None:
        async with open_bus(options.bus_url(bus)) as opened:
            log = opened.log(partition)
            await check_target(log)
            migrate(database)
            # The tokens go first: a gateway that finds none lets everybody in.
            if manifest.tokens is None:
                output.warning("The backup has no tokens.")
            else:
                added, clashes = restore_tokens(database, folder, manifest.tokens)
                output.line(f"Added {counted(added, 'token')}.")
                for name in clashes:
                    output.warning(f"The database has another token named {name!r}, so the backup's is left out.")
            with output.progress("Writing entries") as advance:
                for warning in await job(log, folder, manifest, create_topics, advance):
                    output.warning(warning)
            output.line(f"Partition {partition} is restored as it was at {until}. The schedulers may start.")
            await _fill_history(log, database, partition)

    with Database(options.db_url(db)) as database:
        asyncio.run(run(database))


async def _fill_history(log: "Log", database: "Database", partition: str) -> None:
    from evenhand.audit.replay.rebuild import rebuild
    from evenhand.history.recorder import read_position

    with database.read() as connection:
        old = read_position(connection, partition)
    if old.entry:
        output.warning(
            f"The database already has a history of this partition, up to {clock(old.time_ns, zoned=True)}. It may be "
            "the only record of what the backup lacks, so it is left alone. No projector goes on from it until "
            "`evenhand rebuild` has replaced it."
        )
        return
    with output.progress("Writing history") as advance:
        await rebuild(log, database, partition, advance)
    output.line("Its history is whole too.")


def prune(
    before: Annotated[
        str, typer.Option(metavar="TIME", help="Remove what had ended by then, such as `2026-01-01` or `90d ago`.")
    ],
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DIMENSION",
            help="Keep the daily usage totals by this too: `tag:NAME` or `node:ATTRIBUTE`. Later runs remember it.",
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    forget_feed: Annotated[
        bool, typer.Option("--forget-feed", help="Do not wait for a feed that is gone for good.")
    ] = False,
    bus: options.BusOption = None,
    db: options.DbOption = None,
    partition: options.PartitionOption = options.DEFAULT_PARTITION,
    as_json: output.Json = False,
) -> None:
    """Remove old history from the database and the log, while the services run.

    Live work keeps its story, and usage keeps daily totals. It is safe to interrupt, and the next run finishes.
    """
    import asyncio

    from evenhand.archive import prune as pruning
    from evenhand.archive.plan import make_plan
    from evenhand.bus import open_bus
    from evenhand.history import open_database

    options.require_both(bus, db, "This removes history")
    now = time.time_ns()
    if (moment := parse_time(before, now, None)) > now:
        raise typer.BadParameter(f"{clock(moment, zoned=True)} is still to come", param_hint="--before")
    say = output.note if as_json else output.line

    async def planned(database: "Database") -> "Plan":
        async with open_bus(options.bus_url(bus)) as opened:
            return await make_plan(opened.log(partition), database, partition, moment, keep or [], forget_feed)

    async def run(database: "Database", plan: "Plan") -> int | None:
        async with open_bus(options.bus_url(bus)) as opened:
            log = opened.log(partition)
            if forget_feed:
                await pruning.forget_feed(log)
            with output.progress("Steps") as advance:
                return await pruning.prune(log, database, partition, plan, lambda _: advance(1))

    with open_database(options.db_url(db)) as database:
        plan = asyncio.run(planned(database))
        if as_json:
            output.json_lines([plan], flush=True)
        for line in _describe(plan, partition):
            say(line)
        if dry_run:
            return
        if not yes and not sys.stdin.isatty():
            raise EvenhandError("Nothing was removed. Add --yes to go on without being asked.")
        if not yes:
            typer.confirm("Remove it for good?", abort=True, err=True)
        reached = asyncio.run(run(database, plan))
    say(f"History now begins at {clock(reached, zoned=True)}." if reached is not None else "Nothing is that old.")


def _describe(plan: "Plan", partition: str) -> list[str]:
    counts = {"ask": plan.asks, "application": plan.applications, "preemption": plan.preemptions, "event": plan.events}
    lines = [
        f"To remove from partition {partition}: what had ended by {clock(plan.before_nano, zoned=True)}, which is "
        f"{listed([counted(count, noun) for noun, count in counts.items()])}, and the log up to then.",
        f"Usage keeps daily totals by {listed(['queue', 'user', *plan.dimensions])}. --keep adds a dimension.",
        f"The backup in {plan.backup} covers it." if plan.backup else "NO BACKUP is known to cover it.",
    ]
    if plan.held_back_by:
        lines.insert(0, f"It cannot go as far as was asked, since {plan.held_back_by} has not read that far.")
    return lines
