"""What is beneath each queue, and the cluster's capacity. Changes are gathered, and become rows once a batch."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import Final, TypeAlias

from evenhand.history import rows
from evenhand.history.book import Book
from evenhand.model.quantities import NOTHING, Resource

Amounts: TypeAlias = tuple[tuple[str, int], ...]

# The places of a usage row's sums and counts.
_ALLOCATED, _PENDING, _PREEMPTING, _PLACEHOLDER = range(4)
_SUMS: Final = ("allocated", "pending", "preempting", "placeholder")
_UNUSED: Final = rows.QueueUsage(
    "", 0, 0, None, path="", allocations=0, waiting_asks=0, applications=0, **dict.fromkeys(_SUMS, NOTHING)
)


class _Change:
    def __init__(self) -> None:
        self.sums: list[defaultdict[str, int]] = [defaultdict(int) for _ in _SUMS]
        self.counts = [0] * len(_SUMS)
        self.applications = 0


class Totals:
    def __init__(self, book: Book, usage: Iterable[rows.QueueUsage], capacity: rows.Capacity | None) -> None:
        self._book = book
        self._usage = {row.path: row for row in usage}
        self._capacity = capacity
        self._asks: defaultdict[tuple[str, int, Amounts], int] = defaultdict(int)
        self._applications: defaultdict[str, int] = defaultdict(int)
        self._nodes: defaultdict[Amounts, int] = defaultdict(int)

    def count_ask(self, ask: rows.Ask, sign: int) -> None:
        """Call it with -1 before changing an ask, and with 1 after."""
        queue, amounts = ask.queue, ask.resource.items_stored
        if ask.allocated_ns is None:
            self._asks[queue, _PENDING, amounts] += sign
            return
        self._asks[queue, _ALLOCATED, amounts] += sign
        if ask.placeholder:
            self._asks[queue, _PLACEHOLDER, amounts] += sign
        if ask.termination_type == "PREEMPTED_BY_SCHEDULER":
            self._asks[queue, _PREEMPTING, amounts] += sign

    def count_applications(self, queue: str, count: int) -> None:
        """A count of 0 has a queue that was added or removed looked at."""
        self._applications[queue] += count

    def count_node(self, node: rows.Node, sign: int) -> None:
        self._nodes[node.capacity.items_stored] += sign

    def settle(self, queues: Container[str]) -> None:
        """Ends the batch. `queues` are those that exist now."""
        for path, change in self._changes().items():
            if path in queues:
                self._settle_queue(path, change)
            else:
                self._book.close(self._usage.pop(path, None))
        if self._nodes:
            self._settle_capacity()
        self._asks.clear()
        self._applications.clear()
        self._nodes.clear()

    def _changes(self) -> dict[str, _Change]:
        changes: defaultdict[str, _Change] = defaultdict(_Change)
        for queue, count in self._applications.items():
            for path in lineage(queue):
                changes[path].applications += count
        for (queue, place, amounts), count in self._asks.items():
            for path in lineage(queue) if count else ():
                change = changes[path]
                change.counts[place] += count
                _add(change.sums[place], amounts, count)
        return changes

    def _settle_queue(self, path: str, change: _Change) -> None:
        current = self._usage.get(path)
        old = current or _UNUSED
        before = (*(getattr(old, name) for name in _SUMS), old.allocations, old.waiting_asks, old.applications)
        after = (
            _plus(old.allocated, change.sums[_ALLOCATED]),
            _plus(old.pending, change.sums[_PENDING]),
            _plus(old.preempting, change.sums[_PREEMPTING]),
            _plus(old.placeholder, change.sums[_PLACEHOLDER]),
            old.allocations + change.counts[_ALLOCATED],
            old.waiting_asks + change.counts[_PENDING],
            old.applications + change.applications,
        )
        if current is None or after != before:
            self._book.close(current)
            values = (*self._book.span(), path, *after)
            self._usage[path] = self._book.add(rows.QueueUsage(*values))

    def _settle_capacity(self) -> None:
        change: defaultdict[str, int] = defaultdict(int)
        for amounts, count in self._nodes.items():
            _add(change, amounts, count)
        before = (self._capacity.capacity, self._capacity.nodes) if self._capacity else (NOTHING, 0)
        after = (_plus(before[0], change), before[1] + sum(self._nodes.values()))
        if after != before:
            self._book.close(self._capacity)
            self._capacity = self._book.add(rows.Capacity(*self._book.span(), *after))


def lineage(path: str) -> Iterator[str]:
    """The queue, then its ancestors."""
    while path:
        yield path
        path = path.rpartition(".")[0]


def _add(total: defaultdict[str, int], amounts: Amounts, times: int) -> None:
    for name, amount in amounts:
        total[name] += amount * times


def _plus(resource: Resource, change: defaultdict[str, int]) -> Resource:
    if not change:
        return resource
    total = change.copy()
    _add(total, resource.items_stored, 1)
    return Resource(tuple(sorted(item for item in total.items() if item[1])))
