import pytest

from tests.scheduler.world import World


@pytest.fixture
def world():
    return World()
