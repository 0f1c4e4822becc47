"""`evenhand token`."""

import secrets
import time
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from evenhand.cli import output
from evenhand.cli.auditing import clock
from evenhand.cli.options import DbOption, db_url

if TYPE_CHECKING:
    from evenhand.gateway.tokens import Token


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Make, list and revoke the gateway's tokens.", no_args_is_help=True)
    group.command()(create)
    group.command("list")(list_tokens)
    group.command()(revoke)
    app.add_typer(group, name="token")


def create(
    user: Annotated[str, typer.Argument(metavar="USER", help="Whom it stands for. For a node, its node ID.")],
    role: Annotated[Literal["reader", "producer", "node", "operator"], typer.Option(help="What it may do.")],
    group: Annotated[
        list[str] | None, typer.Option("--group", metavar="NAME", help="A group of the user's. Repeat it for several.")
    ] = None,
    scope: Annotated[
        str | None,
        typer.Option(metavar="QUEUE", help="Outside this queue's subtree, show it no users, tags or messages."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="By which to revoke it. By default one is made up.")] = None,
    db: DbOption = None,
) -> None:
    """Make a token and print it. It cannot be shown again.

    From the first token on, every gateway on this database needs one for each request.
    """
    from evenhand.gateway import tokens
    from evenhand.history import open_database
    from evenhand.model.commands import Sender

    name = f"{user[:64]}-{secrets.token_hex(3)}" if name is None else name
    with open_database(db_url(db)) as database:
        first = not tokens.listing(database)
        output.line(tokens.create(database, name, Sender(user, role, tuple(group or ())), scope))
    output.note(f"Made the token {name}." + (" From now on the gateway needs a token." if first else ""))
    if first:
        _let_gateways_see()


def list_tokens(db: DbOption = None, as_json: output.Json = False) -> None:
    """List the tokens, revoked ones too."""
    from evenhand.gateway import tokens
    from evenhand.history import open_database

    with open_database(db_url(db)) as database:
        rows = tokens.listing(database)
    if as_json:
        output.json_lines(rows)
    elif not rows:
        output.line("There are no tokens.")
    else:
        output.table(["name", "user", "role", "groups", "created", "revoked", "scope"], list(map(_cells, rows)))


def _cells(token: "Token") -> list[object]:
    times = clock(token.created_nano, True), clock(token.revoked_nano, True)
    return [token.name, token.user, token.role, ",".join(token.groups), *times, token.scope]


def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As in `evenhand token list`.")], db: DbOption = None
) -> None:
    """Revoke a token. Its open streams end too."""
    from evenhand.gateway import tokens
    from evenhand.history import open_database

    with open_database(db_url(db)) as database:
        tokens.revoke(database, name)
    _let_gateways_see()
    output.line(f"Revoked {name}.")


def _let_gateways_see() -> None:
    """So that a script's next request already meets the change."""
    from evenhand.gateway.tokens import REFRESH_SECONDS

    time.sleep(2 * REFRESH_SECONDS)
