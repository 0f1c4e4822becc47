import msgspec
import pytest

from evenhand.bus import open_bus
from evenhand.engine import Sequences
from evenhand.journal import FORMAT, Entry, JournalError, JournalReader, Position, encode_entry, encode_mark, last_entry
from evenhand.model import facts
from evenhand.model.settings import PartitionSettings
from evenhand.model.topics import JOURNAL, WORKLOAD
from tests.scheduler.virtual import virtually
from tests.scheduler.world import World, read_entries


def entry(number, some=(), log_id="log"):
    return Entry(log_id, number, "leader", number * 10, {WORKLOAD: number}, Sequences(1, 2, 3), False, list(some))


def log_of(*records):
    world = World()
    world.broker.append("default", JOURNAL, records)
    return world.log


def records_of(*entries):
    return [record for one in entries for record in encode_entry(one)]


MANY = [facts.Allocated(f"key-{number}", "node", False) for number in range(5_000)]


async def test_entries_of_any_size_come_back_whole(bus_url):
    larger_than_a_record = facts.Configured("x" * 2_500_000, PartitionSettings(), None)
    entries = [entry(1), entry(2, MANY), entry(3, [MANY[0], larger_than_a_record, MANY[1]]), entry(4, MANY[:1])]
    async with open_bus(bus_url) as bus:
        log = bus.log("default")
        await log.prepare()
        async with await log.writer() as writer:
            for records in (*map(encode_entry, entries), [encode_mark("next")]):
                end = (await writer.commit({JOURNAL: records}))[JOURNAL]
        async with await JournalReader.open(log) as reader:
            read = [pair async for some in reader.read_until(end) for pair in some]
        assert [one for one, _ in read] == entries
        async with await JournalReader.open(log, read[1][1]) as reader:
            assert [pair async for some in reader.read_until(end) for pair in some] == read[2:]
        assert await last_entry(log) == msgspec.structs.replace(entries[-1], facts=())


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (records_of(entry(2)), "holds entry 2 part 0, where entry 1 part 0 belongs"),
        (records_of(entry(1), entry(1)), "a gap or a repeat"),
        (records_of(entry(1, MANY))[::2], "holds entry 1 part 2, where entry 1 part 1 belongs"),
        (records_of(entry(1), entry(2, log_id="other")), "belongs to another log"),
        (encode_entry(entry(1), FORMAT + 1), "newer version"),
        ([b"\xc3\x01" + bytes(20)], "newer version"),
        ([b"hello"], "damaged at offset 0"),
        ([None], "damaged at offset 0"),
        ([records_of(entry(1, MANY[:9]))[0][:-5]], "damaged at offset 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@virtually
async def test_a_journal_that_cannot_be_trusted_is_refused(records, cause):
    with pytest.raises(JournalError, match=cause):
        await read_entries(log_of(*records))


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (records_of(entry(1)), "not whole.*truncated or replaced"),
        (records_of(entry(1, log_id="other"), entry(2, log_id="other")), "belongs to another log"),
        ([encode_mark("one"), *records_of(entry(1), entry(2))], "entry 2 of log log is no longer at offset 1"),
    ],
    ids=["shorter", "another log", "shifted"],
)
@virtually
async def test_a_position_in_another_journal_is_refused_before_anything_new_is_written(records, cause):
    with pytest.raises(JournalError, match=cause):
        await JournalReader.open(log_of(*records), Position(offset=2, number=2, log_id="log"))


@virtually
async def test_the_last_entry_is_found_behind_many_marks():
    log = log_of(*records_of(entry(1), entry(2)), *[encode_mark("never led")] * 100)
    assert (await last_entry(log)).number == 2
