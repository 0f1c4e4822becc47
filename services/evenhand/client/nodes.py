"""Draining a node, and waiting until it is empty."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from evenhand.client.connection import Connection, command_of
from evenhand.client.queries import TOO_NEW, TooOld, query
from evenhand.model.commands import DrainNode, SyncNode, UpdateNode
from evenhand.model.errors import Refused
from evenhand.model.messages import Allocation, Decision, NodeState
from evenhand.model.selection import Selection
from evenhand.model.topics import DECISIONS

# An older scheduler, or a node's own token, can only mark the node as unschedulable.
_NO_LASTING_DRAIN = (*TOO_NEW, "forbidden")


async def drain(connection: Connection, command: DrainNode) -> str | None:
    """Returns why the drain will not outlast the node's removal, if so."""
    try:
        await connection.require(command)
    except Refused as refusal:
        if refusal.code not in _NO_LASTING_DRAIN or command.evict_after is not None:
            raise
        await connection.require(UpdateNode(command.node_id, schedulable=False))
        return str(refusal)
    return None


async def resume(connection: Connection, node_id: str) -> str | None:
    """Ends both kinds of drain. Returns why a lasting one may still hold, if so."""
    undrain = command_of(DrainNode, node_id=node_id, drained=False)
    try:
        await connection.require(undrain)
    except Refused as refusal:
        if refusal.code not in _NO_LASTING_DRAIN:
            raise
        await connection.require(UpdateNode(node_id, schedulable=True))
        return str(refusal) if refusal.code == "forbidden" else None
    await connection.require(UpdateNode(node_id, schedulable=True), harmless=["unknown"])  # It may be switched off.
    return None


async def is_absent(connection: Connection, node_id: str) -> bool:
    """A scheduler that is too old to tell refuses to drain such a node by itself."""
    try:
        [result] = await query(connection, node_id=node_id, keys=[])
    except TooOld:
        return False
    return not result.node_registered


async def until_empty(connection: Connection, node_id: str, after: float, tell: Callable[[list[str]], None]) -> None:
    """For `after` seconds, the node may still take work. `tell` hears of the keys that are left."""
    await asyncio.sleep(after)
    live: dict[int, str] = {}
    async with aclosing(_from_node_state(connection, node_id)) as messages:
        async for message in messages:
            if isinstance(message, NodeState):
                live |= {each.allocation_id: each.allocation_key for each in message.allocations}
                if message.more:
                    continue
            elif isinstance(message, Allocation):
                live[message.allocation_id] = message.allocation_key
            elif message.phase != "DONE" or not live.pop(message.allocation_id, None):
                continue
            if not live:
                return
            tell(list(live.values()))


async def _from_node_state(connection: Connection, node_id: str) -> AsyncGenerator[Decision, None]:
    """The decisions about a node, beginning with a NodeState that sums up the earlier ones."""
    position = await connection.end(DECISIONS)
    await connection.require(SyncNode(node_id))
    begun = False
    async with aclosing(connection.read(DECISIONS, position, selection=Selection(nodes={node_id}))) as batches:
        async for batch in batches:
            for _, message in batch:
                if isinstance(message, Decision) and message.node_id == node_id:
                    begun = begun or isinstance(message, NodeState)
                    if begun:
                        yield message
