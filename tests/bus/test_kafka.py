"""What only Kafka can do to a log."""

import asyncio
import random
from contextlib import closing

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from evenhand.bus import BusError, CommitFailed, MissingTopic, Unavailable, open_bus, plan
from evenhand.bus.kafka.cluster import client_options
from evenhand.bus.settings import parse_url
from evenhand.local.process import free_ports
from evenhand.model.topics import DECISIONS, EVENTS, JOURNAL, NODES, WORKLOAD
from tests.support.kafka_admin import Admin
from tests.support.logs import read_values, stored_values
from tests.support.waiting import TIMEOUT, eventually


@pytest.fixture
def bus_url(kafka_url):
    return kafka_url


@pytest.fixture
async def admin(kafka_url):
    with Admin(kafka_url) as admin:
        yield admin


def foreign_producer(url, **options):
    settings = parse_url(url)
    return AIOKafkaProducer(bootstrap_servers=list(settings.servers), **client_options(settings), **options)


async def test_aborted_and_open_transactions_are_not_read(log, bus_url):
    name = log.name(WORKLOAD)
    async with foreign_producer(bus_url, transactional_id=name) as producer:
        for value in [b"aborted", b"committed", b"aborted", b"aborted", b"committed"]:
            await producer.begin_transaction()
            await producer.send_and_wait(name, value)
            await log.append(WORKLOAD, [b"plain"])
            await (producer.abort_transaction() if value == b"aborted" else producer.commit_transaction())
        await producer.begin_transaction()
        opened = await producer.send_and_wait(name, b"open")
        values = await stored_values(log, WORKLOAD, opened.offset)
        assert await log.ends([WORKLOAD]) == {WORKLOAD: opened.offset}
        await producer.abort_transaction()
    assert values == [b"plain", b"committed", b"plain", b"plain", b"plain", b"committed", b"plain"]


async def test_a_commit_with_a_failed_send_publishes_nothing(bus, admin):
    log = bus.log("default")
    await admin.create(log.name(JOURNAL), {"max.message.bytes": "1000"})
    with pytest.raises(BusError, match=r"max.message.bytes=1000, which refuses the largest records"):
        await log.prepare()

    with pytest.raises(CommitFailed, match="MessageSizeTooLarge"):
        await (await log.writer()).commit({JOURNAL: [random.Random(1).randbytes(2000)], DECISIONS: [b"orphan"]})
    ends = await (await log.writer()).commit({DECISIONS: [b"next"]})
    assert await stored_values(log, DECISIONS, ends[DECISIONS]) == [b"next"]


@pytest.mark.parametrize("compression", [None, "gzip"])
async def test_undecodable_headers_and_empty_records_block_nothing(bus, admin, bus_url, compression):
    class NotUtf8(str):
        def encode(self, *_):
            return b"\xff\xfe"

    log = bus.log("default")
    await admin.create(log.name(WORKLOAD), {})
    async with foreign_producer(bus_url, compression_type=compression) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, int(bool(compression)), 0, -1, -1, -1, 1 << 20)
        batch.append(key=None, value=b"before" * 50, timestamp=None)
        batch.append(key=b"key", value=b"odd", timestamp=None, headers=[(NotUtf8(), b"x")])
        batch.append(key=b"key", value=None, timestamp=None)
        await (await producer.send_batch(batch, log.name(WORKLOAD), partition=0))
    await log.append(WORKLOAD, [b"after"])
    assert await stored_values(log, WORKLOAD) == [b"before" * 50, b"odd", None, b"after"]
    assert await read_values(await log.reader({WORKLOAD: 2}), 2) == [None, b"after"]


@pytest.mark.parametrize(
    ("topic", "change", "partitions", "cause"),
    [
        (JOURNAL, {"retention.ms": "604800000"}, 1, "retention.ms=604800000, which deletes records .* set it to -1"),
        (EVENTS, {"retention.bytes": "1000000000"}, 1, "retention.bytes=1000000000"),
        (JOURNAL, {"cleanup.policy": "compact"}, 1, "cleanup.policy=compact"),
        (WORKLOAD, {}, 2, "2 partitions, but needs exactly one"),
    ],
)
async def test_settings_that_lose_records_are_refused(bus, admin, topic, change, partitions, cause):
    log = bus.log("default")
    await admin.create(log.name(topic), plan.topic_settings(topic, 1) | change, partitions)
    with pytest.raises(BusError, match=f"Topic {log.name(topic)} has {cause}"):
        await log.prepare()


async def test_a_command_topic_with_default_settings_is_a_warning(bus, admin):
    log = bus.log("default")
    await admin.create(log.name(NODES), {})
    assert any("compression.type=producer" in warning for warning in await log.prepare())


