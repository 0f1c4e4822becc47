"""`evenhand logs`: what a job has printed."""

import sys
from typing import Annotated

import typer

from evenhand.cli import output
from evenhand.cli.auditing import connect
from evenhand.cli.options import DEFAULT_PARTITION, DbWay, PartitionOption, TokenWay, UrlWay
from evenhand.model.errors import EvenhandError


def register(app: typer.Typer) -> None:
    app.command()(logs)


def logs(
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key of an ask or a gang, or an application's ID.")],
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the job has ended, through later attempts.")
    ] = False,
    every: Annotated[bool, typer.Option("--all", help="Begin with the key's first run, not its newest.")] = False,
    db: DbWay = None,
    url: UrlWay = None,
    token: TokenWay = None,
    partition: PartitionOption = DEFAULT_PARTITION,
) -> None:
    """Print a job's output, if its log is on this machine or a shared file system. Otherwise say where it is."""
    from evenhand.worker.logs import Follower, first_of_newest_runs

    with connect(db, url, token, partition) as auditor:
        first_id = first_of_newest_runs(auditor, key)
        if first_id is None and not follow:
            raise EvenhandError(f"{key} has not run, so it has no log. `evenhand why` tells why.")
        follower = Follower(auditor, key, 0 if every else first_id or 0, sys.stdout.buffer, output.note)
        if follow:
            follower.follow()
        else:
            follower.read()
    if follower.unread:
        raise typer.Exit(1)
