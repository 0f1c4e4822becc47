"""A state as plain records, and back. Equal states give equal records, so tests compare them too."""

from collections import OrderedDict

import msgspec

from evenhand.engine.state.ended import EndedJob
from evenhand.engine.state.entities import App, Ask, Node, age
from evenhand.engine.state.fold import Sequences, State
from evenhand.model import facts
from evenhand.model.messages import GangPlace
from evenhand.model.quantities import Resource
from evenhand.model.settings import PartitionSettings, QueueSettings


class _Row(msgspec.Struct, frozen=True, array_like=True, gc=False):
    pass


class QueueRow(_Row, frozen=True):
    path: str
    settings: QueueSettings
    dynamic: bool
    left_out: bool
    idle_since: int | None
    quota_due: int | None


class NodeRow(_Row, frozen=True):
    node_id: str
    capacity: Resource
    occupied: Resource
    attributes: dict[str, str]
    schedulable: bool
    lease: int | None
    lapsed: bool
    devices: dict[str, int] = {}
    taints: tuple[str, ...] = ()


class AppRow(_Row, frozen=True):
    spec: facts.AppSubmitted
    age: tuple[int, int]
    since: int
    state: facts.AppState
    group: str | None
    started: bool
    gang_complete: bool
    gang_due: int | None
    closing: bool
    removed: bool
    held: tuple[str | None, str | None, str | None]
    planned: bool = False


class GangRow(_Row, frozen=True):
    spec: facts.GangAdded
    finished: list[facts.AskAdded]
    failed: bool
    first_place: GangPlace | None


class AskRow(_Row, frozen=True):
    spec: facts.AskAdded
    resized: Resource | None
    group_id: int
    node_id: str | None
    allocated_at: int
    reserved: str | None
    reserved_at: int
    victims: tuple[str, ...] | None
    rounds: int
    swap: tuple[str, str] | None  # the placeholder and the node
    ending: facts.ReleaseRequested | None
    preemptor: tuple[str, str, str] | None
    overdue: bool
    told: int
    waits_for: tuple[str, ...] = ()
    devices: dict[str, tuple[int, ...]] | None = None


class Snapshot(msgspec.Struct, frozen=True):
    now: int
    sequences: Sequences
    last_number: int
    config_text: str | None
    settings: PartitionSettings
    queues: list[QueueRow]
    nodes: list[NodeRow]
    apps: list[AppRow]
    asks: list[AskRow]
    ended: list[tuple[int, tuple[str, int]]]
    answers: list[facts.Answered]
    gangs: list[GangRow] = []
    plans: list[facts.Planned] = []
    past_usage: list[facts.PastUsage] = []
    drains: list[facts.NodeDrained] = []
    health: list[facts.NodeHealthChanged] = []
    ended_jobs: list[EndedJob] = []
    completed: list[int] = []  # Numbers in `ended`.
    queue_makers: dict[str, str] = {}


def dump(state: State) -> Snapshot:
    return Snapshot(
        state.now,
        state.sequences,
        state.last_number,
        state.config_text,
        state.settings,
        [QueueRow(q.path, q.settings, q.dynamic, q.left_out, q.idle_since, q.quota_due) for q in state.queues.values()],
        [_node_row(node) for node in state.nodes.values()],
        [_app_row(app) for app in state.apps.values()],
        [_ask_row(ask) for ask in state.asks.values()],
        list(state.ended.items()),
        list(state.answers.values()),
        [GangRow(g.spec, list(g.finished.values()), g.failed, g.first_place) for g in state.gangs.values()],
        list(state.plans.values()),
        list(state.past_usage.values()),
        list(state.maintenance.drains.values()),
        list(state.maintenance.health.values()),
        list(state.ended_jobs.values()),
        list(state.completed.values()),
        dict(state.holdings.queue_makers),
    )


def _node_row(node: Node) -> NodeRow:
    return NodeRow(
        node.id, node.capacity.resource, node.occupied.resource, node.attributes, node.schedulable, node.lease,
        node.lapsed, node.devices, node.taints,
    )  # fmt: skip


def _app_row(app: App) -> AppRow:
    return AppRow(
        app.spec, divmod(app.age, 2**64), app.since, app.state, app.group, app.started, app.gang_complete,
        app.gang_due, app.closing, app.removed, app.held, app.planned,
    )  # fmt: skip


