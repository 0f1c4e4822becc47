"""One process's metrics, liveness and readiness."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Final, Protocol

from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, Metric, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from evenhand.operations.server import Address, listening

logger: Final = logging.getLogger(__name__)


class Probe(Protocol):
    """Looks at one service when asked."""

    async def troubles(self) -> list[str]:
        """Why it is not ready. Anyone may read these, so they name no address."""

    async def metrics(self) -> Sequence[Metric]: ...


@dataclass
class _Collected:
    families: Sequence[Metric]

    def collect(self) -> Sequence[Metric]:
        return self.families


class Monitor:
    def __init__(self, probes: Sequence[Probe]) -> None:
        self.probes = probes

    async def metrics(self, request: Request) -> Response:
        """Metrics in Prometheus's text format."""
        families = [family for probe in self.probes for family in await probe.metrics()]
        text = await asyncio.to_thread(generate_latest, _Collected([*families, *PROCESS_COLLECTOR.collect()]))
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    async def liveness(self, request: Request) -> Response:
        """200 while the process answers. A service that cannot go on exits."""
        return JSONResponse({"alive": True})

    async def readiness(self, request: Request) -> Response:
        """200 while the service can do its work, else 503 with the reasons."""
        troubles = [trouble for probe in self.probes for trouble in await probe.troubles()]
        return JSONResponse({"ready": not troubles, "troubles": troubles}, 503 if troubles else 200)

    @asynccontextmanager
    async def serving(self, address: Address) -> AsyncIterator[None]:
        """For a service that has no HTTP server of its own."""
        routes = [Route("/metrics", self.metrics), Route("/healthz", self.liveness), Route("/readyz", self.readiness)]
        async with listening(Starlette(routes=routes), address) as url:
            logger.info("Serving metrics and health on %s", url)
            yield
