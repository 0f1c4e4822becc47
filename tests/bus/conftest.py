import pytest

from evenhand.bus import open_bus


@pytest.fixture
async def bus(bus_url):
    async with open_bus(bus_url) as bus:
        yield bus


@pytest.fixture
async def log(bus):
    log = bus.log("default")
    await log.prepare()
    return log
