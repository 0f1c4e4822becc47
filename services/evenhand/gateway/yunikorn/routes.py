"""The routes under `/ws/v1`. The present comes from the journal, so it is never behind a Reply; the past from SQL."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from typing import Annotated, Final, TypeVar, cast

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from evenhand import __version__
from evenhand.audit import questions
from evenhand.bus import Unavailable
from evenhand.engine import State
from evenhand.engine.state.entities import App, Queue
from evenhand.gateway.access import Caller, admit, audit_of, shown_to, still_admitted, tenant_of
from evenhand.gateway.backend import InPath, Partition, backend_of
from evenhand.gateway.batches import Item, Run
from evenhand.gateway.description import Shapes
from evenhand.gateway.errors import answer
from evenhand.gateway.guard import read_text
from evenhand.gateway.stamps import Stamp
from evenhand.gateway.streams import Batches, Stream, as_shown
from evenhand.gateway.yunikorn import applications, cluster, configuration, past, privacy
from evenhand.gateway.yunikorn.cluster import Json
from evenhand.gateway.yunikorn.paths import unescaped
from evenhand.journal import last_entry
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.messages import EventRecord
from evenhand.model.topics import EVENTS
from evenhand.operations.status import examine
from evenhand.wire import json

T = TypeVar("T")

router: Final = APIRouter(tags=["YuniKorn"])
_reads: Final = APIRouter(dependencies=[Depends(admit)])
_State = Annotated[str, Path(examples=["active"])]
_Count = Annotated[int, Query(ge=0, le=2**63 - 1)]


async def _partition_in_query(request: Request, partition: str | None = None) -> Partition:
    return backend_of(request).partition(partition)


# YuniKorn has these routes once for all partitions. Here they show the gateway's first, or the one that is named.
InQuery = Annotated[Partition, Depends(_partition_in_query)]


async def _see(partition: Partition, look: Callable[[State], T]) -> T:
    def if_begun(state: State) -> T:
        if state.config_text is None:
            raise Unavailable(f"No scheduler has led partition {partition.name} yet.")
        return look(state)

    return await partition.mirror.look(if_begun)


def _shown(request: Request, shape: object, apps: Mapping[str, App], own: bool = False) -> object:
    tenant = tenant_of(request)
    return shape if tenant is None else privacy.redacted(tenant, shape, apps, own)


async def _show(request: Request, partition: Partition, look: Callable[[State], object]) -> Response:
    return await _see(partition, lambda state: answer(_shown(request, look(state), state.apps)))


async def _show_usage(request: Request, partition: Partition, look: Callable[[State, str], object]) -> Response:
    """`look` also gets the queue to count in. Usage goes by user, so a tenant is shown only that in its own queues."""
    top = tenant.scope if (tenant := tenant_of(request)) else "root"
    return await _see(partition, lambda state: answer(_shown(request, look(state, top), state.apps, own=True)))


async def _show_each(request: Request, look: Callable[[State, str], Json]) -> Response:
    async def one(partition: Partition) -> object:
        return await _see(partition, lambda state: _shown(request, look(state, partition.name), state.apps))

    return answer([await one(partition) for partition in backend_of(request).partitions.values()])


def _find(known: Mapping[str, T], name: str, what: str) -> T:
    if name not in known:
        raise Refused(f"there is no {what} {name[:200]!r}", "unknown")
    return known[name]


def _queue(state: State, path: str) -> Queue:
    return _find(state.queues, unescaped(path).lower(), "queue")


@_reads.get("/clusters")
def get_clusters(request: Request) -> Response:
    build = [{"rmId": cluster.CLUSTER, "buildVersion": __version__}]
    return answer([
        {"partition": name, "clusterName": cluster.CLUSTER, "rmBuildInformation": build}
        | {"startTime": partition.audit.answer(questions.Lag()).first_nano}
        for name, partition in backend_of(request).partitions.items()
    ])  # fmt: skip


@_reads.get("/partitions")
async def get_partitions(request: Request) -> Response:
    return await _show_each(request, cluster.partition)


@_reads.get("/partition/{partition}/placementrules")
async def get_placement_rules(request: Request, partition: InPath) -> Response:
    return await _show(request, partition, cluster.placement_rules)


@_reads.get("/partition/{partition}/queues")
async def get_queues(request: Request, partition: InPath) -> Response:
    return await get_queue(request, partition, "root", subtree="")


@_reads.get("/partition/{partition}/queue/{queue}")
async def get_queue(request: Request, partition: InPath, queue: str, subtree: str | None = None) -> Response:
    whole = subtree is not None
    return await _show(
        request, partition, lambda state: cluster.queue(state, partition.name, _queue(state, queue), whole)
    )


@_reads.get("/partition/{partition}/nodes")
async def get_nodes(request: Request, partition: InPath) -> Response:
    return await _show(
        request, partition, lambda state: [cluster.node(state, partition.name, n) for n in state.nodes.values()]
    )


@_reads.get("/partition/{partition}/node/{node:path}")
async def get_node(request: Request, partition: InPath, node: str) -> Response:
    return await _show(
        request, partition, lambda state: cluster.node(state, partition.name, _find(state.nodes, node, "node"))
    )


@_reads.get("/scheduler/node-utilizations")
async def get_node_utilizations(request: Request) -> Response:
    return await _show_each(request, cluster.node_utilizations)


@_reads.get("/partition/{partition}/applications/{state}")
async def get_applications(request: Request, partition: InPath, state: _State, status: str | None = None) -> Response:
    """`state` is `active`, `completed` or `rejected`."""
    if state.lower() == "active":
        return await _show(
            request, partition, lambda now: applications.active(partition.name, now.apps.values(), status)
        )
    if not (states := applications.ENDED.get(state.lower())):
        raise Refused(f"the state must be active, completed or rejected, not {state[:80]!r}")
    ended = await asyncio.to_thread(applications.ended, backend_of(request).database, partition.name, states)
    return answer(await asyncio.to_thread(_shown, request, ended, {}))


@_reads.get("/partition/{partition}/queue/{queue}/applications")
async def get_queue_applications(request: Request, partition: InPath, queue: str) -> Response:
    return await get_queue_applications_by_state(request, partition, queue, "active")


@_reads.get("/partition/{partition}/queue/{queue}/applications/{state}")
async def get_queue_applications_by_state(
    request: Request, partition: InPath, queue: str, state: _State, status: str | None = None
) -> Response:
    """`state` is `active`."""
    if state.lower() != "active":
        raise Refused(f"the state must be active, not {state[:80]!r}")
    return await _show(
        request, partition, lambda now: applications.active(partition.name, _queue(now, queue).apps.values(), status)
    )


@_reads.get("/partition/{partition}/application/{application:path}")
async def get_application(request: Request, partition: InPath, application: str) -> Response:
    return await _show(
        request,
        partition,
        lambda state: applications.application(partition.name, _find(state.apps, application, "application")),
    )


@_reads.get("/partition/{partition}/queue/{queue}/application/{application:path}")
async def get_queue_application(request: Request, partition: InPath, queue: str, application: str) -> Response:
    def look(state: State) -> Json:
        return applications.application(partition.name, _find(_queue(state, queue).apps, application, "application"))

    return await _show(request, partition, look)


@_reads.get("/partition/{partition}/usage/users")
async def get_usage_of_users(request: Request, partition: InPath) -> Response:
    return await _show_usage(request, partition, lambda state, top: list(applications.users(state, top).values()))


@_reads.get("/partition/{partition}/usage/user/{user:path}")
async def get_usage_of_user(request: Request, partition: InPath, user: str) -> Response:
    return await _show_usage(
        request,
        partition,
        lambda state, top: _find(applications.users(state, top), unescaped(user), "usage by the user"),
    )


@_reads.get("/partition/{partition}/usage/groups")
async def get_usage_of_groups(request: Request, partition: InPath) -> Response:
    return await _show_usage(request, partition, lambda state, top: list(applications.groups(state, top).values()))


@_reads.get("/partition/{partition}/usage/group/{group:path}")
async def get_usage_of_group(request: Request, partition: InPath, group: str) -> Response:
    return await _show_usage(
        request,
        partition,
        lambda state, top: _find(applications.groups(state, top), unescaped(group), "usage by the group"),
    )


@_reads.get("/config", responses={200: {"content": {"application/x-yaml": {}}}})
async def get_config(request: Request, partition: InQuery) -> Response:
    """YAML, or JSON with `Accept: application/json`."""
    text = await _see(partition, lambda state: state.config_text or "")
    if request.headers.get("accept") == "application/json":
        return answer(await asyncio.to_thread(configuration.as_json, text))
    return Response(await asyncio.to_thread(configuration.as_yaml, text), media_type="application/x-yaml")


@_reads.post("/validate-conf")
@Shapes(dict, body=str, body_media="application/yaml")
async def validate_conf(request: Request) -> Response:
    """Check the queues.yaml in the body. Nothing changes."""
    return answer(await asyncio.to_thread(configuration.validate, await read_text(request)))


@_reads.get("/history/apps")
def get_history_of_applications(request: Request, partition: InQuery) -> Response:
    database = backend_of(request).database
    return answer(past.counts(database, partition.audit, partition.name, "applications", "totalApplications"))


@_reads.get("/history/containers")
def get_history_of_containers(request: Request, partition: InQuery) -> Response:
    database = backend_of(request).database
    return answer(past.counts(database, partition.audit, partition.name, "allocations", "totalContainers"))


@_reads.get("/scheduler/healthcheck")
async def get_healthcheck(request: Request) -> Response:
    """The findings of `evenhand status`, for each partition."""
    partitions = backend_of(request).partitions.values()
    statuses = await asyncio.gather(*(examine(p.name, p.log, p.connection, p.audit) for p in partitions))
    checks = [
        {
            "Name": f"Partition {status.partition}",
            "Succeeded": not status.problems,
            "Description": "A scheduler answers, the topics keep their records, and history keeps up",
            "DiagnosisMessage": " ".join(status.problems + status.warnings) or "Nothing is wrong.",
        }
        for status in shown_to(request, statuses)
    ]
    return answer({"Healthy": all(check["Succeeded"] for check in checks), "HealthChecks": checks})


@_reads.get("/events/batch")
def get_events(request: Request, partition: InQuery, start: _Count = 0, count: _Count = 10_000) -> Response:
    return answer(past.batch(backend_of(request).database, audit_of(request, partition), partition.name, start, count))


@router.get("/events/stream")
async def stream_events(
    request: Request, partition: InQuery, caller: Caller, count: Annotated[int, Query(ge=0, le=10_000)] = 0
) -> Response:
    """A line with the `InstanceUUID`, then one event a line, for ever. `count` asks for so many earlier ones first."""
    tail = partition.tails[EVENTS]
    start, end = await tail.locate(None)
    entry = await last_entry(partition.log)  # Not from history, since streams do without the database.
    if entry is None:
        raise Unavailable(f"No scheduler has led partition {partition.name} yet.")

    async def recent_and_new() -> Batches:
        yield list(await tail.last(count, end))
        async with aclosing(tail.follow(start, end)) as batches:
            async for items in batches:
                yield items

    async def lines() -> AsyncGenerator[bytes, None]:
        yield json.encode_lines([{"InstanceUUID": past.instance(entry.log_id)}])
        with suppress(EvenhandError):  # The format has no way to tell of a failure but to end.
            async with aclosing(as_shown(request, partition, Stamp(caller), recent_and_new())) as batches:
                async for items in batches:
                    if not still_admitted(request):
                        return
                    yield _lines(items)

    return Stream(request, caller, lines(), "application/json")


def _lines(items: Iterable[Item | Run]) -> bytes:
    return json.encode_lines(past.event(cast(EventRecord, item.message)) for item in items if isinstance(item, Item))


router.include_router(_reads)
