"""The ways to PostgreSQL that companies have: a pooler, several hosts, a server shared with others."""

import socket

import psycopg
import pytest
import sqlalchemy as sa

from evenhand.audit import Audit, questions
from evenhand.audit.replay.rebuild import rebuild
from evenhand.cli import main
from evenhand.gateway import tokens
from evenhand.history import Database, DatabaseUnavailable, open_database
from evenhand.history.migrate import migrate
from evenhand.model.commands import Sender
from evenhand.model.errors import EvenhandError
from tests.history import runs
from tests.history.support import execute, fill, publish
from tests.history.test_projector import assert_whole, project
from tests.support.pgbouncer import pgbouncer


def plain(url):
    return psycopg.connect(url.replace("+psycopg", ""), autocommit=True)


def test_installations_that_share_one_pooled_session_keep_to_their_own_schemas(postgres_url):
    with pgbouncer(postgres_url, sessions=1) as url:
        urls = {"prod": f"{url}?schema=prod", "staging": f"{url}?schema=100%25 staging", "public": url}
        databases = {name: Database(own) for name, own in urls.items()}
        for database in databases.values():
            migrate(database)
        secrets = {name: tokens.create(own, name, Sender(name, "operator")) for name, own in databases.items()}
        with plain(url) as stranger:
            stranger.execute("SET search_path TO prod")
        for name, database in databases.items():
            keyring = tokens.Keyring(database, required=True)
            keyring.load()
            assert [whose for whose, secret in secrets.items() if keyring.known(secret)] == [name]
            database.close()


async def test_history_works_behind_a_pooler_and_leaves_nothing_in_its_session(postgres_url, bus, capsys):
    left = "SELECT name FROM pg_settings WHERE source = 'session' UNION SELECT name FROM pg_prepared_statements"
    left += " UNION SELECT name FROM pg_cursors UNION SELECT locktype FROM pg_locks WHERE locktype = 'advisory'"
    left += " AND pid = pg_backend_pid()"
    with pgbouncer(postgres_url, sessions=1) as url, plain(url) as stranger:
        before = set(stranger.execute(left))
        assert main(["migrate", "--sql", "--db", f"{url}?schema=prod"]) == 0
        stranger.execute(capsys.readouterr().out)
        with open_database(f"{url}?schema=prod") as database, Audit(f"{url}?schema=prod") as audit:
            await project(bus, database, await publish(bus, runs.random_run(0, count=40)))
            await rebuild(bus.log("default"), database, "default")
            await assert_whole(bus, database)
            assert all(audit.answer(questions.Usage()).rows for _ in range(8))  # psycopg prepares from the sixth.
        assert set(stranger.execute(left)) - before <= {("application_name",)}  # PgBouncer tracks that one itself.


def test_the_schema_outlasts_a_session_that_the_pooler_replaces(postgres_url):
    with pgbouncer(postgres_url, server_lifetime=0) as url, Database(f"{url}?schema=prod") as database:
        migrate(database)
        sessions = {execute(database, "SELECT pg_backend_pid(), count(*) FROM tokens")[0] for _ in range(3)}
    assert len(sessions) == 3


@pytest.mark.parametrize("hosts", ["127.0.0.1:{dead},{host}:{port}", "[::1]:{dead},127.0.0.1:{dead},{host}:{port}"])
def test_the_first_of_several_hosts_that_answers_is_used(postgres_url, hosts):
    server = sa.make_url(postgres_url)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        hosts = hosts.format(dead=unused.getsockname()[1], host=server.host, port=server.port)
        url = f"postgresql://{server.username}:{server.password}@{hosts}/{server.database}"
        migrate(f"{url}?target_session_attrs=read-write&schema=prod")
        with pytest.raises(DatabaseUnavailable, match=f"127.0.0.1,{server.host}") as raised:
            open_database(f"{url}?target_session_attrs=standby")
    assert server.password not in str(raised.value)
    open_database(f"{postgres_url}?schema=prod").close()


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("postgresql://ann:a,b@one/db", {"host": "one", "password": "a,b"}),
        ("postgresql://ann:a,b/c@one/db", {"host": "one", "password": "a,b/c"}),
        ("postgresql://ann:a,b@one,two/db", {"host": "one,two", "password": "a,b"}),
        ("postgres://one:1,two/db?password=a@b", {"host": "one,two", "port": "1,", "password": "a@b"}),
        ("postgresql://ann@/db?host=one,two&port=1,2", {"host": "one,two", "port": "1,2"}),
    ],
)
def test_hosts_and_passwords_reach_libpq_as_they_were_meant(url, options):
    engine = Database(url).engine
    assert options.items() <= engine.dialect.create_connect_args(engine.url)[1].items()


@pytest.mark.parametrize("url", ["a:hunter2@[::1,two/db", "a:hunter2@one:x,two/db", "a:hunter2@h/db?query_timeout=x"])
def test_a_bad_list_or_timeout_is_explained_but_not_repeated(url):
    with pytest.raises(EvenhandError, match="URL") as raised:
        Database(f"postgresql://{url}")
    assert "hunter2" not in str(raised.value)


def test_an_audit_query_is_given_up_after_its_timeout(postgres_url):
    with Database(postgres_url) as database, Audit(f"{postgres_url}?query_timeout=0.2") as audit:
        migrate(database)
        fill(database, runs.random_run(0, count=20))
        with database.read() as connection:
            assert connection.exec_driver_sql("SHOW statement_timeout").scalar() == "1min"
        with database.read(patient=True) as connection:
            assert connection.exec_driver_sql("SHOW statement_timeout").scalar() == "0"
        with database.write() as connection:
            connection.exec_driver_sql("LOCK TABLE asks")
            with pytest.raises(DatabaseUnavailable, match=r"may run for 0\.2 s.*query_timeout"):
                audit.answer(questions.Asks())
