"""Runs pytest on the oldest Kafka and PostgreSQL that work: `python -m tests.support.oldest [PYTEST-ARGUMENTS]`.

It needs micromamba, for that PostgreSQL.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from evenhand.local.jars import resolve
from evenhand.local.kafka import SMALL_AND_QUICK
from evenhand.local.postgres import LocalPostgres
from evenhand.local.process import HOST, Server, free_ports, require, run
from tests.support.servers import KAFKA, POSTGRES

OLDEST_KAFKA = "2.1.1"  # The first with zstd, in which transactions are written.
OLDEST_POSTGRES = "13"
_ZOOKEEPER = "org.apache.zookeeper:zookeeper:3.5.9"  # That Kafka's own cannot connect on Java 17.


@contextmanager
def kafka(home):
    jars = resolve(f"org.apache.kafka:kafka_2.12:{OLDEST_KAFKA}", _ZOOKEEPER, "org.slf4j:slf4j-simple:1.7.36")
    classes = f"{next(jars.glob('slf4j-simple*'))}:{jars}/*"  # ZooKeeper brings a logger that prints nothing.
    java = [require("java", "Java 17"), "-cp", classes, "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    keeper_port, port = free_ports(2)
    keeper = {"dataDir": home / "zookeeper", "clientPortAddress": HOST, "clientPort": keeper_port}
    broker = {
        "zookeeper.connect": f"{HOST}:{keeper_port}",
        "zookeeper.session.timeout.ms": 60_000,
        "listeners": f"PLAINTEXT://{HOST}:{port}",
        "log.dirs": home / "kafka",
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
    }
    with ExitStack() as running:
        for main, properties, started in (
            ("org.apache.zookeeper.server.ZooKeeperServerMain", keeper | {"admin.enableServer": "false"}, "binding to"),
            ("kafka.Kafka", broker | SMALL_AND_QUICK, "] started"),
        ):
            (file := home / f"{main}.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
            server = Server(main, [*java, main, file], home / f"{main}.log")
            running.callback(server.stop, signal.SIGKILL)
            server.wait_until(partial(server.has_logged, started))
        yield f"kafka://{HOST}:{port}"


@contextmanager
def postgres(home):
    install = ["create", "--yes", "--prefix", home / "conda", "-c", "conda-forge", f"postgresql={OLDEST_POSTGRES}"]
    run("micromamba", [require("micromamba", "micromamba"), *install], home / "micromamba.log")
    with ExitStack() as running:
        with patch.dict(os.environ, PATH=str(home / "conda" / "bin")):
            server = running.enter_context(LocalPostgres(home / "postgres", {"fsync": "off"}))
        yield server.url


def main():
    with tempfile.TemporaryDirectory() as folder:
        (home := Path(folder)).chmod(0o755)  # Under root, PostgreSQL runs as another user.
        with kafka(home) as bus, postgres(home) as database:
            servers = {KAFKA: bus, POSTGRES: database}
            return subprocess.run([sys.executable, "-m", "pytest", *sys.argv[1:]], env=os.environ | servers).returncode


if __name__ == "__main__":
    sys.exit(main())
