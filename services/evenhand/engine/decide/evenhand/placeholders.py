"""What placeholders need besides a place: swaps, and the timeout of a gang that cannot be placed."""

from functools import partial

from evenhand.engine.decide.evenhand.planning import Planner
from evenhand.engine.decide.swaps import try_swap
from evenhand.engine.index.evenhand.index import Index
from evenhand.engine.index.evenhand.intake import TaskGroupKey
from evenhand.engine.state.entities import App, Ask, Node
from evenhand.engine.transitions import Transitions


def swap(transitions: Transitions, index: Index, key: TaskGroupKey) -> None:
    """Pairs as many real asks of a task group with its placeholders as it can."""
    app, name = key
    asks = [ask for ask in index.intake.task_groups.get(app, {}).get(name, ()) if not ask.passed_over]
    asks.sort(key=lambda ask: (-ask.spec.priority, ask.age))
    for at, ask in enumerate(asks):
        refusal = None
        while refusal is None and ask.partner is None:
            refusal = try_swap(transitions, index.intake.placeholders, ask, partial(_other_node, index, ask))
        if refusal == "NO_NODE_FOR_SWAP":
            index.intake.swaps_stuck[key] = None
            index.reasons.set_aside([ask], refusal)
        elif refusal:
            index.reasons.set_aside(asks[at:], refusal)
            return


def _other_node(index: Index, ask: Ask) -> Node | None:
    index.settle()
    hosts, demand = index.hosts, index.hosts.acquire(ask)
    among = hosts.with_room(demand.size, demand.pool & ~hosts.closing)
    # The placeholder is held until the swap is made, so waiting for a plan that needs its room would never end.
    among = among & ~index.plans.kept or among
    host = index.node_order.first(demand, among) if among else None
    hosts.release(demand)
    return host.node if host else None


def review_timer(transitions: Transitions, index: Index, planner: Planner, app: App) -> None:
    """`placeholderTimeout` runs while the gang cannot be placed at all, and for a Soft gang from its first plan."""
    waiting = index.intake.waiting_placeholders.get(app)
    if app in index.intake.incomplete:
        index.reasons.set_aside(waiting or (), "PLACEHOLDERS_MISSING")
    if app.placeholders_allocated or app.removed or index.state.apps.get(app.id) is not app:
        return
    job = index.waiting.job_of.get(next(iter(waiting))) if waiting else None
    planned = bool(waiting) and (app.planned or (job is not None and job.first in index.plans.by_ask))
    stuck = app in index.intake.incomplete or (job is not None and planner.is_hopeless(job.job_class))
    if not (stuck or (planned and not app.spec.hard)):
        transitions.set_gang_timer(app, None)
    elif app.gang_due is None:
        transitions.set_gang_timer(app, index.state.now + app.spec.placeholder_timeout)
