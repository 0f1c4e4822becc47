"""`evenhand config`: checks, shows and applies a queues.yaml."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer

from evenhand.bus.discovery import find_way
from evenhand.cli import output
from evenhand.cli.auditing import At, Limit, Since, Until, clock, connect, history_of, moment
from evenhand.cli.connecting import DEFAULT_TIMEOUT, Target, TimeoutOption
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, DbWay, PartitionOption, TokenWay, UrlWay
from evenhand.model.commands import Configure
from evenhand.model.errors import EvenhandError
from evenhand.present.words import by_whom, counted

if TYPE_CHECKING:
    from evenhand.audit import Auditor
    from evenhand.audit.answers import ConfigurationRow
    from evenhand.config.difference import Change
    from evenhand.model.settings import Config

FileArgument = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="A queues.yaml, bare or inside a Kubernetes ConfigMap or Helm values; - for standard input.",
    ),
]

_MARKS: Final = {"added": ("+", "green"), "changed": ("~", "yellow"), "removed": ("-", "red")}
_HISTORY_WAIT_SECONDS: Final = 3.0
_YUNIKORNS_RULES: Final = (
    "It follows YuniKorn's rules. For whole gangs, backfill and guarantees that hold, give root the property "
    "`scheduling.rules: evenhand`. `evenhand whatif --rules evenhand` shows what that would have changed."
)


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Check, show and apply the configuration of queues.", no_args_is_help=True)
    for command in (check, show, log, apply):
        group.command()(command)
    app.add_typer(group, name="config")


def check(file: FileArgument) -> None:
    """Check a queues.yaml, without any service.

    The exit status is 1 if it would be refused, and the message gives the line and the cause. What loads but is
    probably a mistake gives a warning.
    """
    from evenhand.config import advice

    partitions = _load(file).partitions
    for partition in partitions:
        for warning in advice.about_partition(partition) + advice.about_priorities(partition):
            output.warning(f"partition {partition.name}: {warning}" if partitions[1:] else warning)
        queues = counted(len(partition.queues), "queue")
        rules = counted(len(partition.settings.rules), "placement rule")
        output.line(f"Valid: partition {partition.name} has {queues} and {rules}.")
        output.line("It follows Evenhand's rules." if partition.settings.own_rules else _YUNIKORNS_RULES)


def show(
    at: At = None,
    as_json: output.Json = False,
    db: DbWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
) -> None:
    """Print the live configuration, as it was written."""
    with connect(db, url, token, partition) as audit:
        live = _live(audit, partition, at)
    if as_json:
        output.json_lines([live])
    else:
        output.document(live.text)


def log(
    since: Since = None,
    until: Until = None,
    limit: Limit = 20,
    as_json: output.Json = False,
    db: DbWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
) -> None:
    """List the changes of the configuration, newest first: when, by whom, why, and what differed."""
    from evenhand.audit import questions

    question = questions.Configurations(since=moment(since), at=moment(until), changes=True)
    with connect(db, url, token, partition) as audit:
        for page in audit.pages(question, limit):
            if as_json:
                output.json_lines(page.rows)
            elif not page.rows:
                output.line("Nothing matches.")
            else:
                for row in page.rows:
                    _print_entry(row)
    if page.next:
        output.note("There are more. Add --limit 0 for all.")


def _print_entry(row: "ConfigurationRow") -> None:
    output.line(f"{clock(row.timestamp_nano, zoned=True)}{by_whom(row.actor)}", color="cyan")
    for line in row.message.splitlines():
        output.line(f"  {line}")
    _print_changes(row.changes or (), "the one before")
    output.line("")


def apply(
    file: FileArgument,
    message: Annotated[
        str | None, typer.Option("--message", "-m", metavar="TEXT", help="Why, for `evenhand config log`.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
    as_json: output.Json = False,
    bus: BusWay = None,
    db: DbWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Show how a queues.yaml differs from the live configuration, and put it in force.

    The exit status is 1 if the file is invalid or the scheduler rejects it; nothing has changed then.
    """
    from evenhand.config import load, partition_of
    from evenhand.config.difference import difference

    config = _load(file)
    new = partition_of(config, partition)
    changes = None
    way = find_way("BUS", bus, url, token)
    try:
        with history_of(way, db, partition) as audit:
            changes = difference(partition_of(load(_live(audit, partition).text), partition), new)
    except EvenhandError as error:  # Scheduling never waits for the database, so nor does its operator.
        if dry_run:
            raise EvenhandError(f"The live configuration cannot be read. {error}") from error
        output.warning(f"No difference is shown, as the live configuration cannot be read. {error}")
    else:
        if as_json:
            output.json_lines(changes, flush=True)
        else:
            _print_changes(changes, "the live configuration")
    if dry_run:
        return
    command = Configure(config=config.text, message=message or None)
    target = Target(bus, url, token, partition, timeout)
    (reply,) = target.run(lambda connection: connection.send([command]), by_hand=True)
    if as_json:
        output.json_lines([reply])
    if not reply.accepted:
        raise EvenhandError(f"The scheduler rejected it, and nothing has changed: {reply.reason}")
    for warning in reply.warnings:
        if not any(shown.endswith(warning) for shown in config.warnings):
            output.warning(warning)
    if changes is not None:
        with history_of(way, db, partition) as audit:
            _await_history(audit, partition, config.text)
    if not as_json:
        output.line(f"Applied to partition {new.name}.")


def _load(file: str) -> "Config":
    from evenhand.config import load_file

    config = load_file(Path("/dev/stdin" if file == "-" else file))
    for warning in config.warnings:
        output.warning(warning)
    return config


def _live(audit: "Auditor", partition: str, at: str | None = None) -> "ConfigurationRow":
    from evenhand.audit import questions

    rows = audit.answer(questions.Configurations(at=moment(at), limit=1)).rows
    if not rows:
        raise EvenhandError(f"History has no configuration of partition {partition}{' at that time' if at else ''}.")
    return rows[0]


def _await_history(audit: "Auditor", partition: str, text: str) -> None:
    """So that the next `show` or `apply` sees this one. The change is in force whatever happens here."""
    deadline = time.monotonic() + _HISTORY_WAIT_SECONDS
    try:
        while _live(audit, partition).text != text:
            if time.monotonic() > deadline:
                raise EvenhandError("Is the projector running?")
            time.sleep(0.05)
    except EvenhandError as error:
        output.warning(f"History does not show the change yet. {error}")


def _print_changes(changes: Sequence["Change"], other: str) -> None:
    for change in changes:
        mark, color = _MARKS[change.change]
        note = " (takes no new applications, and goes once it is empty)" if change.change == "removed" else ""
        output.line(f"{mark} {change.queue or 'partition'}{note}", color=color)
        for setting in change.settings:
            before = "" if change.change == "added" else f"{setting.before or '(not set)'} -> "
            output.line(f"    {setting.name}: {before}{setting.after or '(not set)'}")
    if not changes:
        output.line(f"No setting differs from {other}.")
