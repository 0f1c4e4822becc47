import tempfile
from pathlib import Path

import pytest

from tests.client.conftest import client, quick_url, url  # noqa: F401 - These are fixtures.
from tests.worker.site import Site


@pytest.fixture
def site():
    """Not in `tmp_path`, which no other user may enter."""
    home = Path(tempfile.mkdtemp(prefix="evenhand-site-"))
    home.chmod(0o1777)
    site = Site(home)
    yield site
    site.close()
