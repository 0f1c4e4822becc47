"""The transport for those who have only a gateway's URL."""

import os
import ssl
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Final, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from evenhand.bus import Unavailable, Unreachable
from evenhand.bus.discovery import Gateway
from evenhand.bus.settings import check_partition
from evenhand.client.errors import Gap
from evenhand.client.transport import Selected
from evenhand.model.commands import Command
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.messages import Message, Reply
from evenhand.model.selection import SELECTION_NAMES_MAX, Selection, Skipped
from evenhand.wire import json

T = TypeVar("T")

_BODY_BYTES: Final = 1_000_000  # What a proxy in front of the gateway usually lets through.
_FILTER_BYTES_MAX: Final = 7_000  # The same for a URL.
# A gateway answers a command within 30 s, and a stream speaks every 10 s.
_TIMEOUT: Final = httpx.Timeout(40, connect=5)
_PASSING_CODES: Final = ("busy", "slow", "timeout", "unavailable")
_decode_skipped: Final = msgspec.json.Decoder(Skipped).decode


class _Problem(msgspec.Struct):
    code: str
    detail: str

    def error(self) -> EvenhandError:
        if self.code in _PASSING_CODES:
            return Unavailable(self.detail)
        return Gap(self.detail) if self.code == "gap" else Refused(self.detail, self.code)


class _End(msgspec.Struct):
    position: int


class Remote:
    """What every client of a gateway needs: httpx's settings for one partition, and its answers or errors."""

    def __init__(self, gateway: Gateway, partition: str) -> None:
        self.url = _checked_url(gateway.url)
        token = (gateway.token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise EvenhandError("The token has characters that no token has.")
        self.settings: dict[str, Any] = {
            "base_url": f"{self.url}/api/v1/partitions/{check_partition(partition)}/",
            "headers": {"Authorization": f"Bearer {token}"} if token else {},
            "timeout": _TIMEOUT,
            "verify": _tls_context(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR")),
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
            "mounts": {"all://localhost": None, "all://127.0.0.1": None, "all://[::1]": None},  # Never by a proxy.
        }

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.InvalidURL as error:
            raise Refused(f"The gateway cannot be asked that: {error}", "limit") from None
        except httpx.RequestError as error:
            kind = Unreachable if isinstance(error, httpx.ConnectError) else Unavailable
            raise kind(f"Cannot reach the gateway at {self.url}: {str(error) or type(error).__name__}") from None

    def check(self, response: httpx.Response) -> None:
        if response.status_code == 200:
            return
        try:
            raise msgspec.json.decode(response.content, type=_Problem).error()
        except msgspec.MsgspecError:  # It comes from a proxy, or from something else at that address.
            kind = Unavailable if response.status_code in (429, 502, 503, 504) else EvenhandError
            raise kind(f"{self.url} answered {response.status_code} {response.reason_phrase}.") from None

    def decode(self, response: httpx.Response, kind: type[T]) -> T:
        self.check(response)
        try:
            return msgspec.json.decode(response.content, type=kind, dec_hook=json.cached_resource)
        except msgspec.MsgspecError as error:
            raise EvenhandError(f"{self.url} does not answer like an Evenhand gateway: {error}") from None


class HttpTransport:
    def __init__(self, gateway: Gateway, partition: str) -> None:
        self._remote = Remote(gateway, partition)
        self._partition = partition
        self._client = httpx.AsyncClient(**self._remote.settings)

    def __str__(self) -> str:
        return f"partition {self._partition!r} at {self._remote.url}"

    async def send(self, commands: Sequence[Command]) -> list[Reply]:
        replies = []
        with self._remote.reaching():
            for body in _bodies(commands):
                sent = await self._client.post("commands", content=body, headers={"Content-Type": "application/json"})
                replies += self._remote.decode(sent, list[Reply])
        return replies

    async def end(self, topic: str) -> int:
        with self._remote.reaching():
            return self._remote.decode(await self._client.get(f"streams/{topic}/end"), _End).position

    async def read(
        self, topic: str, position: int, until: int | None, selection: Selection | None = None
    ) -> AsyncGenerator[Selected, None]:
        parameters = {"position": position} | ({} if until is None else {"until": until}) | _filters(selection)
        with self._remote.reaching():
            async with self._client.stream("GET", f"streams/{topic}", params=parameters) as response:
                if response.status_code != 200:
                    await response.aread()
                    self._remote.check(response)
                rest = b""
                async for chunk in response.aiter_bytes():
                    *blocks, rest = (rest + chunk).split(b"\n\n")
                    events = [event for event in map(_fields, blocks) if b"data" in event]
                    last = events.pop() if events and events[-1].get(b"event") in (b"end", b"problem") else None
                    if events:
                        yield [(int(event[b"id"]), _content(event)) for event in events]
                    if last and last[b"event"] == b"problem":
                        raise msgspec.json.decode(last[b"data"], type=_Problem).error()
                    if last:
                        return
        raise Unavailable(f"The gateway at {self._remote.url} closed the stream.")

    async def close(self) -> None:
        await self._client.aclose()


@cache
def _tls_context(*authorities: str | None) -> ssl.SSLContext:
    """Loading the certificates takes far longer than all else that a new client does. httpx finds them by itself."""
    return httpx.create_ssl_context()


def _filters(selection: Selection | None) -> dict[str, Any]:
    """What does not fit in one request is not asked for: the whole topic will do too."""
    subjects = selection.subjects() if selection else ()
    length = sum(len(quote(name, safe="", errors="replace")) + len("&commandID=") for _, name in subjects)
    if not selection or len(subjects) > SELECTION_NAMES_MAX or length > _FILTER_BYTES_MAX:
        return {}
    return {"node": [*selection.nodes], "app": [*selection.applications], "commandID": [*selection.command_ids]}


def _content(event: dict[bytes, bytes]) -> Message | Skipped:
    return _decode_skipped(event[b"data"]) if b"event" in event else json.decode_message(event[b"data"])


def _fields(block: bytes) -> dict[bytes, bytes]:
    return {name: value for name, _, value in (line.partition(b": ") for line in block.split(b"\n"))}


def _bodies(commands: Sequence[Command]) -> Iterator[bytes]:
    parts: list[bytes] = []
    size = 0
    for part in map(json.encode, commands):
        if parts and size + len(part) >= _BODY_BYTES:
            yield b"[%s]" % b",".join(parts)
            parts, size = [], 0
        parts.append(part)
        size += len(part) + 1
    yield b"[%s]" % b",".join(parts)


def _checked_url(text: str) -> str:
    """The text is never repeated in an error, since it may hold a secret."""
    wanted = EvenhandError("The gateway's URL must be http://HOST:PORT or https://HOST, with the token given apart.")
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):
        raise wanted from None
    if url.scheme not in ("http", "https") or not url.raw_host or url.userinfo or url.query or url.fragment:
        raise wanted
    if not 0 <= (url.port or 0) < 65536:
        raise wanted
    return str(url).rstrip("/")
