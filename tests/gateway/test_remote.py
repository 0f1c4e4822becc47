"""The command line, the client and the audit through a gateway."""

import asyncio
import json
import subprocess
from collections import defaultdict

import pytest
from msgspec.structs import replace

from evenhand.audit import Audit, RemoteAudit, questions
from evenhand.bus.discovery import Gateway, announce, find_way
from evenhand.cli import main
from evenhand.client import BlockingClient, Client, EvenhandError, Refused, Runner
from evenhand.client.tasks import cancel
from evenhand.gateway import serving
from evenhand.local.stack import prepare
from evenhand.operations.server import Address
from tests.gateway.support import QUEUES, app, ask, make_token
from tests.support.waiting import TIMEOUT


@pytest.fixture
def run(dev, capsys, monkeypatch):
    """Runs a command that knows nothing but the gateway and a token."""
    monkeypatch.setenv("EVENHAND_URL", dev.url)

    def run(token, *arguments, status=0):
        monkeypatch.setenv("EVENHAND_TOKEN", dev.tokens.get(token, ""))
        ended, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else printed.out

    return run


def test_the_remote_audit_answers_each_question_as_the_database_does(dev):
    names = {"key": "train-big", "queue": "root.a", "node": "n1", "app": "train", "text": "rain"}
    with Audit(dev.db) as local, RemoteAudit(dev.url, token=dev.tokens["reader"]) as remote:
        moment = local.answer(questions.Lag()).as_of_nano
        for kind in questions.ROUTES.keys() - {questions.Lag}:
            given = {"at": moment, "until": moment} | (names if not issubclass(kind, questions.Search) else {})
            question = kind(**{name: value for name, value in given.items() if name in kind.__struct_fields__})
            near, far = local.answer(question), remote.answer(question)
            assert replace(far, freshness=near.freshness) == near
        with pytest.raises(Refused, match="train-0") as refusal:
            remote.answer(questions.Why("train-O"))
    assert refusal.value.code == "unknown"


def test_the_remote_audit_replays_as_the_database_does(dev):
    with Audit(dev.db) as local, RemoteAudit(dev.url, token=dev.tokens["operator"]) as remote:
        moment = local.answer(questions.Lag()).as_of_nano
        assert list(remote.export(until=moment)) == list(local.export(until=moment))
        assert remote.whatif(QUEUES, "1h ago", moment).queues == local.whatif(QUEUES, "1h ago", moment).queues
        with pytest.raises(Refused, match="rules"):
            remote.whatif(None, rules="slurm")
        assert (
            remote.whatif(None, until=moment, rules="evenhand").queues
            == local.whatif(None, until=moment, rules="evenhand").queues
        )
        remote.rebuild()
        verdict = remote.verify()
        assert verdict.difference is None and verdict.rows > 0
    with RemoteAudit(dev.url, token=dev.tokens["reader"]) as remote, pytest.raises(Refused, match="may not"):
        remote.rebuild()


def test_commands_need_only_the_gateway(dev, run, tmp_path):
    run("operator", "node", "add", "cli", "tpu=2")
    assert "cli" in run("producer", "ask", "by-hand", "tpu=1", "--queue", "root.b", "--wait")
    (tmp_path / "work.jsonl").write_text(f"{json.dumps(app('f'))}\n{json.dumps(ask('f', 'f', {'tpu': 1}, runFor=0.1))}")
    assert json.loads(run("producer", "play", tmp_path / "work.jsonl", "--json"))["allocated"] == 1
    assert "by-hand" in run("reader", "tail", "decisions", "--from-start", "--no-follow")
    assert "64 cores" in run("reader", "get", "queues") and "train-big" in run("reader", "why", "train-big")
    assert "Warning  queues.yaml: in the guarantee of root.a, no node has" in run("reader", "status")
    assert "root.a" in run("reader", "whatif") and '"train-big"' in run("reader", "export")
    (tmp_path / "queues.yaml").write_text(QUEUES + "          - name: c\n")
    assert "may not send Configure" in run("producer", "config", "apply", tmp_path / "queues.yaml", status=1)
    assert "root.c" in run("operator", "config", "apply", tmp_path / "queues.yaml")
    assert "name: c" in run("reader", "config", "show")


def test_mistakes_are_one_line(dev, run):
    assert "needs a token" in run(None, "get", "queues", status=1)
    assert "a reader may not" in run("reader", "node", "drain", "n1", status=1)
    assert "only default" in run("reader", "tail", "events", "--partition", "other", status=1)
    assert "not both" in run("reader", "get", "queues", "--db", dev.db, "--url", dev.url, status=1)
    assert "too long" in run("reader", "why", "é" * 16_000, status=1)
    assert "no token has" in run("reader", "get", "queues", "--token", "é", status=1)
    told = run("reader", "get", "queues", "--url", dev.url.replace("//", "//olga:hunter2@"), status=1)
    assert "must be http://" in told and "hunter2" not in told


