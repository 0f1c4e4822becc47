"""Which nodes match each selector that a waiting ask has."""

from typing import TypeAlias

from evenhand.engine.rules.fit import matches
from evenhand.engine.state.entities import Node

SelectorKey: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]


class Selector:
    __slots__ = ("accepted", "key", "nodes", "serial", "users")

    def __init__(self, key: SelectorKey, serial: int, nodes: set[Node]) -> None:
        self.key = key
        self.serial = serial
        self.accepted = dict(key)
        self.nodes = nodes
        self.users = 0


class Selectors:
    """Its owner calls `remove_node` before a node changes or goes, and `add_node` after one comes or changes."""

    def __init__(self) -> None:
        self._selectors: dict[SelectorKey, Selector] = {}
        self._having: dict[tuple[str, str], set[Node]] = {}
        self._made = 0

    def acquire(self, key: SelectorKey) -> Selector:
        """Its `nodes` are kept up to date until `release`. The key is the selector's items, sorted and not empty."""
        selector = self._selectors.get(key)
        if selector is None:
            self._made += 1
            each = (set[Node]().union(*(self._having.get((name, v), ()) for v in values)) for name, values in key)
            selector = self._selectors[key] = Selector(key, self._made, set.intersection(*each))
        selector.users += 1
        return selector

    def release(self, selector: Selector) -> None:
        selector.users -= 1
        if not selector.users:
            del self._selectors[selector.key]

    def add_node(self, node: Node) -> None:
        for attribute in node.attributes.items():
            self._having.setdefault(attribute, set()).add(node)
        for selector in self._selectors.values():
            if matches(node.attributes, selector.accepted):
                selector.nodes.add(node)

    def remove_node(self, node: Node) -> None:
        for attribute in node.attributes.items():
            self._having[attribute].discard(node)
            if not self._having[attribute]:
                del self._having[attribute]
        for selector in self._selectors.values():
            selector.nodes.discard(node)
