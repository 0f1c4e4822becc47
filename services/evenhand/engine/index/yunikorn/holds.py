"""What claims keep from other asks, and the reservations that may have lost their use.

So that nobody else gets what its victims free, a claim holds its size less the victims that are still there: on its
node, and under each maximum on its path. Under a limit and against a guarantee it counts in full.
"""

from evenhand.engine.index.yunikorn.caps import Cap
from evenhand.engine.rules.claims import held_beneath
from evenhand.engine.state.entities import Ask, Queue
from evenhand.engine.state.packing import Lanes, Size


class Holds:
    def __init__(self, lanes: Lanes, cluster: Cap, changed: dict[Cap, None]) -> None:
        self.claims: dict[Ask, None] = {}
        self.suspects: dict[Ask, None] = {}  # whose reservation is to be looked at before the next decision
        self.stale_at_entrance: dict[Ask, None] = {}
        self._stale: dict[Ask, tuple[Size, tuple[Cap, ...]]] = {}
        self._lanes, self._cluster, self._changed = lanes, cluster, changed

    def _beneath(self, claim: Ask, queue: Queue) -> tuple[int, int, int]:
        now, soon = held_beneath(self._lanes, claim, queue), held_beneath(self._lanes, claim, queue, soon=True)
        return now, soon, claim.size.packed

    def add_claim(self, ask: Ask) -> None:
        self.claims[ask] = None
        size = ask.size.packed
        for cap in ask.app.caps:
            cap.claims[ask] = part = self._beneath(ask, cap.queue) if cap.code == "QUEUE_MAX" else (size, size, size)
            self._count(cap, part, 1)
        for queue in ask.app.queue.lineage:
            if queue.promise:
                queue.promise.claimed += size

    def _count(self, cap: Cap, part: tuple[int, int, int], sign: int) -> None:
        cap.room -= sign * part[0]
        cap.held += sign * part[0]
        cap.held_soon += sign * part[1]
        cap.claimed += sign * part[2]
        self._changed[cap] = None

    def add_stale(self, ask: Ask, gated: bool) -> None:
        caps = ask.app.caps if ask.spec.required_node else (*ask.app.caps, self._cluster)
        self._stale[ask] = ask.size, caps
        for cap in caps:
            cap.stale.setdefault(ask.size, {})[ask] = None
        if gated:
            self.stale_at_entrance[ask] = None

    def remove(self, ask: Ask) -> None:
        """Before the ask's size changes."""
        if ask in self.claims:
            del self.claims[ask]
            for cap in ask.app.caps:
                self._count(cap, cap.claims.pop(ask), -1)
            for queue in ask.app.queue.lineage:
                if queue.promise:
                    queue.promise.claimed -= ask.size.packed
        elif ask in self._stale:
            size, caps = self._stale.pop(ask)
            self.stale_at_entrance.pop(ask, None)
            for cap in caps:
                del cap.stale[size][ask]
                if not cap.stale[size]:
                    del cap.stale[size]

    def review(self, cap: Cap) -> None:
        """After its room changed."""
        if cap.claims and self._lanes.negative_types(cap.room_after_claims()) & cap.types:
            self.suspects.update(dict.fromkeys(cap.claims))
        room, bound = cap.room, cap.types
        for size in [size for size in cap.stale if ~(room + size.test) & size.types & bound]:
            self.suspects.update(cap.stale[size])
