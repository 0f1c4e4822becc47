"""One database of each kind serves all of these tests. Each run is a partition of its own, so a query that forgot its
partition would show others' rows."""

import secrets
import time
from dataclasses import dataclass

import pytest

from evenhand.audit import Audit
from evenhand.cli import main
from evenhand.history import Database, tables
from evenhand.history.migrate import migrate
from evenhand.model.quantities import nanos
from evenhand.simulation import simulate
from tests.audit import scripts
from tests.history.support import fill


@dataclass
class Run:
    url: str
    partition: str
    audit: Audit
    outcomes: list

    def answer(self, question):
        return self.audit.answer(question)

    def rows(self, listing):
        return list(self.audit.rows(listing))

    def messages(self, kind):
        return [message for outcome in self.outcomes for message in outcome.messages if type(message) is kind]

    @property
    def flags(self):
        return ["--db", self.url, "--partition", self.partition]


class History:
    def __init__(self, url, database):
        self.url, self.database, self.audits = url, database, []

    def play(self, commands, until=100, confirm_after=1, recorded=None):
        """History is then complete up to `until` seconds, unless only the first `recorded` batches are written."""
        partition = f"p{secrets.token_hex(4)}"
        confirmation = None if confirm_after is None else nanos(confirm_after)
        outcomes = list(simulate(scripts.lines(commands, partition), None, nanos(until), confirmation, partition))
        if recorded is None:
            with self.database.write() as connection:
                connection.execute(tables.watermarks.insert().values(partition=partition, caught_up_ns=nanos(until)))
        return self.record(partition, outcomes, recorded)

    def record(self, partition, outcomes, count=None):
        fill(self.database, outcomes[:count], partition)
        audit = Audit(self.url, partition)
        audit._database = self.database  # Compiled SQL is cached per engine, and compiling is most of a small test.
        self.audits.append(audit)
        return Run(self.url, partition, audit, outcomes)

    def close(self):
        while self.audits:
            self.audits.pop().close()


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def shared_database(request, tmp_path_factory):
    schema = f"audit_{secrets.token_hex(4)}"
    url = f"sqlite:///{tmp_path_factory.mktemp('audit')}/history.db"
    if request.param == "postgres":
        url = f"{request.getfixturevalue('postgres_server')}?schema={schema}"
    migrate(url)
    with Database(url) as database:
        yield url, database
        if database.postgresql:
            with database.write() as connection:
                connection.exec_driver_sql(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def history(shared_database):
    made = History(*shared_database)
    yield made
    made.close()


@pytest.fixture(scope="session")
def busy(shared_database):
    """It stops while work still runs and waits."""
    made = History(*shared_database)
    yield made.play(scripts.busy_cluster(seed=1), until=300, confirm_after=2)
    made.close()


@pytest.fixture
def zone():
    """Sets the local time zone."""

    def choose(name):
        patch.setenv("TZ", name)
        time.tzset()

    with pytest.MonkeyPatch.context() as patch:
        yield choose
    time.tzset()


@pytest.fixture
def cli(capsys):
    """Runs a command about a `Run`, expects its exit status, and returns what it printed."""

    def call(run, *arguments, status=0):
        found = main([*arguments, *run.flags])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return call