def test_unsafe_replication_settings_matter_only_with_replicas():
    actual = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
    assert list(plan.faults(JOURNAL, actual, replicas=1)) == []
    found = {text.partition("=")[0]: stops for stops, text in plan.faults(JOURNAL, actual, replicas=3)}
    assert found == {"unclean.leader.election.enable": True, "min.insync.replicas": False}


async def test_a_deleted_journal_stops_readers_and_is_not_created_again(log, admin):
    ends = await (await log.writer()).commit({JOURNAL: [b"entry"], EVENTS: [b"event"]})
    await stored_values(log, EVENTS, ends[EVENTS])
    reader = await log.reader({JOURNAL: ends[JOURNAL]})
    await admin.delete(log.name(JOURNAL))
    with pytest.raises(MissingTopic):
        await reader.read(TIMEOUT)
    with pytest.raises(BusError, match="journal was deleted"):
        await log.prepare()


async def test_an_address_that_refuses_is_reported_at_once():
    (port,) = free_ports(1)
    async with open_bus(f"kafka://127.0.0.1:{port}?timeout=3600") as bus:
        with pytest.raises(Unavailable, match=f"Kafka at 127.0.0.1:{port} refused the connection"):
            await asyncio.wait_for(bus.log("default").prepare(), TIMEOUT)


async def test_a_dead_first_address_is_passed_over(log, bus_url):
    async with open_bus(bus_url.replace("//", f"//127.0.0.1:{free_ports(1)[0]},", 1)) as bus:
        assert await bus.log("default").append(NODES, [b"beat"]) == 1


async def test_the_first_address_may_go_once_the_brokers_are_known(log, bus_url):
    address = parse_url(bus_url).servers[0]

    async def pipe(reader, writer):
        with closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def relay(reader, writer):
        broker_reader, broker_writer = await asyncio.open_connection(*address.rsplit(":", 1))
        await asyncio.gather(pipe(reader, broker_writer), pipe(broker_reader, writer))

    first = await asyncio.start_server(relay, "127.0.0.1", 0)
    url = f"kafka://127.0.0.1:{first.sockets[0].getsockname()[1]}?{bus_url.partition('?')[2]}"
    async with open_bus(url) as bus:
        relayed = bus.log("default")
        await relayed.ends([NODES])
        first.close()
        await asyncio.wait_for((await bus.join(["default"])).lead("default"), TIMEOUT)
        await (await relayed.writer()).commit({JOURNAL: [b"entry"]})
        await relayed.append(NODES, [b"beat"])
        assert await stored_values(relayed, NODES) == [b"beat"]


async def test_members_share_partitions_out(bus):
    names = ["a", "b", "c", "d"]
    first = await bus.join(names)
    terms = {name: await first.lead(name) for name in names}
    second = await bus.join(names)
    await eventually(lambda: any(term.lost.is_set() for term in terms.values()))
    moved = [name for name in names if terms[name].lost.is_set()]
    assert len(moved) == 2
    for name in moved:
        await asyncio.wait_for(second.lead(name), TIMEOUT)


async def test_a_resigned_partition_goes_to_a_standby(bus):
    first = await bus.join(["a"])
    term = await first.lead("a")
    second = await bus.join(["a", "b"])
    await second.lead("b")
    term.resign()
    await asyncio.wait_for(second.lead("a"), TIMEOUT)


async def test_a_session_timeout_that_the_broker_refuses_is_an_error(bus_url):
    async with open_bus(f"{bus_url}&session_timeout=0.01") as bus:
        with pytest.raises(BusError, match="InvalidSessionTimeout"):
            await (await bus.join(["a"])).lead("a")


async def test_an_open_transaction_holds_up_its_topic(log, bus_url):
    async with foreign_producer(bus_url, transactional_id=log.name(WORKLOAD)) as producer:
        await log.append(WORKLOAD, [b"before"])
        await producer.begin_transaction()
        await producer.send_and_wait(log.name(WORKLOAD), b"open")
        assert await log.held_up([WORKLOAD, NODES], 0.2) == {WORKLOAD: 1}
        await producer.abort_transaction()
    assert await log.held_up([WORKLOAD, NODES], TIMEOUT) == {}


async def test_a_reader_of_commands_reports_an_added_partition_and_goes_on(log, admin, bus_url, caplog):
    async with open_bus(f"{bus_url}&timeout=2") as bus:
        reader = await bus.log("default").reader({WORKLOAD: 0})
        await admin.add_partitions(log.name(WORKLOAD), 3)
        await eventually(lambda: f"Topic {log.name(WORKLOAD)} now has 3 partitions" in caplog.text)
        await log.append(WORKLOAD, [b"ask"])
        assert await read_values(reader, 1) == [b"ask"]
