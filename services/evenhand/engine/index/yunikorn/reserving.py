"""What the asks wait for that could not reserve a node."""

from collections.abc import Collection, Hashable

from evenhand.engine.index.matching import toggle
from evenhand.engine.index.yunikorn.caps import Cap
from evenhand.engine.index.yunikorn.classes import AskClass, ClassCandidate
from evenhand.engine.index.yunikorn.parking import Obstacle, Source
from evenhand.engine.state.entities import Node
from evenhand.engine.state.packing import Lanes


class ReservationSource(Source):
    """To reserve, an ask needs a listed node that suits it, room in the cluster as a whole, and room under its caps.

    They make one source because they take turns to be lacking, and candidates would wander from one to the other.
    Most that lack a cap lack nothing else, so only a candidate that waits here already stays for a cap.
    """

    __slots__ = ("_by_selector", "_capped", "_doubts", "_lanes", "_listed", "_relieved", "_suited")

    def __init__(self, lanes: Lanes, widely_open: dict[Source, None], listed: Collection[Node]) -> None:
        super().__init__(lanes, widely_open)
        self._lanes, self._listed = lanes, listed
        self._suited = 0  # The obstacles that some listed node may suit.
        self._by_selector: dict[Hashable, int] = {}
        self._capped = 0  # The obstacles whose cap lacks room for them.
        self._relieved: tuple[int, int] | None = None  # The room and the obstacles that `open` was worked out from.
        self._doubts = 0

    def holds(self, candidate: ClassCandidate) -> Obstacle | None:
        obstacle = candidate.obstacle
        return obstacle if obstacle and obstacle.source is self else None

    def lack(self, candidate: ClassCandidate, of_nodes: bool) -> Obstacle:
        obstacle = self.holds(candidate) or self._obstacle(candidate.ask_class, None)
        if not of_nodes:
            self._suited |= 1 << obstacle.slot
        elif self._suited >> obstacle.slot & 1:
            self._suited ^= 1 << obstacle.slot
            self.doubt(4)  # A try costs about as much as a look at four nodes.
        return obstacle

    def lack_under(self, candidate: ClassCandidate, cap: Cap) -> Obstacle:
        obstacle = self._obstacle(candidate.ask_class, cap)
        self._relieved, bit = None, 1 << obstacle.slot
        cap.reserving |= bit
        self._capped |= bit
        self._suited |= bit
        return obstacle

    def lack_any_node(self, candidate: ClassCandidate) -> Obstacle:
        """No listed node matches its selector, so neither does any for the others that have the same."""
        obstacle = self.lack(candidate, of_nodes=True)
        others = ~self._by_selector[obstacle.key[2]]
        self._suited &= others
        self.narrow(others)
        return obstacle

    def _obstacle(self, ask_class: AskClass, cap: Cap | None) -> Obstacle:
        spec = ask_class.sample.spec
        selector = tuple(spec.node_selector.items())
        obstacle = self.obstacle((ask_class.shape, cap, selector), ask_class.size.packed, spec)
        if selector and not obstacle.candidates:
            toggle(self._by_selector, [selector], obstacle.slot)
        return obstacle

    def forget(self, obstacle: Obstacle) -> None:
        self._suited &= ~(1 << obstacle.slot)
        self._relieved = None
        _, cap, selector = obstacle.key
        if selector:
            toggle(self._by_selector, [selector], obstacle.slot)
        if cap:
            cap.reserving ^= 1 << obstacle.slot
            self._capped &= ~(1 << obstacle.slot)
        super().forget(obstacle)

    def offer(self, node: Node) -> None:
        if self.obstacles and node.closes_at is None:
            self._suited |= self.sizes.fitting(node, node.capacity.packed)
            self._relieved = None

    def doubt(self, weight: int) -> None:
        """Looks at all listed nodes again once the signs of too much being open have cost as much as that does."""
        self._doubts += weight
        if self._suited and self._doubts >= len(self._listed):
            suited = self._doubts = 0
            for node in self._listed:
                suited |= self.sizes.fitting(node, node.capacity.packed)
            self._suited &= suited
            self.narrow(suited)

    def review(self, cap: Cap) -> None:
        """Follows a change of the cap's room. `relieve` must come next."""
        beyond = self.sizes.beyond(cap.room_in_all_lanes(self._lanes))
        self._capped = self._capped & ~cap.reserving | beyond & cap.reserving

    def relieve(self, cluster_room: int) -> None:
        if self._suited and (basis := (cluster_room, self._suited & ~self._capped)) != self._relieved:
            self._relieved = basis
            self.open_only(basis[1] and basis[1] & self.sizes.within(cluster_room))
