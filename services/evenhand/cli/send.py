"""`evenhand send`: publishes a command file and prints the Replies."""

from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli import output
from evenhand.cli.connecting import DEFAULT_TIMEOUT, Target, TimeoutOption
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, PartitionOption, TokenWay, UrlWay

if TYPE_CHECKING:
    from evenhand.client.connection import Connection

FileArgument = Annotated[str, typer.Argument(metavar="FILE", help="Commands as JSON Lines, or - for standard input.")]


def register(app: typer.Typer) -> None:
    app.command()(send)


def send(
    file: FileArgument,
    as_json: output.Json = False,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Publish a command file and print the Replies.

    The commands take effect in the file's order; `at` and `runFor` are ignored. The exit status is 1 if any was
    rejected.
    """
    from evenhand.client.scripts import send_lines
    from evenhand.wire.script import read_script

    lines = list(read_script(file))
    rows: list[tuple[int, str, str, str]] = []

    async def publish(connection: "Connection") -> int:
        rejected = 0
        with output.progress("Sending", len(lines)) as advance:
            async for answered in send_lines(connection, partition, lines):
                advance(len(answered))
                rejected += sum(not reply.accepted for _, reply in answered)
                if as_json:
                    output.json_lines(reply for _, reply in answered)
                else:
                    rows.extend(
                        (
                            line.number,
                            describe(line.command),
                            "accepted" if reply.accepted else "rejected",
                            reply.reason or " ".join(f"Warning: {warning}" for warning in reply.warnings),
                        )
                        for line, reply in answered
                    )
        return rejected

    try:
        rejected = Target(bus, url, token, partition, timeout).run(publish)
    finally:
        if rows:  # Also after a failure, so that the user knows how far it got.
            output.table(["LINE", "COMMAND", "REPLY", "REASON"], rows)
    if rejected:
        output.note(f"{rejected:,} of {len(lines):,} commands {'was' if rejected == 1 else 'were'} rejected.")
        raise typer.Exit(1)


def describe(command: object) -> str:
    """The kind of a command, and what it is about."""
    names = (getattr(command, field, None) for field in ("allocation_key", "gang_key", "application_id", "node_id"))
    return f"{type(command).__name__} {next(filter(None, names), '')}".rstrip()
