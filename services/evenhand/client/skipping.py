"""Decodes only the records that a reader wants. Their keys and headers tell which those are."""

from collections.abc import Callable, Sequence
from itertools import groupby

from evenhand.bus import Stored
from evenhand.model.messages import Message
from evenhand.model.selection import Selection, Skipped
from evenhand.model.topics import DECISIONS, REPLIES
from evenhand.wire import avro
from evenhand.wire.labels import NODE_HEADER


def decode_selected(
    topic: str, records: Sequence[Stored], selection: Selection | None
) -> list[tuple[int, Message | Skipped]]:
    """Each with the position after it. A record without a key, as release 0.1 writes them, is always decoded."""
    batch: list[tuple[int, Message | Skipped]] = []
    for wanted, run in groupby(records, _test_for(topic, selection)):
        if wanted:
            batch += [(record.offset + 1, avro.decode_message(record.value or b"", record.headers)) for record in run]
        else:
            batch += _skipped(list(run))
    return batch


def _test_for(topic: str, selection: Selection | None) -> Callable[[Stored], bool]:
    if selection is not None and topic == REPLIES:
        return lambda record: record.key is None or record.key.decode() in selection.command_ids
    if selection is not None and topic == DECISIONS and not selection.command_ids:
        nodes = {(NODE_HEADER, node_id.encode()) for node_id in selection.nodes}
        return lambda record: (
            record.key is None or record.key.decode() in selection.applications or not nodes.isdisjoint(record.headers)
        )
    return lambda _: True


def _skipped(run: list[Stored]) -> list[tuple[int, Skipped]]:
    """The two ends and the count show whether any is missing. If so, the halves show where."""
    first = avro.sequence_of(run[0].value or b"")
    last = avro.sequence_of(run[-1].value or b"") if len(run) > 1 else first
    if last - first + 1 == len(run):
        return [(run[-1].offset + 1, Skipped(first, last))]
    return _skipped(run[: len(run) // 2]) + _skipped(run[len(run) // 2 :])
