"""A record's key and node header, by which a reader passes over other people's messages without decoding them."""

from typing import Final

from evenhand.model.messages import Allocation, Message, NodeState, Release, Reply
from evenhand.model.record import Headers

NODE_HEADER: Final = "evenhand.node"


def labels_of(message: Message) -> tuple[bytes | None, Headers]:
    """The key, and the headers. An event has neither."""
    if isinstance(message, Allocation | Release):
        return message.application_id.encode(), _about(message.node_id)
    if isinstance(message, NodeState):
        return message.node_id.encode(), _about(message.node_id)
    if isinstance(message, Reply) and message.command_id:
        return message.command_id.encode(), ()
    return None, ()


def _about(node_id: str | None) -> Headers:
    return ((NODE_HEADER, node_id.encode()),) if node_id else ()
