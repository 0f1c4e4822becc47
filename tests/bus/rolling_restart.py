"""A cluster whose brokers restart one by one, and whose leaders then move back.

Starting six JVMs costs 90 s of CPU, so this runs only when it is named: `scripts/test tests/bus/rolling_restart.py`.
"""

import asyncio
import itertools

from evenhand.bus import open_bus
from evenhand.bus.kafka.cluster import Cluster
from evenhand.local.kafka import LocalKafka
from evenhand.model.topics import JOURNAL
from tests.support.kafka_admin import Admin
from tests.support.waiting import TIMEOUT, eventually


async def test_a_rolling_restart_loses_nothing_and_leaves_readers_at_the_leader(tmp_path, monkeypatch):
    send, fetched_from = Cluster.send, []

    async def send_and_note(self, address, request):
        response = await send(self, address, request)
        if type(response).__name__.startswith("FetchResponse"):
            fetched_from.append(address)
        return response

    monkeypatch.setattr(Cluster, "send", send_and_note)
    with LocalKafka(tmp_path, brokers=3, heap="256m") as kafka, Admin(f"{kafka.url}?timeout=60") as admin:
        async with open_bus(f"{kafka.url}?timeout=60&replicas=3") as bus, asyncio.TaskGroup() as tasks:
            log, heard = bus.log("default"), []
            name = log.name(JOURNAL)
            await log.prepare()
            writer, reader = await log.writer(), await log.reader({JOURNAL: 0})

            async def write_and_read():
                for number in itertools.count():
                    await writer.commit({JOURNAL: [b"%d" % number]})
                    heard.extend(int(record.value) for record in await reader.read(TIMEOUT))
                    await asyncio.sleep(0.2)

            async def goes_on():
                count = len(heard)
                await eventually(lambda: len(heard) > count + 1)

            async def layout():
                [(_, _, leader, replicas, in_step, *_)] = (await admin.retry("", lambda: admin.describe([name])))[name]
                return leader, replicas, in_step

            async def all_in_step():
                return len((await layout())[2]) == 3

            async def led_by_the_preferred():
                await admin.elect_preferred_leaders()
                return (await layout())[0] == preferred

            working = tasks.create_task(write_and_read())
            preferred, *others = (await layout())[1]
            for broker in [*others, preferred]:
                await asyncio.to_thread(kafka.stop, broker)
                await goes_on()
                await asyncio.to_thread(kafka.start, broker)
                await eventually(all_in_step)
            await eventually(led_by_the_preferred)
            await goes_on()
            working.cancel()
    assert heard == list(range(len(heard)))
    assert "{}:{}".format(*fetched_from[-1]) == kafka.address().split(",")[preferred]
