"""The pages on the audit show what the commands really print."""

import re
import shlex
from pathlib import Path
from typing import get_args

import pytest

from evenhand.audit import answers
from evenhand.audit.why.census import RULED_OUT
from tests.audit.scripts import OWN, app, ask, configure, gang, node, queue

# A simulation starts in 1970.
DOCS = Path(__file__).parents[2] / "docs"
PAGE = "".join((DOCS / name).read_text() for name in ("audit.md", "why.md", "reports.md")).replace(
    "2026-03-01", "1970-01-01"
)
NINE = 9 * 3600
STORY = [
    configure(queue("research", guaranteed={"gpu": 6}), queue("batch", guaranteed={"gpu": 2})),
    node("gpu-1", {"gpu": 8}, attributes={"model": "A100"}),
    app("render", "batch", "bob", tags={"cost-centre": "media"}, at=NINE - 3600),
    *(ask("render", f"frame-{number}", {"gpu": 4}, runFor=7200) for number in (1, 2)),
    app("train", "research", tags={"cost-centre": "lab"}, at=NINE),
    ask("train", "train-7", {"gpu": 4}),
]
BACKFILL = [
    configure(queue("research"), properties=OWN),
    *(node(f"gpu-{number}", {"gpu": 8}) for number in (1, 2)),
    app("train", "research", at=NINE),
    *(ask("train", f"run-{size}", {"gpu": size}, timeLimit="2h") for size in (8, 4)),
    gang("train", "wide", {"gpu": 8}, {"gpu": 8}, timeLimit="1h", at=NINE + 300),
    ask("train", "sweep", {"gpu": 2}, timeLimit="3h", at=NINE + 600),
]


@pytest.fixture
def run(history, zone):
    zone("UTC")
    return history.play(STORY, until=NINE + 1800, confirm_after=12)


def test_the_examples_are_what_the_commands_print(run, history, cli):
    examples = re.findall(r"```console\n\$ evenhand (.*?)\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) == 7
    for command, shown in examples:
        # The first line names the moment, and the page wraps sentences.
        about = history.play(BACKFILL, until=NINE + 1800) if command == "why sweep" else run
        assert cli(about, *shlex.split(command)).out.partition("\n")[2].split() == shown.split()


def test_the_python_example_runs(run, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(code.replace("Audit(db_url)", f"Audit({run.url!r}, {run.partition!r})"), {})
    assert capsys.readouterr().out == "['ASKED', 'NO_ROOM', 'VICTIMS_LEAVING', 'RUNNING']\nframe-2 3630.0\n"


def test_every_code_is_explained():
    kinds = (answers.Reason, answers.NoPreemption, answers.Outcome, answers.Rule, answers.Unknown)
    assert [code for kind in kinds for code in get_args(kind) if f"`{code}`" not in PAGE] == []
    assert [code for code in RULED_OUT if f"`{code}" not in PAGE] == []
