"""`evenhand tail`: prints what the scheduler publishes."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from evenhand.cli import output
from evenhand.cli.connecting import DEFAULT_TIMEOUT, Target, TimeoutOption
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, PartitionOption, TokenWay, UrlWay
from evenhand.cli.stories import story
from evenhand.model.messages import Message
from evenhand.model.quantities import SECOND

if TYPE_CHECKING:
    from evenhand.client.connection import Connection


def register(app: typer.Typer) -> None:
    app.command()(tail)


def tail(
    topic: Annotated[Literal["decisions", "events", "replies"], typer.Argument(help="The topic to print.")],
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with the oldest message that is kept.")
    ] = False,
    follow: Annotated[bool, typer.Option("--follow/--no-follow", help="Wait for new messages.")] = True,
    as_json: output.Json = False,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Print the scheduler's decisions, events or replies as they come.

    With `--from-start --no-follow`, print all that the topic holds, and end.
    """
    from contextlib import aclosing

    from evenhand.client.transport import OLDEST

    async def show(connection: "Connection") -> None:
        end = await connection.end(topic)
        async with aclosing(connection.read(topic, OLDEST if from_start else end, None if follow else end)) as batches:
            async for batch in batches:
                if as_json:
                    output.json_lines(message for _, message in batch)
                else:
                    sys.stdout.writelines(f"{output.harmless(_line(message))}\n" for _, message in batch)
                sys.stdout.flush()

    Target(bus, url, token, partition, timeout).run(show)
    if not follow and not from_start:
        output.note("Only new messages were asked for. Add --from-start to see those that the topic holds.")


def _line(message: Message) -> str:
    moment = datetime.fromtimestamp(message.timestamp_nano / SECOND).astimezone().isoformat(" ", "milliseconds")
    return f"{moment}  {message.sequence:>6}  {story(message)}"
