"""Commands about asks and allocations."""

from operator import attrgetter
from typing import Final

from msgspec.structs import replace

from evenhand.engine.handlers import endings, maintenance, slips, terms
from evenhand.engine.handlers.checks import check_count, check_sum, known, known_app, sized
from evenhand.engine.handlers.tags import length_of, with_fixed_tags
from evenhand.engine.state.entities import App, Ask
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.engine.transitions import Transitions
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.quantities import SECOND
from evenhand.model.record import wire_name

CREATION_TAG: Final = "creationTime"
_CREATION_SECONDS_MAX: Final = 2**33  # in 2242; with any delay added, it is still within 64 bits of nanoseconds
_own_fields: Final = attrgetter(*commands.AskSpec.__match_args__)  # All but those of `JobSpec`, in order.
_TERMS: Final = commands.JobSpec.__struct_fields__
_terms_of: Final = attrgetter(*_TERMS)
_NO_TERMS: Final = _terms_of(commands.JobSpec())


def ask(transitions: Transitions, command: commands.Ask, actor: str | None) -> int:
    state = transitions.state
    app = state.apps.get(command.application_id) or known_app(state, command.application_id)
    node = None if command.node_id is None else known(state.nodes, command.node_id, "node")
    size, live = sized(transitions, command.resource), state.asks.get(command.allocation_key)
    if not size.types:
        raise Refused("the ask is for nothing: no amount in resource is above zero")
    if command.placeholder and not command.task_group:
        raise Refused("a placeholder needs a taskGroup")
    check_takes_asks(app)
    if fixed := app.queue.policy.fixed_tags:
        command = replace(command, tags=with_fixed_tags(transitions, command.tags, fixed, app.queue.path))
    if node:
        _check_adoptable(command, live)
    root = state.queues["root"]
    check_sum(transitions, root.used + root.pending + size.packed - (live.size.packed if live else 0), "all live asks")
    if live is None:
        live = _add(transitions, command, app, size, actor)
    elif live.app is not app:
        raise Refused(f"the key {live.key!r} is in use in application {live.app.id!r}", "conflict")
    elif live.ending:
        raise Refused(f"{live.key!r} has been asked to end, so it cannot be changed", "conflict")
    else:
        _repeat(transitions, command, live, size, actor)
    if node and not live.node:
        transitions.allocate(live, node, adopted=True)
        transitions.start_quota_timers(app.queue.lineage)
    slips.warn_of_ask(transitions, size)
    return live.job_id


def check_takes_asks(app: App) -> None:
    if app.removed or app.state == "FAILING":
        raise Refused(f"application {app.id!r} is {'being removed' if app.removed else 'failing'}", "conflict")


def check_key_is_free(state: State, key: str) -> None:
    """Gangs and asks share one name space."""
    if user := state.asks.get(key) or state.gangs.get(key) or state.gang_of.get(key):
        raise Refused(f"the key {key!r} is in use in application {user.app.id!r}", "conflict")


def _check_adoptable(command: commands.Ask, live: Ask | None) -> None:
    if live and live.node:
        return
    if live and live.gang:
        raise Refused(f"{live.key!r} starts only with its whole gang, so it cannot be adopted by nodeID", "conflict")
    if live.passed_over if live else command.held or command.after:
        raise Refused("an ask that is held or waits after other jobs cannot be adopted by nodeID", "conflict")


def _repeat(transitions: Transitions, command: commands.Ask, live: Ask, size: Size, actor: str | None) -> None:
    """An Ask for a live key changes its size and nothing else."""
    if size.packed != live.size.packed:
        for name in live.devices or (live.node.devices if live.node else ()):
            if size.resource.stored.get(name) != live.size.resource.stored.get(name):
                raise Refused(f"{live.key!r} runs on a node with devices of {name}, so that cannot change", "conflict")
        transitions.resize(live, size, actor)
    asked, kept = commands.spec_of(command), commands.spec_of(live.spec)
    asked["task_group"], asked["time_limit"] = command.task_group or None, command.time_limit or kept["time_limit"]
    for name, value in asked.items():
        if name != "resource" and value != kept[name]:
            cure = "; UpdateAsk changes it" if name in ("priority", "held", "time_limit") else ""
            transitions.warn(f"{live.key!r} is live, so only its size can change: {wire_name(name)} is ignored{cure}")


