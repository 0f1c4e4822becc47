"""`evenhand demo`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli import options, output


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    serve: Annotated[
        bool,
        typer.Option("--serve", help="Instead, keep a busy sample cluster running until Ctrl-C, to look around in."),
    ] = False,
    port: options.PortOption = options.DEFAULT_PORT,
) -> None:
    """Watch one team borrow idle GPUs, and their owner's gang take them back.

    It runs the real scheduler and projector on SQLite, in a temporary directory. It needs nothing but Python.
    """
    import asyncio
    import tempfile

    from evenhand.cli.service import run_service

    with tempfile.TemporaryDirectory(prefix="evenhand-demo-") as data:
        if serve:
            run_service(_serve(Path(data), port))
        else:
            asyncio.run(_tell(Path(data)))


class _Terminal:
    def heading(self, text: str) -> None:
        output.line()
        output.line(text, color="cyan", bold=True)

    def say(self, text: str) -> None:
        output.line(text)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        output.line()
        output.table(["", *header], [[" ", *row] for row in rows])


async def _tell(data: Path) -> None:
    from evenhand.audit import Audit
    from evenhand.client import Client
    from evenhand.local.demo import QUEUES, Story
    from evenhand.local.stack import embedded

    output.line("Starting the scheduler and the projector, on a log and a history in SQLite.")
    async with embedded(data, QUEUES) as stack, Client(stack.bus_url, partition="default") as client:
        with Audit(stack.db_url) as audit:
            await Story(client, audit, _Terminal()).tell()
    output.line()
    output.line(
        "Next: `evenhand demo --serve` runs a busy cluster to look around in, and `evenhand dev` one of your own."
    )


async def _serve(data: Path, port: int) -> None:
    from evenhand.bus.discovery import announce
    from evenhand.client import Client
    from evenhand.local.sample import QUEUES, Sample
    from evenhand.local.stack import services, sqlite_stack

    stack = sqlite_stack(data)
    async with services(stack, QUEUES, port=port) as url, Client(stack.bus_url, partition="default") as client:
        with announce(data, {"EVENHAND_BUS": stack.bus_url, "EVENHAND_DB": stack.db_url, "EVENHAND_URL": str(url)}):
            output.line(f"A sample cluster is running, until Ctrl-C. Open {url}/, or in another terminal try:")
            for command in ("tail decisions", "get queues", "preemptions", "why wish-h100"):
                output.line(f"  evenhand {command}")
            await Sample(client).run()
