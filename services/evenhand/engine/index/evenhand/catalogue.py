"""Finds waiting classes by their pools, sizes and time limits, without a look at each."""

from typing import Final

from evenhand.engine.index.evenhand.bitsets import NumberIndex, SizeIndex, slots_in
from evenhand.engine.index.evenhand.jobs import JobClass
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import LANE

_NARROW: Final = 8  # A pool of at most so many hosts is filed under each of them.
_NO_LIMIT: Final = 1 << 62


class Catalogue:
    """Most jobs start at once, so a class is filed only when a question comes while it waits."""

    def __init__(self, state: State) -> None:
        self.version = 0  # It grows whenever the answers of `suited_by` change.
        self._state = state
        self._unfiled: dict[JobClass, None] = {}
        self._unmeasured: dict[JobClass, None] = {}
        self._members, self._totals, self._limits = SizeIndex(), SizeIndex(), NumberIndex()
        self._broad: dict[int, int] = {}  # By pool, the classes that have it.
        self._narrow: dict[int, int] = {}  # By the slot of a host, the classes in whose narrow pool it is.
        self._narrow_hosts = self._narrow_classes = 0
        self._narrow_pools: dict[int, int] = {}  # By the slot of each of those classes.

    def add(self, job_class: JobClass) -> None:
        self._unfiled[job_class] = self._unmeasured[job_class] = None
        self.version += 1

    def remove(self, job_class: JobClass) -> None:
        if job_class in self._unfiled:
            del self._unfiled[job_class]
        else:
            self._flip_pool(job_class)
            self._flip_members(job_class)
        if job_class in self._unmeasured:
            del self._unmeasured[job_class]
        else:
            self._totals.change(job_class.bit, job_class.total.packed)

    def move(self, job_class: JobClass, pool: int) -> None:
        filed = job_class not in self._unfiled
        if filed:
            self._flip_pool(job_class)
        job_class.pool = pool
        if filed:
            self._flip_pool(job_class)
        self.version += 1

    def _file(self) -> None:
        for job_class in self._unfiled:
            self._flip_pool(job_class)
            self._flip_members(job_class)
        self._unfiled.clear()

    def _flip_pool(self, job_class: JobClass) -> None:
        """Files the class under its pool, or takes it out again."""
        pool, bit = job_class.pool, job_class.bit
        if pool.bit_count() > _NARROW:
            if classes := self._broad.pop(pool, 0) ^ bit:
                self._broad[pool] = classes
            return
        if pool:
            self._narrow_classes ^= bit
            self._narrow_pools[job_class.slot] = pool
        for slot in slots_in(pool):
            if classes := self._narrow.pop(slot, 0) ^ bit:
                self._narrow[slot] = classes
                self._narrow_hosts |= 1 << slot
            else:
                self._narrow_hosts &= ~(1 << slot)

    def _flip_members(self, job_class: JobClass) -> None:
        """A class is filed by the least that any one member needs of each type."""
        first, *others = [demand.size for demand, _ in job_class.shape.parts]
        least = first.packed
        if others:
            least = sum(min(size.packed >> at & LANE for size in (first, *others)) << at for at, _ in first.parts)
        self._members.change(job_class.bit, least)
        self._limits.flip(job_class.bit, job_class.limit or _NO_LIMIT)

    def suited_by(self, hosts: int) -> int:
        """The classes that have one of these hosts in their pool."""
        if self._unfiled:
            self._file()
        found = 0
        for pool, classes in self._broad.items():
            if pool & hosts:
                found |= classes
        if not (narrow := hosts & self._narrow_hosts):
            return found
        if (others := self._narrow_hosts ^ narrow).bit_count() < narrow.bit_count():
            doubtful = self._narrow_on(others)  # Only these can have a pool that is all elsewhere.
            if doubtful.bit_count() < narrow.bit_count():
                elsewhere = sum([1 << slot for slot in slots_in(doubtful) if not self._narrow_pools[slot] & hosts])
                return found | self._narrow_classes ^ elsewhere
        return found | self._narrow_on(narrow)

    def _narrow_on(self, hosts: int) -> int:
        found = 0
        for slot in slots_in(hosts):
            found |= self._narrow[slot]
        return found

    def too_large(self, usable: int) -> int:
        """The classes of which no member fits this much room on one host. `suited_by` must have come before."""
        return self._members.too_large(usable)

    def least_need(self, among: int) -> tuple[tuple[int, int], ...]:
        """By lane, what every member of some classes needs at least."""
        if self._unfiled:
            self._file()
        return self._members.least(among)

    def at_least_as_large(self, job_class: JobClass) -> int:
        """For a class of single asks, those with its pool and its types that need no less of any."""
        if self._unfiled:
            self._file()
        size = job_class.total
        same_types = ~self._members.too_large(sum(LANE >> 1 << shift for shift, _ in size.parts))
        return self._members.at_least(size.parts, self._broad.get(job_class.pool, 0) & same_types)

    def outlasting(self, time: int) -> int:
        """The classes that might still run at that time, if they started now. `suited_by` must have come before."""
        return self._limits.above(max(time - self._state.now, 0))

    def beyond(self, room: int, types: int, among: int) -> int:
        """Those of some classes whose total does not fit the room, in one of these types."""
        for job_class in self._unmeasured:
            self._totals.change(job_class.bit, job_class.total.packed)
        self._unmeasured.clear()
        return among & self._totals.too_large(self._state.lanes.positive(room), types)
