import asyncio

import pytest

from evenhand.cli import main
from tests.history.conftest import bus, database, history, memory  # noqa: F401


@pytest.fixture
def cli(capsys):
    """Runs a command beside the test's event loop, expects its exit status, and returns all that it printed."""

    async def call(*arguments, status=0):
        found = await asyncio.to_thread(main, list(map(str, arguments)))
        printed = capsys.readouterr()
        assert found == status, printed
        return " ".join((printed.out + printed.err).split())

    return call
