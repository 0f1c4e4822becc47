"""Clients that live through the loss of the log, and its return from a backup."""

import asyncio

import pytest

from evenhand.archive.backup import backup
from evenhand.archive.restore import open_backup, restore
from evenhand.bus import open_bus
from evenhand.client import Client, Gap, connection
from evenhand.model.commands import Heartbeat
from evenhand.model.topics import ALL_TOPICS
from evenhand.wire import avro
from tests.client.cluster import claim, node, running, scheduler
from tests.client.test_worker import Recorder
from tests.support.kafka_admin import Admin
from tests.support.waiting import TIMEOUT, eventually


async def test_a_worker_a_producer_and_a_consumer_catch_up(kafka_url, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_REPEAT_SECONDS", 2)
    runner, told, may_confirm = Recorder(), [], asyncio.Event()

    async def handler(release):
        told.append(release.allocation_key)
        await may_confirm.wait()

    async with open_bus(kafka_url) as bus, Client(kafka_url, timeout=TIMEOUT) as client:
        log = bus.log("default")
        with scheduler(kafka_url):
            tasks = [
                client._crew.start(client.work("n1", {"vcore": 3}, runner, detach=True)),
                client._crew.start(client.on_preemption(handler, application_id="gpu", checkpoint=tmp_path / "file")),
            ]
            kept, finished = await running(client, "kept"), await running(client, "finished")
            await client.send(node("gpus", gpu=1))
            await client.submit("gpu")
            victim = await client.ask("gpu", "victim", {"gpu": 1})
            await victim.allocated(TIMEOUT)
            await backup(log, None, "default", tmp_path / "backup")

            lost = await running(client, "lost")
            await runner.saw("start lost")
            runner.exits["finished"].set_result(7)
            await finished.ended(TIMEOUT)
        with Admin(kafka_url) as admin:
            await asyncio.gather(*(admin.delete(log.name(topic)) for topic in ALL_TOPICS))
        async with open_bus(kafka_url) as new:
            await restore(new.log("default"), *open_backup(tmp_path / "backup", "default"))

        with scheduler(kafka_url):
            await runner.saw("killed lost")
            with pytest.raises(Gap):
                await lost.ended(TIMEOUT)
            assert (await (await client.attach("finished")).ended(TIMEOUT)).exit_code == 7
            await client.send(*claim(gpu=1))
            await eventually(lambda: told)
            may_confirm.set()
            assert (await victim.ended(TIMEOUT)).termination_type == "PREEMPTED_BY_SCHEDULER"
            runner.exits["kept"].set_result(0)
            assert (await kept.ended(TIMEOUT)).exit_code == 0
        assert sorted(runner.calls) == ["killed lost", "start finished", "start kept", "start lost"]
        assert told == ["victim"]
        assert not any(task.done() for task in tasks)


async def test_a_worker_repeats_a_command_that_was_passed_over(client, crew, monkeypatch):
    monkeypatch.setattr(connection, "_REPEAT_SECONDS", 0.2)
    log, runner, passed_over = client._connection.transport.log, Recorder(), []
    append = log.append

    async def pass_over_one_heartbeat(topic, values):
        if passed_over or not isinstance(avro.read_command(values[0]), Heartbeat):
            return await append(topic, values)
        return passed_over.append(values)

    monkeypatch.setattr(log, "append", pass_over_one_heartbeat)
    crew.start(client.work("n1", {"vcore": 1}, runner, detach=True))
    await running(client, "job")
    await runner.saw("start job")
    assert passed_over
