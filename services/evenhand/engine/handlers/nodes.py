"""Commands about nodes."""

from evenhand.engine.handlers.checks import admit_types, check_count, check_sum, known, sized
from evenhand.engine.transitions import Transitions
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.quantities import nanos


def register(transitions: Transitions, command: commands.RegisterNode, actor: str | None) -> None:
    state = transitions.state
    lease = None if command.lease is None else nanos(command.lease)
    if command.node_id in state.nodes:
        raise Refused(f"node {command.node_id!r} is registered already", "conflict")
    if lease == 0:
        raise Refused("lease must be above zero; leave it out for a node without one")
    check_count(len(state.nodes) + 1, limits.NODES_MAX, "nodes")
    capacity = sized(transitions, command.capacity)
    check_sum(transitions, state.capacity + capacity.packed, "all nodes")
    transitions.record(
        facts.NodeRegistered(command.node_id, capacity.resource, command.attributes, command.schedulable, lease, actor)
    )
    transitions.renew_lease(state.nodes[command.node_id])


def update(transitions: Transitions, command: commands.UpdateNode, actor: str | None) -> None:
    state = transitions.state
    node = known(state.nodes, command.node_id, "node")
    before = node.capacity.resource, node.attributes, node.schedulable, node.occupied.resource
    after = (
        before[0] if command.capacity is None else command.capacity.positive(),
        before[1] if command.attributes is None else command.attributes,
        before[2] if command.schedulable is None else command.schedulable,
        before[3] if command.occupied is None else command.occupied.positive(),
    )
    if after != before or node.lapsed:
        admit_types(transitions, [after[0], after[3]])
        check_sum(transitions, state.capacity - node.capacity.packed + state.lanes.size(after[0]).packed, "all nodes")
        transitions.change_node(node, facts.NodeChanged(node.id, *after, False, actor))
    transitions.renew_lease(node)


def heartbeat(transitions: Transitions, command: commands.Heartbeat, actor: str | None) -> None:
    node = known(transitions.state.nodes, command.node_id, "node")
    if node.lapsed:
        update(transitions, commands.UpdateNode(node.id), actor)
    transitions.renew_lease(node)


def sync(transitions: Transitions, command: commands.SyncNode, actor: str | None) -> None:
    transitions.builder.node_state(command.node_id, command.command_id)


def remove(transitions: Transitions, command: commands.RemoveNode, actor: str | None) -> None:
    transitions.remove_node(
        known(transitions.state.nodes, command.node_id, "node"), False, command.message or "", actor
    )
