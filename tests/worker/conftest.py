import pytest

from tests.client.conftest import quick_url, url  # noqa: F401 - These are fixtures.
from tests.worker.site import open_site


@pytest.fixture
def site():
    with open_site() as site:
        yield site
