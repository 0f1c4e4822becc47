"""`evenhand projector`"""

import gc
import sys

import typer

from evenhand.cli import options


def register(app: typer.Typer) -> None:
    app.command()(projector)


def projector(
    bus: options.BusOption = None,
    db: options.DbOption = None,
    partition: options.PartitionsOption = None,
    metrics_port: options.MetricsPortOption = None,
    metrics_host: options.MetricsHostOption = "127.0.0.1",
    log_format: options.LogFormatOption = "text",
    log_level: options.LogLevelOption = "info",
) -> None:
    """Run the projector: keep the history of the log in SQL.

    It takes in each batch exactly once, and goes on where it stopped. A second projector does no harm, and takes over
    if the first one stops. Run `evenhand migrate` first.
    """
    from evenhand.bus import open_bus
    from evenhand.cli.service import monitored, run_service
    from evenhand.operations.probes import ProjectorProbe
    from evenhand.projector import serve

    bus_url, db_url = options.bus_url(bus), options.db_url(db)

    async def run() -> None:
        probe = ProjectorProbe()
        async with open_bus(bus_url) as opened, monitored(metrics_host, metrics_port, probe):
            await serve(opened, db_url, options.partitions(partition), probe.statuses)

    gc.set_threshold(50_000, 5, 5)  # Rows form no cycles, and at the default, collecting is a quarter of the work.
    sys.setswitchinterval(0.001)  # A write needs the interpreter many times while the next batches are decoded.
    run_service(run(), log_format, log_level)
