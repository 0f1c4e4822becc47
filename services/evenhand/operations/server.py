"""Runs an ASGI application beside other work on the same event loop."""

import asyncio
import ipaddress
import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from evenhand.model.errors import EvenhandError

_IDLE_SECONDS: Final = 75  # Longer than load balancers keep a connection, so that they are the ones to close it.
_HEAD_BYTES_MAX: Final = 65_536
_STOP_SECONDS: Final = 2


@dataclass(frozen=True)
class Address:
    """Where to listen. The port 0 picks a free one."""

    host: str = "127.0.0.1"
    port: int = 0
    tls_cert: Path | None = None
    tls_key: Path | None = None


def is_loopback(host: str) -> bool:
    """No other name counts, since whoever owns a name can point it at this machine."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _Protocol(H11Protocol):
    def send_400_response(self, msg: str) -> None:
        super().send_400_response(
            f"The request is not valid HTTP, or its URL and headers exceed {_HEAD_BYTES_MAX:,} bytes."
        )


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They belong to the program around it.

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A peer that takes nothing more would keep its connection, and the process, for ever."""

        def cut_off() -> None:
            for connection in list(self.server_state.connections):
                connection.transport.abort()

        timer = asyncio.get_running_loop().call_later(_STOP_SECONDS, cut_off)
        await super().shutdown(sockets)
        timer.cancel()


@asynccontextmanager
async def listening(app: ASGIApp, address: Address) -> AsyncIterator[str]:
    """Serves for as long as the block, which gets the URL."""
    config = _configure(app, address)
    with _bind(address) as listener:
        host = f"[{address.host}]" if ":" in address.host else address.host
        url = f"{'https' if address.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}"
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield url
        finally:
            while not (server.started or serving.done()):  # Stopped while it starts, it would leave its socket open.
                await asyncio.sleep(0)
            server.should_exit = True
            await serving


def _configure(app: ASGIApp, address: Address) -> uvicorn.Config:
    if address.tls_key and not address.tls_cert:
        raise EvenhandError("--tls-key needs --tls-cert.")
    config = uvicorn.Config(
        app,
        lifespan="off",
        http=_Protocol,
        h11_max_incomplete_event_size=_HEAD_BYTES_MAX,
        ws="none",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_STOP_SECONDS + 1,
        ssl_certfile=address.tls_cert,
        ssl_keyfile=address.tls_key,
    )
    try:
        config.load()
    except OSError as error:
        raise EvenhandError(f"Cannot use the TLS certificate {address.tls_cert} and its key: {error}") from None
    return config


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise EvenhandError(f"Cannot listen on port {address.port} of {address.host}: {cause}.") from None
    # Connections inherit it. Without it, a body that follows its headers waits for their acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener
