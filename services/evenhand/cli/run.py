"""`evenhand run`: submits a command for `evenhand worker` to run."""

import getpass
import os
import re
import secrets
import shlex
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer
from typer.core import TyperCommand

from evenhand.cli import output, terms
from evenhand.cli.connecting import DEFAULT_TIMEOUT, Target, TimeoutOption, pairs
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, DbWay, PartitionOption, TokenWay, UrlWay
from evenhand.model.commands import SubmitApplication
from evenhand.model.errors import EvenhandError
from evenhand.model.workers import COMMAND_TAG, DIRECTORY_TAG, VARIABLE_PREFIX

if TYPE_CHECKING:
    from evenhand.client.connection import Connection
    from evenhand.client.gangs import Gang
    from evenhand.model.messages import Release

_TIMED_OUT: Final = 124  # As from the program `timeout`.


class _WithCommand(TyperCommand):
    """Sets the words after `--` aside. The parser would drop that mark, and mix them with the amounts."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


def register(app: typer.Typer) -> None:
    app.command(cls=_WithCommand)(run)


def run(
    context: typer.Context,
    resource: Annotated[
        list[str] | None,
        typer.Argument(metavar="TYPE=AMOUNT... -- COMMAND...", help="Such as `gpu=1 memory=16Gi -- python train.py`."),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job's output, and exit with its status.")] = False,
    key: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Names the job and its application. By default a new name.")
    ] = None,
    queue: Annotated[str, typer.Option(metavar="PATH", help="Its queue.")] = "",
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="A variable, by default with its value here. History keeps it."),
    ] = None,
    directory: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where it runs, on its node.", show_default="this one")
    ] = None,
    tag: terms.Tag = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Its user. By default you.")] = None,
    group: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A group of the user.")] = None,
    nodes: terms.Nodes = 1,
    same: terms.Same = None,
    select: terms.Select = None,
    tolerate: terms.Tolerate = None,
    priority: terms.Priority = 0,
    time_limit: terms.TimeLimit = None,
    requeue: terms.Requeue = 0,
    after: terms.After = None,
    hold: terms.Hold = False,
    bus: BusWay = None,
    db: DbWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Run a command on the cluster.

    Prints the job's key. The job does not need this program any more: `evenhand logs KEY` shows its output,
    `evenhand why KEY` its story, and `evenhand cancel KEY` ends it.
    """
    from evenhand.client.connection import command_of
    from evenhand.client.producer import Producer
    from evenhand.client.tasks import Crew

    words: list[str] = context.meta["command"]
    if not (words and resource):
        raise typer.BadParameter("give amounts, then `--` and the command: `evenhand run vcore=1 -- echo hello`")
    name = f"job-{secrets.token_hex(4)}" if key is None else key
    tags = dict(pairs(tag, "project=apollo")) | _variables(env or [])
    tags |= {COMMAND_TAG: shlex.join(words), DIRECTORY_TAG: str((directory or Path()).absolute())}
    application = command_of(
        SubmitApplication, application_id=name, queue=queue, user=user or getpass.getuser(), groups=group
    )
    command = terms.job_command(
        name, name, resource, nodes=nodes, same=same, select=select, tags=tags,
        tolerations=tolerate, priority=priority, time_limit=time_limit, requeue=requeue, after=after, held=hold,
    )  # fmt: skip
    target = Target(bus, url, token, partition, timeout)

    async def submit(connection: "Connection") -> int:
        crew = Crew()
        try:
            job = await Producer(connection, crew).submit_alone(application, command)
            if not wait:
                output.line(name)
                return 0
            output.note(f"Submitted as {name}. After Ctrl-C it goes on; `evenhand cancel {shlex.quote(name)}` ends it.")
            return await _see_through(job, name, target, db)
        finally:
            await crew.close()

    raise typer.Exit(target.run(submit, by_hand=True))


def _variables(words: list[str]) -> dict[str, str]:
    tags = {}
    for name, equals, value in (word.partition("=") for word in words):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise typer.BadParameter(f"{name!r} is not the name of a variable", param_hint="--env")
        if not equals and name not in os.environ:
            raise typer.BadParameter(f"{name} is not set here; write {name}=VALUE", param_hint="--env")
        tags[VARIABLE_PREFIX + name] = value if equals else os.environ[name]
    return tags


async def _see_through(job: "Gang", key: str, target: Target, db: str | None) -> int:
    """The scheduler tells how the job ends. History, which may lag or be out of reach, adds reasons and logs."""
    import asyncio

    from evenhand.client.tasks import call, cancel

    ended = threading.Event()
    first_id = min(member.allocation_id for member in job.members.values())
    following = asyncio.create_task(call(_follow, key, first_id, target, db, ended))
    telling = asyncio.create_task(_tell_attempts(job))
    try:
        ends = await job.ended()
        ended.set()
        await following
    finally:
        await cancel(following, telling)
    return _status(sorted(ends.values(), key=lambda end: end.sequence))


def _follow(key: str, first_id: int, target: Target, db: str | None, ended: threading.Event) -> None:
    from evenhand.bus.discovery import find_way
    from evenhand.cli.auditing import history_of
    from evenhand.worker.logs import Follower

    try:
        with history_of(find_way("BUS", target.bus, target.url, target.token), db, target.partition) as auditor:
            Follower(auditor, key, first_id, sys.stdout.buffer, output.note).follow(ended)
    except EvenhandError as error:
        output.warning(f"Without history, its output and its reasons for waiting are not shown. {error}")


async def _tell_attempts(job: "Gang") -> None:
    attempt = 1
    with suppress(EvenhandError):
        while True:
            allocations = list((await job.allocated(attempt=attempt)).values())
            attempt = allocations[0].attempt
            which = f"Attempt {attempt}" if attempt > 1 else "It"
            output.note(f"{which} runs on {', '.join(allocation.node_id for allocation in allocations)}.")
            attempt += 1


def _status(ends: list["Release"]) -> int:
    """That of the first member that did not succeed."""
    for end in ends:
        by_itself = end.termination_type == "STOPPED_BY_RM"
        if by_itself and end.exit_code == 0:
            continue
        how = f"exited with {end.exit_code}" if by_itself and end.exit_code else f"was ended ({end.termination_type})"
        output.note(f"{end.allocation_key} {how}{f': {end.message}' if end.message else ''}.")
        if by_itself and end.exit_code:
            return end.exit_code if 0 < end.exit_code < 256 else 1
        return _TIMED_OUT if end.termination_type == "TIMEOUT" else 1
    return 0
