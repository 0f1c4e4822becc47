"""Names in YuniKorn's paths. A queue's may contain `/`, and more of the route follows it."""

import re
from typing import Final
from urllib.parse import unquote

from starlette.types import ASGIApp, Receive, Scope, Send

_QUEUE_ROUTE: Final = re.compile(r"(/ws/v1/partition/[^/]+/queue/)(.+?)(/applications(?:/[^/]+)?|/application/.+)?")


class QueueInPath:
    """The server decodes `%2F` before the routes are matched. This escapes it again within the queue's name."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if parts := _QUEUE_ROUTE.fullmatch(scope["raw_path"].decode("latin-1")):
            before, queue, after = map(unquote, parts.groups(""))
            scope["path"] = before + queue.replace("/", "%2F") + after
        await self._app(scope, receive, send)


def unescaped(name: str) -> str:
    """YuniKorn unescapes queues, users and groups a second time, which is safe since their names have no `%`."""
    return unquote(name)
