"""`evenhand scheduler`."""

import gc
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli import options

_RECOVERY = "After a loss"


def register(app: typer.Typer) -> None:
    app.command()(scheduler)


def scheduler(
    bus: options.BusOption = None,
    partition: options.PartitionsOption = None,
    queues: Annotated[
        Path | None,
        typer.Option(
            envvar="EVENHAND_QUEUES",
            metavar="YAML",
            help="The queues.yaml for a partition that has no configuration yet. Later changes are Configure commands.",
        ),
    ] = None,
    create_topics: options.CreateTopicsOption = True,
    registry: options.RegistryOption = None,
    write_version: Annotated[
        int | None,
        typer.Option(
            envvar="EVENHAND_WRITE_VERSION",
            help="Raise the journal to this version, once every service is upgraded. It cannot be "
            "lowered again. Without it, an old journal keeps its version and a new one gets the newest.",
        ),
    ] = None,
    skip_lost_commands: Annotated[
        bool,
        typer.Option(
            "--skip-lost-commands",
            help="Go on although commands expired or were deleted before they were read.",
            rich_help_panel=_RECOVERY,
        ),
    ] = False,
    skip_command: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOPIC:OFFSET",
            help="Pass over a command that stops the scheduler. It gets no Reply. Repeat the flag for several.",
            rich_help_panel=_RECOVERY,
        ),
    ] = None,
    allow_trimmed_journal: Annotated[
        bool,
        typer.Option(
            "--allow-trimmed-journal",
            help="Go on from a snapshot although the start of the journal is gone.",
            rich_help_panel=_RECOVERY,
        ),
    ] = False,
    metrics_port: options.MetricsPortOption = None,
    metrics_host: options.MetricsHostOption = "127.0.0.1",
    log_format: options.LogFormatOption = "text",
    log_level: options.LogLevelOption = "info",
) -> None:
    """Run the scheduler: read commands, decide, and publish.

    Start as many as you like. For each partition one leads, and the others follow its journal, ready to take over.
    SIGTERM hands over at once.
    """
    from evenhand import config
    from evenhand.bus import open_bus
    from evenhand.cli.service import monitored, run_service
    from evenhand.operations.probes import SchedulerProbe
    from evenhand.scheduler import Scheduler, Settings
    from evenhand.scheduler.snapshotter import take_in_child
    from evenhand.wire.registry import Registry

    url = options.bus_url(bus)
    settings = Settings(
        config_text=config.load_file(queues).text if queues else None,
        create_topics=create_topics,
        write_version=write_version,
        skip_lost_commands=skip_lost_commands,
        allow_trimmed_journal=allow_trimmed_journal,
        skip_commands=frozenset(map(_place, skip_command or ())),
        take_snapshot=partial(take_in_child, url),
    )

    async def serve() -> None:
        async with open_bus(url) as opened, Registry(registry) if registry else nullcontext() as used:
            service = Scheduler(opened, options.partitions(partition), replace(settings, registry=used))
            async with monitored(metrics_host, metrics_port, SchedulerProbe(service.statuses)):
                await service.run()

    gc.set_threshold(50_000, 5, 5)  # Nearly all that a batch leaves behind is live state.
    sys.setswitchinterval(0.001)  # A commit needs the interpreter many times while the next batch is decided.
    run_service(serve(), log_format, log_level)


def _place(written: str) -> tuple[str, int]:
    topic, _, offset = written.rpartition(":")
    if not (topic and offset.isdecimal()):
        example = "evenhand.default.commands.workload:17"
        raise typer.BadParameter(f"write a topic and an offset, as in {example}", param_hint="--skip-command")
    return topic, int(offset)
