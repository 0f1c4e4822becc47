"""`evenhand dev`."""

import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.bus.discovery import DEFAULT_DATA, announce
from evenhand.cli import options, output

if TYPE_CHECKING:
    from evenhand.local.servers import Servers


def register(app: typer.Typer) -> None:
    app.command()(dev)


def dev(
    data: Annotated[Path, typer.Option(metavar="DIR", help="Where everything is kept between runs.")] = DEFAULT_DATA,
    queues: Annotated[
        Path | None, typer.Option(metavar="YAML", help="The queues.yaml to run with. By default, one open queue.")
    ] = None,
    port: options.PortOption = options.DEFAULT_PORT,
    kafka: Annotated[
        bool, typer.Option("--kafka", help="Start a local Kafka and PostgreSQL, and use them instead of SQLite.")
    ] = False,
    no_services: Annotated[
        bool, typer.Option("--no-services", help="Only start and prepare the log and the database.")
    ] = False,
    partition: options.PartitionsOption = None,
    log_format: options.LogFormatOption = "text",
    log_level: options.LogLevelOption = "info",
) -> None:
    """Run all services on this machine, until Ctrl-C.

    Other commands find it without flags. Once it is ready, `DIR/env` holds its addresses.
    `--kafka` needs Java 17, Maven and PostgreSQL, and downloads Kafka the first time.
    """
    from evenhand.cli.service import run_service
    from evenhand.local.servers import servers

    partitions = options.partitions(partition)
    config_text = _read_queues(queues, partitions) if queues else None
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop the servers also while they start.
    if kafka:
        output.note("Starting PostgreSQL and Kafka...")
    with servers(data, kafka) as started:
        run_service(
            _serve(started, data, config_text, partitions, None if no_services else port), log_format, log_level
        )


def _read_queues(path: Path, partitions: list[str]) -> str:
    from evenhand import config

    loaded = config.load_file(path)
    for partition in partitions:
        config.partition_of(loaded, partition)
    for warning in loaded.warnings:
        output.warning(warning)
    return loaded.text


async def _serve(started: "Servers", data: Path, config_text: str | None, names: list[str], port: int | None) -> None:
    """Without a port there are no services."""
    from contextlib import AsyncExitStack

    from evenhand.local.stack import prepare, services

    variables = {"EVENHAND_BUS": started.stack.bus_url, "EVENHAND_DB": started.stack.db_url}
    async with AsyncExitStack() as running:
        if port is None:
            await prepare(started.patient_stack, names)
        elif url := await running.enter_async_context(services(started.patient_stack, config_text, names, port)):
            variables["EVENHAND_URL"] = url
            output.line(f"The console is at {url}/, and the API at {url}/docs")
        running.enter_context(announce(data, variables))
        output.line(f"Ready, on {started.stack.bus_url}. For its addresses: . {shlex.quote(str(data / 'env'))}")
        await started.watch()
