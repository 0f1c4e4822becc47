"""Workers and the example programs as real processes, through all that can befall a worker."""

import asyncio
import os
import signal
from contextlib import suppress

import pytest

from evenhand.client import Client
from evenhand.local.kafka import LocalKafka
from evenhand.local.process import HOST, free_ports
from tests.client.cluster import expire, scheduler
from tests.support.processes import freeze
from tests.support.waiting import TIMEOUT, eventually
from tests.worker.site import EXAMPLES


async def test_a_preempted_job_resumes_from_its_checkpoint(url, site):
    checkpoint = site.home / "checkpoint"
    worker = site.worker(url, cores=1)
    producer = site.producer(url, "count", *site.script(EXAMPLES / "job.py", checkpoint, 100_000))
    await eventually(lambda: "starting at step 0" in site.output("count"))
    async with Client(url) as client:
        await client.submit("urgent", queue="root.owner")
        await client.ask("urgent", "urgent", {"vcore": 1}, tags={"command": "true"})
        await eventually(lambda: site.output("count").count("starting at step") == 2)
        step = int(checkpoint.read_text())
        assert step > 0
        assert f"starting at step {step}\n" in site.output("count")
        await eventually(lambda: "in attempt 2" in producer.output)
        await client.remove("count", graceful=True)
    assert producer.wait(TIMEOUT) == 1
    assert site.producer(url, "rest", *site.script(EXAMPLES / "job.py", checkpoint, 1)).wait(TIMEOUT) == 0
    assert worker.stop() == 0


async def test_the_producer_runs_its_job_once_however_often_it_is_killed(quick_url, site):
    site.worker(quick_url)
    for _ in range(2):
        producer = site.producer(quick_url, "job", *site.command("job"))
        await eventually(lambda: "job runs on n1" in site.processes[-1].output)
        await site.started("job")
        producer.stop(signal.SIGKILL)
        await expire(quick_url)
    site.finish("job")
    async with Client(quick_url) as client:
        await (await client.attach("job")).ended(TIMEOUT)
    assert site.producer(quick_url, "job", *site.command("job")).wait(TIMEOUT) == 0
    assert site.story("job") == ["started"]


async def test_jobs_live_through_a_restart_of_the_worker_and_start_anew_after_a_reboot(url, site):
    async with Client(url) as client:
        worker = site.worker(url)
        asks = {name: await site.start(client, name) for name in ("kept", "finished", "cancelled")}
        for name in asks:
            await site.started(name)

        worker.stop(signal.SIGKILL)
        site.finish("finished")
        await asks["cancelled"].release()
        await site.start(client, "new")
        worker = site.worker(url)
        await site.started("new")
        assert not site.runs("cancelled")
        assert (await asks["finished"].ended(TIMEOUT)).exit_code == 0
        assert site.runs("kept")
        assert [site.story(name) for name in asks] == [["started"]] * 3

        worker.stop(signal.SIGKILL)
        for group in site.home.glob("worker-n1/jobs/*/group"):
            with suppress(ProcessLookupError):
                os.kill(os.getsid(int(group.read_text())), signal.SIGKILL)  # The job dies with its supervisor.
        await eventually(lambda: not site.runs("kept") and not site.runs("new"))
        site.worker(url)
        for name in ("kept", "new"):
            await site.started(name, times=2)
        site.finish("kept")
        assert (await asks["kept"].ended(TIMEOUT)).exit_code == 0
        assert site.story("finished") == ["started"]


async def test_a_worker_catches_up_when_decisions_have_expired(url, site):
    async with Client(url) as client:
        worker = site.worker(url)
        asks = {name: await site.start(client, name) for name in ("kept", "cancelled")}
        for name in asks:
            await site.started(name)
        await pause(worker, client)
        await asks["cancelled"].release()
        await (await site.start(client, "new")).allocated(TIMEOUT)
        await expire(url)
        worker.send_signal(signal.SIGCONT)
        await site.started("new")
        assert "catches up" in worker.output
        assert (site.runs("kept"), site.runs("cancelled"), site.story("kept")) == (True, False, ["started"])