def _add(transitions: Transitions, command: commands.Ask, app: App, size: Size, actor: str | None) -> Ask:
    state = transitions.state
    if state.waiting_count >= limits.WAITING_ASKS_MAX:
        check_count(state.waiting_count + 1, limits.WAITING_ASKS_MAX, "waiting asks")
    if state.gangs:
        check_key_is_free(state, command.allocation_key)
    created = creation_time(command.tags, state.now) if command.tags else state.now
    if command.resource is not size.resource or command.task_group == "":
        command = replace(command, resource=size.resource, task_group=command.task_group or None)
    if not command.placeholder:
        if command.time_limit is not None or app.queue.policy.default_limit or app.queue.policy.max_limit:
            command = replace(command, time_limit=terms.checked_limit(command.time_limit, app.queue))
    elif command.time_limit is not None or command.requeue:
        transitions.warn("timeLimit and requeue are ignored on a placeholder; give them to the ask that replaces it")
        command = replace(command, time_limit=None, requeue=0)
    waits_for, failed = terms.dependencies(state, app, command.after) if command.after else ((), None)
    if app.state == "NEW":
        charge_to_group(transitions, app)
    label = transitions.group_id(app, size, command)
    fact = facts.AskAdded(
        *_own_fields(command), allocation_id=state.last_number + 1, group_id=label, created=created, actor=actor
    )
    if (job_terms := _terms_of(command)) != _NO_TERMS:  # Each keyword is dear, and most asks need none of these.
        fact = replace(fact, waits_for=waits_for, **dict(zip(_TERMS, job_terms, strict=True)))
    added = transitions.add_ask(fact)
    if failed is not None:
        endings.end(transitions, [added], endings.failed_dependency(failed))
    return added


def creation_time(tags: dict[str, str], now: int) -> int:
    if length_of(tags) > limits.TAGS_LENGTH_MAX:
        raise Refused(f"the tags are longer than {limits.TAGS_LENGTH_MAX:,} characters in all, the limit", "limit")
    text = tags.get(CREATION_TAG, "")
    if text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= _CREATION_SECONDS_MAX:
        return int(text) * SECOND
    return now


def charge_to_group(transitions: Transitions, app: App) -> None:
    for queue in app.queue.lineage if app.queue.limited else ():
        for limit in queue.settings.limits:
            if limit.subject == "group" and (limit.name == "*" or limit.name in app.spec.groups):
                transitions.record(facts.AppCharged(app.id, limit.name))
                return


def release(transitions: Transitions, command: commands.Release, actor: str | None) -> None:
    """The key may be a gang's, and then stands for all of its members."""
    asks = terms.job_named(transitions.state, command.application_id, command.allocation_key)
    if command.allocation_id is not None or command.node_id is not None or command.termination_type != "STOPPED_BY_RM":
        _check_release(command, asks)
    why = endings.End("STOPPED_BY_RM", "RELEASED", command.message or "", command.exit_code, actor)
    if len(asks) == 1 and (node := asks[0].node) and not command.graceful:
        endings.end(transitions, asks, why)
        if not asks[0].ending:
            maintenance.note_exit(transitions, asks[0], node, command.exit_code)
        return
    running = [ask for ask in asks if ask.node]
    if running and not command.graceful:
        endings.end(transitions, running, why)
        return
    for ask in running:
        if not ask.ending:
            transitions.request_end(ask, "STOPPED_BY_RM", "RELEASED", why.message, actor)
        elif ask.gang and ask.ending.requeue and ask.spec.requeue:
            asks = ask.gang.by_rank()  # One member cannot stay behind, so the whole gang is cancelled.
    endings.cancel_requeue(transitions, asks, actor)
    endings.end(transitions, [ask for ask in asks if not ask.node], why)


def _check_release(command: commands.Release, asks: list[Ask]) -> None:
    key, first = command.allocation_key, asks[0]
    whole_gang, wanted = first.key != key, command.allocation_id
    # A late confirmation of the first attempt names the job's ID too, and must not end a later attempt.
    names_job = wanted == first.job_id and (command.graceful or whole_gang)
    if wanted is not None and not names_job and (whole_gang or wanted != first.spec.allocation_id):
        present = first.job_id if whole_gang else first.spec.allocation_id
        raise Refused(f"{key!r} now has allocationID {present}, not {wanted}", "conflict")
    if command.node_id is not None and any(ask.node is None or ask.node.id != command.node_id for ask in asks):
        raise Refused(f"{key!r} does not run on node {command.node_id!r}", "conflict")
    if command.termination_type != "STOPPED_BY_RM" and not any(ask.ending for ask in asks):
        raise Refused(f"{command.termination_type} only confirms, and no release of {key!r} was requested", "conflict")
