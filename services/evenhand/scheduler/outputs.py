"""A decided batch as the records of one commit."""

from typing import Final

from evenhand.bus import Labelled, Outgoing
from evenhand.bus.interface import check_sizes
from evenhand.engine import Outcome
from evenhand.journal import Entry, encode_entry
from evenhand.model import messages, topics
from evenhand.wire import avro
from evenhand.wire.labels import labels_of

_TOPIC_OF: Final[dict[type, str]] = {
    messages.Allocation: topics.DECISIONS,
    messages.Release: topics.DECISIONS,
    messages.NodeState: topics.DECISIONS,
    messages.EventRecord: topics.EVENTS,
    messages.Reply: topics.REPLIES,
}


def encode_batch(entry: Entry, outcome: Outcome, version: int | None = None) -> dict[str, list[Outgoing]]:
    """By topic. Raises if a record cannot be encoded or is too large, so that no commit fails for that."""
    records: dict[str, list[Outgoing]] = {topics.DECISIONS: [], topics.EVENTS: [], topics.REPLIES: []}
    for message in outcome.messages:
        records[_TOPIC_OF[type(message)]].append(record_of(message))
    for some in records.values():
        check_sizes(some)
    return {topics.JOURNAL: [*encode_entry(entry, version)], **{topic: some for topic, some in records.items() if some}}


def record_of(message: messages.Message) -> Outgoing:
    key, labels = labels_of(message)
    body, headers = avro.encode(message), avro.headers_of(message) + labels
    return Labelled(body, key, headers) if key or headers else body
