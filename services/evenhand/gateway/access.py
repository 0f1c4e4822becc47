"""Who is calling. What they may then do with a command is the engine's to say."""

from collections.abc import AsyncIterator
from typing import Annotated, Final, TypeVar

from fastapi import Depends, Request

from evenhand.audit import Audit
from evenhand.audit.tenancy.redaction import Tenant
from evenhand.gateway.backend import Partition, backend_of
from evenhand.gateway.tenants import ROUTES_FOR_TENANTS
from evenhand.model.commands import Sender
from evenhand.model.errors import Refused

T = TypeVar("T")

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
        request.state.tenant = None
        return None
    grant = await keyring.grant_of(secret)
    if grant is None:
        raise Unauthorized("the token is unknown or has been revoked")
    if grant.tenant and request.scope["route"].name not in ROUTES_FOR_TENANTS:
        raise grant.tenant.refusal(f"use {request.scope['path'][:200]!r}, which would tell of other queues' users")
    request.state.tenant = grant.tenant
    return grant.sender


def tenant_of(request: Request) -> Tenant | None:
    """None if the caller may read everything. For a request that was not authenticated, it fails."""
    tenant: Tenant | None = request.state.tenant
    return tenant


def audit_of(request: Request, partition: Partition) -> Audit:
    """History as the caller may see it."""
    tenant = tenant_of(request)
    return partition.audit if tenant is None else partition.audit.for_tenant(tenant)


def shown_to(request: Request, value: T, own: bool = False) -> T:
    """Records without what the caller may not see. `own` is for the answer to the caller's command."""
    tenant = tenant_of(request)
    return value if tenant is None else tenant.redacted(value, own)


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