async def pause(worker, client):
    freeze(worker.pid)
    await client.send({"kind": "SyncNode", "nodeID": "other"})  # This answers a read that is already under way.


async def test_the_jobs_of_a_dead_worker_end_before_they_run_elsewhere(quick_url, site):
    worker = site.worker(quick_url, lease=2)
    producer = site.producer(quick_url, "job", *site.command("job"))
    await site.started("job")
    worker.stop(signal.SIGKILL)
    site.worker(quick_url, "n2")
    await eventually(lambda: "job runs on n2" in producer.output)
    await site.started("job", times=2)
    site.finish("job")
    assert producer.wait(TIMEOUT) == 0
    assert "twice" not in site.story("job")


async def test_a_command_that_does_not_exist_fails_with_the_cause(quick_url, site):
    site.worker(quick_url)
    producer = site.producer(quick_url, "job", "/no/such/program")
    assert producer.wait(TIMEOUT) == 127
    assert "/no/such/program" in producer.output
    second = site.worker(quick_url)
    assert second.wait(TIMEOUT) == 1
    assert "Another worker" in second.output


class Cable:
    """A TCP proxy that can be cut without either side being told."""

    def __init__(self, port, target):
        self.port, self.target = port, target.split(":")
        self.whole = True
        self.ends = []

    async def __aenter__(self):
        self.server = await asyncio.start_server(self._connect, HOST, self.port)
        return self

    async def __aexit__(self, *_):
        self.server.close()
        self.mend()

    def mend(self):
        self.whole = True
        while self.ends:
            self.ends.pop().close()

    async def _connect(self, near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection(*self.target)
        self.ends += [near_writer, far_writer]
        await asyncio.gather(self._carry(near_reader, far_writer), self._carry(far_reader, near_writer))

    async def _carry(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if self.whole:
                    writer.write(data)
        writer.close()


@pytest.fixture(scope="module")
def own_kafka(tmp_path_factory):
    """A broker that may be killed, and the port of a cable by which its listener FAR is reached."""
    [port], properties = free_ports(1), {"advertised.listeners": ""}
    kafka = LocalKafka(tmp_path_factory.mktemp("kafka"), listeners={"FAR": "PLAINTEXT"}, properties=properties)
    properties["advertised.listeners"] = f"PLAINTEXT://{kafka.address()},FAR://{HOST}:{port}"
    with kafka:
        yield kafka, port
        kafka.kill()


async def test_a_worker_that_is_cut_off_stops_its_job_before_it_runs_elsewhere(own_kafka, site):
    kafka, port = own_kafka
    with scheduler(kafka.url):
        async with Cable(port, kafka.address("FAR")) as cable, Client(kafka.url) as client:
            site.worker(f"kafka://{HOST}:{port}", "far", lease=3)
            producer = site.producer(kafka.url, "job", *site.command("job"))
            await site.started("job")
            cable.whole = False
            site.worker(kafka.url, "near", cores=1)
            await eventually(lambda: "job runs on near" in producer.output)
            await site.started("job", times=2)
            assert site.story("job")[-2:] == ["warned", "started"]

            cable.mend()
            assert (await (await site.start(client, "next")).allocated(TIMEOUT)).node_id == "far"
            await site.started("next")
            assert "twice" not in site.story("job")


async def test_clients_and_workers_ride_out_a_restart_of_the_broker(own_kafka, site):
    kafka, _ = own_kafka
    url = f"{kafka.url}?topic_pattern=restart.{{partition}}.{{topic}}&session_timeout=2"
    with scheduler(url):
        async with Client(url, timeout=2 * TIMEOUT) as client:
            site.worker(url, lease=2)
            ask = await site.start(client, "job")
            await site.started("job")
            kafka.kill()
            asking = asyncio.create_task(site.start(client, "during"))
            await eventually(lambda: not site.runs("job"))  # The worker cannot know that the scheduler is down too.
            await asyncio.to_thread(kafka.start)
            await (await asking).allocated(TIMEOUT)
            await site.started("job", times=2)
            await site.started("during")
            site.finish("job")
            assert (await ask.ended(TIMEOUT)).exit_code == 0
