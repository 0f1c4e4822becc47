"""`evenhand update`: changes the terms of a live job."""

from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli import output
from evenhand.cli.connecting import DEFAULT_TIMEOUT, Target, TimeoutOption
from evenhand.cli.durations import duration_option
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, PartitionOption, TokenWay, UrlWay

if TYPE_CHECKING:
    from evenhand.client.connection import Connection


def register(app: typer.Typer) -> None:
    app.command()(update)


def update(
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key of an ask or a gang.")],
    priority: Annotated[int | None, typer.Option(metavar="N", help="Higher goes first.")] = None,
    hold: Annotated[bool, typer.Option("--hold", help="Pass it over. It keeps its age.")] = False,
    release: Annotated[bool, typer.Option("--release", help="End the hold.")] = False,
    time_limit: Annotated[
        float | None, duration_option(help="Counted from its start. Once it runs, only an operator may lengthen it.")
    ] = None,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Change a job's priority or time limit, hold it, or let it go on."""
    from evenhand.client.producer import Producer
    from evenhand.client.tasks import Crew

    if hold and release:
        raise typer.BadParameter("choose one of --hold and --release")
    if priority is None and time_limit is None and not (hold or release):
        raise typer.BadParameter("give --priority, --hold, --release or --time-limit")

    async def run(connection: "Connection") -> None:
        crew = Crew()
        try:
            job = await Producer(connection, crew).attach(key)
            await job.update(priority=priority, held=hold if hold or release else None, time_limit=time_limit)
        finally:
            await crew.close()

    Target(bus, url, token, partition, timeout).run(run, by_hand=True)
    output.line(f"Updated {key}.")
