"""Applications, and what users and groups hold, in YuniKorn's shapes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Final

from evenhand.audit.queries.tree import is_beneath
from evenhand.engine import State
from evenhand.engine.state.entities import App, Queue
from evenhand.gateway.yunikorn.cluster import Json, allocation, request, total
from evenhand.history import Database, rows, tables
from evenhand.model.errors import Refused

ENDED_MAX: Final = 10_000
_ACTIVE: Final = ("new", "accepted", "running", "completing", "failing", "resuming")
ENDED: Final = {"completed": ("COMPLETED", "FAILED"), "rejected": ("REJECTED",)}


def application(name: str, app: App) -> Json:
    running = [ask for ask in app.asks.values() if ask.node]
    waiting = [ask for ask in app.asks.values() if not ask.node]
    reservations = [ask.key for ask in waiting if ask.reserved]
    return {
        "applicationID": app.id,
        "partition": name,
        "queueName": app.queue.path,
        "user": app.spec.user,
        "groups": app.spec.groups,
        "submissionTime": app.age >> 64,
        "applicationState": app.state.title(),
        "stateLog": [{"time": app.since, "applicationState": app.state.title()}],
        "rejectedMessage": "",
        "usedResource": total(running),
        "pendingResource": total(waiting),
        "requests": [
            request(name, ask) | {"pendingCount": 1, "requiredNodeId": ask.spec.required_node or ""} for ask in waiting
        ],
        "allocations": [allocation(name, ask) for ask in running],
        "hasReserved": bool(reservations),
        "reservations": reservations,
    }


def active(name: str, apps: Iterable[App], status: str | None) -> list[Json]:
    if status and status.lower() not in _ACTIVE:
        raise Refused(f"status cannot be {status[:80]!r}; use one of {', '.join(_ACTIVE)}")
    return [application(name, app) for app in apps if not status or app.state == status.upper()]


def ended(database: Database, name: str, states: Sequence[str]) -> list[Json]:
    """The newest, from history: the scheduler keeps next to nothing of them."""
    table = tables.applications
    newest = table.select().where(table.c.partition == name, table.c.state.in_(states))
    with database.read() as connection:
        found = connection.execute(newest.order_by(table.c.application_number.desc()).limit(ENDED_MAX)).all()
    return [_ended(rows.Application(*row)) for row in reversed(found)]


def _ended(row: rows.Application) -> Json:
    return {
        "applicationID": row.application_id,
        "partition": row.partition,
        "queueName": row.queue or row.requested_queue,
        "user": row.user_name,
        "groups": row.user_groups,
        "submissionTime": row.from_ns,
        "finishedTime": row.to_ns,
        "applicationState": row.state.title(),
        "stateLog": [{"time": row.to_ns, "applicationState": row.state.title()}],
        "rejectedMessage": row.rejection or "",
        "usedResource": {},
        "pendingResource": {},
        "requests": [],
        "allocations": [],
        "hasReserved": False,
        "reservations": [],
    }


def users(state: State, subtree: str) -> dict[str, Json]:
    return {
        user: {
            "userName": user,
            "groups": {app.id: app.group for app in apps if app.group},
            "queues": _usage(state.queues["root"], apps, "user", user),
        }
        for user, apps in _holders((app.spec.user, app) for app in _beneath(state, subtree)).items()
    }


def groups(state: State, subtree: str) -> dict[str, Json]:
    """An application counts for the one group that a limit charged it to."""
    return {
        group: {
            "groupName": group,
            "applications": [app.id for app in apps],
            "queues": _usage(state.queues["root"], apps, "group", group),
        }
        for group, apps in _holders((app.group, app) for app in _beneath(state, subtree) if app.group).items()
    }


def _beneath(state: State, subtree: str) -> Iterable[App]:
    return (app for app in state.apps.values() if is_beneath(app.queue.path, subtree))


def _holders(owned: Iterable[tuple[str, App]]) -> dict[str, list[App]]:
    holders = defaultdict(list)
    for owner, app in owned:
        if app.allocated:
            holders[owner].append(app)
    return holders


def _usage(queue: Queue, apps: Sequence[App], subject: str, name: str) -> Json:
    depth = len(queue.lineage)
    below: defaultdict[Queue, list[App]] = defaultdict(list)
    for app in apps:
        if app.queue is not queue:
            below[app.queue.lineage[-depth - 1]].append(app)
    shown: Json = {
        "queuePath": queue.path,
        "resourceUsage": total(ask for app in apps for ask in app.asks.values() if ask.node),
        "runningApplications": [app.id for app in apps],
        "children": [_usage(child, own, subject, name) for child, own in below.items()],
    }
    if limit := queue.limits.get((subject, name)) or (subject == "user" and queue.limits.get(("user", "*"))):
        shown |= {"maxResources": limit.max_resources.stored, "maxApplications": limit.max_applications}
    return shown
