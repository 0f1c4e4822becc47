"""`evenhand ask` and `evenhand cancel`: work by hand, without writing JSON."""

import getpass
import secrets
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli import output
from evenhand.cli.connecting import DEFAULT_TIMEOUT, AmountsArgument, Target, TimeoutOption, amounts, pairs
from evenhand.cli.options import DEFAULT_PARTITION, BusWay, PartitionOption, TokenWay, UrlWay
from evenhand.model.commands import Ask, Release, RemoveApplication, SubmitApplication
from evenhand.model.errors import Refused

if TYPE_CHECKING:
    from evenhand.client.asks import AskHandle, Tracker
    from evenhand.client.connection import Connection

ApplicationArgument = Annotated[str, typer.Argument(metavar="APPLICATION", help="The application's ID.")]
_NEW = "For a new application"


def register(app: typer.Typer) -> None:
    app.command()(ask)
    app.command()(cancel)


def ask(
    application: ApplicationArgument,
    resource: AmountsArgument,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="The allocation key. By default a new one.")] = None,
    priority: Annotated[int, typer.Option(metavar="N", help="Higher goes first.")] = 0,
    select: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="Only nodes with this attribute. Repeat a name to accept several values."
        ),
    ] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Passed on to the worker. May be repeated.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the allocation, and print its node.")] = False,
    wait_timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0, help="Like `--wait`, but fail after so long. The ask stays."),
    ] = None,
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

    Prints the allocation key, or with `--wait` the node. For example: `evenhand ask train gpu=1 memory=16Gi --wait`.
    """
    from evenhand.client.asks import Tracker
    from evenhand.client.connection import command_of
    from evenhand.client.tasks import Crew

    selector: dict[str, list[str]] = {}
    for name, value in pairs(select, "model=A100"):
        selector.setdefault(name, []).append(value)
    submission = command_of(
        SubmitApplication, application_id=application, queue=queue, user=user or getpass.getuser(), groups=group
    )
    command = command_of(
        Ask,
        application_id=application,
        allocation_key=f"{application[:100]}-{secrets.token_hex(4)}" if key is None else key,
        resource=amounts(resource),
        priority=priority,
        node_selector=selector,
        tags=dict(pairs(tag, "command=./train")),
    )
    wait = wait or wait_timeout is not None

    async def run(connection: "Connection") -> tuple[object, str]:
        crew = Crew()
        try:
            resume = wait and key is not None
            handle, submitted = await _ask(connection, Tracker(connection, crew), submission, command, resume)
            if not submitted and (queue or user or group):
                output.warning(f"The application {application} exists already, and keeps its queue, user and groups.")
            if not wait:
                names = {"applicationID": application, "allocationKey": handle.allocation_key}
                return names | {"allocationID": handle.allocation_id}, handle.allocation_key
            output.note(f"Asked as {handle.allocation_key}. Waiting for a node...")
            allocation = await handle.allocated(wait_timeout)
            return allocation, allocation.node_id
        finally:
            await crew.close()

    record, text = Target(bus, url, token, partition, timeout).run(run, by_hand=True)
    if as_json:
        output.json_lines([record])
    else:
        output.line(text)


async def _ask(
    connection: "Connection", tracker: "Tracker", submission: SubmitApplication, command: Ask, resume: bool
) -> tuple["AskHandle", bool]:
    """Also says whether it submitted. Asking comes first, so that audit does not fill with rejected submissions."""
    from evenhand.client.connection import check

    try:
        [(handle, _)] = await tracker.ask([command], resume=resume)
    except Refused as refusal:
        if refusal.code != "unknown":
            raise
        [reply] = await connection.send([submission])
        check(reply, "conflict")
        [(handle, _)] = await tracker.ask([command])
        return handle, reply.accepted
    return handle, False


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
