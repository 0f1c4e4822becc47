"""`evenhand config`, against the real scheduler and projector."""

import asyncio
import getpass
import json
from datetime import UTC, datetime

import pytest

from evenhand.bus.discovery import announce
from evenhand.cli import main
from evenhand.local.stack import Stack, services, sqlite_stack
from tests.support.processes import evenhand

LIVE = """\
# As it was written.
partitions:
  - queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: vision, resources: {guaranteed: {gpu: 8}}}
          - {name: speech}
"""
NEW = LIVE.replace("gpu: 8", "gpu: 12").replace("{name: speech}", "{name: audio, resources: {max: {gpu: 4}}}")
DIFFERENCE = """\
~ root.vision
    guaranteed.gpu: 8 -> 12
+ root.audio
    max.gpu: 4
- root.speech (takes no new applications, and goes once it is empty)
"""


@pytest.fixture
def file(tmp_path):
    def write(text):
        path = tmp_path / "given.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(path)

    return write


@pytest.fixture
def run(capsys):
    async def command(*arguments):
        status = await asyncio.to_thread(main, arguments)
        return status, *capsys.readouterr()

    return command


@pytest.fixture
async def stack(request, tmp_path, monkeypatch, run):
    """The local `dev`, with LIVE in force and in history."""
    monkeypatch.chdir(tmp_path)
    data = tmp_path / ".evenhand"
    data.mkdir()
    ready, done = asyncio.Event(), asyncio.Event()
    on_kafka = getattr(request, "param", "sqlite") == "kafka"
    urls = Stack(*map(request.getfixturevalue, ("kafka_url", "postgres_url"))) if on_kafka else sqlite_stack(data)

    async def serve():
        async with services(urls, LIVE):
            with announce(data, {"EVENHAND_BUS": urls.bus_url, "EVENHAND_DB": urls.db_url}):
                ready.set()
                await done.wait()

    async with asyncio.timeout(60):
        serving = asyncio.create_task(serve())
        await ready.wait()  # pytest parses each module as it is imported, which two threads cannot do at once.
        while (await run("config", "show"))[0]:
            await asyncio.sleep(0.05)
    yield
    done.set()
    await serving


async def test_check_succeeds_with_warnings_apart_from_the_result(run, file):
    path = file(LIVE.replace("gpu", "cpu"))
    status, out, err = await run("config", "check", path)
    assert (status, out.splitlines()[0]) == (0, "Valid: partition default has 3 queues and 0 placement rules.")
    assert err.startswith(f"warning: {path}: line 7, queue root.vision: the resource 'cpu'")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LIVE.replace("guaranteed", "garanteed"), "line 7, queue root.vision: unknown key 'garanteed'; did you mean"),
        (LIVE.encode("utf-16"), "this is not UTF-8 text"),
        (LIVE + "#" * 2_000_000, "line 1: the file is larger than"),
    ],
    ids=["misspelt", "utf-16", "large"],
)
@pytest.mark.parametrize("command", ["check", "apply"])
async def test_bad_file_is_one_line_before_any_service_is_needed(run, file, command, content, cause):
    path = file(content)
    status, out, err = await run("config", command, path)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith(f"error: {path}: {cause}")


async def test_check_warns_of_what_is_valid_but_cannot_be_meant(run, file):
    status, _, err = await run("config", "check", file(LIVE.replace('submitacl: "*"', "")))
    assert status == 0 and "nobody may submit" in err and "priority.policy: fence" in err


async def test_check_says_which_rules_hold(run, file):
    _, out, err = await run("config", "check", file(LIVE))
    assert all(part in out for part in ("YuniKorn's rules", "scheduling.rules: evenhand", "whatif")) and err
    _, out, err = await run("config", "check", file(LIVE + "        properties: {scheduling.rules: evenhand}"))
    assert (out.splitlines()[1], err) == ("It follows Evenhand's rules.", "")


