"""The bounds on usage: queue maxima, and the limits on users and groups."""

from evenhand.engine.rules.headroom import Ceiling, ceilings
from evenhand.engine.state.entities import App, Queue
from evenhand.engine.state.packing import Lanes, Size


class Quota:
    """A maximum or a limit. Its amounts mean something only in the lanes of `bound.types`."""

    __slots__ = (
        "blocking",
        "bound",
        "capping",
        "claimed",
        "classes",
        "code",
        "key",
        "leaving",
        "queue",
        "room",
        "told",
        "used",
        "users",
    )

    def __init__(self, ceiling: Ceiling) -> None:
        self.key, self.queue, self.code, self.bound = ceiling[:3], ceiling.queue, ceiling.code, ceiling.most
        self.used = self.leaving = self.claimed = self.users = 0
        self.room = self.bound.packed  # What a job without a claim may take.
        self.classes = 0  # The waiting classes that it binds.
        self.blocking = 0  # Those of them that are set aside until it has room for them.
        self.capping = 0  # Those of them for which no guarantee could free it.
        self.told = 0  # Those of them for which it is the journalled reason.

    @property
    def soon(self) -> int:
        """The room once the leaving allocations are gone and the claims have started."""
        return self.bound.packed - self.used + self.leaving - self.claimed

    def short(self, size: Size, room: int) -> int:
        """The types in which the size does not fit this much room."""
        return ~(room + size.test) & size.types & self.bound.types


class Quotas:
    def __init__(self, lanes: Lanes) -> None:
        self.eased: dict[Quota, None] = {}  # Those that may have more room, now or soon, than at the last settling.
        self.claimed: dict[Queue, int] = {}  # The total of the claims beneath each queue that has any.
        self.by_key: dict[object, Quota] = {}
        self._lanes = lanes
        self._of: dict[App, tuple[Quota, ...]] = {}

    def of(self, app: App) -> tuple[Quota, ...]:
        """Its limits, then the maxima from the leaf up. Its group must have been chosen, as it is at its first ask."""
        found = self._of.get(app)
        if found is None:
            found = self._of[app] = tuple([self._acquire(ceiling) for ceiling in ceilings(self._lanes, app)])
        return found

    def _acquire(self, ceiling: Ceiling) -> Quota:
        quota = self.by_key.get(ceiling[:3]) or self.by_key.setdefault(ceiling[:3], Quota(ceiling))
        quota.users += 1
        return quota

    def forget(self, app: App) -> None:
        for quota in self._of.pop(app, ()):
            quota.users -= 1
            if not quota.users:
                del self.by_key[quota.key]

    def rebound(self, queue: Queue) -> Quota | None:
        """The queue's maximum has new amounts, in the same types."""
        if quota := self.by_key.get(("QUEUE_MAX", queue, None)):
            quota.room += queue.max.packed - quota.bound.packed
            quota.bound, self.eased[quota] = queue.max, None
        return quota

    def use(self, app: App, change: int) -> None:
        """Adds to the usage of each quota that binds the application."""
        for quota in self._of[app] if app in self._of else self.of(app):
            quota.used += change
            quota.room -= change
            if change < 0:
                self.eased[quota] = None

    def count(self, app: App, leaving: int = 0, claimed: int = 0) -> None:
        """Adds to their other totals."""
        for quota in self.of(app):
            quota.leaving += leaving
            quota.claimed += claimed
            quota.room = quota.bound.packed - quota.used
            if quota.claimed:  # Under a limit a claim counts in full, since its victims are other people's.
                quota.room -= self._lanes.positive(quota.claimed - quota.leaving * (quota.code == "QUEUE_MAX"))
            if claimed < 0 or leaving:
                self.eased[quota] = None
        if claimed:
            for queue in app.queue.lineage:
                if total := self.claimed.pop(queue, 0) + claimed:
                    self.claimed[queue] = total
