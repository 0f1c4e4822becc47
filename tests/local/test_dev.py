"""`evenhand dev`, as its users run it."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import time

import pytest
import sqlalchemy

from evenhand.bus.discovery import read_env
from evenhand.bus.settings import parse_url
from evenhand.local import stack
from evenhand.local.postgres import LocalPostgres
from evenhand.model.errors import EvenhandError
from tests.support.processes import evenhand
from tests.support.waiting import wait_for

QUEUES = "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: %s}]}]}]"


@pytest.fixture
def start_dev(spawn, tmp_path):
    """The data directory has an awkward name, and lies below one that only its owner may enter."""
    data = tmp_path / "my d\u00e4ta 100%"

    def start(*flags, meanwhile=None):
        dev = spawn("dev", "--data", data, "--port", 0, *flags)
        if meanwhile:
            meanwhile(dev, data)
        wait_for(lambda: "Ready" in dev.output or dev.poll() is not None, timeout=200)
        assert dev.poll() is None, dev.output
        dev.data, dev.variables = data, read_env(data / "env")
        return dev

    return start


def send(tmp_path, *commands):
    """With no flags, from another directory than dev's."""
    script = tmp_path / "commands.jsonl"
    script.write_text("".join(json.dumps(command) + "\n" for command in commands))
    sent = evenhand("send", script, "--json", cwd=tmp_path)
    return [json.loads(line)["accepted"] for line in sent.stdout.splitlines()]


def submit(name, queue="root.default"):
    return {"kind": "SubmitApplication", "applicationID": name, "queue": queue, "user": "ada"}


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def server_ports(dev):
    [broker] = parse_url(dev.variables["EVENHAND_BUS"]).servers
    return [int(broker.partition(":")[2]), sqlalchemy.make_url(dev.variables["EVENHAND_DB"]).port]


def test_dev_is_found_keeps_its_data_and_takes_changed_queues(start_dev, tmp_path):
    queues = tmp_path / "queues.yaml"
    queues.write_text(QUEUES % "first")
    dev = start_dev("--queues", queues)
    assert send(tmp_path, submit("a", "root.first"), submit("b", "root.second")) == [True, False]

    rival = evenhand("dev", "--data", dev.data, "--port", 0)
    assert rival.returncode == 1 and "Another `evenhand dev` is using" in rival.stderr
    assert dev.stop(signal.SIGINT) == 0 and "Traceback" not in dev.output
    lost = evenhand("tail", "events", "--no-follow", cwd=tmp_path)
    assert lost.returncode == 1 and "No local `evenhand dev`" in lost.stderr

    queues.write_text(QUEUES % "second")
    start_dev("--queues", queues)
    assert send(tmp_path, submit("a", "root.second"), submit("b", "root.second")) == [False, True]


def starve_the_new_broker(dev, data):
    """As a busy machine can, for longer than a connection may take and than the broker's own session lasts."""
    log = data / "kafka" / "broker-0" / "kafka.log"
    wait_for(lambda: log.exists() and b"Kafka Server started" in log.read_bytes(), timeout=200)
    broker = int(subprocess.check_output(["pgrep", "-P", str(dev.pid), "java"]))
    os.kill(broker, signal.SIGSTOP)
    time.sleep(8)
    os.kill(broker, signal.SIGCONT)


def test_dev_with_kafka_stops_its_servers_however_it_ends(start_dev, tmp_path, monkeypatch):
    dev = start_dev("--kafka", meanwhile=starve_the_new_broker)
    monkeypatch.setenv("EVENHAND_BUS_TIMEOUT", "60")  # For the commands below.
    assert send(tmp_path, submit("a")) == [True]
    wait_for(lambda: evenhand("events", "--app", "a", "--json", cwd=tmp_path).stdout)
    assert sqlalchemy.make_url(dev.variables["EVENHAND_DB"]).password not in dev.output
    assert dev.stop() == 0
    assert not any(map(listening, server_ports(dev)))

    dev = start_dev("--kafka", "--no-services")
    assert dev.variables.keys() == {"EVENHAND_BUS", "EVENHAND_DB"}
    assert '"objectID":"a"' in evenhand("tail", "events", "--from-start", "--no-follow", "--json", cwd=tmp_path).stdout
    dev.kill()
    wait_for(lambda: not any(map(listening, server_ports(dev))))


def test_dev_names_a_missing_program(tmp_path):
    dev = evenhand("dev", "--kafka", "--data", tmp_path, env={"PATH": str(tmp_path)})
    assert dev.returncode == 1 and "was not found. Install" in dev.stderr and "Traceback" not in dev.stderr


def test_postgres_keeps_its_port_and_rows_through_a_crash(tmp_path):
    with LocalPostgres(tmp_path) as postgres:
        database = sqlalchemy.create_engine(postgres.url, poolclass=sqlalchemy.NullPool)
        with database.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE kept AS SELECT 42")
        postgres.kill()
        assert not listening(database.url.port)
        postgres.start()
        with database.connect() as connection:
            assert connection.exec_driver_sql("TABLE kept").scalar() == 42


def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(EvenhandError, match=r"PostgreSQL did not start: .*max_connections"):
        LocalPostgres(tmp_path, {"max_connections": "many"}).__enter__()


async def test_a_failed_job_interrupts_the_block_with_its_own_error():
    async def fail():
        raise EvenhandError("the cause")

    with pytest.raises(EvenhandError, match="the cause"):
        async with stack.background() as start:
            start(fail())
            await asyncio.Future()
