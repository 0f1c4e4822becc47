"""Applying a queues.yaml."""

from typing import Final

from evenhand import config
from evenhand.engine.handlers.checks import admit_types, check_count
from evenhand.engine.state.entities import Queue
from evenhand.engine.transitions import Transitions
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.settings import QueueSettings
from evenhand.model.versions import check_version

DEFAULT_CONFIG: Final = """\
partitions:
  - name: "{partition}"
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
"""


def configure(transitions: Transitions, command: commands.Configure, actor: str | None) -> None:
    state = transitions.state
    if command.config == state.config_text:
        return
    loaded = config.load(command.config)
    mine = config.partition_of(loaded, transitions.partition)
    if loaded.text == state.config_text:
        return
    check_version(mine.settings, transitions.write_version)
    _check(transitions, mine.queues)
    delays = {queue: queue.policy.quota_delay for queue in state.queues.values() if queue.quota_due is not None}
    transitions.warnings += loaded.warnings
    for warning in loaded.warnings:
        transitions.warn(warning)
    transitions.drop_index()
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
