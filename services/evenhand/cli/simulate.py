"""`evenhand simulate`: the engine on a virtual clock."""

import atexit
import gc
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli import output
from evenhand.cli.options import DEFAULT_PARTITION, PartitionOption
from evenhand.cli.stories import story
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.limits import DURATION_SECONDS_MAX
from evenhand.model.messages import Message, Reply
from evenhand.model.quantities import SECOND, nanos
from evenhand.present.times import parse_duration, spoken_duration

if TYPE_CHECKING:
    from evenhand.engine import Outcome

_MESSAGES_PER_WRITE = 256
_REJECTIONS_SHOWN = 10


def register(app: typer.Typer) -> None:
    app.command()(simulate)


def simulate(
    file: Annotated[str, typer.Argument(help="A command file in JSON Lines, or - for standard input.")],
    queues: Annotated[
        Path | None, typer.Option(metavar="YAML", help="A queues.yaml. By default there is one queue, root.default.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Stop at this time. By default, when nothing more can happen."),
    ] = None,
    confirm_after: Annotated[
        str, typer.Option(metavar="DURATION|never", help="How long the owner takes to confirm a requested release.")
    ] = "1",
    as_json: output.Json = False,
    partition: PartitionOption = DEFAULT_PARTITION,
) -> None:
    """Run a command file through the engine in virtual time, and print every message.

    It needs no services. The clock starts at 0 and jumps to each line's `at` and to each timer. Rejected commands
    are also named on standard error, but leave the exit status 0.
    """
    from evenhand import config, simulation
    from evenhand.wire import json, script

    end = None if until is None else _nanos("--until", until)
    confirm = None if confirm_after.lower() == "never" else _nanos("--confirm-after", confirm_after)
    config_text = None if queues is None else config.load_file(queues).text

    def batches() -> Iterator[list[Message]]:
        outcomes = simulation.simulate(script.read_script(file), config_text, end, confirm, partition)
        unwritten: list[Message] = []
        try:
            for outcome in _warning_of_mistakes(outcomes):
                unwritten += outcome.messages
                if len(unwritten) >= _MESSAGES_PER_WRITE:
                    for start in range(0, len(unwritten), _MESSAGES_PER_WRITE):
                        yield unwritten[start : start + _MESSAGES_PER_WRITE]
                    unwritten = []
        except EvenhandError:  # What came before a bad line is still printed.
            yield unwritten
            raise
        yield unwritten

    thresholds = gc.get_threshold()
    gc.set_threshold(2_000_000)  # The engine makes little cyclic garbage, and each collection walks its state.
    atexit.register(gc.freeze)  # Nor need that state be taken apart at the end.
    try:
        for messages in batches():
            if as_json:
                sys.stdout.buffer.write(json.encode_lines(messages))
            else:
                lines = (f"{message.timestamp_nano / SECOND:>10.3f}  {story(message)}" for message in messages)
                sys.stdout.writelines(f"{output.harmless(line)}\n" for line in lines)
    finally:
        gc.freeze()  # With the next line, this ages all that was made. Otherwise a collection would walk it now.
        gc.unfreeze()
        gc.set_threshold(*thresholds)


def _nanos(flag: str, text: str) -> int:
    try:
        seconds = parse_duration(text, flag)
    except Refused as refusal:
        raise typer.BadParameter(str(refusal)) from None
    if seconds > DURATION_SECONDS_MAX:
        raise typer.BadParameter(f"{flag} takes at most {DURATION_SECONDS_MAX:,} seconds, not {text!r}")
    return nanos(seconds)


def _warning_of_mistakes(outcomes: Iterator["Outcome"]) -> Iterator["Outcome"]:
    """A rejection is also a Reply, but that is easily lost among the messages, or filtered out."""
    rejected = replies = 0
    for outcome in outcomes:
        for warning in outcome.warnings:
            output.warning(warning)
        for message in outcome.messages if outcome.sequences.replies > replies else ():
            if type(message) is Reply and not message.accepted:
                rejected += 1
                if rejected <= _REJECTIONS_SHOWN:
                    output.warning(f"rejected at {spoken_duration(outcome.time)}: {message.reason}")
        replies = outcome.sequences.replies
        yield outcome
    if rejected > _REJECTIONS_SHOWN:
        output.warning(f"In all, {rejected:,} commands were rejected.")
