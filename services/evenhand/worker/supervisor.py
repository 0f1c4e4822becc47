"""Stands beside one job, and outlives the worker as the job does.

It keeps the job's exit code for a worker that comes later, kills the job if nobody renews the lease, and leaves
nothing behind that the job has started. It may run as root, so it takes nothing from the job's environment, and
imports only the standard library.

It reads a `Launch` as JSON on standard input. Standard error is the job's log. Standard output is closed once the
job runs, or else tells why it does not.
"""

import ctypes
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

# The files in a job's directory.
LOCK: Final = "lock"  # Held for as long as anything of the job runs.
GROUP: Final = "group"  # The job's process group.
STOP: Final = "stop"  # The job was asked to stop, so however it exits, it has not finished.
KILL: Final = "kill"
EXIT: Final = "exit"  # The exit code of a job that has finished.

NOT_FOUND: Final = 127  # These are a shell's exit codes.
NOT_RUNNABLE: Final = 126
SIGNALLED: Final = 128

_CHECK_SECONDS: Final = 0.05
_PR_SET_PDEATHSIG: Final = 1
_PR_SET_CHILD_SUBREAPER: Final = 36


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    directory: str
    spare_directory: str  # It is made if the job cannot enter `directory`.
    uid: int
    gid: int
    groups: list[int]
    state: str  # The job's directory in the worker's state.
    lease: str  # The file that says until when, by the monotonic clock, jobs may run.


def write(file: Path, value: object) -> None:
    """A reader never sees half of it."""
    draft = file.with_suffix(".new")
    draft.write_text(str(value))
    draft.replace(file)


def supervise(launch: Launch) -> None:
    state = Path(launch.state)
    signal.signal(signal.SIGTERM, lambda *_: (state / STOP).touch())  # The machine is shutting down.
    # Launchers such as torchrun move their children out of the process group. As orphans, those now come to us.
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        job = _start(launch)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        exit_code, cause = _failure(launch, error)
        print(f"evenhand: {cause}", file=sys.stderr)
        print(json.dumps([exit_code, cause]), flush=True)
        return
    try:
        write(state / GROUP, job.pid)
        os.close(sys.stdout.fileno())
        code = _watch(job.pid, state, Path(launch.lease))
    finally:
        _kill_all(job.pid)
        with suppress(OSError):
            os.rmdir(launch.spare_directory)
    if code is not None:
        write(state / EXIT, code if code >= 0 else SIGNALLED - code)


def _start(launch: Launch) -> subprocess.Popen[bytes]:
    def prepare() -> None:
        """Runs as the job's user, so that root's rights open no directory for it."""
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        try:
            os.chdir(launch.directory)
        except OSError as error:
            # In an empty directory, a relative path cannot hit other files than those that were meant.
            os.mkdir(launch.spare_directory, 0o700)
            os.chdir(launch.spare_directory)
            remark = f"evenhand: {launch.directory}: {error.strerror}. The job runs in {launch.spare_directory}.\n"
            os.write(sys.stderr.fileno(), os.fsencode(remark))

    root = os.geteuid() == 0
    return subprocess.Popen(
        launch.command,
        env=launch.environment,
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        close_fds=False,  # The job inherits the lock.
        process_group=0,
        user=launch.uid if root else None,
        group=launch.gid if root else None,
        extra_groups=launch.groups if root else None,
        preexec_fn=prepare,
    )


def _failure(launch: Launch, error: Exception) -> tuple[int, str]:
    program = launch.command[0]
    if isinstance(error, PermissionError) and os.sep not in program:
        # One directory of the PATH that is closed to the job's user is enough for that error.
        if not (found := shutil.which(program, path=launch.environment["PATH"])):
            return NOT_FOUND, f"{program}: {os.strerror(errno.ENOENT)}"
        program = found
    exit_code = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
    return exit_code, f"{program}: {getattr(error, 'strerror', None) or error}"


def _watch(job: int, state: Path, lease: Path) -> int | None:
    """Returns when all that is left must be killed: with the exit code, if the job has finished by itself."""
    code = None
    while time.monotonic() < float(lease.read_text()) and not (state / KILL).exists():
        code = _reap().get(job, code)
        if code is not None:
            if not (state / STOP).exists():
                return code
            if not _signal_group(job, 0):  # A shell dies of SIGTERM at once, while its child may be saving its work.
                break
        time.sleep(_CHECK_SECONDS)
    return None


def _reap() -> dict[int, int]:
    """The exit codes of the children that have ended, by process ID."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def _kill_all(group: int) -> None:
    """The children of each that is killed become ours in turn. A child's ID is not reused before it is reaped."""
    _signal_group(group, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # This raises once there is no child.
            for child in _children():
                with suppress(PermissionError):
                    os.kill(child, signal.SIGKILL)
            time.sleep(_CHECK_SECONDS / 5)
            _reap()


def _children() -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parent = status.read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                found.append(int(status.parent.name))
    return found


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


if __name__ == "__main__":
    supervise(Launch(*json.load(sys.stdin)))
