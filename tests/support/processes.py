"""The `evenhand` command as a real process."""

import os
import signal
import subprocess
import sys

from tests.support.waiting import TIMEOUT

EVENHAND = [sys.executable, "-m", "evenhand"]


def evenhand(*arguments, env=None, timeout=120, **options):
    """Runs the command to its end. `env` adds to the environment."""
    command = [*EVENHAND, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, env=os.environ | (env or {}), **options
    )


def freeze(pid):
    """Stops a child process and waits for that, since its other threads go on until one has handled the signal."""
    os.kill(pid, signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])


class Process(subprocess.Popen):
    """A command in the background, with both of its output streams in the file `log`."""

    def __init__(self, command, log, env=None, **options):
        self.log = log
        with log.open("w") as output:
            super().__init__(
                list(map(str, command)), stdout=output, stderr=output, env=os.environ | (env or {}), **options
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.send_signal(how)
        return self.wait(TIMEOUT)
