"""The console's routes. Whatever goes wrong in one of them is answered with a page."""

import asyncio
from collections.abc import Callable, Coroutine
from difflib import get_close_matches
from typing import Any, Final
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute

from evenhand.gateway.access import COOKIE, Caller, Unauthorized, admit
from evenhand.gateway.backend import backend_of
from evenhand.gateway.console.exports import EXPORTS, export
from evenhand.gateway.console.finding import corrections
from evenhand.gateway.console.pages import PAGES, Context
from evenhand.gateway.console.rendering import HEADERS, STATIC_TYPES, render, static_file
from evenhand.gateway.console.view import View, url_of
from evenhand.gateway.errors import status_of
from evenhand.gateway.guard import read_text
from evenhand.model.errors import EvenhandError, Refused

_LEADER_SECONDS_MAX: Final = 2.0  # The rest of the overview does without the log.


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explained(request: Request) -> Response:
            try:
                return await handle(request)
            except Unauthorized:
                view = View(request)
                return _sign_in_form(view, view.changed(), refused=COOKIE in request.cookies)
            except EvenhandError as error:
                return _trouble(View(request), error)

        return explained


router: Final = APIRouter(include_in_schema=False, route_class=_PageRoute)


async def show(request: Request, caller: Caller) -> Response:
    view = View(request, caller)
    try:
        await run_in_threadpool(view.open)
        if view.parameters != dict(request.query_params):  # As a form sends it, with empty fields or `2h ago`.
            return RedirectResponse(view.changed(), 303, HEADERS)
        return await run_in_threadpool(_page, view, await _leadership(view) if view.path == "/" else {})
    except EvenhandError as error:
        return _trouble(view, error)


def download(request: Request, caller: Caller) -> Response:
    view = View(request, caller)
    try:
        return export(view)
    except EvenhandError as error:
        view.path = view.path.rpartition(".")[0]  # The form and the suggestions lead back to the search.
        return _trouble(view, error)


for _path in PAGES:
    router.get(_path, dependencies=[Depends(admit)])(show)
for _path in EXPORTS:
    router.get(_path, dependencies=[Depends(admit)])(download)


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in STATIC_TYPES:
        raise Refused(f"the console has no file {name[:80]!r}", "unknown")
    return Response(static_file(name), 200, HEADERS | {"Cache-Control": "max-age=31536000"}, STATIC_TYPES[name])


@router.get("/sign-in")
@router.get("/sign-out")
async def reopened() -> Response:
    """A browser's history keeps the addresses that the forms were sent to."""
    return RedirectResponse("/", 303, HEADERS)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    form = dict(parse_qsl(await read_text(request)))
    secret, (path, _, query) = form.get("token", "").strip(), form.get("next", "").partition("?")
    target = url_of(path, dict(parse_qsl(query))) if path in PAGES else "/"  # Never to another site.
    if not await backend_of(request).keyring.grant_of(secret):
        return _sign_in_form(View(request), target, refused=True)
    response = RedirectResponse(target, 303, HEADERS)
    response.set_cookie(COOKIE, secret, httponly=True, samesite="strict", secure=request.url.scheme == "https")
    return response


@router.post("/sign-out")
async def sign_out() -> Response:
    response = RedirectResponse("/", 303, HEADERS)
    response.delete_cookie(COOKIE)
    return response


def no_such_page(request: Request) -> Response | None:
    """The answer to a browser at an address that nothing serves. Programs get the API's JSON."""
    path = request.scope["path"]
    if path.startswith(("/api/", "/ws/")) or "text/html" not in request.headers.get("accept", ""):
        return None
    view = View(request)
    near = get_close_matches(path[:100].lower().rstrip("/"), [page for page in PAGES if page.endswith("s")], 1)
    return render("no-page", view, 404, near=near[0] if near else None)


def _page(view: View, context: Context) -> Response:
    page = PAGES[view.path]
    context |= page(view)
    if "redirect" in context:
        return RedirectResponse(context["redirect"], 303, HEADERS)
    if "cursor" in view.parameters and view.live and "page" in context:
        pinned = view.changed(cursor=view.parameters["cursor"], at=context["page"].until_nano)
        return RedirectResponse(pinned, 303, HEADERS)
    return render(page.__name__, view, **context)


async def _leadership(view: View) -> Context:
    try:
        leadership = await asyncio.wait_for(view.backend.partition(view.partition).leader(), _LEADER_SECONDS_MAX)
    except (EvenhandError, TimeoutError):
        return {"leadership": None}
    return {"leadership": leadership}


def _sign_in_form(view: View, target: str, refused: bool) -> Response:
    response = render("sign-in", view, 401, target=target, refused=refused)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _trouble(view: View, error: EvenhandError) -> Response:
    status = status_of(error)
    return render("trouble", view, status, code=status, text=str(error), corrections=corrections(view, error))
