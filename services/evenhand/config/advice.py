"""Warnings about what is valid, but probably not what was meant. None of them changes a decision."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import Final

from evenhand.model.limits import CONFIG_WARNINGS_MAX
from evenhand.model.quantities import NOTHING, Resource
from evenhand.model.settings import Acl, PartitionConfig, PartitionSettings, QueueSettings
from evenhand.present.amounts import spoken
from evenhand.present.words import counted, listed, some

BYTES_LEAST: Final = 2**20  # Less memory than this was meant in gigabytes, or in megabytes as Slurm counts it.
_SYNONYMS: Final = (
    {"vcore", "vcores", "cpu", "cpus", "core", "cores"},
    {"memory", "mem", "ram"},
    {"gpu", "gpus"},
)


def about_size(size: Resource, capacity: Resource) -> list[str]:
    """For an ask or a bound. A cluster without nodes tells nothing, and one may count memory in its own unit."""
    if not capacity:
        return []
    warnings = [missing_type(name, capacity) for name in size.positive() if name not in capacity]
    return warnings + (about_memory(size) if capacity.stored.get("memory", 0) >= 1024 * BYTES_LEAST else [])


def about_memory(size: Resource) -> list[str]:
    amount = size.stored.get("memory", 0)
    if not 0 < amount < BYTES_LEAST:
        return []
    return [f"the memory is only {counted(amount, 'byte')}; did you mean {amount}{'Gi' if amount <= 2048 else 'Mi'}?"]


def missing_type(name: str, capacity: Collection[str]) -> str:
    plain = _plain(name)
    meant = next((names for names in _SYNONYMS if plain in names), {plain})
    nearest = [each for each in capacity if _plain(each) in meant] or get_close_matches(name.lower(), capacity, 1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"the nodes have {some(sorted(capacity))}"
    return f"no node has the resource type {name!r}; {advice}"


def _plain(name: str) -> str:
    """Without the vendor, as in `nvidia.com/gpu`."""
    return name.rpartition("/")[2].strip().lower()


def about_packing(settings: PartitionSettings, types: Collection[str]) -> list[str]:
    gpus = sorted(name for name in types if "gpu" in name.lower())
    if not (settings.binpacking and gpus) or any(name in settings.weights for name in gpus):
        return []
    cure = f"add `resourceweights: {{{gpus[0]}: 10, vcore: 1}}` to nodesortpolicy"
    cure += ", or leave that out, and Evenhand packs by itself" if settings.own_rules else ""
    return [f"binpacking ignores {gpus[0]}, which has no weight; {cure}"]


def about_partition(partition: PartitionConfig, capacity: Resource = NOTHING) -> list[str]:
    """`capacity` is that of all nodes, where it is known."""
    queues, warnings = partition.queues, []
    if all(own.submit_acl == own.admin_acl == Acl() for own in queues.values()):
        warnings.append("no queue has a submitacl or adminacl, so nobody may submit; give root `submitacl: '*'`")
    named = {name for own in queues.values() for _, bound in _bounds(own) for name in bound}
    warnings += about_packing(partition.settings, capacity or named)
    warnings += _about_guarantees(partition, capacity)
    of_queues = (warning for path, own in queues.items() for warning in about_queue(path, own, capacity))
    return [*warnings, *islice(of_queues, CONFIG_WARNINGS_MAX)]


def about_queue(path: str, own: QueueSettings, capacity: Resource) -> Iterator[str]:
    for what, bound in _bounds(own):
        for warning in about_size(bound, capacity) if capacity else about_memory(bound):
            yield f"in the {what} of {path}, {warning}"


def _bounds(own: QueueSettings) -> Iterator[tuple[str, Resource]]:
    yield from (("guarantee", own.guaranteed), ("max", own.max))
    if own.template:
        yield from (("childtemplate", own.template.guaranteed), ("childtemplate", own.template.max))
    yield from ((f"limit for {limit.name}", limit.max_resources) for limit in own.limits)


def _about_guarantees(partition: PartitionConfig, capacity: Resource) -> list[str]:
    """In each type, a queue stands for its own guarantee, or without one for the sum of its children's."""
    sums: dict[str, dict[str, int]] = {}
    for path, own in reversed(partition.queues.items()):
        above = sums.setdefault(path.rpartition(".")[0], {})
        for name, amount in (sums.get(path, {}) | own.guaranteed.stored).items():
            above[name] = above.get(name, 0) + amount
    total = Resource(tuple(sorted(sums[""].items())))
    over = [name for name, amount in total.items_stored if amount > capacity.stored.get(name, amount)]
    if not over:
        return []
    sizes = f"{spoken(total, over)}, but the cluster has {spoken(capacity, over)}"
    return [f"the guarantees add up to {sizes}, so not all of them can be met at once"]


def about_priorities(partition: PartitionConfig) -> list[str]:
    """Under YuniKorn's rules work is never preempted for an ask of lower priority, unless a fence hides its own."""
    if partition.settings.own_rules or not partition.settings.preemption:
        return []
    # From the leaves up: the guarantees that may preempt outside each queue, and the leaves whose priority shows there.
    owners: dict[str, list[str]] = {path: [] for path in partition.queues}
    borrowers: dict[str, list[str]] = {path: [] for path in partition.queues}
    parents = {path.rpartition(".")[0] for path in partition.queues}
    found: dict[str, str] = {}
    for path, own in reversed(partition.queues.items()):
        owners[path] += [path] if own.guaranteed else []
        borrowers[path] += [] if path in parents else [path]  # A parent without children gets dynamic ones.
        if not (parent := path.rpartition(".")[0]):
            break
        mine = [] if own.properties.preemption_policy == "fence" else owners[path]
        shielded = own.properties.priority_fence or own.properties.preemption_policy == "disabled"
        theirs = [] if shielded or _never_borrows(own) else borrowers[path]
        for leaves, guaranteed in ((theirs, owners[parent]), (borrowers[parent], mine)):
            found |= dict.fromkeys(leaves[:4], guaranteed[0]) if guaranteed else {}
        owners[parent] += mine
        borrowers[parent] += theirs
    if not found:
        return []
    borrower = min(found)
    return [
        f"an ask in {borrower} can keep what it borrows from the guarantee of {found[borrower]}, just by setting a "
        f"higher priority{_and_others(found)}. Set `scheduling.rules: evenhand` on root, or `priority.policy: fence` "
        "on each queue that borrows"
    ]


def _and_others(found: Collection[str]) -> str:
    others = sorted(found)[1:]
    shown = others[:3] + (["others"] if others[3:] else [])
    return f", and so can one in {listed(shown)}" if others else ""


def _never_borrows(own: QueueSettings) -> bool:
    return bool(own.guaranteed) and all(own.max.get(name) == amount for name, amount in own.guaranteed.items())
