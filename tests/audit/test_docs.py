"""docs/audit.md and docs/reports.md show what the commands really print."""

import re
import shlex
from pathlib import Path
from typing import get_args

import pytest

from evenhand.audit import answers
from tests.audit.scripts import app, ask, configure, node, queue

# A simulation starts in 1970.
DOCS = Path(__file__).parents[2] / "docs"
PAGE = "".join((DOCS / name).read_text() for name in ("audit.md", "reports.md")).replace("2026-03-01", "1970-01-01")
NINE = 9 * 3600
STORY = [
    configure(queue("research", guaranteed={"gpu": 6}), queue("batch", guaranteed={"gpu": 2})),
    node("gpu-1", {"gpu": 8}, attributes={"model": "A100"}),
    app("render", "batch", "bob", tags={"cost-centre": "media"}, at=NINE - 3600),
    *(ask("render", f"frame-{number}", {"gpu": 4}, runFor=7200) for number in (1, 2)),
    app("train", "research", tags={"cost-centre": "lab"}, at=NINE),
    ask("train", "train-7", {"gpu": 4}),
]


@pytest.fixture
def run(history, zone):
    zone("UTC")
    return history.play(STORY, until=NINE + 1800, confirm_after=12)


def test_the_examples_are_what_the_commands_print(run, cli):
    examples = re.findall(r"```console\n\$ evenhand (.*?)\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) == 6
    for command, shown in examples:
        # The first line names the moment, and the page wraps sentences.
        assert cli(run, *shlex.split(command)).out.partition("\n")[2].split() == shown.split()


def test_the_python_example_runs(run, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(code.replace("Audit(db_url)", f"Audit({run.url!r}, {run.partition!r})"), {})
    assert capsys.readouterr().out == "['ASKED', 'NO_ROOM', 'VICTIMS_LEAVING', 'RUNNING']\nframe-2 3630.0\n"


def test_every_code_is_explained():
    kinds = (answers.Reason, answers.NoPreemption, answers.Outcome, answers.Rule)
    assert [code for kind in kinds for code in get_args(kind) if f"`{code}`" not in PAGE] == []
