"""Draining a node, and waiting until it is empty."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from evenhand.client.connection import Connection, command_of
from evenhand.client.queries import TOO_NEW
from evenhand.model.commands import DrainNode, SyncNode, UpdateNode
from evenhand.model.errors import Refused
from evenhand.model.messages import Allocation, NodeState, Release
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


async def until_empty(connection: Connection, node_id: str, after: float, tell: Callable[[list[str]], None]) -> None:
    """For `after` seconds, the node may still take work. `tell` hears of the keys that are left."""
    await asyncio.sleep(after)
    position = await connection.end(DECISIONS)
    await connection.require(SyncNode(node_id))
    live: dict[int, str] = {}
    listed = False
    async with aclosing(connection.read(DECISIONS, position, selection=Selection(nodes={node_id}))) as batches:
        async for batch in batches:
            before = (listed, len(live))
            for _, message in batch:
                if isinstance(message, NodeState) and message.node_id == node_id:
                    live |= {each.allocation_id: each.allocation_key for each in message.allocations}
                    listed = not message.more
                elif listed and isinstance(message, Allocation) and message.node_id == node_id:
                    live[message.allocation_id] = message.allocation_key
                elif isinstance(message, Release) and message.phase == "DONE":
                    live.pop(message.allocation_id, None)
            if listed and not live:
                return
            if listed and before != (listed, len(live)):
                tell(list(live.values()))