async def test_slips_are_shown_by_each_command_that_sends_them(run, stack, file):
    assert "did you mean 512Gi?" in (await run("node", "add", "small", "memory=512"))[2]
    await run("node", "add", "n1", "vcore=4", "gpu=16")
    assert "did you mean 'vcore'?" in (await run("ask", "x", "cpu=2", "--queue", "root.speech"))[2]
    line = {"kind": "Ask", "applicationID": "x", "allocationKey": "k", "resource": {"GPU": 1}}
    assert "did you mean 'gpu'?" in (await run("send", file(json.dumps(line))))[1]
    _, _, err = await run("play", file("\n".join(json.dumps(line | {"allocationKey": key}) for key in "abc")))
    assert [each.partition(": no node has")[0] for each in err.splitlines()] == [
        "warning: line 1",
        "warning: 3 lines in all",
    ]
    _, _, err = await run("config", "apply", file(LIVE.replace("gpu", "cpu")))
    assert err.count("the resource 'cpu'") == err.count("in the guarantee of root.vision, no node has") == 1


async def test_status_warns_when_the_guarantees_exceed_the_cluster(run, stack):
    await run("node", "add", "n1", "gpu=4")
    async with asyncio.timeout(60):
        while "n1" not in (await run("get", "nodes"))[1]:
            await asyncio.sleep(0.05)
    status, out, _ = await run("status")
    assert status == 0 and "the guarantees add up to 8 gpu, but the cluster has 4 gpu" in out


async def test_missing_file(run):
    assert await run("config", "check", "missing.yaml") == (1, "", "error: missing.yaml: No such file or directory\n")


def test_check_reads_standard_input():
    assert evenhand("config", "check", "-", input=LIVE).stdout.startswith("Valid")


async def test_dry_run_shows_the_difference_and_changes_nothing(stack, run, file):
    assert await run("config", "apply", file(NEW), "--dry-run") == (0, DIFFERENCE, "")
    assert await run("config", "show") == (0, LIVE, "")


@pytest.mark.parametrize("stack", ["sqlite", "kafka"], indirect=True)
async def test_applied_file_is_live_at_once_and_the_old_one_is_kept(stack, run, file):
    before = datetime.now(UTC).isoformat()
    wrapped = json.dumps({"kind": "ConfigMap", "data": {"queues.yaml": NEW, "other": "not ours to keep"}})
    assert await run("config", "apply", file(wrapped)) == (0, f"{DIFFERENCE}Applied to partition default.\n", "")
    assert await run("config", "show") == (0, NEW, "")
    assert await run("config", "show", "--at", before) == (0, LIVE, "")
    assert json.loads((await run("config", "show", "--json"))[1])["actor"]
    assert (await run("config", "apply", file(NEW)))[1].startswith("No setting differs")


async def test_rejection_by_the_scheduler_is_reported(stack, run, file):
    submit = {"kind": "SubmitApplication", "applicationID": "a", "queue": "root.speech", "user": "ines"}
    assert (await run("send", file(json.dumps(submit))))[0] == 0
    status, out, err = await run("config", "apply", file(LIVE.replace("speech", "speech, parent: true")), "--json")
    change, reply = map(json.loads, out.splitlines())
    assert change == {
        "queue": "root.speech",
        "change": "changed",
        "settings": [{"name": "parent", "before": None, "after": "true"}],
    }
    assert (status, reply["accepted"]) == (1, False)
    assert "nothing has changed" in err and "root.speech" in err


async def test_without_history_a_dry_run_fails_but_the_file_can_be_applied(stack, run, file):
    arguments = ("config", "apply", file(NEW), "--db", "sqlite:///missing.db")
    status, _, err = await run(*arguments, "--dry-run")
    assert status == 1 and err.startswith("error: The live configuration cannot be read.")
    status, out, err = await run(*arguments)
    assert (status, out) == (0, "Applied to partition default.\n")
    assert err.startswith("warning: No difference is shown")


async def test_another_log_is_not_compared_with_the_local_history(stack, run, file):
    status, out, err = await run("config", "apply", file(NEW), "--dry-run", "--bus", "sqlite:///other.db")
    assert (status, out) == (1, "")
    assert "Give --db" in err


async def test_log_tells_who_changed_what_and_why(stack, run, file):
    assert (await run("config", "apply", file(NEW), "--message", "Speech is now audio"))[0] == 0
    status, out, _ = await run("config", "log")
    newest, first = out.split("\n\n")[:2]
    assert status == 0 and newest.endswith(f" by {getpass.getuser()}\n  Speech is now audio\n{DIFFERENCE.rstrip()}")
    assert "+ root.speech" in first
