"""Makes this machine a node, and runs the `command` tag of each allocation as a process.

    python examples/worker.py node-1 --cores 4

Whoever may ask can run commands as you. Jobs go on while the worker restarts after a crash, for most of two leases.
SIGTERM or Ctrl-C stops them, and the next worker starts them again.
"""

import argparse
import fcntl
import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from supervisor import write

from evenhand.client import Allocation, BlockingClient, EvenhandError, Runner

SUPERVISOR = Path(__file__).with_name("supervisor.py")
log = logging.getLogger("worker")


class Processes(Runner):
    """Each job has a directory. Its processes hold a lock there, which unlike a process ID cannot outlast them."""

    def __init__(self, state: Path) -> None:
        self.jobs = state / "jobs"
        self.jobs.mkdir(exist_ok=True)
        self.lease = state / "lease"
        self.children: dict[int, subprocess.Popen[str]] = {}

    def start(self, allocation: Allocation) -> None:
        if not (command := shlex.split(allocation.tags.get("command", ""))):
            raise ValueError("the ask has no command tag")
        directory = self.jobs / str(allocation.allocation_id)
        directory.mkdir(exist_ok=True)
        (directory / "exit").unlink(missing_ok=True)
        with (directory / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            child = subprocess.Popen(
                [sys.executable, SUPERVISOR, directory, self.lease, *command],
                stdout=subprocess.PIPE,
                text=True,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        assert child.stdout
        with child.stdout:
            failure = child.stdout.read().strip()
        if failure:
            child.wait()
            shutil.rmtree(directory)
            raise OSError(failure)
        self.children[allocation.allocation_id] = child
        log.info("started %r as allocation %d", allocation.allocation_key, allocation.allocation_id)

    def wait(self, allocation_id: int) -> int | None:
        directory = self.jobs / str(allocation_id)
        with (directory / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
        if child := self.children.pop(allocation_id, None):
            child.wait()
        return int((directory / "exit").read_text()) if (directory / "exit").exists() else None

    def stop(self, allocation_id: int, seconds: float) -> None:
        log.info("allocation %d has %.1f s to stop", allocation_id, seconds)
        self.send(allocation_id, signal.SIGTERM)

    def kill(self, allocation_id: int) -> None:
        log.info("killing allocation %d", allocation_id)
        self.send(allocation_id, signal.SIGKILL)

    def recover(self) -> list[int]:
        for directory in self.jobs.iterdir():
            if not is_running(directory) and not (directory / "exit").exists():
                shutil.rmtree(directory)  # It was cut short, as by a reboot. If it is still wanted, it starts anew.
        found = [int(directory.name) for directory in self.jobs.iterdir()]
        log.info("allocations found from an earlier worker: %s", found)
        return found

    def renewed(self, seconds: float) -> None:
        write(self.lease, time.monotonic() + seconds)

    def forget(self, allocation_id: int) -> None:
        shutil.rmtree(self.jobs / str(allocation_id))

    def send(self, allocation_id: int, number: signal.Signals) -> None:
        directory = self.jobs / str(allocation_id)
        with suppress(ProcessLookupError, FileNotFoundError):
            if is_running(directory):
                os.killpg(int((directory / "group").read_text()), number)


def is_running(directory: Path) -> bool:
    with (directory / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("node")
    parser.add_argument("--cores", default=os.cpu_count())
    parser.add_argument("--lease", type=float, default=60, help="in seconds")
    parser.add_argument("--state", type=Path, help="a directory of this node's own (default: worker-NODE)")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    state = (arguments.state or Path(f"worker-{arguments.node}")).absolute()
    state.mkdir(parents=True, exist_ok=True)
    try:
        with (state / "lock").open("w") as lock, BlockingClient() as client:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            client.work(arguments.node, {"vcore": arguments.cores}, Processes(state), lease=arguments.lease)
    except BlockingIOError:
        return f"error: another worker uses {state}"
    except EvenhandError as error:
        return f"error: {error}"
    except KeyboardInterrupt:
        log.info("stopped")
    return 0


if __name__ == "__main__":
    sys.exit(main())
