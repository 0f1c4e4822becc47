"""Logs, databases and processes for every test. No two tests share a topic or a database."""

import os
import secrets

import pytest
import sqlalchemy

from tests.support import releases
from tests.support.processes import EVENHAND, Process
from tests.support.servers import KAFKA, POSTGRES, Servers

pytest.register_assert_rewrite(
    "tests.engine.cluster", "tests.engine.follower", "tests.engine.referee", "tests.engine.own_rules.referee"
)

_SERVERS = pytest.StashKey[Servers]()


def pytest_configure(config):
    config.stash[_SERVERS] = servers = Servers()
    config.add_cleanup(servers.close)
    for name in [name for name in os.environ if name.startswith("EVENHAND_") and "_TEST_" not in name]:
        del os.environ[name]  # Or a test could reach the developer's own cluster.


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """The workers inherit the addresses of one set of servers."""
    os.environ.update({name: config.stash[_SERVERS].url(name) for name in (KAFKA, POSTGRES)})


@pytest.fixture(autouse=True)
def _own_dev(tmp_path_factory, monkeypatch):
    """Commands find no `evenhand dev` but the test's own."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / secrets.token_hex(4)))


@pytest.fixture(scope="session")
def kafka_server(pytestconfig):
    return pytestconfig.stash[_SERVERS].url(KAFKA)


@pytest.fixture(scope="session")
def postgres_server(pytestconfig):
    return pytestconfig.stash[_SERVERS].url(POSTGRES)


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return releases.install("0.1.0", tmp_path_factory.mktemp("release"))


@pytest.fixture
def kafka_url(kafka_server):
    """Append further settings with `&`."""
    separator = "&" if "?" in kafka_server else "?"
    return f"{kafka_server}{separator}topic_pattern=test-{secrets.token_hex(4)}.{{partition}}.{{topic}}"


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/log.db"


@pytest.fixture(params=["sqlite", "kafka"])
def bus_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def postgres_url(postgres_server):
    name = f"test_{secrets.token_hex(4)}"
    server = sqlalchemy.create_engine(postgres_server, isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool)
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    yield server.url.set(database=name).render_as_string(hide_password=False)
    with server.connect() as connection:
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def db_url(request, tmp_path):
    """An empty database."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path}/history.db"


@pytest.fixture
def spawn(tmp_path):
    """Starts `evenhand ARGUMENTS` in the background. A failed test shows what each process printed."""
    processes = []

    def start(*arguments, **options):
        log = tmp_path / f"{arguments[0]}-{len(processes)}.log"
        processes.append(Process([*EVENHAND, *arguments], log, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        print(f"--- {process.log.name}\n{process.output[-5000:]}")
