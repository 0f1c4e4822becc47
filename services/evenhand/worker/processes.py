"""Runs each allocation's command as a group of processes, which a later worker can take over.

Each job has a directory. Its processes hold a lock there, which unlike a process ID cannot outlast them.
"""

import fcntl
import json
import logging
import os
import secrets
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Final

from evenhand.client.runner import Runner, StartFailed
from evenhand.model.errors import Refused
from evenhand.model.messages import Allocation
from evenhand.model.workers import COMMAND_TAG, DIRECTORY_TAG, log_name
from evenhand.worker import supervisor
from evenhand.worker.accounts import Account, Accounts
from evenhand.worker.environment import environment
from evenhand.worker.supervisor import EXIT, GROUP, KILL, LOCK, NOT_RUNNABLE, SIGNALLED, STOP, Launch

logger: Final = logging.getLogger("evenhand.worker")


class Processes(Runner):
    def __init__(self, state: Path, logs: Path, accounts: Accounts, address: str) -> None:
        self._jobs = state / "jobs"
        self._jobs.mkdir(mode=0o700, exist_ok=True)
        self._lease = state / "lease"
        self._logs = logs
        self._accounts = accounts
        self._address = address
        self._directory = Path.cwd()
        self._supervisors: dict[int, subprocess.Popen[str]] = {}
        self._stopped: set[int] = set()

    def start(self, allocation: Allocation) -> None:
        state = self._state(allocation.allocation_id)
        shutil.rmtree(state, ignore_errors=True)  # It is left of a run that was interrupted.
        self._stopped.discard(allocation.allocation_id)
        try:
            account = self._accounts.of(allocation.user)
            launch = self._launch(allocation, account)
            with self._open_log(allocation, account) as log:
                state.mkdir()
                self._supervisors[allocation.allocation_id] = _supervise(launch, log)
        except (Refused, OSError, StartFailed) as error:
            shutil.rmtree(state, ignore_errors=True)
            raise error if isinstance(error, StartFailed) else StartFailed(str(error), NOT_RUNNABLE) from None
        logger.info("Allocation %d: %s runs as %s.", allocation.allocation_id, allocation.allocation_key, account.name)

    def wait(self, allocation_id: int) -> int | None:
        state = self._state(allocation_id)
        with (state / LOCK).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
        if child := self._supervisors.pop(allocation_id, None):
            child.wait()
        if (state / EXIT).exists():
            code = int((state / EXIT).read_text())
            logger.info("Allocation %d has exited with %d.", allocation_id, code)
            return code
        logger.info("Allocation %d has stopped.", allocation_id)
        # An end without an exit code counts as a success, which work that somebody else has cut short is not.
        return None if allocation_id in self._stopped else SIGNALLED + signal.SIGKILL

    def stop(self, allocation_id: int, seconds: float) -> None:
        logger.info("Allocation %d has %.1f s to stop.", allocation_id, seconds)
        self._signal(allocation_id, STOP, signal.SIGTERM)

    def kill(self, allocation_id: int) -> None:
        logger.info("Allocation %d is killed.", allocation_id)
        self._signal(allocation_id, KILL, signal.SIGKILL)

    def recover(self) -> list[int]:
        for state in self._jobs.iterdir():
            if not _is_running(state) and not (state / EXIT).exists():
                shutil.rmtree(state)  # It was cut short, as by a reboot. If it is still wanted, it starts anew.
        found = sorted(int(state.name) for state in self._jobs.iterdir())
        if found:
            logger.info("Allocations taken over from an earlier worker: %s.", ", ".join(map(str, found)))
        return found

    def renewed(self, seconds: float) -> None:
        supervisor.write(self._lease, time.monotonic() + seconds)

    def forget(self, allocation_id: int) -> None:
        self._stopped.discard(allocation_id)
        with suppress(FileNotFoundError):  # A second start has failed.
            shutil.rmtree(self._state(allocation_id))

    def _state(self, allocation_id: int) -> Path:
        return self._jobs / str(allocation_id)

    def _launch(self, allocation: Allocation, account: Account) -> Launch:
        try:
            command = shlex.split(allocation.tags.get(COMMAND_TAG, ""))
        except ValueError as error:
            raise Refused(f"the tag `{COMMAND_TAG}` is not quoted as in a shell: {error}") from None
        if not command:
            raise Refused(f"the ask has no tag `{COMMAND_TAG}`, which `evenhand run` would set")
        return Launch(
            command=command,
            environment=environment(allocation, account, self._address),
            directory=str(self._directory / allocation.tags.get(DIRECTORY_TAG, "")),
            spare_directory=str(Path(tempfile.gettempdir(), f"evenhand-job-{secrets.token_hex(8)}")),
            uid=account.uid,
            gid=account.gid,
            groups=account.groups,
            state=str(self._state(allocation.allocation_id)),
            lease=str(self._lease),
        )

    def _open_log(self, allocation: Allocation, account: Account) -> BinaryIO:
        """Jobs may be able to write to the directory, so a link there must not lead root to another file."""
        path = self._logs / log_name(allocation.allocation_key, allocation.allocation_id)
        # Under a shared account, the user who asked can read the log only as one of "others".
        mode = 0o644 if self._accounts.shared else 0o600
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, mode)
        found = os.fstat(descriptor)
        foreign = found.st_size and found.st_uid not in (os.geteuid(), account.uid)
        if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1 or foreign:
            os.close(descriptor)
            raise Refused(f"something else than its log is at {path}")
        with suppress(PermissionError):  # NFS may take root for a nobody.
            os.fchown(descriptor, account.uid, account.gid)
        os.set_blocking(descriptor, True)
        return open(descriptor, "ab")

    def _signal(self, allocation_id: int, marker: str, number: signal.Signals) -> None:
        state = self._state(allocation_id)
        with suppress(ProcessLookupError, FileNotFoundError, PermissionError):
            (state / marker).touch()
            self._stopped.add(allocation_id)
            if _is_running(state):
                os.killpg(int((state / GROUP).read_text()), number)


def _supervise(launch: Launch, log: BinaryIO) -> subprocess.Popen[str]:
    """Returns once the job runs."""
    with Path(launch.state, LOCK).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        child = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            # A job can read the environment of a supervisor of the same user. Python may need this one to start.
            env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    assert child.stdin and child.stdout
    with child.stdin:
        json.dump(launch, child.stdin)
    with child.stdout:
        failure = child.stdout.read()
    if failure:
        child.wait()
        exit_code, cause = json.loads(failure)
        raise StartFailed(cause, exit_code)
    return child


def _is_running(state: Path) -> bool:
    with (state / LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
