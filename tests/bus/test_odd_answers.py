"""Answers that a broker may give, though seldom: each is put into a real broker's responses, twice."""

import asyncio
import subprocess
import sys

import pytest
from aiokafka import errors

from evenhand.bus import open_bus
from evenhand.bus.kafka.cluster import Cluster
from evenhand.model.topics import JOURNAL, NODES, SNAPSHOTS
from tests.support.logs import stored_values
from tests.support.waiting import TIMEOUT


def says(**fields):
    def change(response):
        for name, value in fields.items():
            setattr(response, name, value)

    return change


def each_partition(*values, field="topics"):
    """Replaces the fields that follow a partition's number, the first of which is mostly the error code."""

    def change(response):
        for _, partitions, *_ in getattr(response, field):
            partitions[:] = [(index, *values, *rest[len(values) :]) for index, *rest in partitions]

    return change


def no_partitions(response):
    response.topics = [(*topic[:3], []) for topic in response.topics]


def is_lost(response):
    raise errors.KafkaConnectionError


ODDITIES = {
    "Metadata without brokers": says(brokers=[]),
    "Metadata without topics": says(topics=[]),
    "Metadata without partitions": no_partitions,
    "Metadata without a controller": says(controller_id=-1),
    "CreateTopics without topics": says(topic_errors=[]),
    "DescribeConfigs without topics": says(resources=[]),
    "Offset without topics": says(topics=[]),
    "Offset that is unknown": each_partition(0, -1, -1),
    "Offset with a new error code": each_partition(78),
    "Fetch that is throttled": says(topics=[], throttle_time_ms=50),
    "Fetch without topics": says(topics=[]),
    "Fetch out of range by mistake": each_partition(errors.OffsetOutOfRangeError.errno),
    "Fetch from a former leader": each_partition(errors.NotLeaderForPartitionError.errno),
    "DeleteRecords without topics": says(topics=[]),
    "FindCoordinator that has none": says(error_code=errors.CoordinatorNotAvailableError.errno),
    "SyncGroup without an assignment": says(member_assignment=b""),
    "InitProducerId that is lost": is_lost,
    "AddPartitionsToTxn without topics": says(errors=[]),
    "AddPartitionsToTxn to another coordinator": each_partition(errors.NotCoordinatorError.errno, field="errors"),
    "Produce that is lost": is_lost,
    "Produce without topics": says(topics=[]),
    "Produce that timed out": each_partition(errors.RequestTimedOutError.errno),
    "EndTxn that is lost": is_lost,
}


@pytest.mark.parametrize("oddity", ODDITIES)
async def test_an_odd_answer_loses_and_repeats_nothing(kafka_url, monkeypatch, oddity):
    send, changed = Cluster.send, []

    async def send_and_change(self, address, request):
        response = await send(self, address, request)
        assert type(response).__name__ != "FetchResponse_v11", "a former leader would go on serving it"
        if type(response).__name__.startswith(f"{oddity.split()[0]}Response") and len(changed) < 2:
            changed.append(response)
            ODDITIES[oddity](response)
        return response

    monkeypatch.setattr(Cluster, "send", send_and_change)
    async with open_bus(kafka_url) as bus:
        log = bus.log("default")
        assert await log.prepare() == []
        await asyncio.wait_for((await bus.join(["default"])).lead("default"), TIMEOUT)
        writer = await log.writer()
        await writer.commit({JOURNAL: [b"one", b"two"]})
        ends = await writer.commit({JOURNAL: [b"three"]})
        assert await stored_values(log, JOURNAL, ends[JOURNAL]) == [b"one", b"two", b"three"]
        await log.trim(SNAPSHOTS, await log.append(SNAPSHOTS, [b"old", b"new"]) - 1)
        assert await stored_values(log, SNAPSHOTS) == [b"new"]
    assert changed


async def test_topics_are_created_at_the_controller(kafka_url, monkeypatch):
    """The controller is this broker under another name. All else refuses, as a broker with ZooKeeper would."""
    send, controller = Cluster.send, ("the controller", 0)

    async def send_to_two(self, address, request):
        if type(request).__name__ == "CreateTopicsRequest":
            assert address == controller
        response = await send(self, self._seeds[0] if address == controller else address, request)
        if type(request).__name__ == "MetadataRequest":
            response.controller_id = 99
            response.brokers.append((99, *controller, None))
        return response

    monkeypatch.setattr(Cluster, "send", send_to_two)
    async with open_bus(f"{kafka_url}&replicas=1") as bus:
        await bus.log("default").prepare()
        assert await bus.log("default").append(NODES, [b"beat"]) == 1


def test_a_client_leaves_the_logging_of_its_program_alone(kafka_url):
    program = f"""
import asyncio, logging
from evenhand.bus import open_bus
from evenhand.client import Client

async def main():
    async with open_bus({kafka_url!r}) as bus:
        await bus.log("default").prepare()
        await bus.log("default").append("commands.nodes", [b"beat"])
    async with Client({kafka_url!r}) as client:
        await client.position("decisions")

asyncio.run(main())
for logger in [logging.root, *map(logging.getLogger, list(logging.root.manager.loggerDict))]:
    if logger.name.split(".")[0] in ("root", "aiokafka", "asyncio", "evenhand"):
        assert not logger.filters and not logger.handlers and logger.getEffectiveLevel() == logging.WARNING, logger
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=TIMEOUT)
