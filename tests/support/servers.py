"""Real Kafka and PostgreSQL for the tests: at addresses in the environment, else in containers, else as processes."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from evenhand.local.kafka import LocalKafka
from evenhand.local.postgres import LocalPostgres

KAFKA = "EVENHAND_TEST_KAFKA"
POSTGRES = "EVENHAND_TEST_POSTGRES"


class Servers(ExitStack):
    """Starts each server when it is first asked for, and stops it on `close`."""

    def __init__(self):
        super().__init__()
        self._urls = {name: os.getenv(name) for name in (KAFKA, POSTGRES)}

    def url(self, name):
        if not self._urls[name]:
            self._urls[name] = self.enter_context({KAFKA: _kafka, POSTGRES: _postgres}[name]())
        return self._urls[name]


@cache
def _docker_answers():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


@contextmanager
def _kafka():
    if _docker_answers():
        from testcontainers.kafka import KafkaContainer

        container = KafkaContainer().with_kraft()
        container.with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
        container.with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000")
        container.with_env("KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR", "1")
        container.with_env("KAFKA_TRANSACTION_STATE_LOG_MIN_ISR", "1")
        with container:
            yield f"kafka://{container.get_bootstrap_server()}"
    else:
        with tempfile.TemporaryDirectory() as home, LocalKafka(Path(home), heap="1g") as kafka:
            yield kafka.url
            kafka.kill()  # A clean stop would first flush the topics of every test.


@contextmanager
def _postgres():
    if _docker_answers():
        from testcontainers.postgres import PostgresContainer

        with PostgresContainer("postgres:17", driver="psycopg") as container:
            yield container.get_connection_url()
    else:
        with tempfile.TemporaryDirectory() as home, LocalPostgres(Path(home), {"fsync": "off"}) as postgres:
            yield postgres.url
