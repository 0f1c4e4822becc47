"""What an operator of a Kafka cluster can see of the running services."""

import asyncio
import json

import pytest

from evenhand.bus import open_bus
from evenhand.bus.kafka.offsets import fetch_offset
from evenhand.cli import main
from evenhand.local.stack import Stack, services
from evenhand.model.topics import EVENTS, JOURNAL, WORKLOAD
from evenhand.operations import status
from tests.bus.test_kafka import foreign_producer
from tests.support.waiting import eventually


@pytest.fixture
def stack(kafka_url, tmp_path):
    return Stack(kafka_url, f"sqlite:///{tmp_path}/history.db")


async def test_an_idle_projector_and_feed_show_no_lag(stack):
    async with services(stack), open_bus(stack.bus_url) as bus:
        log = bus.log("default")

        async def at_end(service, topic):
            found = await fetch_offset(bus.cluster, bus.settings.lag_group("default", service), log.name(topic))
            return found and 0 < found.offset == (await log.ends([topic]))[topic]

        for pair in (("projector", JOURNAL), ("projector", EVENTS), ("feed", JOURNAL)):
            await eventually(lambda pair=pair: bus.cluster.retry("read offsets", lambda: at_end(*pair)))


async def test_status_names_the_command_topic_that_a_transaction_holds_up(stack, capsys, monkeypatch):
    monkeypatch.setattr(status, "_TRANSACTION_SECONDS", 0.2)
    async with services(stack), open_bus(stack.bus_url) as bus:
        name = bus.log("default").name(WORKLOAD)
        async with foreign_producer(stack.bus_url, transactional_id=name) as producer, producer.transaction():
            await producer.send_and_wait(name, b"{}")
            code = await asyncio.to_thread(main, ["status", "--json", "--bus", stack.bus_url, "--db", stack.db_url])
    problems = json.loads(capsys.readouterr().out)["problems"]
    assert code == 1 and any(f"holds up all commands on {name} from offset 0" in problem for problem in problems)
