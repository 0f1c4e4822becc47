"""Classes in an order, of which any set can be searched without a look at each class."""

from bisect import bisect_left, bisect_right, insort
from itertools import accumulate, islice
from operator import or_
from typing import Final

from evenhand.engine.index.evenhand.jobs import JobClass, Key

_SHORT: Final = 32  # So many entries are looked at one by one.
_BLOCKS: Final = 64


class Ranking:
    """Each entry is a sort key whose last item is the class.

    A long one is cut into blocks when it is searched, and then keeps the set of the classes up to each cut. The cuts
    are dropped after as many changes as they cost to make, so they stay even, and cost nothing if nobody searches.
    """

    __slots__ = ("_before", "_changes_left", "_cuts", "entries")

    def __init__(self) -> None:
        self.entries: list[Key] = []
        self._cuts: list[Key] = []  # The first key of each block but the first.
        self._before: list[int] = []  # For each cut.
        self._changes_left = 0

    def add(self, entry: Key) -> None:
        insort(self.entries, entry)
        if self._cuts:
            self._flip(entry)

    def remove(self, entry: Key) -> None:
        entries = self.entries
        del entries[0 if entries[0] is entry else bisect_left(entries, entry)]
        if self._cuts:
            self._flip(entry)

    def replace(self, old: Key, new: Key) -> None:
        entries = self.entries
        if entries[0] is old and not self._cuts and (len(entries) == 1 or new < entries[1]):
            entries[0] = new  # The first mostly stays first.
        else:
            self.remove(old)
            self.add(new)

    def first(self, among: int) -> JobClass:
        """The first of some of its classes."""
        entries, start = self.entries, 0
        job_class: JobClass = entries[0][-1]
        if job_class.bit & among:
            return job_class
        if len(entries) > _SHORT and (block := bisect_left(self._sets(), True, key=lambda own: own & among != 0)):
            start = bisect_left(entries, self._cuts[block - 1])
        for at in range(start, len(entries)):
            found: JobClass = entries[at][-1]
            if found.bit & among:
                return found
        raise LookupError("none of the classes is in the ranking")

    def before(self, key: Key) -> int:
        """The classes whose entries are less than the key."""
        entries, start, found = self.entries, 0, 0
        end = bisect_left(entries, key)
        if end > _SHORT and self._sets() and (block := bisect_right(self._cuts, key)):
            start, found = bisect_left(entries, self._cuts[block - 1]), self._before[block - 1]
        for entry in entries[start:end]:
            found |= entry[-1].bit
        return found

    def _sets(self) -> list[int]:
        if not self._cuts:
            entries, size = self.entries, max(len(self.entries) // _BLOCKS, _SHORT // 2)
            self._cuts = [entry[:-1] for entry in entries[size::size]]
            sets = accumulate([entry[-1].bit for entry in entries], or_, initial=0)
            self._before = list(islice(sets, size, len(entries), size))
            self._changes_left = len(entries) // 16
        return self._before

    def _flip(self, entry: Key) -> None:
        self._changes_left -= 1
        if self._changes_left < 0:
            self._cuts, self._before = [], []
        else:
            block, bit = bisect_right(self._cuts, entry), entry[-1].bit
            self._before[block:] = [own ^ bit for own in self._before[block:]]
