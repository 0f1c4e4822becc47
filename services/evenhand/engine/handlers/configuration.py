"""Applying a queues.yaml."""

from typing import Final

from evenhand import config
from evenhand.engine.handlers import maintenance, slips
from evenhand.engine.handlers.checks import admit_types, check_count
from evenhand.engine.state.entities import Queue
from evenhand.engine.transitions import Transitions
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.settings import QueueSettings
from evenhand.model.versions import check_version

_RELEASED_DEFAULT: Final = """\
partitions:
  - name: "{partition}"
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
"""
_OWN_RULES: Final = """\
        properties:
          scheduling.rules: evenhand
    nodesortpolicy:
      type: fair
"""


def default_config(partition: str, write_version: int) -> str:
    """For a partition that has been given none. Version 1 of the journal cannot hold Evenhand's own rules."""
    return _RELEASED_DEFAULT.format(partition=partition) + (_OWN_RULES if write_version > 1 else "")


def configure(transitions: Transitions, command: commands.Configure, actor: str | None) -> None:
    state = transitions.state
    if command.config == state.config_text:
        return
    loaded = transitions.parser.load(command.config)
    mine = config.partition_of(loaded, transitions.partition)
    if loaded.text == state.config_text:
        return
    if state.gangs and not mine.settings.own_rules:
        raise Refused(
            f"scheduling.rules must stay evenhand while a gang is alive, such as {next(iter(state.gangs))!r}",
            "conflict",
        )
    check_version(mine.settings, transitions.write_version, "the property scheduling.rules of root")
    _check(transitions, mine.queues)
    delays = {queue: queue.policy.quota_delay for queue in state.queues.values() if queue.quota_due is not None}
    for warning in loaded.warnings:
        transitions.warn(warning)
    slips.warn_of_configuration(transitions, mine)
    transitions.drop_index()
    if mine.settings.own_rules != state.settings.own_rules:
        _leave_rules(transitions)
    transitions.record(facts.Configured(loaded.text, mine.settings, actor, command.message or ""))
    for path, settings in mine.queues.items():
        if queue := state.queues.get(path):
            for below in reversed(queue.subtree()[1:]) if settings.leaf else ():
                transitions.record(facts.QueueRemoved(below.path))
            _change(transitions, queue, settings, left_out=False)
        else:
            transitions.record(facts.QueueAdded(path, settings, False))
    for queue in state.queues.values():
        if not queue.dynamic and queue.path not in mine.queues:
            _change(transitions, queue, queue.settings, left_out=True)
    for queue in state.queues.values():
        transitions.timers.review(queue)
    for queue, delay in delays.items():
        if queue.quota_due is not None:
            transitions.set_quota_timer(queue, queue.quota_due + (queue.policy.quota_delay or delay) - delay)
    transitions.start_quota_timers(state.queues.values())
    maintenance.review_quarantines(transitions)


def _leave_rules(transitions: Transitions) -> None:
    """Ends what only the present set of rules understands. Evenhand's can carry on a claim that YuniKorn's made."""
    state = transitions.state
    for ask in [ask for node in state.nodes.values() for ask in node.holders]:
        if state.settings.own_rules or ask.victims is None:
            transitions.unreserve(ask)
    for ask in list(state.plans):
        transitions.record(facts.PlanEnded(ask.key))
    for path, user in list(state.past_usage):
        transitions.record(facts.PastUsage(path, user, 0.0, 0.0, state.now, 0))
    for app in state.apps.values():
        if not app.placeholders_allocated:
            transitions.set_gang_timer(app, None)


def _check(transitions: Transitions, queues: dict[str, QueueSettings]) -> None:
    for path, settings in queues.items():
        extra = [*settings.properties.extra, *(settings.template.properties.extra if settings.template else ())]
        check_version(settings, transitions.write_version, f"the property {extra[0]} of {path}" if extra else "")
        queue = transitions.state.queues.get(path)
        if queue and queue.settings.leaf != settings.leaf and any(below.apps for below in queue.subtree()):
            change = "a leaf" if settings.leaf else "a parent"
            raise Refused(f"queue {path} cannot become {change} while it has applications", "conflict")
    check_count(len(queues.keys() | transitions.state.queues.keys()), limits.QUEUES_MAX, "queues")
    bounds = ((own.max, own.guaranteed, *(limit.max_resources for limit in own.limits)) for own in queues.values())
    admit_types(transitions, [resource for resources in bounds for resource in resources])


def _change(transitions: Transitions, queue: Queue, settings: QueueSettings, left_out: bool) -> None:
    if (settings, False, left_out) != (queue.settings, queue.dynamic, queue.left_out):
        transitions.record(facts.QueueChanged(queue.path, settings, False, left_out))
