"""Commands about nodes."""

from msgspec.structs import replace

from evenhand.engine.handlers import endings, maintenance, slips
from evenhand.engine.handlers.checks import admit_types, check_count, check_sum, known, sized
from evenhand.engine.state.entities import Node
from evenhand.engine.transitions import Transitions
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.quantities import Resource, nanos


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
    _check_devices(command.devices, capacity.resource)
    slips.warn_of_node(transitions, capacity.resource)
    registered = facts.NodeRegistered(
        node_id=command.node_id,
        capacity=capacity.resource,
        attributes=command.attributes,
        schedulable=command.schedulable,
        lease=lease,
        actor=actor,
        devices=command.devices,
        taints=command.taints,
    )
    transitions.record(registered)
    node = state.nodes[command.node_id]
    transitions.renew_lease(node)
    if node.closes_at is not None:
        transitions.timers.review(node)
    if node.quarantined:
        maintenance.review_quarantines(transitions)


def _check_devices(devices: dict[str, int], capacity: Resource) -> None:
    for name, count in devices.items():
        amount = capacity.stored.get(name, 0)
        if not amount:
            raise Refused(f"devices names {name!r}, and the node's capacity has none of that")
        if amount % count:
            raise Refused(f"the node's {amount:,} units of {name} cannot be split evenly among {count} devices")


def unchanged(node: Node) -> facts.NodeChanged:
    """The fact that would leave the node as it is."""
    return facts.NodeChanged(
        node_id=node.id,
        capacity=node.capacity.resource,
        attributes=node.attributes,
        schedulable=node.schedulable,
        occupied=node.occupied.resource,
        lapsed=node.lapsed,
        actor=None,
        devices=node.devices,
        taints=node.taints,
    )


def update(transitions: Transitions, command: commands.UpdateNode, actor: str | None) -> None:
    state = transitions.state
    node = known(state.nodes, command.node_id, "node")
    before = unchanged(node)
    after = replace(
        before,
        capacity=before.capacity if command.capacity is None else command.capacity.positive(),
        attributes=before.attributes if command.attributes is None else command.attributes,
        schedulable=before.schedulable if command.schedulable is None else command.schedulable,
        occupied=before.occupied if command.occupied is None else command.occupied.positive(),
        devices=before.devices if command.devices is None else command.devices,
        taints=before.taints if command.taints is None else command.taints,
        lapsed=False,
    )
    if after != before:
        _check_devices(after.devices, after.capacity)
        admit_types(transitions, [after.capacity, after.occupied])
        total = state.capacity - node.capacity.packed + state.lanes.size(after.capacity).packed
        check_sum(transitions, total, "all nodes")
        transitions.change_node(node, replace(after, actor=actor))
    if after.capacity != before.capacity:
        slips.warn_of_node(transitions, after.capacity)
    transitions.renew_lease(node)


def heartbeat(transitions: Transitions, command: commands.Heartbeat, actor: str | None) -> None:
    node = known(transitions.state.nodes, command.node_id, "node")
    if node.lapsed:
        update(transitions, commands.UpdateNode(node.id), actor)
    transitions.renew_lease(node)


def sync(transitions: Transitions, command: commands.SyncNode, actor: str | None) -> None:
    """A few bytes ask for all that runs on a node, so a batch of these could fill the memory of every leader."""
    if transitions.builder.described()[command.node_id] > limits.SYNCED_BYTES_MAX:
        raise Refused(f"node {command.node_id!r} has just been described; send a new SyncNode later", "busy")
    transitions.builder.node_state(command.node_id, command.command_id)


def remove(transitions: Transitions, command: commands.RemoveNode, actor: str | None) -> None:
    lose(transitions, known(transitions.state.nodes, command.node_id, "node"), False, command.message or "", actor)


def lose(transitions: Transitions, node: Node, expired: bool, message: str, actor: str | None) -> None:
    """Removes the node, and ends its allocations at once."""
    for ask in node.incoming:
        transitions.unpair(ask)
    allocations = sorted(node.allocations.values(), key=lambda ask: ask.spec.allocation_id)
    for ask in sorted(node.holders, key=lambda ask: ask.spec.allocation_id):
        transitions.unreserve(ask)
    why = endings.End("NODE_REMOVED", "LEASE_EXPIRED" if expired else "NODE_REMOVED", message, None, actor)
    endings.end(transitions, allocations, why)
    for ask in node.holders:  # A member that was being moved has just claimed the node on which another one ran.
        transitions.unreserve(ask)
    transitions.record(facts.NodeRemoved(node.id, expired, message, actor))
    if expired and allocations:
        maintenance.note_lost_lease(transitions, node.id)
    maintenance.review_quarantines(transitions)
