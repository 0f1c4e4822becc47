"""What both adapters must do alike."""

import asyncio
import random
from contextlib import suppress

import pytest

from evenhand.bus import BusError, CommitFailed, Fenced, Labelled, LostRecords, MissingTopic, Span, open_bus
from evenhand.model.limits import RECORD_BYTES_MAX
from evenhand.model.topics import ALL_TOPICS, CONFIG, DECISIONS, EVENTS, JOURNAL, NODES, SNAPSHOTS, WORKLOAD
from tests.support.logs import read_values, stored_values
from tests.support.waiting import TIMEOUT


def numbered(count, prefix=b""):
    return [b"%s%d" % (prefix, number) for number in range(count)]


async def test_nothing_but_prepare_creates_topics(bus):
    log = bus.log("default")
    uses = [log.ends([EVENTS]), log.append(NODES, [b"x"]), log.reader({EVENTS: 0}), log.writer(), log.prepare(False)]
    assert [type(error) for error in await asyncio.gather(*uses, return_exceptions=True)] == [MissingTopic] * 5

    assert await asyncio.gather(log.prepare(), log.prepare()) == [[], []]
    assert await log.prepare(create=False) == []
    assert await log.spans(ALL_TOPICS) == dict.fromkeys(ALL_TOPICS, Span(0, 0))


async def test_a_reader_follows_appends_in_order_and_can_seek(log):
    assert await log.append(WORKLOAD, [b"a", b"", b"c"]) == 3
    assert await log.append(WORKLOAD, []) == 3
    async with await log.reader({WORKLOAD: 1}) as reader:
        assert await read_values(reader, 1) == [b""]
        assert reader.positions == {WORKLOAD: 2}
        assert await read_values(reader, 1) == [b"c"]
        assert await reader.read(0) == []

        reader.seek(WORKLOAD, 0)
        assert await read_values(reader, 3) == [b"a", b"", b"c"]


async def test_records_that_are_unread_come_again_and_before_newer_ones(log):
    await log.append(WORKLOAD, [b"a", b"b", b"c"])
    async with await log.reader({WORKLOAD: 0}) as reader:
        read = [stored async for some in reader.read_until({WORKLOAD: 3}) for stored in some]
        await log.append(WORKLOAD, [b"d"])
        reader.unread(WORKLOAD, read[1:])
        assert reader.positions == {WORKLOAD: 1}
        assert await read_values(reader, 3) == [b"b", b"c", b"d"]


async def test_keys_and_headers_stay_with_their_records(log):
    headers = (("first", b"\x00\xff"), ("second", b""))
    records = [b"plain", Labelled(b"keyed", b"key"), Labelled(b"both", b"", headers), b"plain again"]
    expected = [(b"keyed", b"key", ()), (b"both", b"", headers), (b"plain again", None, ())]
    async with await log.writer() as writer:
        ends = await writer.commit({JOURNAL: records}) | {WORKLOAD: await log.append(WORKLOAD, records)}
    for topic, end in ends.items():
        async with await log.reader({topic: 1}) as reader:
            read = [stored async for some in reader.read_until({topic: end}) for stored in some]
        assert [(stored.value, stored.key, stored.headers) for stored in read] == expected


