"""All that a program could use of release 0.1 is still there: classes, arguments, flags, routes, metrics, columns."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SURFACE = Path(__file__).with_name("surface.py")


def promises(home, env):
    printed = subprocess.run([sys.executable, SURFACE, home], env=os.environ | env, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    return printed.stdout.splitlines()


def broken(earlier, now):
    """A line with `requires` lists demands, of which there may be fewer now. Any other must still be there."""
    demands = {what: set(names.split()) for what, names in filter(None, map(_demand, now))}
    kept = set(now)

    def holds(line):
        demand = _demand(line)
        return demand[0] in demands and demands[demand[0]] <= set(demand[1].split()) if demand else line in kept

    return [line for line in earlier if not holds(line)]


def _demand(line):
    match = re.fullmatch(r"(.* requires[a-z ]*): (.*)", line)
    return match and match.groups()


def test_every_promise_of_release_0_1_is_kept(first_release, tmp_path):
    earlier = promises(tmp_path / "earlier", first_release.env)
    assert {
        "evenhand.client.Client.ask takes priority",
        "evenhand.audit.questions.Why takes key in place 0",
        "evenhand token create takes --role with a value",
        "GET /ws/v1/partitions answers application/json",
        "/metrics has the gauge evenhand_scheduler_lag",
        "SQL has events.change_detail",
    } <= set(earlier)
    assert broken(earlier, promises(tmp_path / "now", {})) == []


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        (["f requires: a", "f takes a", "f takes b"], True),
        (["f requires: ", "f takes a"], True),
        (["f requires: a b", "f takes a", "f takes b"], False),
        (["f requires: a"], False),
        (["f takes a"], False),
    ],
)
def test_only_offering_less_or_demanding_more_is_a_break(now, kept):
    assert (not broken(["f requires: a", "f takes a"], now)) == kept
