"""Commands about asks and allocations."""

from typing import Final

from evenhand.engine.handlers.checks import check_count, check_sum, known, sized
from evenhand.engine.state.entities import App, Ask
from evenhand.engine.state.packing import Size
from evenhand.engine.transitions import Transitions
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND

CREATION_TAG: Final = "creationTime"
_CREATION_SECONDS_MAX: Final = 2**33  # in 2242; with any delay added, it is still within 64 bits of nanoseconds


def ask(transitions: Transitions, command: commands.Ask, actor: str | None) -> int:
    state = transitions.state
    app = known(state.apps, command.application_id, "application")
    node = None if command.node_id is None else known(state.nodes, command.node_id, "node")
    size, live = sized(transitions, command.resource), state.asks.get(command.allocation_key)
    if not size.types:
        raise Refused("the ask is for nothing: no amount in resource is above zero")
    if command.placeholder and not command.task_group:
        raise Refused("a placeholder needs a taskGroup")
    if app.removed or app.state == "FAILING":
        raise Refused(f"application {app.id!r} is {'being removed' if app.removed else 'failing'}", "conflict")
    root = state.queues["root"]
    check_sum(transitions, root.used + root.pending + size.packed - (live.size.packed if live else 0), "all live asks")
    if live is None:
        live = _add(transitions, command, app, size, actor)
    elif live.app is not app:
        raise Refused(f"the key {live.key!r} is in use in application {live.app.id!r}", "conflict")
    elif live.ending:
        raise Refused(f"{live.key!r} has been asked to end, so it cannot be changed", "conflict")
    elif size.packed != live.size.packed:
        transitions.resize(live, size, actor)
    if node and not live.node:
        transitions.allocate(live, node, adopted=True)
        transitions.start_quota_timers(app.queue.lineage)
    return live.spec.allocation_id


def _add(transitions: Transitions, command: commands.Ask, app: App, size: Size, actor: str | None) -> Ask:
    state = transitions.state
    if state.waiting_count >= limits.WAITING_ASKS_MAX:
        check_count(state.waiting_count + 1, limits.WAITING_ASKS_MAX, "waiting asks")
    created = _creation_time(command.tags, state.now) if command.tags else state.now
    if app.state == "NEW":
        _charge_to_group(transitions, app)
    spec = commands.spec_of(command)
    spec["resource"], spec["task_group"] = size.resource, command.task_group or None
    group_id = transitions.group_id(app, size, command)
    return transitions.add_ask(
        facts.AskAdded(**spec, allocation_id=state.last_number + 1, group_id=group_id, created=created, actor=actor)
    )


def _creation_time(tags: dict[str, str], now: int) -> int:
    if sum(map(len, tags)) + sum(map(len, tags.values())) > limits.TAGS_LENGTH_MAX:
        raise Refused(f"the tags are longer than {limits.TAGS_LENGTH_MAX:,} characters in all, the limit", "limit")
    text = tags.get(CREATION_TAG, "")
    if text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= _CREATION_SECONDS_MAX:
        return int(text) * SECOND
    return now


def _charge_to_group(transitions: Transitions, app: App) -> None:
    for queue in app.queue.lineage if app.queue.limited else ():
        for limit in queue.settings.limits:
            if limit.subject == "group" and (limit.name == "*" or limit.name in app.spec.groups):
                transitions.record(facts.AppCharged(app.id, limit.name))
                return


def release(transitions: Transitions, command: commands.Release, actor: str | None) -> None:
    live = known(transitions.state.asks, command.allocation_key, "live ask or allocation")
    key, node = live.key, live.node
    if command.application_id != live.app.id:
        raise Refused(f"{key!r} belongs to application {live.app.id!r}, not {command.application_id!r}", "conflict")
    if command.allocation_id is not None and command.allocation_id != live.spec.allocation_id:
        raise Refused(
            f"{key!r} now has allocationID {live.spec.allocation_id}, not {command.allocation_id}", "conflict"
        )
    if command.node_id is not None and (node is None or node.id != command.node_id):
        raise Refused(f"{key!r} does not run on node {command.node_id!r}", "conflict")
    if command.termination_type != "STOPPED_BY_RM" and not live.ending:
        raise Refused(f"{command.termination_type} only confirms, and no release of {key!r} was requested", "conflict")
    if not (node and command.graceful):
        transitions.end(live, "STOPPED_BY_RM", "RELEASED", command.message or "", command.exit_code, actor)
    elif not live.ending:
        transitions.request_end(live, "STOPPED_BY_RM", "RELEASED", command.message or "", actor)
