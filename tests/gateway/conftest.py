import httpx
import pytest

from evenhand.local.stack import Stack, services, sqlite_stack
from tests.gateway.support import QUEUES, running_dev
from tests.support.waiting import TIMEOUT


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with running_dev(tmp_path_factory.mktemp("dev")) as running:
        yield running


@pytest.fixture
def stack(tmp_path):
    return sqlite_stack(tmp_path)


@pytest.fixture
def stack_on_each_log(stack, bus_url):
    return Stack(bus_url, stack.db_url)


@pytest.fixture
async def http(stack):
    """A client of a new gateway without tokens, which runs in this process with the other services."""
    async with services(stack, QUEUES, port=0) as url, httpx.AsyncClient(base_url=url, timeout=TIMEOUT) as client:
        yield client