def test_tokens_are_made_listed_and_revoked(dev, run):
    secret = run(None, "token", "create", "dora", "--role", "reader", "--name", "new", "--db", dev.db).strip()
    assert "root" in run(None, "get", "queues", "--token", secret)
    run(None, "token", "revoke", "new", "--db", dev.db)
    assert "revoked" in run(None, "get", "queues", "--token", secret, status=1)
    listed = run(None, "token", "list", "--db", dev.db)
    assert "dora" in listed and secret not in listed
    assert "no token named" in run(None, "token", "revoke", "old", "--db", dev.db, status=1)


def test_a_long_list_is_split_and_stays_in_order(dev):
    tags = {"padding": "x\u2028" * 4_000}
    with BlockingClient(url=dev.url, token=dev.tokens["producer"], timeout=TIMEOUT) as client:
        replies = client.send(app("long"), *(ask("long", f"l{n}", {"none": 1}, tags=tags) for n in range(300)))
    numbers = [reply.allocation_id for reply in replies[1:]]
    assert len(set(numbers)) == 300 and numbers == sorted(numbers)


class Jobs(Runner):
    """They run until they are stopped."""

    def __init__(self):
        self.stopped = defaultdict(asyncio.Event)

    async def start(self, allocation):
        self.stopped[allocation.allocation_id].clear()

    async def wait(self, allocation_id):
        await self.stopped[allocation_id].wait()

    async def stop(self, allocation_id, seconds=0):
        self.stopped[allocation_id].set()

    kill = stop


async def test_a_worker_is_preempted_with_a_nodes_token(dev):
    worker = Client(url=dev.url, token=make_token(dev.db, "gpus", "node"))
    async with worker, Client(url=dev.url, token=dev.tokens["producer"]) as producer:
        working = asyncio.create_task(worker.work("gpus", {"gpu": 4}, Jobs()))
        await producer.submit("borrower", queue="root.b")
        borrowed = await producer.ask("borrower", "borrowed", {"gpu": 4})
        await borrowed.allocated(timeout=TIMEOUT)
        await producer.submit("owner", queue="root.a")
        owned = await producer.ask("owner", "owned", {"gpu": 4})
        assert (await owned.allocated(timeout=TIMEOUT)).node_id == "gpus"
        assert (await borrowed.ended(timeout=TIMEOUT)).preemptor.allocation_key == "owned"
        await cancel(working)


async def test_https_is_served_and_verified(stack, tmp_path, monkeypatch):
    pem = tmp_path / "gateway.pem"
    subject = ["-subj", "/CN=gateway", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", tmp_path / "key"]
    subprocess.run(["openssl", "req", "-x509", *key, "-out", pem, *subject], check=True, capture_output=True)
    await prepare(stack, ["default"])
    async with serving(
        stack.bus_url, stack.db_url, ["default"], Address(tls_cert=pem, tls_key=tmp_path / "key")
    ) as url:
        with RemoteAudit(url) as audit, pytest.raises(EvenhandError, match="CERTIFICATE_VERIFY_FAILED"):
            await asyncio.to_thread(audit.answer, questions.Lag())
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        async with Client(url=url) as client:
            assert await client.position("events") == 0


def test_flags_outrank_variables_and_a_token_is_never_passed_over(tmp_path, monkeypatch):
    def way(direct=None, url=None, token=None):
        return find_way("BUS", direct, url, token)

    monkeypatch.chdir(tmp_path)
    with announce(tmp_path, {"EVENHAND_BUS": "dev's bus", "EVENHAND_URL": "dev's url"}):
        assert (way(), way(token="t")) == ("dev's bus", Gateway("dev's url", "t"))
        monkeypatch.setenv("EVENHAND_BUS", "bus")
        with pytest.raises(EvenhandError, match="give --url"):
            way(token="t")
        monkeypatch.setenv("EVENHAND_URL", "url")
        assert (way(), way(url="given")) == ("bus", Gateway("given", None))
        monkeypatch.setenv("EVENHAND_TOKEN", "t")
        assert (way(), way("given")) == (Gateway("url", "t"), "given")
        monkeypatch.delenv("EVENHAND_TOKEN")
        monkeypatch.delenv("EVENHAND_BUS")
        assert way() == Gateway("url", None)
