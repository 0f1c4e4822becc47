"""Which part of the usage was within a guarantee, as time goes by.

A leaf's usage of a type draws on the nearest guarantee on its path that names the type: a *pool*. A pool's size is
its guarantee less the pools beneath it, so nothing is promised twice. While more is drawn than the pool holds, all
who draw share it in proportion, so no allocation is arbitrarily "the borrowed one".

Each pool keeps the integral over time of the fraction that it covers. An allocation's covered time is then the
difference of two readings, whatever happened between them.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from evenhand.history import rows
from evenhand.history.totals import lineage
from evenhand.model.quantities import NOTHING, Resource


class Pool:
    __slots__ = ("covered", "drawn", "size", "time")

    def __init__(self) -> None:
        self.size = self.drawn = self.time = 0
        self.covered = 0.0

    def draw(self, moment: int, amount: int) -> float:
        """Takes `amount` from now on, or gives it back if negative. Returns the covered nanoseconds so far."""
        if self.drawn:
            self.covered += (moment - self.time) * min(self.size / self.drawn, 1)
        self.time = moment
        self.drawn += amount
        return self.covered


class Pools:
    def __init__(self) -> None:
        self._guarantees: dict[str, Resource] = {}
        self._children: dict[str, set[str]] = defaultdict(set)
        self._pools: dict[tuple[str, str], Pool] = defaultdict(Pool)
        self._nearest: dict[tuple[str, str], Pool | None] = {}

    def guarantee(self, path: str) -> Resource:
        return self._guarantees.get(path, NOTHING)

    def of(self, leaf: str, name: str) -> Pool | None:
        if (leaf, name) not in self._nearest:
            promising = (path for path in lineage(leaf) if name in self.guarantee(path).stored)
            self._nearest[leaf, name] = next((self._pools[path, name] for path in promising), None)
        return self._nearest[leaf, name]

    def promise(self, moment: int, path: str, guaranteed: Resource) -> None:
        """Whatever runs beneath the queue must have given back what it drew, and draw again afterwards."""
        self._guarantees[path] = guaranteed
        self._nearest.clear()
        for each in lineage(path):
            self._children[each.rpartition(".")[0]].add(each)
            self._resize(moment, each)

    def promise_all(self, guarantees: Mapping[str, Resource]) -> None:
        """For new pools. It sizes each once, where a `promise` for each queue would size a parent for each child."""
        self._guarantees = dict(guarantees)
        for each in {each for path in guarantees for each in lineage(path)}:
            self._children[each.rpartition(".")[0]].add(each)
        for path in guarantees:
            self._resize(0, path)

    def _resize(self, moment: int, path: str) -> None:
        for name, amount in self.guarantee(path).items_stored:
            pool = self._pools[path, name]
            pool.draw(moment, 0)
            pool.size = max(amount - self._promised_beneath(path, name), 0)

    def _promised_beneath(self, path: str, name: str) -> int:
        promised = ((child, self.guarantee(child).stored.get(name)) for child in self._children[path])
        return sum(self._promised_beneath(child, name) if own is None else own for child, own in promised)


def borrowed(queues: Mapping[str, rows.Queue], usage: Mapping[str, rows.QueueUsage]) -> dict[str, Counter[str]]:
    """What no pool covers of the real allocations beneath each queue, at one moment, in whole stored units."""
    pools, children = Pools(), defaultdict(list)
    for path, queue in queues.items():
        children[queue.parent].append(path)
    pools.promise_all({path: queue.guaranteed for path, queue in queues.items() if queue.guaranteed})
    drawers: dict[tuple[Pool | None, str], list[tuple[str, int]]] = defaultdict(list)
    for path in queues:
        # A leaf that was made a parent may still hold work of its own.
        for name, amount in _own(usage, path, children[path], "allocated").items():
            if pool := pools.of(path, name):
                pool.draw(0, amount)
            drawers[pool, name].append((path, amount - _own(usage, path, children[path], "placeholder")[name]))
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for (pool, name), amounts in drawers.items():
        excess, drawn = (max(pool.drawn - pool.size, 0), pool.drawn) if pool else (1, 1)
        so_far = given = 0
        for path, amount in amounts:  # Rounding the running sum keeps the pool's total right.
            so_far += amount
            share = (2 * so_far * excess + drawn) // (2 * drawn) - given
            given += share
            for each in lineage(path):
                found[each][name] += share
    return found


def _own(usage: Mapping[str, rows.QueueUsage], path: str, children: list[str], part: str) -> Counter[str]:
    own = Counter[str](getattr(usage[path], part).stored)
    for child in children:
        own.subtract(getattr(usage[child], part).stored)
    return +own
