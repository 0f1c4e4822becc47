import io
import sys

import pytest

from evenhand.model.commands import Ask, Heartbeat, Release, SubmitApplication, Unreadable
from evenhand.model.errors import EvenhandError
from evenhand.model.limits import RECORD_BYTES_MAX
from evenhand.model.quantities import SECOND, Resource
from evenhand.wire.script import ScriptLine, read_script

ASK = Ask("app", "key", Resource.of({"vcore": 2000}))
ASK_FIELDS = '"kind": "Ask", "applicationID": "app", "allocationKey": "key", "resource": {"vcore": 2}'
BEAT_FIELDS = '"kind": "Heartbeat", "nodeID": "n"'


@pytest.fixture
def read(tmp_path):
    def read(*lines, end="\n"):
        path = tmp_path / "commands.jsonl"
        path.write_bytes(end.join(lines).encode())
        return list(read_script(path))

    return read


def test_a_line_without_a_time_has_that_of_the_line_before(read):
    assert read(f"{{{BEAT_FIELDS}}}", f'{{"at": 0.1, {ASK_FIELDS}, "runFor": 2.5}}', f"{{{BEAT_FIELDS}}}") == [
        ScriptLine(1, 0, None, Heartbeat("n")),
        ScriptLine(2, SECOND // 10, 2_500_000_000, ASK),
        ScriptLine(3, SECOND // 10, None, Heartbeat("n")),
    ]


def test_a_timed_line_keeps_its_id_and_actor(read):
    (line,) = read(f'{{"at": 1, {BEAT_FIELDS}, "commandID": "c", "actor": "ann"}}')
    assert line.command == Heartbeat("n", command_id="c", actor="ann")


def test_a_file_as_windows_saves_it(read):
    lines = read(f"\ufeff{{{ASK_FIELDS}}}", "", " \t", f"{{{BEAT_FIELDS}}}", "", end="\r\n")
    assert [(line.number, line.command) for line in lines] == [(1, ASK), (4, Heartbeat("n"))]


def test_numbers_as_text_any_letter_case_and_nulls(read):
    ask, release, submit = read(
        '{"kind": "ASK", "at": "1.5", "runFor": "3", "applicationID": "app", "allocationKey": "key",'
        ' "resource": {"vcore": "2"}, "priority": "-7", "tags": null, "placeholder": null}',
        '{"kind": "release", "at": null, "applicationID": "a", "allocationKey": "k", "terminationType": "timeout"}',
        '{"kind": "SubmitApplication", "applicationID": "a", "user": "007", "gangStyle": "HARD",'
        ' "placeholderTimeout": "60"}',
    )
    assert ask == ScriptLine(1, 1_500_000_000, 3 * SECOND, Ask("app", "key", ASK.resource, priority=-7))
    assert release == ScriptLine(2, 1_500_000_000, None, Release("a", "k", "TIMEOUT"))
    assert submit.command == SubmitApplication("a", "007", gang_style="Hard", placeholder_timeout=60)


def test_durations_may_have_units(read):
    ask, submit, ambiguous = read(
        f'{{"at": "5m", "runFor": "01:30:00", {ASK_FIELDS}, "timeLimit": "1d"}}',
        '{"kind": "SubmitApplication", "applicationID": "a", "user": "u", "completingTimeout": " 90s "}',
        '{"kind": "RegisterNode", "nodeID": "n", "capacity": {}, "lease": "1:30"}',
    )
    assert (ask.at, ask.run_for, ask.command.time_limit) == (300 * SECOND, 5400 * SECOND, 86_400)
    assert submit.command.completing_timeout == 90
    assert ambiguous.command.reason == "line 3: lease: '1:30' could be hours or minutes; write 1h30m or 1m30s"


def test_a_bad_line_is_named_and_the_rest_is_read(read):
    misspelt, broken, huge, good = read(
        f'{{"at": 2, {ASK_FIELDS}, "priorty": 1, "commandID": "c"}}',
        "{",
        f'{{{BEAT_FIELDS}, "actor": "{"x" * 3 * RECORD_BYTES_MAX}"}}',
        f"{{{BEAT_FIELDS}}}",
    )
    assert misspelt.command == Unreadable("line 1: Ask has no field 'priorty'; did you mean priority?", "invalid", "c")
    assert broken.command.reason.startswith("line 2: the command is not valid JSON")
    assert huge.command.reason == "line 3: the command is larger than the limit of 1,000,000 bytes"
    assert good == ScriptLine(4, 2 * SECOND, None, Heartbeat("n"))


def test_a_misspelt_time_is_not_passed_over(read):
    (line,) = read(f'{{{ASK_FIELDS}, "run_for": 5}}')
    assert line.command.reason == "line 1: Ask has no field 'run_for'; did you mean runFor?"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (f'"at": 4, {BEAT_FIELDS}', "at goes back from 5.0 to 4.0"),
        (f'"at": -1, {BEAT_FIELDS}', "at must be a number of at least 0"),
        (f'"at": NaN, {BEAT_FIELDS}', "at must be a number of at least 0"),
        (f'"at": "soon", {BEAT_FIELDS}', "at: 'soon' is not a duration"),
        (f'"at": true, {BEAT_FIELDS}', "at must be a number, not True"),
        (f'"runFor": 1e30, {ASK_FIELDS}', "runFor must be at most 315360000"),
        (f'"runFor": 1, {BEAT_FIELDS}', "runFor belongs on an Ask or an AskGang, not on Heartbeat"),
    ],
)
def test_a_bad_time_stops_the_file(read, fields, cause):
    with pytest.raises(EvenhandError, match=f"commands.jsonl, line 2: {cause}"):
        read(f'{{"at": 5, {BEAT_FIELDS}}}', f"{{{fields}}}")


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{{{ASK_FIELDS}}}".encode())))
    assert [line.command for line in read_script("-")] == [ASK]


def test_a_missing_file_is_one_clear_line(tmp_path):
    with pytest.raises(EvenhandError, match=r"cannot read .*absent: No such file"):
        list(read_script(tmp_path / "absent"))
