"""Reading commands, some of which need a schema from a registry that may be away.

When a schema does not come at once, that command and all later ones of its topic in the registry's framing are
deferred: they stay in the log, and the journal notes where they begin. Commands in other framings go on. Once the
schema is there, the topic is read again from that place, for the deferred commands only.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple, Self

from evenhand.bus import Log, Reader, Stored
from evenhand.bus.interface import Closing
from evenhand.bus.parts import cancel
from evenhand.journal.records import deferred_key, oldest_unread
from evenhand.model.commands import Command, Unreadable
from evenhand.model.errors import Refused
from evenhand.wire.checking import unreadable
from evenhand.wire.framing import WriterSchema, schema_id_of
from evenhand.wire.registry import Registry, RegistryAway

logger: Final = logging.getLogger(__name__)

_PATIENCE_SECONDS: Final = 0.5  # What one batch may wait for schemas.
_LOOK_SECONDS: Final = 0.25
_RETRY_SECONDS: Final = 1.0
_SCHEMAS_KEPT: Final = 1_000


class Framed(Stored, frozen=True, kw_only=True):
    """A command with its writer's schema, or with the reason why there is none."""

    schema: WriterSchema | Refused

    def command(self) -> Command | Unreadable:
        return unreadable(self.schema) if isinstance(self.schema, Refused) else self.schema.read(self.value or b"")


class _Deferral(NamedTuple):
    offset: int
    lookup: asyncio.Task[WriterSchema | Refused]


class Intake(Closing):
    """A reader of the command topics. After a cancelled `read` it is of no further use."""

    def __init__(self, reader: Reader, offsets: Mapping[str, int], registry: Registry | None) -> None:
        self._reader = reader
        self._registry = registry
        self._passed = dict(offsets)  # Before these, only deferred commands are left.
        self._deferrals: dict[str, _Deferral] = {}
        self._lookups: dict[int, asyncio.Task[WriterSchema | Refused]] = {}
        self._schemas: dict[int, WriterSchema] = {}

    @classmethod
    async def open(cls, log: Log, offsets: Mapping[str, int], registry: Registry | None) -> Self:
        return cls(await log.reader(oldest_unread(offsets)), offsets, registry)

    @property
    def positions(self) -> dict[str, int]:
        """The `offsets` of a journal entry."""
        return self._offsets_at(self._reader.positions)

    def rewound(self, offsets: Mapping[str, int], cuts: Mapping[str, int]) -> dict[str, int]:
        """What `positions` will be after `unread`, given what they were. It may be called from another thread."""
        outdated = set(map(deferred_key, cuts))
        return {key: offset for key, offset in offsets.items() if key not in outdated} | self._offsets_at(cuts)

    def _offsets_at(self, positions: Mapping[str, int]) -> dict[str, int]:
        offsets = {}
        for topic, position in positions.items():
            offsets[topic] = max(position, self._passed[topic])
            first = min(position, self._deferrals[topic].offset) if topic in self._deferrals else position
            if first < offsets[topic]:
                offsets[deferred_key(topic)] = first
        return offsets

    def has_reached(self, ends: Mapping[str, int]) -> bool:
        """Whether all before these offsets is read, but for what waits for the registry."""
        positions = self._reader.positions
        return all(positions[topic] >= end for topic, end in ends.items())

    def defers(self, topic: str) -> bool:
        return topic in self._deferrals

    async def read(self, timeout: float, records_max: int) -> list[Stored]:
        self._resume()
        records = await self._reader.read(min(timeout, _LOOK_SECONDS) if self._deferrals else timeout, records_max)
        deadline = asyncio.get_running_loop().time() + _PATIENCE_SECONDS
        taken: list[Stored] = []
        used: set[int] = set()
        for stored in records:
            if (schema_id := schema_id_of(stored.value)) is None:
                if stored.offset >= self._passed[stored.topic]:
                    taken.append(stored)
            elif self._registry is None:
                taken.append(stored)
            elif stored.topic not in self._deferrals:
                if schema := self._schemas.get(schema_id) or await self._look_up(self._registry, schema_id, deadline):
                    taken.append(Framed(stored.topic, stored.offset, stored.value, schema=schema))
                    used.add(schema_id)
                else:
                    self._deferrals[stored.topic] = _Deferral(stored.offset, self._lookups[schema_id])
        for schema_id in used:  # An ID that the registry lacks now may be given out later.
            self._lookups.pop(schema_id, None)
        for topic in self._deferrals:
            if self._reader.positions[topic] < self._passed[topic]:
                self._reader.seek(topic, self._passed[topic])
        return taken

    def unread(self, records: Sequence[Stored], cuts: Mapping[str, int]) -> None:
        """Takes back the records of the last read from these offsets on."""
        for topic, offset in cuts.items():
            if topic in self._deferrals and self._deferrals[topic].offset > offset:  # It will be deferred again.
                del self._deferrals[topic]
                self._reader.seek(topic, offset)
            else:
                self._reader.unread(topic, [one for one in records if one.topic == topic and one.offset >= offset])

    async def close(self) -> None:
        await cancel(*self._lookups.values())
        await self._reader.close()

    def _resume(self) -> None:
        for topic, deferral in list(self._deferrals.items()):
            if deferral.lookup.done():
                self._passed[topic] = self._reader.positions[topic]
                self._reader.seek(topic, deferral.offset)
                del self._deferrals[topic]

    async def _look_up(self, registry: Registry, schema_id: int, deadline: float) -> WriterSchema | Refused | None:
        if schema_id not in self._lookups:
            self._lookups[schema_id] = asyncio.create_task(_fetch(registry, schema_id))
        lookup = self._lookups[schema_id]
        if not lookup.done():
            await asyncio.wait([lookup], timeout=max(0, deadline - asyncio.get_running_loop().time()))
        schema = lookup.result() if lookup.done() else None
        if isinstance(schema, WriterSchema):
            if len(self._schemas) >= _SCHEMAS_KEPT:
                del self._schemas[next(iter(self._schemas))]
            self._schemas[schema_id] = schema
        return schema


async def _fetch(registry: Registry, schema_id: int) -> WriterSchema | Refused:
    said = ""
    while True:
        try:
            schema = await asyncio.to_thread(WriterSchema, await registry.fetch(schema_id))
        except Refused as refusal:
            return refusal
        except RegistryAway as error:
            if str(error) != said:
                logger.warning("Commands in the registry's framing wait for schema %d. %s", schema_id, error)
            said = str(error)
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            logger.info("Got schema %d from the registry.", schema_id)
            return schema
