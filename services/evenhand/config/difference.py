"""What changes from one configuration of a partition to another, in the words of queues.yaml."""

from collections.abc import Iterator
from typing import Final, Literal

from evenhand.model.quantities import parse_quantity
from evenhand.model.record import Record
from evenhand.model.settings import Acl, PartitionConfig, PartitionSettings, QueueSettings, RuleStep, Template

_SUFFIXES: Final = ("Pi", "P", "Ti", "T", "Gi", "G", "Mi", "M")


class Setting(Record, frozen=True):
    """None is "not set"."""

    name: str
    before: str | None
    after: str | None


class Change(Record, frozen=True):
    """Of one queue or, if `queue` is None, of the partition's own settings."""

    queue: str | None
    change: Literal["added", "changed", "removed"]
    settings: tuple[Setting, ...]


def difference(old: PartitionConfig, new: PartitionConfig) -> list[Change]:
    """The partition's settings, then the queues in the order of the new file, then those that it leaves out."""
    changes = []
    if settings := _compare(dict(_of_partition(old.settings)), dict(_of_partition(new.settings))):
        changes.append(Change(None, "changed", settings))
    for path, queue in new.queues.items():
        if path not in old.queues:
            changes.append(Change(path, "added", _compare({}, dict(_of_queue(queue)))))
        elif settings := _compare(dict(_of_queue(old.queues[path])), dict(_of_queue(queue))):
            changes.append(Change(path, "changed", settings))
    return changes + [Change(path, "removed", ()) for path in old.queues if path not in new.queues]


def _compare(old: dict[str, str], new: dict[str, str]) -> tuple[Setting, ...]:
    """An empty text is "not set"."""
    pairs = (Setting(name, old.get(name) or None, new.get(name) or None) for name in new | old)
    return tuple(setting for setting in pairs if setting.before != setting.after)


def _of_partition(settings: PartitionSettings) -> Iterator[tuple[str, str]]:
    for number, rule in enumerate(settings.rules, 1):
        yield f"placement rule {number}", ", under ".join(map(_step, rule.steps))
    yield "preemption.enabled", str(settings.preemption).lower()
    yield "preemption.quotapreemptionenabled", str(settings.quota_preemption).lower()
    yield "nodesortpolicy.type", "binpacking" if settings.binpacking else "fair"
    for name, weight in settings.weights.items():
        yield f"nodesortpolicy.resourceweights.{name}", repr(weight).removesuffix(".0")


def _step(step: RuleStep) -> str:
    listed = (("users", step.filter.users), ("groups", step.filter.groups))
    whom = " and ".join(f"{subject} {','.join(names)}" for subject, names in listed if names)
    words = [step.name, step.value, "(create)" if step.create else ""]
    if whom or step.filter.deny:
        words.append(f"{'except for' if step.filter.deny else 'only for'} {whom or 'everyone'}")
    return " ".join(filter(None, words))


def _of_queue(queue: QueueSettings) -> Iterator[tuple[str, str]]:
    yield "parent", "" if queue.leaf else "true"
    yield from _of_template(queue)
    yield "submitacl", _acl(queue.submit_acl)
    yield "adminacl", _acl(queue.admin_acl)
    for limit in queue.limits:
        count = f"{limit.max_applications} applications" if limit.max_applications else ""
        parts = [f"{name} {_quantity(name, amount)}" for name, amount in limit.max_resources.items_stored] + [count]
        yield f"limit of {limit.subject} {limit.name}", ", ".join(filter(None, parts))
    groups = [limit.name for limit in queue.limits if limit.subject == "group"]
    yield "order of group limits", ", ".join(groups) if len(groups) > 1 else ""  # It decides which group is charged.
    for name, value in _of_template(queue.template) if queue.template else ():
        yield f"childtemplate.{name}", value


def _of_template(settings: Template | QueueSettings) -> Iterator[tuple[str, str]]:
    for bound, resource in (("guaranteed", settings.guaranteed), ("max", settings.max)):
        for name, amount in resource.items_stored:
            yield f"{bound}.{name}", _quantity(name, amount)
    yield "maxapplications", str(settings.max_applications or "")
    for name, value in settings.properties.written.items():
        yield f"properties.{name}", value or '""'


def _quantity(name: str, amount: int) -> str:
    """As one would write it, and exact: rounding could hide a change."""
    if name == "vcore":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    for suffix in _SUFFIXES if amount >= 2**20 else ():
        count, rest = divmod(amount, parse_quantity(name, f"1{suffix}"))
        if not rest:
            return f"{count}{suffix}"
    return str(amount)


def _acl(acl: Acl) -> str:
    if acl.everyone:
        return "*"
    listed = (("users", acl.users), ("groups", acl.groups))
    return "; ".join(f"{subject} {','.join(sorted(names))}" for subject, names in listed if names)
