"""Stands beside one job of `worker.py`, in the same process group, and outlives the worker as the job does.

It keeps the job's exit code for a worker that comes later, and kills the job if nobody renews the lease.

    supervisor.py JOB_DIRECTORY LEASE_FILE COMMAND...
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

CHECK_SECONDS = 0.1


def write(file: Path, value: object) -> None:
    """A reader never sees half of it."""
    draft = file.with_suffix(".new")
    draft.write_text(str(value))
    draft.replace(file)


def supervise(directory: Path, lease: Path, command: list[str]) -> None:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    write(directory / "group", os.getpgrp())
    try:
        # The job inherits the directory's lock, and prints where the worker does.
        job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, close_fds=False)
    except OSError as error:
        print(error, flush=True)
        return
    os.close(sys.stdout.fileno())  # This tells the worker that the job has started.
    while job.poll() is None and time.monotonic() < float(lease.read_text()):
        with suppress(subprocess.TimeoutExpired):
            job.wait(CHECK_SECONDS)
    if job.returncode is not None and not signals:  # A job that was stopped has not finished.
        write(directory / "exit", job.returncode)


if __name__ == "__main__":
    try:
        supervise(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # Nothing that the job has started stays behind.
