"""What every request passes through: the checks of Host and Origin, the bounds on its body, metrics and the log."""

import asyncio
import logging
import re
import time
from typing import Final

from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evenhand.bus import Unavailable
from evenhand.gateway import bounds
from evenhand.gateway.backend import STARTING, Backend
from evenhand.gateway.errors import refusal
from evenhand.model.errors import Refused
from evenhand.operations.probes import LATENCY_BUCKETS
from evenhand.operations.server import is_loopback

logger: Final = logging.getLogger(__name__)

HEAD_ONLY: Final = "evenhand.head_only"  # A key of the scope of a HEAD request.
_HEALTH_PATHS: Final = ("/healthz", "/readyz")
_HOST: Final = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]+)?")


class Guard:
    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app = app
        self._backend = backend
        registry = backend.registry
        self._requests = Counter("evenhand_http_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "evenhand_http_seconds", "Until an answer began.", ["route"], buckets=LATENCY_BUCKETS, registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()
        if scope["method"] == "HEAD":  # The routes answer as to a GET. The server, in its own scope, drops the body.
            scope = {**scope, "method": "GET", HEAD_ONLY: True}

        async def observed(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"})
                self._record(scope, message["status"], time.monotonic() - began)
            await send(message)

        if not self._backend.started:
            answering = self._app if scope["path"] in _HEALTH_PATHS else refusal(scope["path"], Unavailable(STARTING))
            await answering(scope, receive, observed)
        elif objection := self._objection(scope):
            await refusal(scope["path"], Refused(objection, "forbidden"))(scope, receive, observed)
        elif scope["method"] == "GET":
            await self._app(scope, receive, observed)
        else:
            await self._app(scope, _bounded(scope, receive), observed)

    def _objection(self, scope: Scope) -> str | None:
        """Without tokens, only these keep a web page in the user's browser from running the cluster."""
        headers = Headers(scope=scope)
        host, origin, is_open = headers.get("host", ""), headers.get("origin"), not self._backend.keyring.required
        if is_open and not ((named := _HOST.fullmatch(host)) and is_loopback(named[1] or named[2])):
            return f"without tokens this gateway answers only as localhost, not as the Host {host[:200]!r}"
        if is_open and not (scope["client"] and is_loopback(scope["client"][0])):  # A proxy on this machine tells.
            return "without tokens this gateway answers only to its own machine"
        unproven = is_open or (scope["method"] != "GET" and "authorization" not in headers)
        if unproven and origin is not None and origin.partition("://")[2].lower() != host.lower():
            return f"requests from the Origin {origin[:200]!r} are refused, since it is not this gateway"
        return None

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "name", "other")
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
        level = logging.WARNING if status >= 500 else logging.INFO if status in (401, 403, 429) else logging.DEBUG
        method = "HEAD" if HEAD_ONLY in scope else scope["method"]
        path, client = scope["path"][:200], scope["client"] and scope["client"][0]
        fields = {"method": method, "path": path, "status": status, "seconds": round(seconds, 4), "client": client}
        logger.log(level, "%s %s from %s: %d", method, path, client, status, extra={"fields": fields})


def _bounded(scope: Scope, receive: Receive) -> Receive:
    """Bytes are counted as they come, since a body need not tell its length."""
    size_max = bounds.BODY_BYTES_MAX if scope["path"].startswith(("/api/", "/ws/")) else bounds.FORM_BYTES_MAX
    deadline = asyncio.get_running_loop().time() + bounds.BODY_SECONDS_MAX
    size, whole = 0, False

    async def bounded() -> Message:
        nonlocal size, whole
        if whole:
            return await receive()
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise Refused(f"the body did not arrive within {bounds.BODY_SECONDS_MAX:g} s", "slow") from None
        size, whole = size + len(message.get("body", b"")), not message.get("more_body")
        if size > size_max:
            raise Refused(f"the body is larger than the limit of {size_max:,} bytes", "limit")
        return message

    return bounded


async def read_text(request: Request) -> str:
    try:
        return (await request.body()).decode()
    except UnicodeDecodeError as error:
        raise Refused(f"the body is not UTF-8 text (byte {error.start + 1})", "unreadable") from None
