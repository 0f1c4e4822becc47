"""Puts the commands together, and turns each failure that is not our own bug into one line."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Final

import typer

from evenhand import __version__
from evenhand.cli import output
from evenhand.model.errors import EvenhandError

# The modules of this package that have a `register(app)`, under their heading in `--help`.
PANELS: Final[dict[str, list[str]]] = {
    "Try it": [
        "demo",
        "dev",
        "simulate",
        # One module a line.
    ],
    "Send work and watch it": [
        # One module a line.
        "run",
        "logs",
        "ask",
        "update",
        "send",
        "play",
        "tail",
    ],
    "Audit": [
        # One module a line.
        "get",
        "describe",
        "why",
        "events",
        "preemptions",
        "history",
        "usage",
        "waits",
        "whatif",
    ],
    "Operate": [
        "config",
        "node",
        "migrate",
        "topics",
        "verify",
        "archive",
        "status",
        "token",
        # One module a line.
    ],
    "Services": [
        "projector",
        "gateway",
        "feed",
        # One module a line.
        "scheduler",
        "worker",
    ],
}


def _print_version(wanted: bool) -> None:
    if wanted:
        output.line(f"evenhand {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Evenhand schedules work on a shared cluster, by queues with guarantees, and keeps every decision.

    Start with `evenhand demo`. `evenhand COMMAND --help` explains a command.
    """


def build(command: str | None = None) -> typer.Typer:
    """The application. If a module is named like `command`, only that one is loaded, which starts faster."""
    app = typer.Typer(
        callback=_top,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    panels = {module: panel for panel, modules in PANELS.items() for module in modules}
    for module in [command] if command in panels else panels:
        commands, groups = len(app.registered_commands), len(app.registered_groups)
        import_module(f"evenhand.cli.{module}").register(app)
        for added_command in app.registered_commands[commands:]:
            added_command.rich_help_panel = panels[module]
        for added_group in app.registered_groups[groups:]:
            added_group.rich_help_panel = panels[module]
    return app


def run(arguments: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's encoding.
    try:
        status = build(arguments[0] if arguments else None)(list(arguments), "evenhand", standalone_mode=False)
        sys.stdout.flush()  # A full disk or a closed pipe may show only now.
    except BrokenPipeError:
        _discard_output()
        return 1
    except typer.TyperException as mistake:
        _explain_usage(mistake)
        return mistake.exit_code
    except typer.Abort:
        return 1
    except EvenhandError as error:
        output.error(str(error))
        return 1
    except OSError as error:
        output.error(f"{error.filename}: {error.strerror}" if error.filename else str(error) or type(error).__name__)
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        return 1
    return status if isinstance(status, int) else 0


def _explain_usage(mistake: typer.TyperException) -> None:
    context = getattr(mistake, "ctx", None)
    if message := mistake.format_message():  # It is empty when the help has been printed instead.
        output.error(f"{message} (see '{context.command_path} --help')" if context else message)


def _discard_output() -> None:
    """Python flushes once more on exit, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
