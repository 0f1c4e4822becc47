"""`evenhand tail`: prints what the scheduler publishes."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from evenhand.cli import output
from evenhand.cli.connecting import DEFAULT_TIMEOUT, Target, TimeoutOption
from evenhand.cli.options import DEFAULT_PARTITION, BusOption, PartitionOption
from evenhand.model.messages import Allocation, EventRecord, Message, NodeState, Release, Reply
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
    bus: BusOption = None,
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

    Target(bus, partition, timeout).run(show)
    if not follow and not from_start:
        output.note("Only new messages were asked for. Add --from-start to see those that the topic holds.")


def _line(message: Message) -> str:
    moment = datetime.fromtimestamp(message.timestamp_nano / SECOND).astimezone().isoformat(" ", "milliseconds")
    return f"{moment}  {message.sequence:>6}  {_story(message)}"


def _story(message: Message) -> str:
    match message:
        case Allocation():
            what = "placeholder " if message.placeholder else ""
            return f"allocated  {what}{_whose(message)} on {message.node_id}: {message.resource}"
        case Release():
            return _release_story(message)
        case NodeState():
            keys = ", ".join(live.allocation_key for live in message.allocations) or "nothing"
            return f"node       {message.node_id} {f'runs {keys}' if message.registered else 'is not registered'}"
        case EventRecord():
            kind = f"{message.type}/{message.event_change_type}/{message.event_change_detail}"
            parts = (
                message.object_id,
                message.reference_id,
                message.resource and f"({message.resource})",
                message.message,
            )
            return f"{kind:<32} {' '.join(str(part) for part in parts if part)}"
        case Reply():
            verdict = "accepted" if message.accepted else "rejected"
            return f"{verdict}  {message.command_id or '-'}  {message.reason}".rstrip()


def _release_story(release: Release) -> str:
    verb = "stopping" if release.phase == "REQUESTED" else "released"
    text = (
        f"{verb:<10} {_whose(release)}{f' on {release.node_id}' if release.node_id else ''}: {release.termination_type}"
    )
    if release.preemptor:
        text += f" for {release.preemptor.allocation_key} in {release.preemptor.queue}"
    elif release.message:
        text += f", {release.message}"
    if release.phase == "REQUESTED" and release.deadline_nano:
        text += f", within {(release.deadline_nano - release.timestamp_nano) / SECOND:g} s"
    return text if release.exit_code is None else f"{text}, exit code {release.exit_code}"


def _whose(decision: Allocation | Release) -> str:
    return f"{decision.allocation_key} of {decision.application_id} in {decision.queue}"