async def test_keys_and_headers_count_towards_the_size_of_a_record(log):
    half = bytes(RECORD_BYTES_MAX // 2)
    await log.append(WORKLOAD, [Labelled(half, headers=(("h", half[7:]),))] * 2)
    with pytest.raises(BusError, match="over the limit"):
        await log.append(WORKLOAD, [Labelled(half, b"k", (("h", half[7:]),))])


async def test_a_waiting_reader_is_woken_by_another_connection(log, bus_url):
    async with await log.reader({NODES: 0}) as reader, open_bus(bus_url) as other:
        reading = asyncio.create_task(reader.read(10 * TIMEOUT))
        await other.log("default").append(NODES, [b"beat"])
        [record] = await asyncio.wait_for(reading, TIMEOUT)
    assert (record.topic, record.offset, record.value) == (NODES, 0, b"beat")


async def test_partitions_do_not_share_topics_or_writers(bus, log):
    other = bus.log("gpu")
    await other.prepare()
    first, second = await log.writer(), await other.writer()
    ends = await first.commit({JOURNAL: [b"here"]}), await second.commit({JOURNAL: [b"there"]})
    assert await stored_values(log, JOURNAL, ends[0][JOURNAL]) == [b"here"]
    assert await stored_values(other, JOURNAL, ends[1][JOURNAL]) == [b"there"]


async def test_each_of_many_appenders_learns_its_own_offset(log):
    async def append_three(sender):
        return [(await log.append(WORKLOAD, [value]), value) for value in numbered(3, b"%d-" % sender)]

    results = await asyncio.gather(*map(append_three, range(100)))
    stored = await stored_values(log, WORKLOAD)
    assert sorted(pair for pairs in results for pair in pairs) == list(enumerate(stored, 1))


async def test_a_backlog_does_not_starve_another_topic(log):
    await log.append(WORKLOAD, numbered(50_000))
    await log.append(NODES, [b"beat"])
    async with await log.reader({WORKLOAD: 0, NODES: 0, CONFIG: 0}) as reader:
        while not any(record.topic == NODES for record in await reader.read(1, records_max=3)):
            await asyncio.sleep(0.01)
        assert reader.positions[WORKLOAD] < 25_000


async def test_cancelled_reads_lose_nothing(log):
    values, seen = numbered(30), []
    async with await log.reader({WORKLOAD: 0}) as reader:
        for turns, value in enumerate(values):
            reading = asyncio.create_task(reader.read(1))
            await log.append(WORKLOAD, [value])
            for _ in range(turns % 5):
                await asyncio.sleep(0)
            reading.cancel()
            with suppress(asyncio.CancelledError):
                seen += [record.value for record in await reading]
        assert seen + await read_values(reader, len(values) - len(seen)) == values


async def test_commits_reach_every_topic(log):
    async with await log.writer() as writer:
        for value in numbered(20):
            ends = await writer.commit({JOURNAL: [value], EVENTS: [value, value], DECISIONS: []})
    assert ends.keys() == {JOURNAL, EVENTS}
    assert await stored_values(log, JOURNAL, ends[JOURNAL]) == numbered(20)
    assert len(await stored_values(log, EVENTS, ends[EVENTS])) == 40
    async with await log.reader({JOURNAL: ends[JOURNAL] - 1}) as reader:
        assert await read_values(reader, 1) == [b"19"]


async def test_one_enormous_commit_arrives_whole(log):
    largest = random.Random(1).randbytes(RECORD_BYTES_MAX)
    records = {JOURNAL: [b"small", largest, largest, b"small"], EVENTS: numbered(200_000, b"x" * 60)}
    ends = await (await log.writer()).commit(records)
    for topic, values in records.items():
        assert await stored_values(log, topic, ends[topic]) == values
    assert await log.append(SNAPSHOTS, [largest, largest]) == 2
    assert await log.append(CONFIG, [largest]) == 1


async def test_an_oversized_record_is_refused_and_nothing_is_written(log):
    values = [b"small", bytes(RECORD_BYTES_MAX + 1)]
    writer = await log.writer()
    for write in (log.append(WORKLOAD, values), writer.commit({EVENTS: [b"small"], JOURNAL: values})):
        with pytest.raises(BusError, match="1,000,001 bytes is over the limit"):
            await write
    assert await log.ends([WORKLOAD, EVENTS, JOURNAL]) == {WORKLOAD: 0, EVENTS: 0, JOURNAL: 0}


async def test_a_new_writer_fences_the_old(log, bus_url):
    old = await log.writer()
    await old.commit({JOURNAL: [b"old"]})
    async with open_bus(bus_url) as other:
        new = await other.log("default").writer()
        with pytest.raises(Fenced):
            await old.commit({JOURNAL: [b"late"], EVENTS: [b"late"]})
        with pytest.raises(CommitFailed):
            await old.commit({JOURNAL: [b"later"]})
        ends = await new.commit({JOURNAL: [b"new"], EVENTS: [b"new"]})
    assert await stored_values(log, JOURNAL, ends[JOURNAL]) == [b"old", b"new"]
    assert await stored_values(log, EVENTS, ends[EVENTS]) == [b"new"]


async def test_an_interrupted_commit_is_whole_or_absent(log):
    for attempt, value in enumerate(numbered(12)):
        writer = await log.writer()
        commit = asyncio.create_task(writer.commit({JOURNAL: [value], EVENTS: [value]}))
        await asyncio.sleep(attempt**2 / 5000)
        if commit.cancel():
            await asyncio.wait([commit])
            with pytest.raises(CommitFailed):
                await writer.commit({JOURNAL: [b"after"]})
        await writer.close()
    ends = await (await log.writer()).commit({JOURNAL: [b"end"], EVENTS: [b"end"]})
    assert await stored_values(log, JOURNAL, ends[JOURNAL]) == await stored_values(log, EVENTS, ends[EVENTS])


async def test_reading_outside_what_a_topic_holds_is_an_error(log):
    await log.append(SNAPSHOTS, numbered(10))
    await log.trim(SNAPSHOTS, 4)
    await log.trim(SNAPSHOTS, 2)
    assert await log.spans([SNAPSHOTS]) == {SNAPSHOTS: Span(4, 10)}
    assert await stored_values(log, SNAPSHOTS) == numbered(10)[4:]

    async with await log.reader({SNAPSHOTS: 3}) as reader:
        with pytest.raises(LostRecords, match="from offset 3: it holds 4 to 10, so records expired") as lost:
            await reader.read(TIMEOUT)
        reader.seek(SNAPSHOTS, lost.value.start)
        assert await read_values(reader, 1) == [b"4"]

        reader.seek(SNAPSHOTS, 11)
        with pytest.raises(LostRecords, match="truncated or replaced"):
            await reader.read(TIMEOUT)


async def test_one_member_leads_until_it_leaves(bus, log):
    first = await bus.join(["default"])
    term = await first.lead("default")
    second = await bus.join(["default"])
    standby = asyncio.create_task(second.lead("default"))
    await asyncio.wait([standby], timeout=1.5)  # Time for a rebalance, which must change nothing.
    assert not standby.done() and not term.lost.is_set()

    await first.close()
    assert term.lost.is_set()
    assert not (await asyncio.wait_for(standby, TIMEOUT)).lost.is_set()


async def test_a_lone_member_that_resigns_gets_a_new_term(bus, log):
    member = await bus.join(["default", "gpu"])
    old, untouched = await member.lead("default"), await member.lead("gpu")
    old.resign()
    new = await member.lead("default")
    old.resign()
    assert (old.lost.is_set(), new.lost.is_set(), untouched.lost.is_set()) == (True, False, False)


@pytest.mark.parametrize("name", ["", "../etc", "a b", "x" * 101, "{topic}"])
async def test_a_partition_name_must_fit_topic_and_file_names(bus, name):
    with pytest.raises(BusError, match="A partition's name"):
        bus.log(name)
