"""A *truce*: a time in which no ask can preempt for its guarantee, as a few totals show.

All work, running or waiting, is within the guarantee of its own leaf, and all waiting asks rank alike. So nothing can
be a victim, and every reservation is a shield. A claim without victims would need room that placing has not found:
that of leaving work, or room on one node while another is overfull. Neither is there.
"""

from collections.abc import Callable, Iterable

from evenhand.engine.index.yunikorn.classes import AskClass
from evenhand.engine.rules.laws import deficit
from evenhand.engine.state.entities import Node, Queue
from evenhand.engine.state.errors import BrokenInvariant
from evenhand.engine.state.fold import State


class Truce:
    """While it `holds`, its owner shows it each new class and each change. It calls `on_end` when it ends."""

    def __init__(self, state: State, on_end: Callable[[], None]) -> None:
        self.holds = False
        self._state, self._lanes, self._on_end = state, state.lanes, on_end
        self._margins: dict[Queue, int] = {}  # By type, the most that one ask beneath has wanted during the truce.
        self._priority: int | None = None

    def begin(self, classes: Iterable[AskClass]) -> bool:
        """Says whether it could. It may look at every node and ask, and all waiting ones must be in the classes."""
        self._margins, self._priority = {}, None
        self.holds = all(map(self._admits, classes)) and self._is_undisturbed()
        return self.holds

    def end(self) -> None:
        self.holds = False
        self._on_end()

    def admit(self, ask_class: AskClass) -> None:
        if not self._admits(ask_class):
            self.end()

    def review(self, leaves: Iterable[Queue], nodes: Iterable[Node]) -> None:
        """Their usage has changed."""
        if not all(map(self._keeps_margins, leaves)) or any(map(self._is_overfull, nodes)):
            self.end()

    def forget(self, queue: Queue) -> None:
        self._margins.pop(queue, None)

    def _admits(self, ask_class: AskClass) -> bool:
        leaf, size, priority = ask_class.leaf, ask_class.size, ask_class.sample.spec.priority
        if self._priority is None:
            self._priority = priority
        if priority != self._priority or ask_class.required is not None or not size.types & leaf.guaranteed.types:
            return False
        if leaf in self._margins and not size.short_in(self._margins[leaf]):
            return True
        for queue in leaf.lineage:
            if queue.policy.priority_offset or queue.policy.priority_fence:
                return False
            if queue.guaranteed.types:
                margin = self._margins.get(queue, 0)
                self._margins[queue] = margin + self._lanes.positive(size.packed - margin)
        return self._keeps_margins(leaf)

    def _keeps_margins(self, leaf: Queue) -> bool:
        """Under its own maximum too, since that would be another reason not to preempt."""
        short, margins = self._lanes.negative_types, self._margins
        if leaf.max.types and short(leaf.max.packed - leaf.used - margins.get(leaf, 0)) & leaf.max.types:
            return False
        for queue in leaf.lineage:
            if queue.guaranteed.types and short(deficit(queue) - margins.get(queue, 0)) & queue.guaranteed.types:
                return False
        return not leaf.leaving

    def _is_overfull(self, node: Node) -> int:
        return ~(node.capacity.packed - node.used + self._lanes.guards) & self._lanes.guards

    def _is_undisturbed(self) -> bool:
        state = self._state
        return (
            all(self._keeps_margins(queue) for queue in state.queues.values() if queue.used and not queue.children)
            and not any(map(self._is_overfull, state.nodes.values()))
            and all(
                ask.size.types & ask.app.queue.guaranteed.types if ask.node else ask.victims is None
                for ask in state.asks.values()
            )
        )

    def check(self, classes: Iterable[AskClass]) -> None:
        if self.holds and not Truce(self._state, self._on_end).begin(classes):
            raise BrokenInvariant("a truce holds that could not begin now")
