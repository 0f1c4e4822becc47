"""How the gateway keeps tenants apart. What they may see is in `audit.tenancy.fields`."""

import asyncio
import time
from contextlib import suppress
from typing import Final

from evenhand.audit import questions
from evenhand.audit.tenancy.asking import own_events
from evenhand.audit.tenancy.redaction import Tenant, doubtful_events
from evenhand.gateway.batches import Item, Run
from evenhand.gateway.stamps import Stamp
from evenhand.history import Database
from evenhand.history.recorder import read_position
from evenhand.model.errors import EvenhandError
from evenhand.wire import json

# A token with a scope is refused on every route whose function is not named here. Before you add one, make sure that
# it answers from `audit_of`, or passes its answer through `shown_to` or `yunikorn.privacy.redacted`.
ROUTES_FOR_TENANTS: Final = frozenset(
    {
        *(f"audit_{route}" for route in questions.ROUTES.values()),
        "audit_export", "send_commands", "stream_topic", "end_of_topic",
        "list_partitions", "whoami", "get_status", "metrics",
        # The console
        "show", "download",
        # YuniKorn's
        "get_clusters", "get_partitions", "get_placement_rules", "get_queues", "get_queue", "get_nodes", "get_node",
        "get_node_utilizations", "get_applications", "get_application", "get_queue_applications",
        "get_queue_applications_by_state", "get_queue_application", "get_usage_of_users", "get_usage_of_user",
        "get_usage_of_groups", "get_usage_of_group", "get_history_of_applications", "get_history_of_containers",
        "get_healthcheck", "get_events", "stream_events", "validate_conf",
    }
)  # fmt: skip

HISTORY_SECONDS_MAX: Final = 3.0
_POLL_SECONDS: Final = 0.05
_REST_SECONDS: Final = 30.0


class StreamRedactor:
    """Redacts one tenant's stream.

    Only history knows an event's queue. So an event with something to hide waits a little for the projector, and
    without an answer it is taken for another tenant's.
    """

    def __init__(self, tenant: Tenant, database: Database, partition: str) -> None:
        self._tenant = tenant
        self._database = database
        self._partition = partition
        self._patient_from = 0.0

    async def redacted(self, parts: list[Item | Run], stamp: Stamp) -> list[Item | Run]:
        doubtful = set(doubtful_events([part.message for part in parts if isinstance(part, Item)]))
        events = await self._own_events(doubtful) if doubtful else set()

        def redacted(item: Item) -> Item:
            message = self._tenant.redacted(item.message, stamp.answers_caller(item.message), events)
            return item._replace(message=message, json=json.encode(message))

        return [redacted(part) if isinstance(part, Item) else part for part in parts]

    async def _own_events(self, sequences: set[int]) -> set[int]:
        found: set[int] = set()
        patient = time.monotonic() >= self._patient_from
        with suppress(EvenhandError, TimeoutError):
            async with asyncio.timeout(HISTORY_SECONDS_MAX):
                while True:
                    newest, found = await asyncio.to_thread(self._look_up, sequences)
                    if newest >= max(sequences) or not patient:
                        return found
                    await asyncio.sleep(_POLL_SECONDS)
        self._patient_from = time.monotonic() + _REST_SECONDS  # History is behind, and must not slow the stream down.
        return found

    def _look_up(self, sequences: set[int]) -> tuple[int, set[int]]:
        with self._database.read() as connection:
            newest = read_position(connection, self._partition).event_sequence
            return newest, own_events(self._tenant, connection, self._partition, sequences)