def _ask_row(ask: Ask) -> AskRow:
    resource = ask.size.resource
    return AskRow(
        ask.spec,
        None if resource is ask.spec.resource or resource == ask.spec.resource else resource,
        ask.group_id,
        ask.node.id if ask.node else None,
        ask.allocated_at,
        ask.reserved.id if ask.reserved else None,
        ask.reserved_at,
        None if ask.victims is None else tuple(ask.victims),
        ask.rounds,
        (ask.partner.key, ask.target.id) if ask.partner and ask.target else None,
        ask.ending,
        ask.preemptor,
        ask.overdue,
        ask.told,
        ask.waits_for,
        ask.devices,
    )


def load(snapshot: Snapshot) -> State:
    """Goes by way of facts, so that totals are counted in one place only."""
    state = State()
    state.config_text, state.settings = snapshot.config_text, snapshot.settings
    for queue in snapshot.queues:
        state.apply(facts.QueueAdded(queue.path, queue.settings, queue.dynamic))
    for node in snapshot.nodes:
        _load_node(state, node)
    for app in snapshot.apps:
        state.apply(app.spec)
    for gang in snapshot.gangs:
        state.apply(gang.spec)
    for ask in snapshot.asks:
        _load_ask(state, ask)
    for ask in snapshot.asks:
        if ask.victims is not None or ask.swap or ask.rounds:
            _link_ask(state, ask)
    for gang in snapshot.gangs:
        _finish_gang(state, gang)
    kept: list[facts.Fact] = [*snapshot.plans, *snapshot.past_usage, *snapshot.drains, *snapshot.health]
    for fact in kept:
        state.apply(fact)
    for app in snapshot.apps:
        _finish_app(state.apps[app.spec.application_id], app)
    for row in snapshot.queues:
        loaded = state.queues[row.path]
        loaded.left_out, loaded.idle_since = row.left_out, row.idle_since
        state.apply(facts.QuotaTimerSet(row.path, row.quota_due))
    state.ended_jobs.update((ended.key, ended) for ended in snapshot.ended_jobs)
    state.holdings.restore_queue_makers(snapshot.queue_makers)
    state.ended = OrderedDict(snapshot.ended)
    state.completed = {state.ended[number][0]: number for number in snapshot.completed}
    state.answers = OrderedDict([(answer.command_id, answer) for answer in snapshot.answers])
    state.now, state.sequences, state.last_number = snapshot.now, snapshot.sequences, snapshot.last_number
    return state


def _load_node(state: State, row: NodeRow) -> None:
    common = row.node_id, row.capacity, row.attributes, row.schedulable
    state.apply(facts.NodeRegistered(*common, row.lease, None, row.devices, row.taints))
    if row.occupied or row.lapsed:
        state.apply(facts.NodeChanged(*common, row.occupied, row.lapsed, None, row.devices, row.taints))


def _load_ask(state: State, row: AskRow) -> None:
    key = row.spec.allocation_key
    state.apply(row.spec)
    ask = state.asks[key]
    if ask.waits_for:
        state.set_dependencies(ask, row.waits_for)
    if row.resized is not None:
        state.apply(facts.AskResized(key, row.resized, row.group_id, None))
    if row.node_id is not None:
        state.now = row.allocated_at
        state.apply(facts.Allocated(key, row.node_id, False, row.devices or {}))
    if row.reserved is not None:
        state.now = row.reserved_at
        state.apply(facts.Reserved(key, row.reserved))
    if row.ending:
        ask.overdue, ask.preemptor = row.overdue, row.preemptor
        state.apply(row.ending)
    ask.group_id, ask.told = row.group_id, row.told


def _link_ask(state: State, row: AskRow) -> None:
    key = row.spec.allocation_key
    if row.victims is not None:
        state.apply(facts.Claimed(key, row.victims))
    if row.swap:
        state.apply(facts.SwapBegun(key, *row.swap))
    state.asks[key].rounds = row.rounds


def _finish_gang(state: State, row: GangRow) -> None:
    gang = state.gangs[row.spec.gang_key]
    gang.finished = {spec.allocation_key: spec for spec in row.finished}
    gang.failed, gang.first_place = row.failed, row.first_place
    state.gang_of.update(dict.fromkeys(gang.finished, gang))


def _finish_app(app: App, row: AppRow) -> None:
    app.age, app.since, app.state, app.group, app.started = age(*row.age), row.since, row.state, row.group, row.started
    app.gang_complete, app.gang_due, app.closing = row.gang_complete, row.gang_due, row.closing
    app.removed, app.held, app.planned = row.removed, row.held, row.planned
