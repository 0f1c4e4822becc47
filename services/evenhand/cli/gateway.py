"""`evenhand gateway`."""

from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli import options


def register(app: typer.Typer) -> None:
    app.command()(gateway)


def gateway(
    bus: options.BusOption = None,
    db: options.DbOption = None,
    partition: options.PartitionsOption = None,
    host: Annotated[
        str, typer.Option(envvar="EVENHAND_HOST", help="The address to listen on. Any but loopback needs tokens.")
    ] = "127.0.0.1",
    port: options.PortOption = options.DEFAULT_PORT,
    require_tokens: Annotated[
        bool,
        typer.Option(
            "--require-tokens", envvar="EVENHAND_REQUIRE_TOKENS", help="Need a token even before the first is made."
        ),
    ] = False,
    tls_cert: Annotated[
        Path | None, typer.Option(envvar="EVENHAND_TLS_CERT", metavar="PEM", help="Serve HTTPS with this certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(envvar="EVENHAND_TLS_KEY", metavar="PEM", help="Its key, if that is in another file.")
    ] = None,
    log_format: options.LogFormatOption = "text",
    log_level: options.LogLevelOption = "info",
) -> None:
    """Run the gateway: the HTTP API and the console.

    It keeps nothing of its own, so start as many as you like. Until `evenhand token create` has made a token, it
    serves only this machine, and anyone there may do anything. Run `evenhand migrate` first.
    """
    import asyncio

    from evenhand.cli.service import run_service
    from evenhand.gateway import serving
    from evenhand.operations.server import Address

    bus_url, db_url, address = options.bus_url(bus), options.db_url(db), Address(host, port, tls_cert, tls_key)

    async def serve() -> None:
        async with serving(bus_url, db_url, options.partitions(partition), address, require_tokens=require_tokens):
            await asyncio.Future()

    run_service(serve(), log_format, log_level)
