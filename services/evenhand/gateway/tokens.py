"""Bearer tokens. The database holds only their SHA-256: a token is 256 random bits, so there is nothing to guess."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Callable
from typing import Final, NamedTuple

import sqlalchemy as sa

from evenhand.audit.tenancy.redaction import Tenant
from evenhand.config.names import QUEUE_NAME, QUEUE_NAME_ADVICE, USER_NAME
from evenhand.history import Database
from evenhand.history.tables import tokens as table
from evenhand.model.commands import Role, Sender
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.record import Name, Names, Record
from evenhand.wire.checking import check_value

logger: Final = logging.getLogger(__name__)

REFRESH_SECONDS: Final = 0.5
# Ends the digest of a token with a scope. A gateway of release 0.1 ignores scopes, and must not find such a token.
_SCOPED: Final = "/scoped"


class Token(Record, frozen=True):
    name: str
    user: str
    groups: tuple[str, ...]
    role: Role
    created_nano: int
    revoked_nano: int | None
    scope: str | None = None


class Grant(NamedTuple):
    """What a token stands for. Without a `tenant` it may read everything."""

    sender: Sender
    tenant: Tenant | None


def create(database: Database, name: str, sender: Sender, scope: str | None = None) -> str:
    """Returns the token, which is not kept."""
    check_value("the token's name", name, Name)
    check_value("the user", sender.user, Name)
    check_value("the groups", sender.groups, Names)
    if sender.role == "producer" and not USER_NAME.fullmatch(sender.user):
        raise Refused(f"{sender.user!r} is not a valid user name: start with a letter or _, and use no blanks")
    scope = None if scope is None else _checked_scope(scope, sender.role)
    secret = f"evh_{secrets.token_urlsafe(32)}"
    digest = _digest(secret) + (_SCOPED if scope else "")
    row = {"user_name": sender.user, "user_groups": sender.groups, "role": sender.role, "created_ns": time.time_ns()}
    with database.write() as connection:
        if connection.execute(table.select().where(table.c.name == name)).first():
            raise Refused(f"there is a token named {name!r} already", "conflict")
        connection.execute(table.insert().values(digest=digest, name=name, scope=scope, **row))
    return secret


def _checked_scope(typed: str, role: Role) -> str | None:
    """The queue need not exist yet, since a placement rule may make it."""
    check_value("the scope", typed, Name)
    path = typed.strip().lower()
    if not all(map(QUEUE_NAME.fullmatch, path.split("."))):
        raise Refused(f"the scope {typed[:200]!r} is not a queue's path: between its dots, {QUEUE_NAME_ADVICE}")
    if path.partition(".")[0] != "root":
        raise Refused(f"the scope must be a queue's whole path, such as root.{path}")
    if path != "root" and role in ("node", "operator"):
        raise Refused(f"only a reader or a producer can have a scope: a token for the role {role} serves all queues")
    return None if path == "root" else path


def listing(database: Database) -> list[Token]:
    """Revoked ones too, oldest first."""
    columns = table.c["name", "user_name", "user_groups", "role", "created_ns", "revoked_ns", "scope"]
    with database.read() as connection:
        return [Token(*row) for row in connection.execute(sa.select(*columns).order_by(table.c.created_ns))]


def revoke(database: Database, name: str) -> None:
    """The row stays, so that revoking the last token does not open the gateway to all."""
    check_value("the token's name", name, Name)
    when = sa.func.coalesce(table.c.revoked_ns, time.time_ns())
    with database.write() as connection:
        if not connection.execute(table.update().where(table.c.name == name).values(revoked_ns=when)).rowcount:
            raise Refused(f"there is no token named {name!r}; `evenhand token list` shows them", "unknown")


class Keyring:
    """A gateway's copy of the tokens. It outlasts an outage of the database, which must not stop scheduling."""

    def __init__(self, database: Database, required: bool) -> None:
        self.required = required  # Once true, it stays so.
        self.reachable = True
        self.on_change: list[Callable[[], None]] = []
        self._database = database
        self._grants: dict[str, Grant] = {}
        self._version: object = None
        self._reading = asyncio.Lock()
        self._readings_begun = 0

    def known(self, secret: str) -> Grant | None:
        return self._grants.get(_digest(secret))

    async def grant_of(self, secret: str) -> Grant | None:
        """A token works as soon as it is made."""
        if not self.known(secret) and self.reachable:
            await self._refresh()
        return self.known(secret)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await self._refresh()

    def load(self) -> None:
        summary = sa.select(sa.func.count(), sa.func.count(table.c.revoked_ns), sa.func.max(table.c.created_ns))
        with self._database.read() as connection:
            version = connection.execute(summary).one()
            if version != self._version:
                rows = connection.execute(table.select().where(table.c.revoked_ns.is_(None)))
                self._grants = {
                    row.digest.removesuffix(_SCOPED): Grant(
                        Sender(row.user_name, row.role, row.user_groups), Tenant(row.scope) if row.scope else None
                    )
                    for row in rows
                }
                self._version = version
                self.required = self.required or version[0] > 0

    async def _refresh(self) -> None:
        """All who wait share one reading, so wrong tokens cannot flood the database."""
        begun = self._readings_begun
        async with self._reading:
            if self._readings_begun > begun:
                return
            self._readings_begun += 1
            version = self._version
            try:
                await asyncio.to_thread(self.load)
                self.reachable = True
            except EvenhandError as error:
                if self.reachable:
                    logger.warning("Going on with the tokens read last: %s", error)
                self.reachable = False
            if self._version != version:
                for tell in self.on_change:
                    tell()


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
