"""Bearer tokens. The database holds only their SHA-256: a token is 256 random bits, so there is nothing to guess."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Callable
from typing import Final

import sqlalchemy as sa

from evenhand.config.names import USER_NAME
from evenhand.history import Database
from evenhand.history.tables import tokens as table
from evenhand.model.commands import Role, Sender
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.record import Name, Names, Record
from evenhand.wire.checking import check_value

logger: Final = logging.getLogger(__name__)

REFRESH_SECONDS: Final = 0.5


class Token(Record, frozen=True):
    name: str
    user: str
    groups: tuple[str, ...]
    role: Role
    created_nano: int
    revoked_nano: int | None


def create(database: Database, name: str, sender: Sender) -> str:
    """Returns the token, which is not kept."""
    check_value("the token's name", name, Name)
    check_value("the user", sender.user, Name)
    check_value("the groups", sender.groups, Names)
    if sender.role == "producer" and not USER_NAME.fullmatch(sender.user):
        raise Refused(f"{sender.user!r} is not a valid user name: start with a letter or _, and use no blanks")
    secret = f"evh_{secrets.token_urlsafe(32)}"
    row = {"user_name": sender.user, "user_groups": sender.groups, "role": sender.role, "created_ns": time.time_ns()}
    with database.write() as connection:
        if connection.execute(table.select().where(table.c.name == name)).first():
            raise Refused(f"there is a token named {name!r} already", "conflict")
        connection.execute(table.insert().values(digest=_digest(secret), name=name, **row))
    return secret


def listing(database: Database) -> list[Token]:
    """Revoked ones too, oldest first."""
    columns = table.c["name", "user_name", "user_groups", "role", "created_ns", "revoked_ns"]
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
        self._senders: dict[str, Sender] = {}
        self._version: object = None
        self._reading = asyncio.Lock()
        self._readings_begun = 0

    def known(self, secret: str) -> Sender | None:
        return self._senders.get(_digest(secret))

    async def sender_of(self, secret: str) -> Sender | None:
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
                self._senders = {row.digest: Sender(row.user_name, row.role, row.user_groups) for row in rows}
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
