"""Masks (see `bitsets`) of the nodes that an ask may run on, and of the asks that a node may take.

They only rule out: `rules.fit` has the last word on whatever is left.
"""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from evenhand.engine.index.bitsets import AmountIndex, Slots
from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.state.layout import Layout
from evenhand.engine.state.packing import Lanes
from evenhand.model.commands import AskSpec

H = TypeVar("H", bound=Hashable)


def toggle(masks: dict[H, int], keys: Iterable[H], slot: int) -> None:
    """Adds the slot to the mask of each key, or takes it out again."""
    for key in keys:
        if mask := masks.pop(key, 0) ^ 1 << slot:
            masks[key] = mask


class NodeSets:
    """Its owner calls `remove` before a node changes or goes, and `add` after one comes or changes."""

    def __init__(self, lanes: Lanes) -> None:
        self.slots = Slots[Node]()
        self._capacities = AmountIndex(lanes)  # Of the nodes that take work.
        self._all = 0
        self._having: dict[tuple[str, str], int] = {}
        self._tainted: dict[str, int] = {}
        self._with_devices: dict[Layout, int] = {}
        self.closing = 0  # The nodes whose work a drain is going to evict.

    def add(self, node: Node) -> None:
        slot = self.slots.of[node] if node in self.slots.of else self.slots.add(node)
        self._toggle(node, slot)
        if node.open:
            self._capacities.set(slot, node.capacity.packed)

    def remove(self, node: Node) -> None:
        """The node keeps its slot until its owner frees that."""
        slot = self.slots.of[node]
        self._toggle(node, slot)
        self._capacities.discard(slot)

    def _toggle(self, node: Node, slot: int) -> None:
        self._all ^= 1 << slot
        if node.attributes:
            toggle(self._having, node.attributes.items(), slot)
        if node.taints:
            toggle(self._tainted, set(node.taints), slot)
        if node.devices:
            toggle(self._with_devices, [node.layout], slot)
        if node.closes_at is not None:
            self.closing ^= 1 << slot

    def selected(self, spec: AskSpec) -> int:
        """The nodes that match the selector."""
        found = self._all
        for name, values in spec.node_selector.items():
            accepted = 0
            for value in values:
                accepted |= self._having.get((name, value), 0)
            found &= accepted
        return found

    def allowed(self, spec: AskSpec) -> int:
        """Those of them that have no taint which is not tolerated."""
        found = self.selected(spec)
        for taint, nodes in self._tainted.items():
            if taint not in spec.tolerations:
                found &= ~nodes
        return found

    def suiting(self, ask: Ask) -> int:
        """The nodes that suit an ask which requires none."""
        found = self._capacities.covering(ask.size)
        if ask.spec.node_selector or self._tainted:
            found &= self.allowed(ask.spec)
        for layout, nodes in self._with_devices.items():
            if found & nodes and not layout.divides(ask.size):
                found &= ~nodes
        return found


class SizeSet(Generic[H]):
    """Members that each need an amount of room, and perhaps a node of a certain kind."""

    __slots__ = ("_accepting", "_amounts", "_limited", "_selecting", "_specs", "_tolerating", "slots")

    def __init__(self, lanes: Lanes) -> None:
        self.slots = Slots[H]()
        self._amounts = AmountIndex(lanes)
        self._specs: dict[int, AskSpec] = {}
        self._selecting: dict[str, int] = {}  # By attribute, the members whose selector names it.
        self._accepting: dict[tuple[str, str], int] = {}
        self._tolerating: dict[str, int] = {}
        self._limited = 0  # The members that have a time limit.

    def add(self, member: H, amount: int, spec: AskSpec | None = None) -> int:
        slot = self.slots.add(member)
        self._amounts.set(slot, amount)
        if spec and (spec.node_selector or spec.tolerations or spec.time_limit):
            self._specs[slot] = spec
            self._toggle_wishes(spec, slot)
        return slot

    def remove(self, member: H) -> int:
        slot = self.slots.remove(member)
        self._amounts.discard(slot)
        if spec := self._specs.pop(slot, None):
            self._toggle_wishes(spec, slot)
        return slot

    def _toggle_wishes(self, spec: AskSpec, slot: int) -> None:
        toggle(self._selecting, spec.node_selector, slot)
        toggle(self._accepting, {(name, v) for name, values in spec.node_selector.items() for v in values}, slot)
        toggle(self._tolerating, set(spec.tolerations), slot)
        self._limited ^= bool(spec.time_limit) << slot

    def within(self, room: int) -> int:
        return self._amounts.within(room)

    def beyond(self, room: int) -> int:
        return self._amounts.present ^ self._amounts.within(room)

    def fitting(self, node: Node, room: int) -> int:
        """The members that the node may do for if it has this room."""
        found = self._amounts.within(room)
        if not (self._specs or node.taints or node.closes_at is not None):
            return found
        for name, selecting in self._selecting.items():
            value = node.attributes.get(name)
            found &= ~selecting if value is None else ~selecting | self._accepting.get((name, value), 0)
        for taint in node.taints:
            found &= self._tolerating.get(taint, 0)
        return found if node.closes_at is None else found & self._limited
