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
        from tests.support import containers

        with containers.kafka() as url:
            yield url
    else:
        with tempfile.TemporaryDirectory() as home, LocalKafka(Path(home), heap="1g") as kafka:
            yield kafka.url
            kafka.kill()  # A clean stop would first flush the topics of every test.


@contextmanager
def _postgres():
    if _docker_answers():
        from tests.support import containers

        with containers.postgres() as url:
            yield url
    else:
        with tempfile.TemporaryDirectory() as home, LocalPostgres(Path(home), {"fsync": "off"}) as postgres:
            yield postgres.url
