"""The nodes that are open and unreserved, in node order, and the search among them for each shape of ask."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from fractions import Fraction
from heapq import heapify, heappop, heappush
from math import lcm
from typing import Final, TypeAlias

from evenhand.engine.index.selectors import Selector
from evenhand.engine.index.shapes import ShapeSet
from evenhand.engine.index.yunikorn.order import Order
from evenhand.engine.index.yunikorn.turns import Obstacle
from evenhand.engine.state.entities import Node
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import LANE, Size

Listing: TypeAlias = tuple[float, str, int, Node]  # load (negated for bin packing), ID, room

_BLOCK_MAX: Final = 96
_CANDIDATES_MAX: Final = 32
_CACHED_MAX: Final = 4096


class _Block:
    """A stretch of the order. A search skips it if it failed here before and no node has come since."""

    __slots__ = ("listings", "misses")

    def __init__(self, listings: list[Listing]) -> None:
        self.listings = listings
        self.misses: set[object] = set()


class Shape(Obstacle):
    """A size and a selector: all that decides which nodes will do. As an obstacle: no listed node has the room."""

    __slots__ = (
        "candidates", "key", "nodes", "scores", "scores_upto", "selected", "size", "unreservable", "users", "witness",
    )  # fmt: skip

    def __init__(self, nodes: NodeOrder, key: object, size: Size, selector: Selector | None) -> None:
        self.bays = self.users = 0
        self.nodes, self.key, self.size = nodes, key, size
        self.selected = selector.nodes if selector else None
        self.candidates: dict[Node, None] | None = None  # if known: no other node can have the room
        self.scores: list[tuple[float, Listing]] = []  # a heap of nodes to reserve
        self.scores_upto = -1
        self.unreservable = _Unreservable(self)
        self.witness: Node | None = None  # one that suits it, reserved or not

    def passable(self) -> bool:
        return self.nodes.first_fit(self) is not None

    def suited_by(self, node: Node) -> bool:
        size = self.size
        return (
            (node.capacity.packed + size.test) & size.types == size.types
            and (self.selected is None or node in self.selected)
            and node.open
        )


class _Unreservable(Obstacle):
    __slots__ = ("shape",)

    def __init__(self, shape: Shape) -> None:
        self.bays, self.shape = 0, shape

    def passable(self) -> bool:
        return self.shape.nodes.can_reserve(self.shape)


class NodeOrder(Obstacle):
    """As an obstacle: no node at all is listed."""

    def __init__(self, state: State, order: Order) -> None:
        self.bays = self.count = 0
        self.lanes = state.lanes
        self._order = order
        self._sign = -1 if state.settings.binpacking else 1
        weights = {name: Fraction(str(w)) for name, w in (state.settings.weights or {"vcore": 1, "memory": 1}).items()}
        scale = lcm(*(weight.denominator for weight in weights.values()))
        self._weights = {name: int(weight * scale) for name, weight in weights.items() if weight > 0}
        self._scales: dict[int, tuple[list[tuple[int, int]], int]] = {}
        self._blocks = [_Block([])]
        self._starts: list[tuple[float, str]] = []  # of each block but the first
        self._starved = ShapeSet[Shape](state.lanes)  # those with `candidates`
        self._unreservable = ShapeSet[Shape](state.lanes)
        self._by_capacity: dict[int, set[Node]] = {}  # the listed nodes
        self._recent: list[Listing] = []  # the newest listings, for shapes to catch up on
        self._listed_ever = 0
        self._scoring = False  # Until the first reservation no shape has scores to keep up.

    def passable(self) -> bool:
        return self.count > 0

    def listings(self) -> list[Listing]:
        return [listing for block in self._blocks for listing in block.listings]

    def add_shape(self, shape: Shape) -> None:
        if shape.selected is not None and len(shape.selected) <= _CANDIDATES_MAX:
            shape.candidates = dict.fromkeys(shape.selected)
            self._starved.add(shape, shape.size, shape.selected)

    def remove_shape(self, shape: Shape) -> None:
        self._starved.discard(shape)
        self._unreservable.discard(shape)

    def unlist(self, node: Node) -> None:
        if node.listing:
            self._remove(node.listing)
            node.listing = None
            self.count -= 1
            alike = self._by_capacity[node.capacity.packed]
            alike.remove(node)
            if not alike:
                del self._by_capacity[node.capacity.packed]

    def _remove(self, listing: Listing) -> None:
        at = bisect_right(self._starts, listing)
        listings = self._blocks[at].listings
        del listings[0 if listings[0] is listing else bisect_left(listings, listing)]
        if not listings and self._starts:
            del self._blocks[at], self._starts[max(at - 1, 0)]

    def relist(self, node: Node) -> None:
        """After any change to a node; `node.room` is up to date."""
        old, room = node.listing, node.room
        if node.holders or not node.schedulable or node.lapsed:
            self.unlist(node)
            return
        if old:
            self._remove(old)
        node.listing = listing = (self._load(node), node.id, room, node)
        at = bisect_right(self._starts, listing)
        block = self._blocks[at]
        insort(block.listings, listing)
        if block.misses:
            block.misses.clear()
        if len(block.listings) > _BLOCK_MAX:
            self._blocks.insert(at + 1, _Block(block.listings[_BLOCK_MAX // 2 :]))
            self._starts.insert(at, block.listings[_BLOCK_MAX // 2][:2])
            del block.listings[_BLOCK_MAX // 2 :]
        if self._scoring:
            self._listed_ever += 1
            self._recent.append(listing)
            if len(self._recent) > 2 * self.count + 256:
                del self._recent[: -self.count - 128]
        if self._starved.members and (old is None or self.lanes.negative_types(old[2] - room)):
            self._offer(node, room)
        if old is None:
            self._welcome(node)

    def _welcome(self, node: Node) -> None:
        self.count += 1
        self._by_capacity.setdefault(node.capacity.packed, set()).add(node)
        self._order.open(self)
        for shape in self._unreservable.fitting(node, node.capacity.packed) if self._unreservable.members else ():
            self._unreservable.discard(shape)
            self._order.open(shape.unreservable)

    def _offer(self, node: Node, room: int) -> None:
        for shape in self._starved.fitting(node, room):
            if shape.candidates is not None:
                shape.candidates[node] = None
                self._order.open(shape)
                if len(shape.candidates) > _CANDIDATES_MAX:
                    shape.candidates = None
                    self._starved.discard(shape)

    def _load(self, node: Node) -> float:
        """One division of integers, so that equal loads are equal floats."""
        factors, divisor = self._scales.get(node.capacity.packed) or self._scale(node.capacity)
        used, load = node.used + node.occupied.packed, 0
        for shift, factor in factors:
            load += (used >> shift & LANE) * factor
        return load / divisor

    def _scale(self, capacity: Size) -> tuple[list[tuple[int, int]], int]:
        weighed = [(name, amount) for name, amount in capacity.resource.items_stored if name in self._weights]
        common = lcm(*(amount for _, amount in weighed))
        factors = [(self.lanes.shifts[name], self._weights[name] * common // amount) for name, amount in weighed]
        if len(self._scales) > _CACHED_MAX:
            self._scales.clear()
        divisor = self._sign * common * (sum(self._weights[name] for name, _ in weighed) or 1)
        self._scales[capacity.packed] = factors, divisor
        return factors, divisor

    def first_fit(self, shape: Shape) -> Node | None:
        test, types, selected = shape.size.test, shape.size.types, shape.selected
        if shape.candidates is not None:
            best = None
            for node in list(shape.candidates):
                listing = node.listing
                if not listing or (listing[2] + test) & types != types or not (selected is None or node in selected):
                    del shape.candidates[node]
                elif best is None or listing < best:
                    best = listing
            return best[3] if best else None
        key = shape.key
        for block in self._blocks:
            if key not in block.misses:
                for listing in block.listings:
                    if (listing[2] + test) & types == types and (selected is None or listing[3] in selected):
                        return listing[3]
                if len(block.misses) < _CACHED_MAX:
                    block.misses.add(key)
        shape.candidates = {}
        self._starved.add(shape, shape.size, shape.selected)
        return None

    def _suiting(self, shape: Shape) -> Iterator[Node]:
        test, types = shape.size.test, shape.size.types
        for capacity, alike in self._by_capacity.items():
            if (capacity + test) & types == types:
                yield from alike if shape.selected is None else filter(shape.selected.__contains__, alike)

    def can_reserve(self, shape: Shape) -> bool:
        if next(self._suiting(shape), None):
            return True
        self._unreservable.add(shape, shape.size, shape.selected)
        return False

    def best_to_reserve(self, shape: Shape) -> Node | None:
        behind, scores = self._listed_ever - shape.scores_upto, shape.scores
        if behind > min(len(self._recent), self.count) or len(scores) > 2 * self.count + 64:
            shape.scores = scores = [(_score(shape, n.listing), n.listing) for n in self._suiting(shape) if n.listing]
            heapify(scores)
        elif behind:
            for new in self._recent[-behind:]:
                if new[3].listing is new and shape.suited_by(new[3]):
                    heappush(scores, (_score(shape, new), new))
        shape.scores_upto, self._scoring = self._listed_ever, True
        while scores:
            listing = scores[0][1]
            if listing[3].listing is listing:
                return listing[3]
            heappop(scores)
        self._unreservable.add(shape, shape.size, shape.selected)
        return None


def _score(shape: Shape, listing: Listing) -> float:
    """The share of the node's room that the ask would leave, summed over types as one exact fraction."""
    room, wanted = shape.nodes.lanes.positive(listing[2]), shape.size.packed
    above, below = 0, 1
    for shift, _ in listing[3].capacity.parts:
        free = room >> shift & LANE
        if (left := free - (wanted >> shift & LANE)) > 0:
            above, below = above * free + left * below, below * free
    return above / below
