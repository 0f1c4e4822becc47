import pytest

from evenhand.bus import open_bus
from evenhand.history import Database
from evenhand.history.migrate import migrate


@pytest.fixture
def database(db_url):
    with Database(db_url) as opened:
        migrate(opened)
        yield opened


@pytest.fixture
def memory():
    with Database("sqlite:///:memory:") as opened:
        migrate(opened)
        yield opened


@pytest.fixture
async def bus(sqlite_url):
    async with open_bus(sqlite_url) as opened:
        yield opened


@pytest.fixture
def history(tmp_path):
    with Database(f"sqlite:///{tmp_path}/history.db") as database:
        migrate(database)
        yield database
