"""Packing: the node order that strands least."""

from typing import Any, Final

from evenhand.engine.index.evenhand.hosts import Demand, Host, Hosts
from evenhand.engine.index.evenhand.node_order import NodeOrder
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import GUARD, LANE

_COMMON: Final = ("vcore", "memory")


class Packing(NodeOrder):
    """Best fit, by the scarce types first. Those are all but cores and memory."""

    def __init__(self, hosts: Hosts, state: State) -> None:
        super().__init__(hosts)
        self._lanes = state.lanes

    def _scarce(self, types: int) -> int:
        return types & ~sum(GUARD << self._lanes.shifts[name] for name in _COMMON if name in self._lanes.shifts)

    def key(self, host: Host, taken: int) -> Any:
        room, capacity = host.layout.positive(host.free - taken), host.node.capacity
        scarce = self._scarce(capacity.types)
        parts = [(room >> shift & LANE, amount, bool(scarce >> shift & GUARD)) for shift, amount in capacity.parts]
        return sum(left for left, _, rare in parts if rare), sum(left / whole for left, whole, _ in parts)

    def at_a_glance(self, demand: Demand) -> Host | None:
        return None

    def best(self, demand: Demand, among: int, count: int) -> list[Host]:
        modest = 0
        for alike in self._hosts.models.values():
            if not self._idle_types(demand, self._hosts.slots.members[alike.bit_length() - 1]):
                modest |= alike
        found = super().best(demand, among & modest, count)
        return found + super().best(demand, among & ~modest, count - len(found)) if len(found) < count else found

    def rank(self, demand: Demand, host: Host, taken: int) -> Any:
        return bool(self._idle_types(demand, host)), super().rank(demand, host, taken)

    def _idle_types(self, demand: Demand, host: Host) -> int:
        return self._scarce(host.node.capacity.types) & ~demand.size.types
