"""What `evenhand dev` keeps its log and history in."""

import asyncio
import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from evenhand.local.kafka import LocalKafka
from evenhand.local.postgres import LocalPostgres
from evenhand.local.stack import Stack, sqlite_stack
from evenhand.model.errors import EvenhandError


@dataclass(frozen=True)
class Servers:
    stack: Stack
    processes: Mapping[str, LocalKafka | LocalPostgres] = field(default_factory=dict)

    @property
    def patient_stack(self) -> Stack:
        """For the services. They take a silent broker for a wrong address, but this one can only be slow."""
        return replace(self.stack, bus_url=f"{self.stack.bus_url}?timeout=60") if self.processes else self.stack

    async def watch(self) -> None:
        """Returns never: it raises if a server dies."""
        while True:
            for name, server in self.processes.items():
                if not server.running:
                    raise EvenhandError(f"{name} has stopped. Its log is in the data directory.")
            await asyncio.sleep(1)


@contextmanager
def servers(data: Path, kafka: bool) -> Iterator[Servers]:
    """Takes the data directory for this process alone."""
    data.mkdir(parents=True, exist_ok=True)
    with (data / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EvenhandError(f"Another `evenhand dev` is using {data}. Stop it, or choose another --data.") from None
        (data / "env").unlink(missing_ok=True)  # Left by one that was killed.
        if not kafka:
            yield Servers(sqlite_stack(data))
            return
        with LocalPostgres(data / "postgres") as postgres, LocalKafka(data / "kafka", heap="1g") as broker:
            yield Servers(Stack(broker.url, postgres.url), {"Kafka": broker, "PostgreSQL": postgres})
