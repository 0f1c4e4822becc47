"""`evenhand feed`."""

from typing import Annotated, Literal

import typer

from evenhand.cli import options


def register(app: typer.Typer) -> None:
    app.command()(feed)


def feed(
    bus: options.BusOption = None,
    partition: options.PartitionsOption = None,
    form: Annotated[
        Literal["json", "avro"],
        typer.Option(
            "--format",
            envvar="EVENHAND_FEED_FORMAT",
            case_sensitive=False,
            help="Of the records. `avro` is in Confluent's framing, and needs `--registry`.",
        ),
    ] = "json",
    registry: options.RegistryOption = None,
    from_now: Annotated[
        bool,
        typer.Option(
            "--from-now",
            help="Begin at the journal's end, if the feed has never run or the journal no longer holds its position.",
        ),
    ] = False,
    create_topics: options.CreateTopicsOption = True,
    metrics_port: options.MetricsPortOption = None,
    metrics_host: options.MetricsHostOption = "127.0.0.1",
    log_format: options.LogFormatOption = "text",
    log_level: options.LogLevelOption = "info",
) -> None:
    """Run the feed: publish each step of each job, keyed by application.

    It writes each step exactly once, and goes on where it stopped. A second feed stands by.
    """
    from contextlib import nullcontext

    from evenhand.bus import open_bus
    from evenhand.cli.service import monitored, run_service
    from evenhand.feed import Feed, Settings
    from evenhand.operations.probes import FeedProbe
    from evenhand.wire.registry import Registry

    if form == "avro" and not registry:
        raise typer.BadParameter("avro needs --registry or EVENHAND_REGISTRY", param_hint="--format")
    url = options.bus_url(bus)

    async def serve() -> None:
        async with (
            open_bus(url) as opened,
            Registry(registry) if registry and form == "avro" else nullcontext() as used,
        ):
            settings = Settings(registry=used, create_topics=create_topics, from_now=from_now)
            service = Feed(opened, options.partitions(partition), settings)
            async with monitored(metrics_host, metrics_port, FeedProbe(service.statuses)):
                await service.run()

    run_service(serve(), log_format, log_level)
