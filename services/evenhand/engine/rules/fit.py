"""Whether a node suits an ask, however full it is."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from evenhand.engine.state.entities import Ask, Node

Unsuited: TypeAlias = Literal["OTHER_NODE_REQUIRED", "SELECTOR", "TOO_SMALL", "LAPSED", "UNSCHEDULABLE"]


def matches(attributes: Mapping[str, str], selector: Mapping[str, Sequence[str]]) -> bool:
    return all(attributes.get(name) in values for name, values in selector.items())


def why_unsuited(node: Node, ask: Ask) -> Unsuited | None:
    """The first reason why the node could not take the ask even if it were empty."""
    spec = ask.spec
    if spec.required_node is not None and spec.required_node != node.id:
        return "OTHER_NODE_REQUIRED"
    if spec.node_selector and not matches(node.attributes, spec.node_selector):
        return "SELECTOR"
    if ask.size.short_in(node.capacity.packed):
        return "TOO_SMALL"
    if node.lapsed:
        return "LAPSED"
    if not node.schedulable and spec.required_node is None:
        return "UNSCHEDULABLE"
    return None


def suits(node: Node, ask: Ask) -> bool:
    return why_unsuited(node, ask) is None
