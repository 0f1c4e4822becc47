"""`evenhand why`: the story of an ask."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Final

import typer

from evenhand.cli import output
from evenhand.cli.auditing import At, Session, audit_command, clock, lasted, moment
from evenhand.present.words import counted

if TYPE_CHECKING:
    from evenhand.audit.answers import Step, Story

KeyArgument = Annotated[str, typer.Argument(help="The key of an ask or a gang.")]

_COLORS: Final = {
    "RUNNING": "green", "FINISHED": "green", "COMPLETED": "green", "RELEASING": "magenta", "PREEMPTED": "magenta",
    "FAILED": "red", "NODE_LOST": "red", "TIMED_OUT": "red", "OVERDUE": "red", "REJECTED": "red",
    "EVICTED": "magenta", "DEPENDENCY_FAILED": "red",
}  # fmt: skip
_WIDTH_MAX: Final = 120


def register(app: typer.Typer) -> None:
    app.command()(audit_command(why))


def why(
    session: Session,
    key: Annotated[str, typer.Argument(help="The key of an ask or a gang, or an application ID for all of its jobs.")],
    at: At = None,
    limit: Annotated[
        int,
        typer.Option(
            "--limit", "-n", min=0, metavar="N", help="The newest N lives and stretches of waiting; 0 for all."
        ),
    ] = 20,
) -> None:
    """Tell a job's story: why it waited, when it should start, why it did not preempt, and how it ended."""
    from evenhand.audit.questions import Why

    session.show(Why(key, moment(at), limit), draw)


def draw(story: "Story") -> None:
    lives = story.lives_omitted + len(story.lives)
    if story.of_application:
        shown = f" These are {len(story.lives):,}; add --limit 0 for all." if story.lives_omitted else ""
        output.line(f"{story.allocation_key} is an application with {counted(lives, 'job')}.{shown}")
        if not lives:
            output.line("`evenhand describe app` tells whether it was rejected, and why.")
    for number, life in enumerate(story.lives, story.lives_omitted + 1):
        ask, last = life.ask, life.steps[-1].code
        state = {"WAITING": f"waits: {ask.reason}", "RUNNING": "runs", "RELEASING": "was asked to end"}
        which = f" (life {number} of {lives})" if lives > 1 and not story.of_application else ""
        if ask.attempt > 1 or ask.requeued:
            which = f" (attempt {ask.attempt})"
        output.line()
        output.line(f"{ask.allocation_key}{which} {state.get(ask.state, f'has ended: {last}')}", bold=True)
        draw_steps(life.steps, story.until_nano)
        if outlook := life.outlook:
            start = "is not known" if outlook.start_nano is None else f"is {clock(outlook.start_nano)}"
            output.line(f"  Its expected start {start}", bold=True)
            _paragraph(outlook.text)
        if victim := life.preempted:
            output.line(f"  To see the cluster just before, give any question --at before:{victim.allocation_id}.")
        if life.stretches_omitted:
            output.line(f"  Earlier stretches of waiting: {life.stretches_omitted:,}. Add --limit 0 for all.")


def draw_steps(steps: Sequence["Step"], now: int) -> None:
    for step in steps:
        length = ""
        if step.until_nano is None:
            length = f" for {lasted(step.since_nano, now)} so far"
        elif step.until_nano > step.since_nano:
            length = f" for {lasted(step.since_nano, step.until_nano)}"
        color = "yellow" if step.waiting or step.code == "WARNING" else _COLORS.get(step.code)
        output.line(f"  {clock(step.since_nano)}  {step.code}{length}", color=color)
        _paragraph(step.text)
        if step.waiting and step.waiting.no_preemption_text:
            _paragraph(step.waiting.no_preemption_text)


def _paragraph(text: str) -> None:
    """Wrapped only on a terminal, so that a pipe can search for a whole sentence."""
    width = min(shutil.get_terminal_size().columns, _WIDTH_MAX) if sys.stdout.isatty() else sys.maxsize
    for part in textwrap.wrap(
        output.harmless(text), max(width - 6, 20), break_long_words=False, break_on_hyphens=False
    ):
        output.line(f"      {part}")
