"""What claims keep under caps, and the reservations that may have lost their use.

Under a limit and against a guarantee a claim counts in full. `rules.claims` says what it holds elsewhere.
"""

from evenhand.engine.index.matching import SizeSet
from evenhand.engine.index.yunikorn.caps import Cap, Caps, Held
from evenhand.engine.rules.claims import held_beneath
from evenhand.engine.state.entities import Ask
from evenhand.engine.state.packing import Lanes


class Holds:
    """Its owner removes a reserved ask before it changes, and adds it again afterwards."""

    def __init__(self, lanes: Lanes, caps: Caps) -> None:
        self.claims: dict[Ask, None] = {}
        self.suspects: dict[Ask, None] = {}  # Their reservations are to be looked at before the next decision.
        self.stale_under: dict[Cap, SizeSet[Ask]] = {}  # A stale reservation lasts only while its ask has headroom.
        self.stale_at_gate: dict[Ask, None] = {}  # And only while no count of applications holds it.
        self.stale: dict[Ask, tuple[Cap, ...]] = {}
        self._lanes, self._caps = lanes, caps

    def add_claim(self, ask: Ask) -> None:
        self.claims[ask] = self.suspects[ask] = None
        size, lanes = ask.size.packed, self._lanes
        for cap in self._caps.of_app[ask.app]:
            held = Held(size, size, size)
            if cap.code == "QUEUE_MAX":
                held = Held(held_beneath(lanes, ask, cap.queue), held_beneath(lanes, ask, cap.queue, soon=True), size)
            cap.claims[ask] = held
            cap.count(held, 1)
            self._caps.changed[cap] = None
        self._count_claimed(ask, size)

    def _count_claimed(self, ask: Ask, change: int) -> None:
        for queue in ask.app.queue.lineage:
            self._caps.claimed[queue] = self._caps.claimed.get(queue, 0) + change

    def add_stale(self, ask: Ask, gated: bool) -> None:
        caps = self._caps.of_app[ask.app]
        self.stale[ask] = caps = caps if ask.spec.required_node else (*caps, self._caps.cluster)
        for cap in caps:
            if cap not in self.stale_under:
                self.stale_under[cap] = SizeSet(self._lanes)
            self.stale_under[cap].add(ask, cap.part_of(ask.size))
        self.suspects[ask] = None
        if gated:
            self.stale_at_gate[ask] = None

    def remove_claim(self, ask: Ask) -> None:
        del self.claims[ask]
        for cap in self._caps.of_app[ask.app]:
            cap.count(cap.claims.pop(ask), -1)
            self._caps.changed[cap] = None
        self._count_claimed(ask, -ask.size.packed)

    def remove_stale(self, ask: Ask) -> None:
        self.stale_at_gate.pop(ask, None)
        for cap in self.stale.pop(ask):
            self.stale_under[cap].remove(ask)
            if not self.stale_under[cap].slots.of:
                del self.stale_under[cap]

    def review(self, cap: Cap) -> None:
        """Follows a change of the cap's room."""
        if cap.claims and self._lanes.negative_types(cap.room_after_claims()) & cap.types:
            self.suspects.update(dict.fromkeys(cap.claims))
        if stale := self.stale_under.get(cap):
            self.suspects.update(dict.fromkeys(stale.slots.among(stale.beyond(cap.room))))
