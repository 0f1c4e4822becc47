"""`evenhand status`."""

from typing import TYPE_CHECKING

import typer

from evenhand.bus.discovery import Gateway, find_way
from evenhand.cli import options, output
from evenhand.cli.auditing import clock, history_of, seconds

if TYPE_CHECKING:
    from evenhand.operations.status import Status


def register(app: typer.Typer) -> None:
    app.command()(status)


def status(
    as_json: output.Json = False,
    bus: options.BusWay = None,
    db: options.DbWay = None,
    url: options.UrlWay = None,
    token: options.TokenWay = None,
    partition: options.PartitionsOption = None,
) -> None:
    """Show who leads, how far history and the feed lag, and what is misconfigured.

    It sends the scheduler a command that changes nothing, to see it answer. The exit status is 1 if there is a problem.
    """
    import asyncio

    way, healthy = find_way("BUS", bus, url, token), True
    for name in options.partitions(partition):
        found = _ask_gateway(way, name) if isinstance(way, Gateway) else asyncio.run(_examine(way, db, name))
        healthy = healthy and not found.problems
        if as_json:
            output.json_lines([found])
        else:
            _show(found)
    if not healthy:
        raise typer.Exit(1)


def _ask_gateway(gateway: Gateway, partition: str) -> "Status":
    import httpx

    from evenhand.client.http import Remote
    from evenhand.operations.status import Status

    remote = Remote(gateway, partition)
    with httpx.Client(**remote.settings) as client, remote.reaching():
        return remote.decode(client.get("status"), Status)


async def _examine(bus_url: str, db: str | None, partition: str) -> "Status":
    from evenhand.bus import open_bus
    from evenhand.client.connection import Connection
    from evenhand.client.direct import DirectTransport
    from evenhand.operations.status import examine

    with history_of(bus_url, db, partition) as auditor:
        bus = open_bus(bus_url)
        transport = DirectTransport(bus, partition)
        try:
            return await examine(partition, bus.log(partition), Connection(transport, None), auditor)
        finally:
            await transport.close()


def _show(found: "Status") -> None:
    output.line(f"Partition {found.partition}", bold=True)
    if (led := found.leadership) and led.leader:
        answers = "does not answer" if found.answer_seconds is None else f"answers in {seconds(found.answer_seconds)}"
        output.line(f"  Leader   {led.leader}, which {answers}")
        output.line(f"  Journal  entry {led.entry:,}, of {clock(led.time_nano, zoned=True)}")
    if led and found.answer_seconds is None:
        output.line(f"  Waiting  up to {led.commands_waiting:,} commands")
    if found.history_lag is not None:
        output.line(f"  History  lags the log by at most {seconds(found.history_lag)}")
    if feed := found.feed:
        output.line(f"  Feed     {feed.leader}, at entry {feed.entry:,}, lags the log by {seconds(feed.lag)}")
    for problem in found.problems:
        output.line(f"  Problem  {problem}", color="red")
    for warning in found.warnings:
        output.line(f"  Warning  {warning}", color="yellow")
    if not (found.problems or found.warnings):
        output.line("  Nothing is wrong.", color="green")
