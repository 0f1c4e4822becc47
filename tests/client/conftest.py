import pytest

from evenhand.client import Client
from evenhand.client.tasks import Crew
from tests.client.cluster import scheduler


@pytest.fixture
def url(bus_url):
    """A running scheduler, on each log."""
    with scheduler(bus_url):
        yield bus_url


@pytest.fixture
def quick_url(sqlite_url):
    """A running scheduler, for what cannot depend on the log."""
    with scheduler(sqlite_url):
        yield sqlite_url


@pytest.fixture
async def client(quick_url):
    async with Client(quick_url) as client:
        yield client


@pytest.fixture
async def crew(client):
    """Tasks that end before the client does."""
    crew = Crew()
    yield crew
    await crew.close()
