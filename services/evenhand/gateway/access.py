"""Who is calling. What they may then do with a command is the engine's to say."""

from collections.abc import AsyncIterator
from typing import Annotated, Final

from fastapi import Depends, Request

from evenhand.gateway.backend import backend_of
from evenhand.model.commands import Sender
from evenhand.model.errors import Refused

COOKIE: Final = "evenhand_token"


class Unauthorized(Refused):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, "unauthorized")


async def authenticate(request: Request) -> Sender | None:
    """None while the gateway needs no tokens."""
    keyring, secret = backend_of(request).keyring, _secret_of(request)
    if secret is None:
        if keyring.required:
            raise Unauthorized("this gateway needs a token: send `Authorization: Bearer TOKEN`, or give --token")
        return None
    if sender := await keyring.sender_of(secret):
        return sender
    raise Unauthorized("the token is unknown or has been revoked")


def still_admitted(request: Request) -> bool:
    """A stream may outlive its token, or the time without any."""
    keyring, secret = backend_of(request).keyring, _secret_of(request)
    return not keyring.required if secret is None else keyring.known(secret) is not None


def _secret_of(request: Request) -> str | None:
    if (header := request.headers.get("authorization")) is not None:
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("the Authorization header must be `Bearer TOKEN`")
        return secret.strip()
    # Another site can make a browser send its cookie, so that only ever reads. Cookies ignore ports, so a gateway
    # without tokens may be sent another's.
    readable = request.method in ("GET", "HEAD") and backend_of(request).keyring.required
    return request.cookies.get(COOKIE) if readable else None


Caller = Annotated[Sender | None, Depends(authenticate)]


async def admit(request: Request, caller: Caller) -> AsyncIterator[None]:
    """What every route but a stream depends on."""
    with backend_of(request).requests.held(caller):
        yield
