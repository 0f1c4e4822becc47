"""Drains and quarantines. They belong to a node's ID, and so outlast its removal and return."""

from evenhand.engine.state.entities import Node
from evenhand.model import facts, limits


class Maintenance:
    def __init__(self, nodes: dict[str, Node]) -> None:
        self.drains: dict[str, facts.NodeDrained] = {}
        self.health: dict[str, facts.NodeHealthChanged] = {}  # Only where there is something to remember.
        self.quarantined: dict[str, int] = {}  # By node ID, until when.
        self._nodes = nodes

    def node_drained(self, fact: facts.NodeDrained) -> None:
        if fact.drained:
            self.drains[fact.node_id] = fact
        else:
            self.drains.pop(fact.node_id, None)
        self.mark(fact.node_id)

    def health_changed(self, fact: facts.NodeHealthChanged) -> None:
        self.health.pop(fact.node_id, None)
        self.quarantined.pop(fact.node_id, None)
        if fact != facts.NodeHealthChanged(fact.node_id):
            self.health[fact.node_id] = fact
        if fact.quarantined_until is not None:
            self.quarantined[fact.node_id] = fact.quarantined_until
        if len(self.health) > limits.NODES_MAX:
            del self.health[next(node_id for node_id in self.health if node_id not in self.quarantined)]
        self.mark(fact.node_id)

    def mark(self, node_id: str) -> None:
        """Puts what is known of the ID on the node, if that is registered."""
        if node := self._nodes.get(node_id):
            drain = self.drains.get(node_id)
            node.drained = drain is not None and drain.evict_at is None
            node.closes_at = drain.evict_at if drain else None
            node.quarantined = node_id in self.quarantined
            node.review()
