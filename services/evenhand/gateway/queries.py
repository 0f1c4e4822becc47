"""A route for each of the audit's questions, and the few that are about the gateway itself."""

import inspect
from typing import Any, Final

from fastapi import APIRouter, Request, Response

from evenhand.audit import questions
from evenhand.gateway.access import Caller
from evenhand.gateway.backend import InPath, backend_of
from evenhand.gateway.description import Shapes
from evenhand.gateway.errors import answer
from evenhand.model.commands import Sender
from evenhand.operations.status import Status, examine

router: Final = APIRouter()

_PAGING: Final = "For the next page, repeat the request with `cursor` set to the answer's `next`."


@router.get("/partitions", tags=["Operations"])
@Shapes(list[str])
async def list_partitions(request: Request) -> Response:
    """The partitions that this gateway serves."""
    return answer(list(backend_of(request).partitions))


@router.get("/whoami", tags=["Operations"])
@Shapes(Sender | None)
async def whoami(caller: Caller) -> Response:
    """The token's user, role and groups, or null while the gateway needs no tokens."""
    return answer(caller)


@router.get("/partitions/{partition}/status", tags=["Operations"])
@Shapes(Status)
async def get_status(partition: InPath) -> Response:
    """The leader, the lag, and what is wrong."""
    return answer(await examine(partition.name, partition.log, partition.connection, partition.audit))


def _add(kind: type[questions.Question[Any]], route: str) -> None:
    def ask(request: Request, partition: InPath) -> Response:
        return answer(partition.audit.answer(questions.from_parameters(kind, request.query_params)))

    ask.__name__ = f"audit_{route}"
    text = inspect.cleandoc(kind.__doc__ or "") + (f"\n\n{_PAGING}" if issubclass(kind, questions.Listing) else "")
    add = router.get(f"/partitions/{{partition}}/{route}", tags=["Audit"], summary=kind.__name__, description=text)
    add(Shapes(questions.answer_type(kind), query=kind)(ask))


for _kind, _route in questions.ROUTES.items():
    _add(_kind, _route)
