"""`evenhand ask` and `evenhand cancel`: work by hand, without writing JSON."""

import getpass
import secrets
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli import output, terms
from evenhand.cli.connecting import DEFAULT_TIMEOUT, AmountsArgument, Target, TimeoutOption, pairs
from evenhand.cli.durations import duration_option
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, PartitionOption, TokenWay, UrlWay
from evenhand.model.commands import Ask, AskGang, Release, RemoveApplication, SubmitApplication
from evenhand.model.errors import Refused

if TYPE_CHECKING:
    from evenhand.client.connection import Connection
    from evenhand.client.gangs import Gang
    from evenhand.client.producer import Producer

ApplicationArgument = Annotated[str, typer.Argument(metavar="APPLICATION", help="The application's ID.")]
_NEW = "For a new application"


def register(app: typer.Typer) -> None:
    app.command()(ask)
    app.command()(cancel)


def ask(
    application: ApplicationArgument,
    resource: AmountsArgument,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="The job's key. By default a new one.")] = None,
    tag: terms.Tag = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the allocation, and print its node.")] = False,
    wait_timeout: Annotated[
        float | None, duration_option(help="Like `--wait`, but fail after so long. The ask stays.")
    ] = None,
    nodes: terms.Nodes = 1,
    same: terms.Same = None,
    select: terms.Select = None,
    tolerate: terms.Tolerate = None,
    priority: terms.Priority = 0,
    time_limit: terms.TimeLimit = None,
    requeue: terms.Requeue = 0,
    after: terms.After = None,
    hold: terms.Hold = False,
    queue: Annotated[str, typer.Option(metavar="PATH", help="Its queue.", rich_help_panel=_NEW)] = "",
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its user. By default you.", rich_help_panel=_NEW)
    ] = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A group of the user.", rich_help_panel=_NEW)
    ] = None,
    as_json: output.Json = False,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Ask for resources, and submit the application if need be.

    Prints the key, or with `--wait` each node. For example: `evenhand ask train gpu=1 memory=16Gi --wait`.
    """
    from evenhand.client.connection import command_of
    from evenhand.client.producer import Producer
    from evenhand.client.tasks import Crew

    submission = command_of(
        SubmitApplication, application_id=application, queue=queue, user=user or getpass.getuser(), groups=group
    )
    name = f"{application[:100]}-{secrets.token_hex(4)}" if key is None else key
    command = terms.job_command(
        application, name, resource, nodes=nodes, same=same, select=select, tags=dict(pairs(tag, "command=./train")),
        tolerations=tolerate, priority=priority, time_limit=time_limit, requeue=requeue, after=after, held=hold,
    )  # fmt: skip
    wait = wait or wait_timeout is not None

    async def run(connection: "Connection") -> list[tuple[object, str]]:
        crew = Crew()
        try:
            maybe_live = wait and key is not None
            job, submitted = await _ask(connection, Producer(connection, crew), submission, command, maybe_live)
            if not submitted and (queue or user or group):
                output.warning(f"The application {application} exists already, and keeps its queue, user and groups.")
            if not wait:
                first_id = min(member.allocation_id for member in job.members.values())
                return [({"applicationID": application, "allocationKey": name, "allocationID": first_id}, name)]
            output.note(f"Asked as {name}. Waiting for {'a node' if nodes == 1 else f'{nodes} nodes'}...")
            return [(allocation, allocation.node_id) for allocation in (await job.allocated(wait_timeout)).values()]
        finally:
            await crew.close()

    for record, text in Target(bus, url, token, partition, timeout).run(run, by_hand=True):
        if as_json:
            output.json_lines([record])
        else:
            output.line(text)


async def _ask(
    connection: "Connection", producer: "Producer", submission: SubmitApplication, command: Ask | AskGang, live: bool
) -> tuple["Gang", bool]:
    """Also says whether it submitted. Asking comes first, so that audit does not fill with rejected submissions."""
    try:
        return await producer.ask_job(command, maybe_live=live), False
    except Refused as refusal:
        if refusal.code != "unknown":
            raise
        [reply] = await connection.require(submission, harmless=["conflict"])
        return await producer.ask_job(command), reply.accepted


def cancel(
    application: ApplicationArgument,
    key: Annotated[
        str | None, typer.Argument(metavar="KEY", help="One ask or allocation. By default the whole application.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Free the resources now, without waiting for the work.")
    ] = False,
    message: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The reason, for the owner and for audit.")
    ] = None,
    bus: BusWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Cancel an application, or one of its asks.

    What waits is withdrawn. What runs is asked to stop, and keeps its resources until whoever runs it confirms.
    """
    target = Target(bus, url, token, partition, timeout)
    if key is None:
        target.require(RemoveApplication, application_id=application, graceful=not force, message=message)
    else:
        target.require(Release, application_id=application, allocation_key=key, graceful=not force, message=message)
    rest = "" if force else " Running work is asked to stop; --force would free its resources now."
    output.line(f"Cancelled {application if key is None else key}.{rest}")
