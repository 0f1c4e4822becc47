"""Commands about nodes."""

from evenhand.engine.handlers.checks import admit_types, check_count, check_sum, known, sized
from evenhand.engine.ledger import Ledger
from evenhand.model import commands, facts, limits
from evenhand.model.errors import Refused
from evenhand.model.quantities import nanos


def register(ledger: Ledger, command: commands.RegisterNode, actor: str | None) -> None:
    state = ledger.state
    lease = None if command.lease is None else nanos(command.lease)
    if command.node_id in state.nodes:
        raise Refused(f"node {command.node_id!r} is registered already", "conflict")
    if lease == 0:
        raise Refused("lease must be above zero; leave it out for a node without one")
    check_count(len(state.nodes) + 1, limits.NODES_MAX, "nodes")
    capacity = sized(ledger, command.capacity)
    check_sum(ledger, state.capacity + capacity.packed, "all nodes")
    ledger.record(
        facts.NodeRegistered(command.node_id, capacity.resource, command.attributes, command.schedulable, lease, actor)
    )
    node = state.nodes[command.node_id]
    ledger.index.add_node(node)
    if lease:
        node.heard = state.now
        ledger.timers.node(node)


def update(ledger: Ledger, command: commands.UpdateNode, actor: str | None) -> None:
    state = ledger.state
    node = known(state.nodes, command.node_id, "node")
    before = node.capacity.resource, node.attributes, node.schedulable, node.occupied.resource
    after = (
        before[0] if command.capacity is None else command.capacity.positive(),
        before[1] if command.attributes is None else command.attributes,
        before[2] if command.schedulable is None else command.schedulable,
        before[3] if command.occupied is None else command.occupied.positive(),
    )
    if after != before or node.lapsed:
        admit_types(ledger, [after[0], after[3]])
        check_sum(ledger, state.capacity - node.capacity.packed + state.lanes.size(after[0]).packed, "all nodes")
        ledger.change_node(node, facts.NodeChanged(node.id, *after, False, actor))
    node.heard = state.now


def heartbeat(ledger: Ledger, command: commands.Heartbeat, actor: str | None) -> None:
    node = known(ledger.state.nodes, command.node_id, "node")
    if node.lapsed:
        update(ledger, commands.UpdateNode(node.id), actor)
    node.heard = ledger.state.now


def sync(ledger: Ledger, command: commands.SyncNode, actor: str | None) -> None:
    ledger.announcer.node_state(command.node_id, command.command_id)


def remove(ledger: Ledger, command: commands.RemoveNode, actor: str | None) -> None:
    ledger.remove_node(known(ledger.state.nodes, command.node_id, "node"), False, command.message or "", actor)
