"""Applying a queues.yaml."""

from typing import Final

from evenhand import config
from evenhand.engine.handlers.checks import admit_types, check_count
from evenhand.engine.ledger import Ledger
from evenhand.engine.state.entities import Queue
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


def configure(ledger: Ledger, command: commands.Configure, actor: str | None) -> None:
    state = ledger.state
    if command.config == state.config_text:
        return
    loaded = config.load(command.config)
    mine = config.partition_of(loaded, ledger.partition)
    if loaded.text == state.config_text:
        return
    check_version(mine.settings, ledger.write_version)
    _check(ledger, mine.queues)
    delays = {queue: queue.policy.quota_delay for queue in state.queues.values() if queue.quota_due is not None}
    ledger.warnings += loaded.warnings
    for warning in loaded.warnings:
        ledger.warn(warning)
    ledger.record(facts.Configured(loaded.text, mine.settings, actor, command.message or ""))
    for path, settings in mine.queues.items():
        if queue := state.queues.get(path):
            for below in reversed(queue.subtree()[1:]) if settings.leaf else ():
                ledger.record(facts.QueueRemoved(below.path))
            _change(ledger, queue, settings, left_out=False)
        else:
            ledger.record(facts.QueueAdded(path, settings, False))
    for queue in state.queues.values():
        if not queue.dynamic and queue.path not in mine.queues:
            _change(ledger, queue, queue.settings, left_out=True)
    ledger.reindex()
    for queue, delay in delays.items():
        if queue.quota_due is not None:
            ledger.set_quota_timer(queue, queue.quota_due + (queue.policy.quota_delay or delay) - delay)
    ledger.start_quota_timers(tuple(state.queues.values()))


def _check(ledger: Ledger, queues: dict[str, QueueSettings]) -> None:
    for path, settings in queues.items():
        extra = [*settings.properties.extra, *(settings.template.properties.extra if settings.template else ())]
        check_version(settings, ledger.write_version, f"the property {extra[0]} of {path}" if extra else "")
        queue = ledger.state.queues.get(path)
        if queue and queue.settings.leaf != settings.leaf and any(below.apps for below in queue.subtree()):
            change = "a leaf" if settings.leaf else "a parent"
            raise Refused(f"queue {path} cannot become {change} while it has applications", "conflict")
    check_count(len(queues.keys() | ledger.state.queues.keys()), limits.QUEUES_MAX, "queues")
    bounds = ((own.max, own.guaranteed, *(limit.max_resources for limit in own.limits)) for own in queues.values())
    admit_types(ledger, [resource for resources in bounds for resource in resources])


def _change(ledger: Ledger, queue: Queue, settings: QueueSettings, left_out: bool) -> None:
    if (settings, False, left_out) != (queue.settings, queue.dynamic, queue.left_out):
        ledger.record(facts.QueueChanged(queue.path, settings, False, left_out))
