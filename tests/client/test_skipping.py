"""A direct client decodes only its own records, and still notices what is lost."""

import pytest

from evenhand.bus import Labelled, Stored
from evenhand.client import Allocation, Client, Gap, Resource
from evenhand.client.skipping import decode_selected
from evenhand.client.transport import check_sequence
from evenhand.model.selection import Selection, Skipped
from evenhand.model.topics import DECISIONS
from evenhand.scheduler.outputs import record_of
from evenhand.wire import avro
from tests.client.cluster import node, running
from tests.client.test_worker import Recorder
from tests.support.waiting import TIMEOUT


def stored(sequence, application="theirs", node_id="far", labelled=True):
    size = Resource.parse({"vcore": 1})
    record = record_of(Allocation("p", sequence, 0, application, "k", 1, "u", "q", node_id, size, False, None, {}))
    assert isinstance(record, Labelled)
    key, headers = (record.key, record.headers) if labelled else (None, ())
    return Stored(topic=DECISIONS, offset=sequence, value=record.value, key=key, headers=headers)


def shown(records, **selection):
    batch = decode_selected(DECISIONS, records, Selection(**selection))
    return [(item.first, item.sequence) if isinstance(item, Skipped) else item.sequence for _, item in batch]


def test_others_records_become_runs_and_those_of_the_first_release_are_decoded():
    records = [stored(1), stored(2), stored(3, "mine"), stored(4, node_id="near"), stored(5, labelled=False), stored(6)]
    assert shown(records, applications={"mine"}) == [(1, 2), 3, (4, 4), 5, (6, 6)]
    assert shown(records, nodes={"near"}) == [(1, 3), 4, 5, (6, 6)]


def test_a_loss_among_skipped_records_is_a_gap():
    batch = decode_selected(DECISIONS, [stored(number) for number in (1, 2, 3, 5, 6)], Selection(nodes={"near"}))
    with pytest.raises(Gap, match="message 5 follows message 3"):
        check_sequence(DECISIONS, 0, batch)


async def test_a_producer_and_a_worker_decode_nothing_of_other_peoples_traffic(url, monkeypatch):
    decoded, decode = [], avro.decode_message
    monkeypatch.setattr(avro, "decode_message", lambda *parts: decoded.append(decode(*parts)) or decoded[-1])
    async with Client(url) as client, Client(url) as other:
        runner = Recorder()
        client._crew.start(client.work("near", {"vcore": 2}, runner, detach=True))
        await running(client, "first")
        await runner.saw("start first")
        adopted = {"kind": "Ask", "applicationID": "theirs", "resource": {"gpu": 1}, "nodeID": "far"}
        await other.submit("theirs")
        decoded.clear()
        replies = await other.send(node("far", gpu=50), *(adopted | {"allocationKey": f"k{n}"} for n in range(50)))
        await (await client.ask("first", "second", {"vcore": 1})).allocated(TIMEOUT)
        await runner.saw("start second")
    assert {message.allocation_key for message in decoded if isinstance(message, Allocation)} == {"second"}
    assert [decoded.count(reply) for reply in replies] == [1] * 51  # Only by the client that waited for it.
