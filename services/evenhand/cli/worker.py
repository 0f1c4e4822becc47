"""`evenhand worker`."""

from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli import options
from evenhand.cli.connecting import pairs
from evenhand.cli.durations import duration_option
from evenhand.cli.node import AttributeOption, DeviceOption, NodeArgument, TaintOption, capacity_and_devices

_AS_WHOM = "When started as root"


def register(app: typer.Typer) -> None:
    app.command()(worker)


def worker(
    node: NodeArgument,
    capacity: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TYPE=AMOUNT]...", help="By default this machine's cores, memory and NVIDIA GPUs."),
    ] = None,
    attribute: AttributeOption = None,
    taint: TaintOption = None,
    device: DeviceOption = None,
    state: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A local directory of this node's own, by which the next worker finds the running jobs.",
            show_default="in ~/.local/state/evenhand/workers",
        ),
    ] = None,
    logs: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the jobs' output. Nodes may share it.", show_default="STATE/logs"),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="By which other nodes reach this one.", show_default="its host name"),
    ] = None,
    lease: Annotated[
        float,
        duration_option(least=0.001, help="Cut off for two leases, the node is given up. Its jobs have ended by then."),
    ] = 60.0,
    user: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Run all jobs as this unprivileged user.", rich_help_panel=_AS_WHOM),
    ] = None,
    as_job_user: Annotated[
        bool,
        typer.Option("--as-job-user", help="Run each job as the user who submitted it.", rich_help_panel=_AS_WHOM),
    ] = False,
    bus: options.BusWay = None,
    url: options.UrlWay = None,
    token: options.TokenWay = None,
    partition: options.PartitionOption = options.DEFAULT_PARTITION,
    log_format: options.LogFormatOption = "text",
    log_level: options.LogLevelOption = "info",
) -> None:
    """Make this machine a node, and run the jobs that are placed on it.

    Whoever may ask can run commands here, and this is no sandbox. SIGTERM stops the jobs, and the next worker starts
    them again. After a crash they go on, and the next worker takes them over.
    """
    import socket

    from evenhand.cli.service import run_service
    from evenhand.client.connecting import open_transport
    from evenhand.client.connection import Connection
    from evenhand.worker.accounts import Accounts
    from evenhand.worker.machine import describe
    from evenhand.worker.service import Settings, serve

    if "=" in node and not capacity:
        raise typer.BadParameter(f"name the node first, such as `evenhand worker node-1 {node}`")
    settings = Settings(
        node_id=node,
        partition=partition,
        accounts=Accounts(user, as_job_user),
        machine=describe(*capacity_and_devices(capacity or [], device), dict(pairs(attribute, "rack=r1"))),
        taints=taint or (),
        address=address or socket.gethostname(),
        lease=lease,
        state=state,
        logs=logs,
    )

    async def work() -> None:
        transport = open_transport(bus, partition, url, token)
        try:
            await serve(Connection(transport, timeout=30), settings)
        finally:
            await transport.close()

    run_service(work(), log_format, log_level)
