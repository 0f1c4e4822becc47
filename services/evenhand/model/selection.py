"""Which messages a reader wants, and what stands in for the others so that it still notices a gap."""

from collections.abc import Iterator, Set
from typing import Final, Literal, TypeAlias

from evenhand.model.messages import EventRecord, Message
from evenhand.model.record import Record

Subject: TypeAlias = tuple[Literal["node", "application", "command"], str]

SELECTION_NAMES_MAX: Final = 100  # In one stream of a gateway.


class Selection(Record, frozen=True, kw_only=True):
    """The messages about any of these."""

    nodes: Set[str] = frozenset()
    applications: Set[str] = frozenset()
    command_ids: Set[str] = frozenset()

    def subjects(self) -> frozenset[Subject]:
        named: list[Subject] = [("node", name) for name in self.nodes]
        named += [("application", name) for name in self.applications]
        named += [("command", name) for name in self.command_ids]
        return frozenset(named)

    def matches(self, message: Message) -> bool:
        names = {"node": self.nodes, "application": self.applications, "command": self.command_ids}
        return any(name in names[kind] for kind, name in subjects_of(message))


class Skipped(Record, frozen=True):
    """Every message from the sequence number `first` to `sequence` was there, and none of them was wanted."""

    first: int
    sequence: int


def subjects_of(message: Message) -> Iterator[Subject]:
    """The node, the application and the command that a message names."""
    if isinstance(message, EventRecord):
        if message.type == "NODE":
            yield "node", message.object_id
        elif message.type == "APP":
            yield "application", message.object_id
        elif message.type == "REQUEST" or message.event_change_detail in ("QUEUE_APP", "UG_APP_LINK"):
            yield "application", message.reference_id
        return
    if node_id := getattr(message, "node_id", None):
        yield "node", node_id
    if application_id := getattr(message, "application_id", None):
        yield "application", application_id
    if command_id := getattr(message, "command_id", None):
        yield "command", command_id
