"""A state as plain records, and back. Equal states give equal records, so tests compare them too."""

from collections import OrderedDict

import msgspec

from evenhand.engine.state.entities import App, Ask, age
from evenhand.engine.state.fold import Sequences, State
from evenhand.model import facts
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


def dump(state: State) -> Snapshot:
    return Snapshot(
        state.now,
        state.sequences,
        state.last_number,
        state.config_text,
        state.settings,
        [QueueRow(q.path, q.settings, q.dynamic, q.left_out, q.idle_since, q.quota_due) for q in state.queues.values()],
        [
            NodeRow(n.id, n.capacity.resource, n.occupied.resource, n.attributes, n.schedulable, n.lease, n.lapsed)
            for n in state.nodes.values()
        ],
        [_app_row(app) for app in state.apps.values()],
        [_ask_row(ask) for ask in state.asks.values()],
        list(state.ended.items()),
        list(state.answers.values()),
    )


def _app_row(app: App) -> AppRow:
    return AppRow(
        app.spec, divmod(app.age, 2**64), app.since, app.state, app.group, app.started, app.gang_complete,
        app.gang_due, app.closing, app.removed, app.held,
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
    )


def load(snapshot: Snapshot) -> State:
    """Goes by way of facts, so that totals are counted in one place only."""
    state = State()
    state.config_text, state.settings = snapshot.config_text, snapshot.settings
    for queue in snapshot.queues:
        state.apply(facts.QueueAdded(queue.path, queue.settings, queue.dynamic))
    for n in snapshot.nodes:
        state.apply(facts.NodeRegistered(n.node_id, n.capacity, n.attributes, n.schedulable, n.lease, None))
        if n.occupied or n.lapsed:
            state.apply(
                facts.NodeChanged(n.node_id, n.capacity, n.attributes, n.schedulable, n.occupied, n.lapsed, None)
            )
    for app in snapshot.apps:
        state.apply(app.spec)
    for ask in snapshot.asks:
        _load_ask(state, ask)
    for ask in snapshot.asks:
        if ask.victims is not None or ask.swap or ask.rounds:
            _link_ask(state, ask)
    for app in snapshot.apps:
        _finish_app(state.apps[app.spec.application_id], app)
    for row in snapshot.queues:
        loaded = state.queues[row.path]
        loaded.left_out, loaded.idle_since = row.left_out, row.idle_since
        state.apply(facts.QuotaTimerSet(row.path, row.quota_due))
    state.ended = OrderedDict(snapshot.ended)
    state.answers = OrderedDict([(answer.command_id, answer) for answer in snapshot.answers])
    state.now, state.sequences, state.last_number = snapshot.now, snapshot.sequences, snapshot.last_number
    return state


def _load_ask(state: State, row: AskRow) -> None:
    key = row.spec.allocation_key
    state.apply(row.spec)
    ask = state.asks[key]
    if row.resized is not None:
        state.apply(facts.AskResized(key, row.resized, row.group_id, None))
    if row.node_id is not None:
        state.now = row.allocated_at
        state.apply(facts.Allocated(key, row.node_id, False))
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


def _finish_app(app: App, row: AppRow) -> None:
    app.age, app.since, app.state, app.group, app.started = age(*row.age), row.since, row.state, row.group, row.started
    app.gang_complete, app.gang_due, app.closing = row.gang_complete, row.gang_due, row.closing
    app.removed, app.held = row.removed, row.held
