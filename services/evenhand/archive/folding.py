"""Makes checkpoints, from the log alone: the rows in the database have changed since, and may be wrong."""

import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Final

import sqlalchemy as sa

from evenhand.archive.plan import Plan
from evenhand.audit.queries.daily import add_totals
from evenhand.bus import Log
from evenhand.engine import State
from evenhand.history import bulk, rows, tables
from evenhand.history.batches import replay
from evenhand.history.checkpoints import begin_history, dump_rows
from evenhand.history.recorder import Batch, Recorder
from evenhand.history.retention import Retention
from evenhand.history.scratch import scratch_history
from evenhand.journal import Checkpoint, Position
from evenhand.journal.snapshots import decode_state, encode_state

STEP_WEIGHT: Final = 500_000  # The entries, facts and events that one checkpoint is past the one before.

_WEIGHT_PER_LIVE_ASK: Final = 20  # Each checkpoint holds all live work, so with much of that, steps are longer.


async def checkpoints_after(
    log: Log, partition: str, base: Checkpoint | None, plan: Plan
) -> AsyncGenerator[Checkpoint, None]:
    """One for each step. Close it with `aclosing`."""
    with scratch_history() as scratch:
        fold = _Fold(scratch, partition, base, plan.dimensions)
        async with aclosing(replay(log, fold.recorder.position)) as chunks:
            async for chunk in chunks:
                wanted = [batch for batch in chunk if batch.time <= plan.before_nano and batch.entry <= plan.last_entry]
                taken = 0
                for place, batch in enumerate(wanted):
                    if fold.step_is_over(batch):
                        fold.record(wanted[taken:place])
                        taken = place
                        yield fold.checkpoint(fold.state.now)
                    fold.apply(batch)
                fold.record(wanted[taken:])
                if len(wanted) < len(chunk):
                    break
        if fold.weight:
            yield fold.checkpoint(plan.before_nano)


class _Fold:
    """The state and a temporary history. Each batch is given to `apply`, and in runs to `record`."""

    def __init__(
        self, scratch: sa.Connection, partition: str, base: Checkpoint | None, dimensions: tuple[str, ...]
    ) -> None:
        begin_history(scratch, partition, base)
        self.recorder = Recorder(scratch, partition)
        self.state = decode_state(base.state) if base else State()
        self.weight = 0
        self._scratch = scratch
        self._partition = partition
        self._dimensions = dimensions

    def step_is_over(self, following: Batch) -> bool:
        """A step never ends within an instant, so a time tells which rows are before it."""
        wanted = max(STEP_WEIGHT, _WEIGHT_PER_LIVE_ASK * len(self.state.asks))
        return self.weight >= wanted and following.time > self.state.now

    def apply(self, batch: Batch) -> None:
        self._last = entry = batch.source()
        self.state.fold(entry.time, entry.facts, entry.sequences)
        self.weight += 1 + len(batch.facts) + len(batch.events)

    def record(self, batches: Sequence[Batch]) -> None:
        if batches:
            self.recorder.record(self._scratch, batches)

    def checkpoint(self, before: int) -> Checkpoint:
        scratch, partition, at, name = self._scratch, self._partition, self.recorder.position, str(uuid.uuid4())
        add_totals(scratch, partition, before, self._dimensions)
        self._remember_applications()
        Retention(partition, before).remove(scratch)
        scratch.execute(tables.prunings.delete())
        bulk.insert(scratch, rows.Pruning, [rows.Pruning(partition, name, at.entry, before, self._dimensions)])
        self.weight = 0
        return Checkpoint(
            id=name,
            before=before,
            position=Position(at.journal_offset, at.entry, at.log_id, at.digest),
            events_offset=at.events_offset,
            offsets=self._last.offsets,
            write_version=self._last.version,
            state=encode_state(self.state),
            history=dump_rows(scratch, partition),
        )

    def _remember_applications(self) -> None:
        known = {
            row.application_number: rows.EndedApplication(*row)
            for table in (tables.applications, tables.ended_applications)
            for row in self._scratch.execute(sa.select(*table.c[tuple(tables.ended_applications.c.keys())]))
        }
        self._scratch.execute(tables.ended_applications.delete())
        bulk.insert(self._scratch, rows.EndedApplication, [known[number] for number in self.state.ended])
