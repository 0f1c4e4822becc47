"""Puts the routes together."""

from functools import cache, partial
from typing import Final

from fastapi import APIRouter, Depends, FastAPI
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline

from evenhand import __version__
from evenhand.gateway import commands, console, queries, replays, streams, yunikorn
from evenhand.gateway.access import admit
from evenhand.gateway.backend import Backend
from evenhand.gateway.description import describe
from evenhand.gateway.errors import handle_errors
from evenhand.gateway.guard import Guard
from evenhand.gateway.yunikorn.paths import QueueInPath
from evenhand.operations.monitor import Monitor

_DESCRIPTION: Final = """\
Send commands to the scheduler, follow its decisions, and ask about the past.

Under `/api/v1`, `vcore` counts cores, durations are seconds, and a moment in a query is ISO 8601 (UTC unless it names
a zone), a date or `2h ago`. Under `/ws/v1` the shapes and units are Apache YuniKorn's.
"""


def build(backend: Backend, monitor: Monitor) -> FastAPI:
    app = FastAPIOffline(
        title="Evenhand",
        version=__version__,
        description=_DESCRIPTION,
        redoc_url=None,
        static_url="/docs/files",
        swagger_ui_parameters={"validatorUrl": None},  # Or the page would call another host.
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
    )
    app.state.backend = backend
    app.add_middleware(QueueInPath)
    app.add_middleware(Guard, backend=backend)
    handle_errors(app, console.no_such_page)
    app.include_router(commands.router, prefix="/api/v1", dependencies=[Depends(admit)])
    app.include_router(streams.router, prefix="/api/v1")
    app.include_router(queries.router, prefix="/api/v1", dependencies=[Depends(admit)])
    app.include_router(replays.router, prefix="/api/v1", dependencies=[Depends(admit)])
    app.include_router(yunikorn.router, prefix="/ws/v1")
    app.include_router(_operations(monitor))
    app.include_router(console.router)
    app.openapi = cache(partial(describe, app))  # type: ignore[method-assign]
    return app


def _operations(monitor: Monitor) -> APIRouter:
    router = APIRouter(tags=["Operations"])
    router.get("/metrics", dependencies=[Depends(admit)], response_class=PlainTextResponse)(monitor.metrics)
    router.get("/healthz", openapi_extra={"security": [{}]})(monitor.liveness)
    unready = {"description": "Not ready.", "content": {"application/json": {}}}
    router.get("/readyz", openapi_extra={"security": [{}]}, responses={503: unready})(monitor.readiness)
    return router
