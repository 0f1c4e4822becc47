"""What a job finds around it, and what is left of it afterwards."""

import os
import pwd
import shlex
from itertools import count

import pytest

from evenhand.client import Allocation, Client, GangPlace, Refused, Resource
from evenhand.worker import accounts
from evenhand.worker.accounts import Account, Accounts
from evenhand.worker.environment import environment
from tests.client.cluster import scheduler
from tests.support.waiting import TIMEOUT, eventually
from tests.worker.site import JOB_USER, open_site

SECRETS = {"EVENHAND_DB": "postgresql://u:hunter2@db/x", "AWS_SECRET_ACCESS_KEY": "hunter2"}
numbers = count()


@pytest.fixture(scope="module")
def node():
    """A worker that has credentials, and the GPUs 4 and 6 of its machine."""
    with open_site() as site, scheduler(url := f"sqlite:///{site.home}/log.db"):
        site.worker(url, "n1", "gpu=2", CUDA_VISIBLE_DEVICES="4,6", **SECRETS)
        yield site, url


@pytest.fixture
async def shell(node):
    """Runs a script as a job to its end, and gives its Release and its output."""
    site, url = node

    async def run(script, command=None, **terms):
        key = f"job-{next(numbers)}"
        ask = await site.start(client, key, command or ["sh", "-c", script], **terms)
        return await ask.ended(TIMEOUT), site.output(key)

    async with Client(url) as client:
        yield run


async def test_a_job_has_its_own_group_its_gpus_and_none_of_the_workers_secrets(shell):
    script = "env; echo UID=$(id -u); echo GROUP=$(cut -d' ' -f5 /proc/$$/stat); echo PID=$$"
    release, output = await shell(script, resource={"gpu": 2}, tags={"env.MINE": "a b"}, time_limit="1h")
    seen = dict(line.split("=", 1) for line in output.splitlines())
    assert (release.exit_code, seen["CUDA_VISIBLE_DEVICES"], seen["MINE"]) == (0, "4,6", "a b")
    assert (seen["EVENHAND_KEY"], seen["EVENHAND_ATTEMPT"]) == (release.allocation_key, "1")
    assert 3500 < int(seen["EVENHAND_DEADLINE"]) - release.timestamp_nano // 10**9 <= 3600
    assert seen["GROUP"] == seen["PID"]
    assert int(seen["UID"]) == (pwd.getpwnam(JOB_USER).pw_uid if JOB_USER else os.getuid()) != 0
    assert "hunter2" not in output
    assert "EVENHAND_BUS" not in seen


async def test_a_job_cannot_read_the_environment_of_its_worker(shell, node):
    worker = node[0].processes[0].pid
    _, output = await shell(f"cat /proc/{worker}/environ /proc/$PPID/environ")
    assert f"/proc/{worker}/environ: Permission denied" in output
    assert "hunter2" not in output


async def test_nothing_that_a_job_has_started_stays_behind(shell):
    _, output = await shell("sleep 600 & echo $!; setsid sleep 600 & echo $!")
    assert [os.path.exists(f"/proc/{pid}") for pid in output.split()] == [False, False]


@pytest.mark.parametrize(
    ("command", "exit_code", "cause"),
    [
        (["sh", "-c", "kill -SEGV $$"], 139, ""),
        (["no-such-program"], 127, "no-such-program: No such file"),
        (["/etc/passwd"], 126, "/etc/passwd: Permission denied"),
    ],
)
async def test_a_failure_has_a_shells_exit_code(shell, command, exit_code, cause):
    release, output = await shell("", command)
    assert release.exit_code == exit_code
    assert cause in release.message and cause in output


@pytest.mark.parametrize(("text", "cause"), [("", "has no tag `command`"), ("echo 'half", "not quoted")])
async def test_an_ask_without_a_command_fails_and_the_worker_goes_on(shell, text, cause):
    release, _ = await shell("", tags={"command": text})
    assert release.exit_code == 126 and cause in release.message


async def test_a_job_that_cannot_enter_its_directory_runs_in_an_empty_one(shell):
    _, output = await shell("ls -A; pwd", tags={"directory": "/no/such/place"})
    remark, directory = output.splitlines()
    assert remark == f"evenhand: /no/such/place: No such file or directory. The job runs in {directory}."
    assert not os.path.exists(directory)


async def test_a_child_of_a_shell_gets_its_time_to_save(node):
    site, url = node
    child = "trap 'sleep 0.3; echo saved; exit' TERM; echo ready; while :; do sleep 0.05; done"
    async with Client(url) as client:
        ask = await site.start(client, "saving", ["sh", "-c", f"sh -c {shlex.quote(child)}; true"])
        await eventually(lambda: "ready" in site.output("saving"))
        await ask.release(graceful=True)
        await ask.ended(TIMEOUT)
    assert "saved" in site.output("saving")


async def test_a_key_cannot_lead_its_log_out_of_the_directory(node):
    site, url = node
    async with Client(url) as client:
        await (await site.start(client, "../out", ["echo", "here"])).ended(TIMEOUT)
    assert site.output("_._out") == "here\n"


def test_members_meet_at_one_place_and_an_ask_cannot_choose_its_gpus(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def of(rank, **tags):
        place, size = GangPlace("g", rank, 2, "n1", "10.0.0.1", 30_007), Resource.parse({"gpu": 2})
        allocation = Allocation("p", 1, 0, "a", f"g-{rank}", 30_007 + rank, "u", "q", f"n{rank}", size, False, None,
                                tags, devices={"gpu": (2, 3)}, gang=place)  # fmt: skip
        return environment(allocation, Account("u", "/home/u", 1, 1, []), f"10.0.0.{rank + 1}")

    names = ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "PET_NODE_RANK", "PET_NPROC_PER_NODE", "EVENHAND_JOB"]
    assert [of(1)[name] for name in names] == ["1", "2", "10.0.0.1", "20007", "1", "2", "g"]
    assert of(0)["MASTER_PORT"] == "20007"
    own = of(0, **{"env.CUDA_VISIBLE_DEVICES": "0,1,2,3", "env.MASTER_PORT": "5"})
    assert (own["CUDA_VISIBLE_DEVICES"], own["PET_MASTER_PORT"]) == ("2,3", "5")


def test_as_root_it_needs_to_be_told_as_whom_and_that_is_never_root(monkeypatch):
    monkeypatch.setattr(accounts.os, "geteuid", lambda: 0)
    assert Accounts("nobody").of("root").name == Accounts(as_job_user=True).of("nobody").name == "nobody"
    for refused, cause in [
        (Accounts, "Give --user"),
        (lambda: Accounts("root"), "is root"),
        (lambda: Accounts(as_job_user=True).of("root"), "is root"),
        (lambda: Accounts(as_job_user=True).of("no such user"), "has no user"),
        (lambda: Accounts("nobody", as_job_user=True), "not both"),
    ]:
        with pytest.raises(Refused, match=cause):
            refused()


def test_an_ordinary_user_runs_jobs_only_as_themselves(monkeypatch):
    monkeypatch.setattr(accounts.os, "geteuid", lambda: pwd.getpwnam("nobody").pw_uid)
    assert Accounts().of("root").name == "nobody"
    with pytest.raises(Refused, match="started as root"):
        Accounts("daemon")
