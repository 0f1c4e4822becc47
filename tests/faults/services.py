"""Schedulers and projectors as separate processes."""

import asyncio
import sys

import sqlalchemy as sa

from evenhand.bus import Unavailable
from evenhand.history import tables
from evenhand.journal import last_entry
from tests.support.processes import EVENHAND, Process
from tests.support.waiting import eventually

PATIENCE = 120


class Services:
    """No service may end by itself: each wait fails as soon as one has."""

    def __init__(self, directory, bus_url, db_url, log, database):
        self.running = {"scheduler": [], "projector": []}
        self.started = []
        self.log = log
        self.database = database
        self.env = {"EVENHAND_BUS": bus_url, "EVENHAND_DB": db_url}
        self._directory = directory

    async def start(self, kind, *flags, release=None):
        """By default it runs this release."""
        log = self._directory / f"{kind}-{len(self.started)}.log"
        process = Process([*EVENHAND, kind, *flags], log, env=self.env | (release.env if release else {}))
        self.running[kind].append(process)
        self.started.append(process)
        await self.until(lambda: "Partition default: " in process.output)
        return process

    def kill(self, kind, process):
        self.running[kind].remove(process)
        process.kill()
        process.wait()

    async def stop(self, kind, process):
        self.running[kind].remove(process)
        assert await asyncio.to_thread(process.stop) == 0, process.output[-1000:]

    def close(self, failed):
        for process in self.started:
            process.kill()
            process.wait()
        if failed:
            for process in self.started[-6:]:
                print(f"--- {process.log.name}\n{process.output[-3000:]}", file=sys.stderr)

    async def until(self, condition):
        """The log and the database may be out of reach meanwhile."""

        async def attempt():
            for process in (process for processes in self.running.values() for process in processes):
                assert process.poll() is None, f"{process.log.name} ended by itself: {process.output[-1000:]}"
            try:
                value = condition()
                return await value if asyncio.iscoroutine(value) else value
            except (Unavailable, sa.exc.OperationalError):
                return None

        attempt.__qualname__ = getattr(condition, "__qualname__", "")
        return await eventually(attempt, PATIENCE)

    async def leader(self, other_than=None):
        """The running scheduler that wrote the journal's last entry."""

        async def find():
            entry = await last_entry(self.log)
            candidates = (process for process in self.running["scheduler"] if process is not other_than)
            return entry and next((process for process in candidates if f":{process.pid}/" in entry.leader), None)

        return await self.until(find)

    async def history_caught_up(self):
        """Waits until history has all that the journal holds now."""
        entry = await self.until(lambda: last_entry(self.log))

        def projected():
            with self.database.engine.connect() as connection:  # The tables may still be an earlier release's.
                return (connection.scalar(sa.select(tables.positions.c.entry)) or 0) >= entry.number

        await self.until(projected)

    def complaint(self, kind):
        """A condition: from now on, a service of the kind has logged what it waits for."""
        seen = {process: len(process.output) for process in self.running[kind]}
        return lambda: any("waiting " in process.output[start:].lower() for process, start in seen.items())
