"""`evenhand play`: sends a command file against the clock, and owns its asks."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Final

import typer

from evenhand.cli import output
from evenhand.cli.connecting import DEFAULT_TIMEOUT, Target, TimeoutOption
from evenhand.cli.durations import duration_option
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, PartitionOption, TokenWay, UrlWay
from evenhand.cli.send import FileArgument, describe

if TYPE_CHECKING:
    from evenhand.client.connection import Connection
    from evenhand.client.scripts import Tally
    from evenhand.model.messages import Reply
    from evenhand.wire.script import ScriptLine

_TICK_SECONDS: Final = 0.25
_STALL_TICKS: Final = 120


def register(app: typer.Typer) -> None:
    app.command()(play)


def play(
    file: FileArgument,
    confirm_after: Annotated[
        float, duration_option(help="How long the owner takes to confirm a requested release.")
    ] = 0.0,
    as_json: output.Json = False,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Send each line of a command file at its `at`, and act as the owner of its asks.

    The owner releases an allocation after its `runFor`, and confirms requested releases. It ends when every ask
    with `runFor` has ended, and prints a summary. The exit status is 1 if a line was rejected.
    """
    import asyncio

    from evenhand.client.scripts import Player
    from evenhand.client.tasks import cancel
    from evenhand.wire.script import read_script

    lines, warned = list(read_script(file)), Counter[str]()

    async def run(connection: "Connection") -> "Tally":
        player = Player(connection, partition, partial(_warn, warned), confirm_after)
        with output.progress("Playing", len(lines) + sum(line.run_for is not None for line in lines)) as advance:
            reporter = asyncio.create_task(_report(player.tally, advance))
            try:
                await player.play(lines)
            finally:
                await cancel(reporter)
        return player.tally

    tally = Target(bus, url, token, partition, timeout).run(run)
    for warning, count in warned.items():
        if count > 1:
            output.warning(f"{count:,} lines in all: {warning}")
    summary = {name: getattr(tally, name) for name in ("sent", "rejected", "allocated", "preempted")}
    if as_json:
        output.json_lines([summary])
    else:
        output.table([name.upper() for name in summary], [list(summary.values())])
    if tally.rejected:
        raise typer.Exit(1)


def _warn(warned: Counter[str], line: "ScriptLine", reply: "Reply") -> None:
    if not reply.accepted:
        place = f"line {line.number}: {describe(line.command)} was rejected: " if reply.sequence else ""
        output.warning(place + reply.reason)
    for warning in reply.warnings:
        warned[warning] += 1
        if warned[warning] == 1:
            output.warning(f"line {line.number}: {warning}")


async def _report(tally: "Tally", advance: Callable[[int], None]) -> None:
    """An ask that can never be placed keeps `play` waiting, which should not look like a hang."""
    import asyncio

    shown = quiet_ticks = 0
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        done = tally.sent + tally.timed_ended
        advance(done - shown)
        waiting = tally.timed - tally.timed_ended
        quiet_ticks = quiet_ticks + 1 if done == shown and waiting and not tally.timed_running else 0
        shown = done
        if quiet_ticks == _STALL_TICKS:
            output.note(f"Asks with runFor still waiting: {waiting:,}. None runs; `evenhand why KEY` tells why.")
