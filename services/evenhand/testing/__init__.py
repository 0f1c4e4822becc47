"""A pytest plugin that runs Evenhand for your own tests: ask for the fixture `evenhand_cluster`.

pytest loads this module at every start, so all else is imported only when the fixture is used.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from evenhand.client import BlockingClient

__all__ = ["Cluster", "evenhand_cluster", "evenhand_queues"]


@dataclass(frozen=True)
class Cluster:
    """The real services on SQLite, with the URLs of their log and history, and a client."""

    bus: str
    db: str
    client: "BlockingClient"

    def add_node(
        self, node_id: str, capacity: Mapping[str, int | float | str], attributes: Mapping[str, str] | None = None
    ) -> None:
        """Registers a node that needs no worker."""
        from evenhand.client.connection import check

        node = {"kind": "RegisterNode", "nodeID": node_id, "capacity": capacity, "attributes": attributes}
        check(self.client.send(node)[0])


@pytest.fixture
def evenhand_queues() -> str | None:
    """The text of the cluster's `queues.yaml`. Override it to have more than the one leaf `root.default`."""
    return None


@pytest.fixture
def evenhand_cluster(
    evenhand_queues: str | None, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Cluster]:
    """A new Evenhand without nodes. Clients without arguments find it, in subprocesses too."""
    from evenhand.client import BlockingClient
    from evenhand.testing.background import embedded_in_background

    with embedded_in_background(tmp_path_factory.mktemp("evenhand"), evenhand_queues) as stack:
        # The tests must never reach a real cluster that the developer's environment names.
        for name in ("EVENHAND_URL", "EVENHAND_TOKEN", "EVENHAND_PARTITION"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("EVENHAND_BUS", stack.bus_url)
        monkeypatch.setenv("EVENHAND_DB", stack.db_url)
        with BlockingClient() as client:
            yield Cluster(stack.bus_url, stack.db_url, client)
