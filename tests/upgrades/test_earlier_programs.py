"""The example programs and the command line of release 0.1, on a new installation of this one."""

import json
import sys
from contextlib import ExitStack

import pytest

from evenhand.bus import open_bus
from evenhand.bus.discovery import read_env
from evenhand.journal import last_entry
from evenhand.model.versions import NEWEST
from tests.support.processes import Process, evenhand
from tests.support.waiting import TIMEOUT, eventually


@pytest.fixture
def run_a_job(first_release, tmp_path):
    """A worker and a producer, each with its own environment. The job's exit status must reach the producer."""

    def start(processes, program, env, *arguments):
        command = [sys.executable, first_release.source / "examples" / f"{program}.py", *arguments]
        process = processes.enter_context(Process(command, tmp_path / f"{program}.log", env, cwd=tmp_path))
        processes.callback(process.kill)
        return process

    def run(name, worker_env, producer_env):
        with ExitStack() as processes:
            worker = start(processes, "worker", worker_env, name, "--cores", 1)
            producer = start(processes, "producer", producer_env, name, "sh", "-c", "exit 7")
            assert producer.wait(TIMEOUT) == 7, producer.output + worker.output
            assert worker.stop() == 0, worker.output

    return run


async def test_its_client_works_on_kafka(first_release, run_a_job, kafka_url, spawn):
    scheduler = spawn("scheduler", "--bus", kafka_url)
    await eventually(lambda: "leading as" in scheduler.output)
    env = first_release.env | {"EVENHAND_BUS": kafka_url}
    run_a_job("job", env, env)
    async with open_bus(kafka_url) as bus:
        assert (await last_entry(bus.log("default"))).version == NEWEST


async def test_its_programs_work_on_dev_with_either_library(first_release, run_a_job, tmp_path, spawn):
    dev = spawn("dev", "--data", tmp_path / "dev", "--port", 0)
    await eventually(lambda: "Ready" in dev.output)
    found = read_env(tmp_path / "dev" / "env")
    on_the_log, by_gateway = ({name: found[name]} for name in ("EVENHAND_BUS", "EVENHAND_URL"))

    def ask_history(*arguments):
        result = evenhand(*arguments, "--json", env=first_release.env | by_gateway)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    run_a_job("first", first_release.env | on_the_log, first_release.env | by_gateway)
    assert evenhand("node", "remove", "first", env=first_release.env | by_gateway).returncode == 0
    run_a_job("second", by_gateway, on_the_log)
    await eventually(lambda: len(ask_history("events", "--detail", "ALLOC_CANCEL")) == 2)
    assert ask_history("why", "first")[0]["lives"][0]["steps"]
