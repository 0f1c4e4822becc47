"""Errors as HTTP answers."""

from collections.abc import Callable, Mapping
from typing import Final

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from evenhand.client.errors import Gap, TimedOut
from evenhand.model.errors import EvenhandError, Refused
from evenhand.wire import json

_STATUSES: Final = {
    "unauthorized": 401, "forbidden": 403, "unknown": 404, "method": 405, "slow": 408, "gap": 410, "limit": 413,
    "busy": 429, "unavailable": 503, "timeout": 504,
}  # fmt: skip
_CODES: Final = {status: code for code, status in _STATUSES.items()}


class Problem(msgspec.Struct):
    """Why a request failed. `code` is stable, and `detail` is for people."""

    code: str
    detail: str


class YuniKornProblem(msgspec.Struct):
    """Why a request to one of YuniKorn's routes failed."""

    status_code: int
    message: str
    description: str


def problem_of(error: EvenhandError) -> Problem:
    if isinstance(error, Refused):
        return Problem(error.code, str(error))
    return Problem({Gap: "gap", TimedOut: "timeout"}.get(type(error), "unavailable"), str(error))


def status_of(error: EvenhandError) -> int:
    return _STATUSES.get(problem_of(error).code, 400)


def answer(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.encode(value), status, {"Cache-Control": "no-store", **(headers or {})}, "application/json")


def refusal(path: str, error: EvenhandError, headers: Mapping[str, str] | None = None) -> Response:
    problem, status = problem_of(error), status_of(error)
    extra = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status, headers)
    if path.startswith("/ws/"):
        return answer(YuniKornProblem(status, problem.detail, problem.detail), status, extra)
    return answer(problem, status, extra)


def handle_errors(app: FastAPI, no_such_page: Callable[[Request], Response | None]) -> None:
    @app.exception_handler(EvenhandError)
    async def ours(request: Request, error: EvenhandError) -> Response:
        return refusal(request.scope["path"], error)

    @app.exception_handler(HTTPException)
    async def of_routing(request: Request, error: HTTPException) -> Response:
        if error.status_code == 404 and (page := no_such_page(request)):
            return page
        reason = f"{error.detail}: {request.method} {request.scope['path'][:200]!r}; /docs lists the routes"
        return refusal(request.scope["path"], Refused(reason, _CODES.get(error.status_code, "invalid")), error.headers)

    @app.exception_handler(RequestValidationError)
    async def of_parameters(request: Request, error: RequestValidationError) -> Response:
        causes = "; ".join(f"bad {fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
        return refusal(request.scope["path"], Refused(causes))

    @app.exception_handler(ClientDisconnect)
    async def of_connection(request: Request, _: ClientDisconnect) -> Response:
        return refusal(request.scope["path"], Refused("the connection closed before the end of the body"))
