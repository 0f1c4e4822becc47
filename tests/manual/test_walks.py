"""The commands of the README and of the tutorial work as they are written, and print what the pages show."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.processes import EVENHAND, Process
from tests.support.waiting import TIMEOUT, wait_for
from tests.worker.site import EXAMPLES, JOB_USER

ROOT = Path(__file__).parents[2]
QUESTIONS = ("get", "why", "preemptions", "usage", "logs")


def steps_of(page):
    """Each command with the lines that are shown beneath it. Installing and testing are tested by CI itself."""
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", page, re.M | re.S):
        block = block.replace("\\\n", "")
        for step in re.split(r"^\$ ", block, flags=re.M)[1:] if kind == "console" else block.splitlines():
            command, *shown = step.splitlines()
            if not command.startswith(("scripts/", ". ")):
                yield command, shown


def shape(text):
    """Times, durations and the names of runs differ from one walk to the next."""
    text = re.sub(r"\d{4}-\d\d-\d\d \d\d:[\d:.]+|\b(\d+m )?[\d.]+(ms|s|m)\b|<?\d+\.\d+|\bjob-\w+", "#", text)
    return " ".join(text.split())


class Walk:
    def __init__(self, site):
        self.site, self.printed = site, ""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("EVENHAND_")}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = inherited | {"PATH": path, "EVENHAND_PORT": "0", "XDG_STATE_HOME": str(site.home / "state")}

    def through(self, page):
        for command, shown in steps_of(page):
            words = shlex.split(command, comments=True)
            if words[1] in ("dev", "worker"):
                self.serve(words[1:])
            elif words[1] in QUESTIONS:  # A reader is slower than history, and may ask again.
                try:
                    wait_for(lambda command=command, shown=shown: self.prints(command, shown))
                except AssertionError:
                    raise AssertionError(f"$ {command}\n{self.printed}") from None
            else:
                assert self.prints(command, shown), f"$ {command}\n{self.printed}"

    def serve(self, words):
        """As in a terminal of its own."""
        as_root = ["--user", JOB_USER] if JOB_USER and words[0] == "worker" else []
        home = self.site.home
        process = Process(
            [*EVENHAND, *words, *as_root], home / f"{words[0]}-{len(self.site.processes)}.out", self.env, cwd=home
        )
        self.site.processes.append(process)
        if words[0] == "dev":
            wait_for((home / ".evenhand" / "env").exists)
        else:
            wait_for(lambda: self.prints("evenhand get nodes", [f"{words[1]} READY"]))

    def prints(self, command, shown):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": TIMEOUT}
        done = subprocess.run(command, shell=True, cwd=self.site.home, env=self.env, **options)
        self.printed = done.stdout
        parts = (part for line in shown for part in line.split("…"))
        return done.returncode == 0 and all(shape(part) in shape(done.stdout) for part in parts)


def test_the_readme(site):
    (site.home / "examples").symlink_to(EXAMPLES)
    Walk(site).through((ROOT / "README.md").read_text())
    assert len(site.processes) == 2


def test_the_tutorial(site):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    (queues,) = re.findall(r"^```yaml\n(.*?)^```", page, re.M | re.S)
    (site.home / "teams.yaml").write_text(queues)
    Walk(site).through(page)
    assert len(site.processes) == 3
