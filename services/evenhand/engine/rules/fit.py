"""Whether a node suits an ask, however full it is."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from evenhand.engine.state.entities import Ask, Node
from evenhand.engine.state.packing import Size
from evenhand.model.commands import AskSpec

Unsuited: TypeAlias = Literal[
    "OTHER_NODE_REQUIRED",
    "SELECTOR",
    "TOO_SMALL",
    "DEVICE_SIZE",  # The ask is neither a part of one device nor a number of whole ones.
    "TAINTED",
    "DRAINED",
    "QUARANTINED",
    "LAPSED",
    "UNSCHEDULABLE",
]


def matches(attributes: Mapping[str, str], selector: Mapping[str, Sequence[str]]) -> bool:
    return all(attributes.get(name) in values for name, values in selector.items())


def why_unsuited(node: Node, ask: Ask) -> Unsuited | None:
    """The first reason why the node could not take the ask even if it were empty."""
    return why_unsuited_for(node, ask.size, ask.spec)


def why_unsuited_for(node: Node, size: Size, spec: AskSpec) -> Unsuited | None:
    if spec.required_node is not None and spec.required_node != node.id:
        return "OTHER_NODE_REQUIRED"
    if spec.node_selector and not matches(node.attributes, spec.node_selector):
        return "SELECTOR"
    if size.short_in(node.capacity.packed):
        return "TOO_SMALL"
    if node.devices and not node.layout.divides(size):
        return "DEVICE_SIZE"
    if node.taints and not set(node.taints).issubset(spec.tolerations):
        return "TAINTED"
    if node.drained:
        return "DRAINED"
    if node.quarantined:
        return "QUARANTINED"
    if node.lapsed:
        return "LAPSED"
    if not node.schedulable and spec.required_node is None:
        return "UNSCHEDULABLE"
    return None


def suits(node: Node, ask: Ask) -> bool:
    return why_unsuited_for(node, ask.size, ask.spec) is None


def ends_in_time(node: Node, limit: int | None, now: int) -> bool:
    """Whether a job with this time limit, if it started now, would end before a drain evicts the node's work."""
    return node.closes_at is None or (limit is not None and now + limit <= node.closes_at)
