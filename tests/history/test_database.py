import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

import evenhand
from evenhand.cli import main
from evenhand.history import Database, DatabaseUnavailable, open_database, tables
from evenhand.history.database import REVISION
from evenhand.history.migrate import migrate
from evenhand.model.errors import EvenhandError
from tests.history.support import execute
from tests.support.waiting import wait_for

# On SQLite, Alembic cannot compare an index of an expression. The same test on PostgreSQL does.
pytestmark = pytest.mark.filterwarnings("ignore:.*expression-based index")


def differences(database):
    with database.read() as connection:
        return compare_metadata(MigrationContext.configure(connection), tables.metadata)


def test_the_migrations_make_the_tables_and_views_that_the_code_uses(database):
    assert differences(database) == []
    with database.read() as connection:
        for view in (tables.allocations, tables.waits, tables.events):
            assert [column["name"] for column in sa.inspect(connection).get_columns(view.name)] == view.c.keys()


def test_the_code_asks_for_the_newest_migration():
    assert ScriptDirectory(f"{evenhand.__path__[0]}/migrations").get_current_head() == REVISION


def test_migrate_may_be_run_again(db_url, capsys):
    assert main(["migrate", "--db", db_url]) == main(["migrate", "--db", db_url]) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert "have been brought up to date" in first
    assert "are already up to date" in second


def test_rival_migrations_both_succeed(db_url):
    with ThreadPoolExecutor() as pool:
        assert any(list(pool.map(migrate, [db_url] * 3)))
    with open_database(db_url) as database:
        assert differences(database) == []


def test_the_printed_sql_makes_the_same_tables(db_url, capsys):
    url = db_url if db_url.startswith("sqlite") else f"{db_url}?schema=My history"
    assert main(["migrate", "--sql", "--db", url]) == 0
    sql = capsys.readouterr().out
    if db_url.startswith("sqlite"):
        sqlite3.connect(db_url.removeprefix("sqlite:///")).executescript(sql).connection.close()
    else:
        with psycopg.connect(db_url.replace("+psycopg", ""), autocommit=True) as connection:
            connection.execute(sql)
    with open_database(url) as database:
        assert differences(database) == []


def test_history_can_live_in_a_schema_of_its_own(postgres_url):
    url = f'{postgres_url}?schema=Even"hand'
    migrate(url)
    with open_database(url) as database:
        assert execute(database, "SELECT schemaname FROM pg_tables WHERE tablename = 'asks'") == [('Even"hand',)]
        assert execute(database, "SELECT count(*) FROM allocations") == [(0,)]
    with pytest.raises(EvenhandError, match="has no history tables; `evenhand migrate`"):
        open_database(postgres_url)


def test_opening_creates_no_file(tmp_path):
    with pytest.raises(EvenhandError, match="has no history tables"):
        open_database(f"sqlite:///{tmp_path}/history.db")
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes").write_text("not a database, " * 100)
    with pytest.raises(EvenhandError, match="notes: file is not a database"):
        open_database(f"sqlite:///{tmp_path}/notes")


@pytest.mark.parametrize(("revision", "cause"), [("9999", "newer version"), ("0000", "older version")])
def test_tables_of_another_version_are_refused(memory, revision, cause):
    execute(memory, f"UPDATE alembic_version SET version_num = '{revision}'")
    with pytest.raises(EvenhandError, match=cause):
        memory.check()


@pytest.mark.parametrize("address", ["ann:hunter2@127.0.0.1:{}/db", "127.0.0.1:{}/db?password=hunter2"])
def test_an_unreachable_server_is_one_line_without_the_password(address):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(DatabaseUnavailable, match="Connection refused") as raised:
            open_database("postgresql://" + address.format(unused.getsockname()[1]))
    assert "hunter2" not in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "mysql://a:hunter2@h/db",
        "postgresql://a:x@hunter2@h/db",
        "postgresql://a:hunter2@h:x/db",
        "postgresql://a:hunter2@/db?host=127.0.0.1&port=x",
        "sqlite://",
    ],
)
def test_a_bad_url_is_explained_but_not_repeated(url):
    with pytest.raises(EvenhandError, match="URL") as raised:
        Database(url)
    assert "hunter2" not in str(raised.value)


def test_a_missing_table_is_not_worth_waiting_for(database):
    with pytest.raises(EvenhandError, match="no_such_table") as raised:
        execute(database, "SELECT * FROM no_such_table")
    assert not isinstance(raised.value, DatabaseUnavailable)


def test_a_server_that_is_read_only_or_has_ended_an_idle_session_is_worth_waiting_for(postgres_url):
    with Database(postgres_url) as database:
        with pytest.raises(DatabaseUnavailable, match="read-only"):
            execute(database, "SET TRANSACTION READ ONLY; CREATE TABLE t ()")
        with pytest.raises(DatabaseUnavailable), database.write() as connection:
            session = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 1")
            wait_for(lambda: not execute(database, f"SELECT 1 FROM pg_stat_activity WHERE pid = {session}"))


def test_a_reader_sees_one_moment(database):
    count = sa.select(sa.func.count()).select_from(tables.watermarks)
    with database.read() as connection:
        assert connection.scalar(count) == 0
        execute(database, "INSERT INTO watermarks VALUES ('default', 1)")
        assert connection.scalar(count) == 0
    with database.read() as connection:
        assert connection.scalar(count) == 1
