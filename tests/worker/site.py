"""Real workers, producers and jobs, all in one directory."""

import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.support.processes import EVENHAND, Process
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
JOB_USER = "nobody" if os.geteuid() == 0 else None


@cache
def job_python():
    """An interpreter that jobs may run. That of the tests may lie in root's home."""
    for python in filter(None, (sys.executable, shutil.which("python3", path=os.defpath))):
        try:
            subprocess.run([python, "-S", "-c", ""], user=JOB_USER, cwd="/", check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return python
    raise AssertionError(f"The user {JOB_USER} can run no Python. Install the system's python3.")


class Site:
    """`home` is open to the jobs' user."""

    def __init__(self, home):
        self.home = home
        self.logs = home / "logs"
        self.processes = []

    def spawn(self, url, name, command, **environment):
        log = self.home / f"{name}-{len(self.processes)}.out"
        self.processes.append(Process(command, log, {"EVENHAND_BUS": url, **environment}, cwd=self.home))
        return self.processes[-1]

    def producer(self, url, *arguments):
        return self.spawn(url, "producer", [sys.executable, EXAMPLES / "producer.py", *arguments])

    def worker(self, url, name="n1", *more, cores=4, lease=60, **environment):
        flags = ["--lease", lease, "--state", f"worker-{name}", "--logs", self.logs, "--address", "127.0.0.1"]
        user = ["--user", JOB_USER] if JOB_USER else []
        command = [*EVENHAND, "worker", name, f"vcore={cores}", *more, *flags, *user]
        return self.spawn(url, f"worker-{name}", command, **environment)

    def script(self, file, *arguments):
        """The command that runs a copy of a Python script."""
        copy = self.home / file.name
        if not copy.exists():
            shutil.copyfile(file, copy)
            copy.chmod(0o644)
        return [job_python(), "-S", str(copy), *map(str, arguments)]

    def output(self, key):
        """Of all its attempts, oldest first."""
        files = sorted(self.logs.glob(f"{key}.*.log"), key=lambda file: int(file.name.split(".")[-2]))
        return "".join(file.read_text() for file in files)

    def command(self, name):
        return self.script(Path(__file__).with_name("lonely_job.py"), self.home, name)

    async def start(self, client, name, command=None, resource=None, **terms):
        await client.submit(name)
        tags = {"command": shlex.join(command or self.command(name))} | terms.pop("tags", {})
        return await client.ask(name, name, resource or {"vcore": 1}, tags=tags, **terms)

    def story(self, name):
        log = self.home / f"{name}.log"
        return log.read_text().split() if log.exists() else []

    def runs(self, name):
        with (self.home / f"{name}.log").open() as log:
            try:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    async def started(self, name, times=1):
        await eventually(lambda: "twice" in self.story(name) or self.story(name).count("started") >= times)
        assert "twice" not in self.story(name)

    def finish(self, name):
        (self.home / f"{name}.finish").touch()

    def close(self):
        for process in self.processes:
            process.stop(signal.SIGKILL)
            print(f"--- {process.log.name}\n{process.output[-3000:]}")
        for log in self.logs.glob("*.log"):
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-1000:]}")
        shutil.rmtree(self.home, ignore_errors=True)  # Without a lease, the supervisors end their jobs.


@contextmanager
def open_site():
    """Not in pytest's directory, which no other user may enter."""
    site = Site(Path(tempfile.mkdtemp(prefix="evenhand-site-")))
    site.home.chmod(0o1777)
    try:
        yield site
    finally:
        site.close()
