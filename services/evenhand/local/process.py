"""A server as a child process that never outlives its parent."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from evenhand.model.errors import EvenhandError

HOST = "127.0.0.1"
_START_SECONDS = 180
_STOP_SECONDS = 15
_PORTS = range(15_000, 32_000)  # Below those given to outgoing connections, which could take a stopped server's.


def free_ports(count: int) -> list[int]:
    ports: list[int] = []
    with ExitStack() as held:
        while len(ports) < count:
            probe, port = held.enter_context(socket.socket()), secrets.choice(_PORTS)
            with suppress(OSError):
                probe.bind((HOST, port))
                ports.append(port)
    return ports


def require(program: str, advice: str, path: str | None = None) -> str:
    if found := shutil.which(program, path=path):
        return found
    raise EvenhandError(f"`{program}` was not found. Install {advice}.")


def run(name: str, command: Sequence[str | Path], log: Path, **options: Any) -> None:
    """Runs a preparing step to its end."""
    with log.open("w") as output:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    if done.returncode:
        raise _failure(f"{name} failed", log)


class Server:
    def __init__(self, name: str, command: Sequence[str | Path], log: Path, **options: Any) -> None:
        self.name = name
        self.log = log
        with log.open("w") as output:
            # In its own session, Ctrl-C reaches only the parent, which stops its services before their servers.
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
            )
        # The pipe closes when the parent dies, even by SIGKILL.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -TERM {self.pid}; sleep {_STOP_SECONDS}; kill -KILL {self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def has_logged(self, text: str) -> bool:
        return text in self.log.read_text(errors="replace")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            if not self.running or time.monotonic() > deadline:
                raise _failure(f"{self.name} did not start", self.log)
            time.sleep(0.1)

    def stop(self, how: signal.Signals) -> None:
        self._process.send_signal(how)
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
        self._watchdog.kill()
        self._watchdog.communicate()


def _failure(what: str, log: Path) -> EvenhandError:
    lines = [line for line in log.read_text(errors="replace").splitlines() if line[:1].strip()]
    errors = [line for line in lines if any(word in line for word in ("ERROR", "FATAL", "Exception", "error:"))]
    cause = (errors or lines[-1:] or ["no output"])[0]
    return EvenhandError(f"{what}: {cause[:300]} (see {log})")
