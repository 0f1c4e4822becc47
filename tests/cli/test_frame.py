"""How every command starts, fails and ends."""

import subprocess
import sys
from pathlib import Path

import pytest
import typer

from evenhand import __version__
from evenhand.cli import app, main
from evenhand.model.errors import EvenhandError
from tests.support.processes import EVENHAND, evenhand

EXAMPLE = Path(__file__).parents[2] / "examples" / "queues.yaml"
HEAVY = {
    "aiokafka",
    "alembic",
    "fastapi",
    "fastavro",
    "httpx",
    "jinja2",
    "psycopg",
    "sqlalchemy",
    "starlette",
    "uvicorn",
}


def command_lines(command, words=()):
    yield words, command
    for name, child in getattr(command, "commands", {}).items():
        yield from command_lines(child, (*words, name))


def raising(error, monkeypatch):
    one = typer.Typer()

    @one.command()
    def fail():
        raise error

    monkeypatch.setattr(app, "build", lambda command: one)


@pytest.mark.parametrize("arguments", [["--help"], ["config", "check", EXAMPLE]], ids=["help", "check"])
def test_start_imports_no_kafka_sql_or_web_library(arguments):
    run = evenhand(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip().partition(".")[0] for line in run.stderr.splitlines()}
    assert run.returncode == 0
    assert "typer" in imported
    assert not imported & HEAVY


def test_every_command_and_parameter_has_help(capsys):
    for words, command in command_lines(typer.main.get_command(app.build())):
        assert main([*words, "--help"]) == 0
        assert " ".join(["Usage: evenhand", *words]) in capsys.readouterr().out
        assert command.help, words
        assert [parameter.name for parameter in command.params if not parameter.help] == [], words


def test_without_arguments_it_lists_the_commands_under_headings(capsys):
    assert main([]) == 2
    printed = capsys.readouterr()
    assert printed.out.index("Operate") < printed.out.index("Check, show and apply") < printed.out.index("Services")
    assert printed.err == ""


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"evenhand {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["confg"], "Did you mean 'config'?"),
        (["--bogus"], "No such option: --bogus (see 'evenhand --help')"),
        (["config", "check"], "(see 'evenhand config check --help')"),
        (["config", "check", "x", "[/red]\x1b"], "[/red]\\x1b"),
    ],
)
def test_usage_mistake_is_one_line(arguments, cause, capsys):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert cause in line


@pytest.mark.parametrize(
    ("error", "status", "printed"),
    [
        (EvenhandError("No [bold]way\x1b[2J,\n  none."), 1, "error: No [bold]way\\x1b[2J, none.\n"),
        (PermissionError(13, "Permission denied", "a.yaml"), 1, "error: a.yaml: Permission denied\n"),
        (TimeoutError(), 1, "error: TimeoutError\n"),
        (KeyboardInterrupt(), 130, ""),
        (typer.Exit(3), 3, ""),
    ],
)
def test_failure(error, status, printed, monkeypatch, capsys):
    raising(error, monkeypatch)
    assert main([]) == status
    assert capsys.readouterr().err == printed


def test_our_own_bug_keeps_its_traceback(monkeypatch):
    raising(KeyError("bug"), monkeypatch)
    with pytest.raises(KeyError):
        main([])


def test_closed_pipe_is_quiet():
    with subprocess.Popen(
        [*EVENHAND, "config", "check", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        process.stdin.write(b"partitions: [{queues: [{name: a, submitacl: ines}]}]")
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_output_that_cannot_be_written_is_one_line():
    with EXAMPLE.open() as read_only:
        run = subprocess.run([*EVENHAND, "--version"], stdout=read_only, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 1
    assert run.stderr.count("\n") == 1


def test_text_that_the_terminal_cannot_encode_is_escaped():
    script = "partitions: [{name: \u96f2, queues: []}]".encode()
    environment = {"PYTHONIOENCODING": "latin-1"}
    run = subprocess.run(
        [sys.executable, "-m", "evenhand", "config", "check", "-"], input=script, capture_output=True, env=environment
    )
    assert run.stdout.startswith(b"Valid: partition \\u96f2")
