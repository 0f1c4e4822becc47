"""Commands about applications."""

from evenhand.config.names import USER_NAME
from evenhand.engine.handlers import endings
from evenhand.engine.handlers.allowances import check_new_queues
from evenhand.engine.handlers.checks import admit_types, check_count, known_app
from evenhand.engine.handlers.placement import Placement
from evenhand.engine.handlers.tags import with_fixed_tags
from evenhand.engine.state.entities import Queue, fixed_tags
from evenhand.engine.transitions import Transitions
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.quantities import NOTHING, SECOND, Resource, nanos
from evenhand.model.settings import QueueSettings

_PLACEHOLDER_TIMEOUT = 900 * SECOND


def submit(transitions: Transitions, command: commands.SubmitApplication, actor: str | None) -> None:
    state, name, user = transitions.state, command.application_id, command.user
    if name in state.apps:
        raise Refused(f"the application ID {name!r} is in use", "conflict")
    check_count(len(state.apps) + 1, limits.APPLICATIONS_MAX, "applications")
    groups = command.groups
    if (sender := command.sender) and sender.user == user and (sender.role == "producer" or not groups):
        groups = sender.groups  # By leaving a group out, a producer would escape its limit.
    groups = groups or (user,)
    gang_size = command.placeholder_ask.positive() if command.placeholder_ask else NOTHING
    tags = command.tags and {tag.lower(): value for tag, value in command.tags.items()}
    placement = Placement(state, command.queue, user, groups, tags)
    try:
        if not USER_NAME.fullmatch(user):
            raise Refused(f"{user!r} is not a valid user name: start with a letter or _, and use no blanks")
        path = placement.path()
        deepest, settings = placement.deepest(path), placement.settings(path)
        tags = with_fixed_tags(transitions, command.tags, fixed_tags(settings.properties, deepest.policy), path)
        if gang_size:
            _check_gang(gang_size, path, deepest, settings)
        if deepest.path != path or settings is not deepest.settings:
            missing = path.count(".") + 1 - len(deepest.lineage)
            check_count(len(state.queues) + missing, limits.QUEUES_MAX, "queues")
            check_new_queues(state, command.sender, missing)
            admit_types(transitions, [settings.max, settings.guaranteed])
    except Refused as refusal:
        reason = str(refusal)[: limits.REASON_LENGTH_MAX]
        transitions.reject_app(
            facts.AppRejected(name, state.last_number + 1, command.queue, user, groups, command.tags, reason, actor)
        )
        raise
    if placement.fallback_cause and command.queue.lower() not in ("", "default", path):
        transitions.warn(f"the application goes to {path}, not {command.queue!r} ({placement.fallback_cause})")
    _prepare_queue(transitions, path, deepest, settings)
    timeouts = nanos(command.placeholder_timeout) or _PLACEHOLDER_TIMEOUT, nanos(command.completing_timeout)
    transitions.record(
        facts.AppSubmitted(name, state.last_number + 1, path, command.queue, user, groups, tags, gang_size,
                           command.gang_style == "Hard", *timeouts, actor)
    )  # fmt: skip


def _check_gang(size: Resource, path: str, deepest: Queue, settings: QueueSettings) -> None:
    if deepest.policy.fair if deepest.path == path else settings.properties.sort_fair:
        raise Refused(f"a gang needs a fifo queue, and {path} sorts fairly", "placement")
    maxima = {queue.path: queue.settings.max for queue in deepest.lineage} | {path: settings.max}
    for queue, most in maxima.items():
        if any(amount > most.stored.get(name, amount) for name, amount in size.items_stored):
            raise Refused(f"the gang needs {size}, more than the maximum of {queue}, {most}", "placement")


def _prepare_queue(transitions: Transitions, path: str, deepest: Queue, settings: QueueSettings) -> None:
    if deepest.path != path:
        names = path.split(".")
        for depth in range(len(deepest.lineage) + 1, len(names)):
            transitions.record(facts.QueueAdded(".".join(names[:depth]), QueueSettings(leaf=False), True))
        transitions.record(facts.QueueAdded(path, settings, True))
    elif settings is not deepest.settings and settings != deepest.settings:
        transitions.record(facts.QueueChanged(path, settings, True, False))


def remove(transitions: Transitions, command: commands.RemoveApplication, actor: str | None) -> None:
    app, message = known_app(transitions.state, command.application_id), command.message or ""
    # Placeholders and running members of gangs go last, so that nothing is rearranged for asks that are about to end.
    asks = sorted(app.asks.values(), key=lambda ask: (ask.spec.placeholder, bool(ask.gang and ask.node)))
    for ask in asks:
        if not (ask.node and command.graceful):
            transitions.finish(ask, "STOPPED_BY_RM", "APPLICATION_REMOVED", message, None, actor)
        elif not ask.ending:
            transitions.request_end(ask, "STOPPED_BY_RM", "APPLICATION_REMOVED", message, actor)
    if not app.asks:
        transitions.remove_app(app, actor)
    elif not app.removed:
        transitions.record(facts.AppRemovalRequested(app.id, actor))
    endings.tell_dependents(transitions, asks)
