"""A route for each of the audit's questions, and the few that are about the gateway itself."""

import inspect
from typing import Any, Final

from fastapi import APIRouter, Request, Response
from msgspec import UNSET, UnsetType

from evenhand.audit import questions
from evenhand.gateway.access import Caller, audit_of, shown_to, tenant_of
from evenhand.gateway.backend import InPath, backend_of
from evenhand.gateway.description import Shapes
from evenhand.gateway.errors import answer
from evenhand.model.commands import Role
from evenhand.model.record import Record
from evenhand.operations.status import Status, examine

router: Final = APIRouter()

_PAGING: Final = "For the next page, repeat the request with `cursor` set to the answer's `next`."


class Identity(Record, frozen=True):
    """What a token stands for."""

    user: str
    role: Role
    groups: tuple[str, ...]
    scope: str | UnsetType = UNSET


@router.get("/partitions", tags=["Operations"])
@Shapes(list[str])
async def list_partitions(request: Request) -> Response:
    """The partitions that this gateway serves."""
    return answer(list(backend_of(request).partitions))


@router.get("/whoami", tags=["Operations"])
@Shapes(Identity | None)
async def whoami(request: Request, caller: Caller) -> Response:
    """The token's user, role, groups and any scope, or null while the gateway needs no tokens."""
    tenant = tenant_of(request)
    return answer(caller and Identity(caller.user, caller.role, caller.groups, tenant.scope if tenant else UNSET))


@router.get("/partitions/{partition}/status", tags=["Operations"])
@Shapes(Status)
async def get_status(request: Request, partition: InPath) -> Response:
    """The leader, the lag, and what is wrong."""
    status = await examine(partition.name, partition.log, partition.connection, partition.audit)
    return answer(shown_to(request, status))


def _add(kind: type[questions.Question[Any]], route: str) -> None:
    def ask(request: Request, partition: InPath) -> Response:
        parameters = {name: request.query_params.getlist(name) for name in request.query_params}
        return answer(audit_of(request, partition).answer(questions.from_parameters(kind, parameters)))

    ask.__name__ = f"audit_{route}"
    text = inspect.cleandoc(kind.__doc__ or "") + (f"\n\n{_PAGING}" if issubclass(kind, questions.Listing) else "")
    add = router.get(f"/partitions/{{partition}}/{route}", tags=["Audit"], summary=kind.__name__, description=text)
    add(Shapes(questions.answer_type(kind), query=kind)(ask))


for _kind, _route in questions.ROUTES.items():
    _add(_kind, _route)
