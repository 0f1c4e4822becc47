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
    from evenhand.worker.logs import Follower, lives_of, newest_runs

    with connect(db, url, token, partition) as auditor:
        lives = lives_of(auditor, key)
        runs = newest_runs(lives)
        if not runs and not follow:
            raise EvenhandError(f"{key} has not run, so it has no log. `evenhand why` tells why.")
        first_id = 0 if every else min((life.ask.allocation_id for life in runs), default=0)
        follower = Follower(auditor, [key], first_id, sys.stdout.buffer, output.note)
        if follow:
            follower.follow()
        else:
            follower.read()
    if follower.unread:
        raise typer.Exit(1)
