"""What each page asks the audit. A page's template has its function's name, and gets what that returns."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

from evenhand.audit import questions as q
from evenhand.audit.answers import Page, QueueRow
from evenhand.gateway.console import charts, gauges
from evenhand.gateway.console.finding import find
from evenhand.gateway.console.view import View
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND

Context: TypeAlias = dict[str, Any]

SEARCH_FILTERS: Final = ("since", "queue", "app", "key", "node", "user")
PREEMPTION_FILTERS: Final = (*SEARCH_FILTERS, "fromQueue")
SPANS: Final = {"15m": 900, "1h": 3600, "6h": 21_600, "1d": 86_400, "7d": 604_800, "all": None}

_PREVIEW_ROWS: Final = 8
_TREE_ROWS: Final = 250
_COLUMNS_MAX: Final = 3
_CHARTS_MAX: Final = 6
_CHART_POINTS: Final = 200


class NextStep(NamedTuple):
    state: str
    lead: str
    command: str


def overview(view: View) -> Context:
    summary, queues = view.ask(q.Overview), view.ask(q.Queues, limit=q.PAGE_ROWS_MAX).rows
    capacity = summary.cluster.max
    busy = [row for row in queues if row.leaf and (row.running or row.waiting)]
    busy.sort(key=lambda row: -gauges.dominant(row.used, capacity)[1])
    oldest = view.ask(q.Asks, state="WAITING", jobs=True, limit=3).rows
    return {
        "summary": summary,
        "capacity": capacity,
        "busiest": busy[:_PREVIEW_ROWS],
        "oldest": oldest,
        "next_step": _next_step(view),
    }


def queues(view: View) -> Context:
    page, root = view.page(q.Queues, "queue", limit=_TREE_ROWS), _root(view)
    shown = _columns(view, gauges.types_of([root, *page.rows]))
    return {"page": page, "capacity": root.max, "next_step": _next_step(view), **shown}


def queue(view: View) -> Context:
    detail, root = view.ask(q.DescribeQueue, "queue"), _root(view)
    span = view.parameters.get("span", "1d")
    if span not in SPANS:
        raise Refused(f"{span[:80]!r} is not a span; choose one of {', '.join(SPANS)}")
    since = None if (seconds := SPANS[span]) is None else view.moment - seconds * SECOND
    history = view.ask(q.QueueHistory, "queue", since=since, points=_CHART_POINTS, limit=q.PAGE_ROWS_MAX)
    types = gauges.types_of([detail.queue, *history.rows, *detail.children])
    shown = _columns(view, types, _CHARTS_MAX)
    return {
        "detail": detail,
        "capacity": root.max,
        "span": span,
        "samples": history.rows,
        "victims": charts.links_to_victims(view, detail.queue.queue, history.rows),
        "charts": [charts.draw(view, detail.queue.queue, history, name) for name in shown["columns"] if history.rows],
        "page": view.page(q.Apps, "queue", limit=20),
        **shown,
    }


def apps(view: View) -> Context:
    return _listing(view, view.page(q.Apps, "queue", "user", "state", "ended"))


def app(view: View) -> Context:
    detail = view.ask(q.DescribeApp, "app")
    waiting = view.ask(q.Asks, "app", state="WAITING", jobs=True, limit=1).rows
    return {
        "detail": detail,
        "page": view.page(q.Asks, "app", ended=True),
        "waiting": view.ask(q.Why, key=waiting[0].allocation_key, limit=1).lives[0] if waiting else None,
        "preemptions": view.ask(q.Preemptions, "app", newestFirst=True, limit=_PREVIEW_ROWS),
    }


def asks(view: View) -> Context:
    """A gang is one row, unless the question is about its members or about one of its nodes."""
    jobs = view.parameters.keys().isdisjoint(("members", "gang", "node"))
    filters = ("queue", "app", "node", "user", "state", "reason", "ended", "gang")
    return _listing(view, view.page(q.Asks, *filters, jobs=jobs))


def ask(view: View) -> Context:
    story = view.ask(q.Why, "key", "limit")
    return {"redirect": view.link("/app", app=story.allocation_key)} if story.of_application else {"story": story}


def nodes(view: View) -> Context:
    return {**_listing(view, view.page(q.Nodes, "name", "state")), **_columns(view, gauges.types_of([_root(view)]))}


def node(view: View) -> Context:
    return {"detail": view.ask(q.DescribeNode, "node"), "page": view.page(q.Asks, "node")}


def preemptions(view: View) -> Context:
    return {
        "takings": view.ask(q.Takings, *PREEMPTION_FILTERS, limit=_PREVIEW_ROWS),
        "page": view.page(q.Preemptions, *PREEMPTION_FILTERS, newestFirst=True),
    }


def events(view: View) -> Context:
    newest_first = view.parameters.get("order") != "oldest"
    return {"page": view.page(q.Events, *SEARCH_FILTERS, "detail", newestFirst=newest_first)}


PAGES: Final[Mapping[str, Callable[[View], Context]]] = {"/": overview} | {
    f"/{page.__name__}": page for page in (queues, queue, apps, app, asks, ask, nodes, node, preemptions, events, find)
}


def _root(view: View) -> QueueRow:
    return view.ask(q.Queues, limit=1).rows[0]


def _listing(view: View, page: Page[Any]) -> Context:
    return {"page": page, "next_step": None if page.rows or view.filtered else _next_step(view)}


def _next_step(view: View) -> NextStep | None:
    """For a cluster that has no node or no work."""
    root = _root(view)
    if not view.live or (root.max and (root.running or root.waiting)):
        return None
    where = [] if view.partition == "default" else ["--partition", view.partition]
    if not root.max:
        command = ["evenhand", "worker", "node-1", *where]
        return NextStep("The cluster has no capacity.", "Make a machine a node with", shlex.join(command))
    leaves = [row.queue for row in view.ask(q.Queues).rows if row.leaf and not row.draining]
    where += ["--queue", leaves[0]] if leaves and "root.default" not in leaves else []
    size = "vcore=1" if "vcore" in root.max else f"{next(iter(root.max))}=1"
    has_worker = any(row.lease for row in view.ask(q.Nodes).rows)  # Without one, nobody would run a command.
    command = ["run", "--wait", *where, size, "--", "echo", "hello"] if has_worker else ["ask", "hello", size, *where]
    return NextStep("Nothing runs or waits.", "Send work with", shlex.join(["evenhand", *command]))


def _columns(view: View, types: Sequence[str], count: int = _COLUMNS_MAX) -> Context:
    """There is room for only a few resource types side by side, so any one can be chosen."""
    chosen = view.parameters.get("resource")
    return {"types": types, "columns": [chosen] if chosen else types[:count]}
