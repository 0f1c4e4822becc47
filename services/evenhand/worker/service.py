"""The worker as a service: its directories, its node, and the loop that the client provides."""

import fcntl
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Final
from urllib.parse import quote

from evenhand.client.connection import Connection, command_of
from evenhand.client.worker import Worker
from evenhand.model.commands import RegisterNode
from evenhand.model.errors import EvenhandError
from evenhand.model.workers import ADDRESS_ATTRIBUTE, LOGS_ATTRIBUTE
from evenhand.worker.accounts import Accounts
from evenhand.worker.machine import Machine
from evenhand.worker.processes import Processes, logger
from evenhand.worker.supervisor import prctl

_PR_SET_DUMPABLE: Final = 4


@dataclass(frozen=True)
class Settings:
    node_id: str
    partition: str
    machine: Machine
    taints: Sequence[str]
    accounts: Accounts
    address: str
    lease: float
    state: Path | None
    logs: Path | None


async def serve(connection: Connection, settings: Settings) -> None:
    """Runs until it is cancelled."""
    prctl(_PR_SET_DUMPABLE, 0)  # Or a job of the same user could read this process's environment and memory.
    state, logs = _directories(settings)
    machine = settings.machine
    node = command_of(
        RegisterNode,
        node_id=settings.node_id,
        capacity=machine.capacity,
        attributes=machine.attributes | {ADDRESS_ATTRIBUTE: settings.address, LOGS_ATTRIBUTE: str(logs)},
        devices=machine.devices,
        taints=settings.taints,
        lease=settings.lease,
    )
    with _sole_use(state):
        logs.mkdir(parents=True, exist_ok=True)
        if not os.access(logs, os.W_OK | os.X_OK):
            raise EvenhandError(f"The worker cannot write to {logs}. Give another directory with --logs.")
        processes = Processes(state, logs, settings.accounts, settings.address)
        worker = Worker(connection, processes, node, detach=False, exact=True)
        logger.info(
            "Node %s offers %s. Jobs run as %s, and their logs are in %s.",
            *(node.node_id, node.capacity, settings.accounts, logs),
        )
        await worker.run()


def _directories(settings: Settings) -> tuple[Path, Path]:
    """The default does not depend on where the worker is started, so that the next one finds the running jobs."""
    home = Path(os.getenv("XDG_STATE_HOME") or Path.home() / ".local/state")
    name = quote(f"{settings.partition}.{settings.node_id}", safe="")
    state = (settings.state or home / "evenhand" / "workers" / name).absolute()
    if settings.logs is None:
        return state, state / "logs"
    # Nodes may share the directory, and an allocationID is unique only within its partition.
    return state, settings.logs.absolute() / ("" if settings.partition == "default" else settings.partition)


@contextmanager
def _sole_use(state: Path) -> Iterator[None]:
    """Whoever could write there could keep jobs alive past the lease, or have the worker signal any process."""
    state.mkdir(mode=0o755, parents=True, exist_ok=True)
    found = state.stat()
    if found.st_uid != os.geteuid() or found.st_mode & stat.S_IWOTH:
        raise EvenhandError(f"Other users can write to {state}. Give a directory of the worker's own with --state.")
    with open(os.open(state / "lock", os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EvenhandError(f"Another worker uses {state}.") from None
        yield
