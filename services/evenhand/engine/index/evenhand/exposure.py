"""Finds the *exposed* work, which an optional rule of preemption might take, without a look at the rest."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from evenhand.engine.index.evenhand.bitsets import SizeIndex, Slots
from evenhand.engine.index.evenhand.hosts import Hosts
from evenhand.engine.state.entities import Ask, Queue
from evenhand.engine.state.errors import check_same
from evenhand.engine.state.fold import State

_Key: TypeAlias = tuple[Queue, int, bool]  # The leaf, the packed size, and whether a requeue is left.


def _key_of(allocation: Ask) -> _Key:
    return allocation.app.queue, allocation.size.packed, allocation.spec.attempt <= allocation.spec.requeue


class Exposure:
    """Allocations with one key form a group, and every set of groups here is an integer.

    A gang is filed member by member, so it may be found although its total is too large.
    """

    def __init__(self, state: State, hosts: Hosts) -> None:
        self._state, self._hosts = state, hosts
        self._groups = Slots[dict[Ask, None]]()
        self._slot_of: dict[_Key, int] = {}
        self._by_leaf: dict[Queue, int] = {}
        self._requeued = 0
        self._sizes = SizeIndex()
        for ask in state.asks.values():
            if ask.node:
                self.count(ask, 1)

    def count(self, allocation: Ask, sign: int) -> None:
        """An allocation is counted out before it changes, and in again after."""
        if allocation.ending:
            return
        key = _key_of(allocation)
        if (slot := self._slot_of.get(key)) is None:
            slot = self._slot_of[key] = self._groups.next()
            self._groups.members[slot] = {}
            self._flip(key, 1 << slot)
        group = self._groups.members[slot]
        if sign > 0:
            group[allocation] = None
            return
        del group[allocation]
        if not group:
            self._groups.free(self._slot_of.pop(key))
            self._flip(key, 1 << slot)

    def _flip(self, key: _Key, bit: int) -> None:
        leaf, size, requeued = key
        if groups := self._by_leaf.pop(leaf, 0) ^ bit:
            self._by_leaf[leaf] = groups
        self._requeued ^= bit if requeued else 0
        self._sizes.change(bit, size)

    def allocations(self, groups: int) -> Iterator[Ask]:
        for group in self._groups.of(groups):
            yield from group

    def beneath(self, leaf: Queue) -> int:
        return self._by_leaf.get(leaf, 0)

    def within_any(self, amounts: Iterable[tuple[int, int]]) -> int:
        """The groups that hold no more than the amount in at least one of these lanes. It may be negative."""
        found = 0
        for shift, amount in amounts:
            found |= ~self._sizes.lane(shift).above(amount)
        return found

    def movable(self) -> int:
        """The groups that would wait again, and that fit the room on some host."""
        stuck = self._requeued
        for room in self._hosts.largest_rooms() if stuck else ():
            stuck &= self._sizes.too_large(room)
        return self._requeued ^ stuck

    def check(self) -> None:
        staying = {ask: _key_of(ask) for ask in self._state.asks.values() if ask.node and not ask.ending}
        filed = {ask: key for key, slot in self._slot_of.items() for ask in self._groups.members[slot]}
        check_same("exposed work", "its groups", filed, staying)
