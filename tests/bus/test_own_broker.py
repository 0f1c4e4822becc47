"""A broker with TLS, SASL and ACLs, which these tests may also pause and kill."""

import asyncio
import json
import logging
import secrets
import subprocess
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import urlencode

import pytest

from evenhand.bus import BusError, CommitFailed, Denied, Unavailable, open_bus
from evenhand.bus.kafka.cluster import Cluster
from evenhand.client import Client
from evenhand.history.migrate import migrate
from evenhand.local.jars import kafka_jars
from evenhand.local.kafka import LocalKafka
from evenhand.model.topics import CONFIG, JOURNAL, NODES, WORKLOAD
from tests.feed.support import steps
from tests.support.kafka_admin import Admin
from tests.support.logs import read_values, stored_values
from tests.support.processes import evenhand, freeze
from tests.support.token_server import TokenServer
from tests.support.waiting import TIMEOUT, eventually

PASSWORD = "s3cret-" + secrets.token_hex(4)
USERS = ["scheduler", "projector", "feed", "operator", "producer", "node"]
POLICY = Path(__file__).with_name("ReadOnlySettings.java")
QUEUES = "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: lab}]}]}]"


class SecuredKafka(LocalKafka):
    """Its PLAINTEXT listener is the administrator's."""

    def __init__(self, home):
        self.home = home
        self._certify("broker", "-nodes", "-addext", "subjectAltName=IP:127.0.0.1")
        self._certify("client", "-passout", f"pass:{PASSWORD}")
        (home / "keystore.pem").write_text((home / "broker.key").read_text() + (home / "broker.pem").read_text())
        login, jaas = "org.apache.kafka.common.security.{} required {};", "listener.name.login.{}.sasl.jaas.config"
        properties = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "auto.create.topics.enable": "true",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(home / "keystore.pem"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(home / "client.pem"),
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN,OAUTHBEARER",
            jaas.format("oauthbearer"): login.format(
                "oauthbearer.OAuthBearerLoginModule", 'unsecuredLoginStringClaim_sub="x"'
            ),
            "listener.name.login.oauthbearer.connections.max.reauth.ms": "3600000",  # A session ends with its token.
            "transaction.max.timeout.ms": "400000",
            "create.topic.policy.class.name": "ReadOnlySettings",
            jaas.format("scram-sha-512"): login.format("scram.ScramLoginModule", ""),
            jaas.format("scram-sha-256"): login.format("scram.ScramLoginModule", ""),
            jaas.format("plain"): login.format("plain.PlainLoginModule", f'user_node="{PASSWORD}"'),
        }
        logins = [(512, user) for user in USERS] + [(256, "node")]
        subprocess.run(["javac", "-cp", f"{kafka_jars()}/*", "-d", home, POLICY], check=True)
        super().__init__(
            home,
            listeners={"LOGIN": "SASL_SSL", "MUTUAL": "SSL"},
            properties=properties,
            classes=home,
            format_arguments=[f"--add-scram=SCRAM-SHA-{n}=[name={user},password={PASSWORD}]" for n, user in logins],
        )

    def _certify(self, name, *options):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-subj", f"/CN={name}", *files, *options]
        subprocess.run(command, cwd=self.home, check=True, capture_output=True)


class Installation:
    """One set of topics on the broker, and the URLs that reach it."""

    def __init__(self, kafka):
        self.kafka = kafka
        self.pattern = f"{secrets.token_hex(4)}.{{partition}}.{{topic}}"
        self.admin_url = self.url("PLAINTEXT")

    def url(self, listener, **settings):
        return f"kafka://{self.kafka.address(listener)}?{urlencode({'topic_pattern': self.pattern, **settings})}"

    def login(self, user, **settings):
        usual = {"tls_ca": self.kafka.home / "broker.pem", "sasl_user": user, "sasl_password": PASSWORD}
        return self.url("LOGIN", **usual | settings)

    def bearer(self, **settings):
        return self.url("LOGIN", tls_ca=self.kafka.home / "broker.pem", **settings)

    async def follow_plan(self, granted=lambda acl: True, users=None):
        plan = evenhand("topics", "plan", "--json", "--bus", f"{self.admin_url}&replicas=1").stdout
        rows = [json.loads(line) for line in plan.splitlines()]
        with Admin(self.admin_url) as admin:
            for acl in (row for row in rows if row["kind"] == "Acl" and granted(row)):
                for user in (users or {}).get(acl["role"], [acl["role"]]):
                    await admin.allow(user, acl["operation"], acl["resource"], acl["name"])
            # The broker applies changes in order, so the ACLs hold once the topics are there.
            for topic in (row for row in rows if row["kind"] == "Topic"):
                await admin.create(topic["name"], topic["settings"], topic["partitions"])


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with SecuredKafka(tmp_path_factory.mktemp("kafka")) as kafka:
        yield kafka
        kafka.kill()


@pytest.fixture
def site(kafka):
    return Installation(kafka)


async def test_the_whole_stack_runs_with_exactly_the_planned_acls(site, postgres_url, spawn, tmp_path):
    await site.follow_plan()
    migrate(postgres_url)
    scheduler = spawn("scheduler", "--no-create-topics", env={"EVENHAND_BUS": site.login("scheduler")})
    projector = spawn("projector", "--db", postgres_url, env={"EVENHAND_BUS": site.login("projector")})
    feed = spawn("feed", "--no-create-topics", env={"EVENHAND_BUS": site.login("feed")})

    async with Client(site.login("operator")) as operator:
        [reply] = await operator.send({"kind": "Configure", "config": QUEUES})
        assert reply.accepted
    async with Client(site.login("node")) as node, Client(site.login("producer")) as producer:
        await node.send({"kind": "RegisterNode", "nodeID": "n1", "capacity": {"gpu": 1}})
        await producer.submit("app", queue="root.lab")
        ask = await producer.ask("app", "job", {"gpu": 1})
        assert (await ask.allocated(timeout=TIMEOUT)).node_id == "n1"

    script = tmp_path / "configure.jsonl"
    script.write_text(json.dumps({"kind": "Configure", "config": QUEUES}))
    refused = evenhand("send", script, "--bus", site.login("producer"))
    assert refused.returncode == 1 and refused.stderr.count("\n") == 1
    assert "does not allow this user to use topic" in refused.stderr and "commands.config" in refused.stderr
    async with open_bus(site.admin_url) as bus:
        assert await bus.log("default").ends([CONFIG]) == {CONFIG: 1}

    await eventually(lambda: "APP_ALLOC" in evenhand("events", "--db", postgres_url, "--key", "job", "--json").stdout)
    assert [step["step"] for step in await steps(site.login("operator"))] == ["ASKED", "STARTED"]
    assert (scheduler.stop(), projector.stop(), feed.stop()) == (0, 0, 0)
    printed = scheduler.output + projector.output + feed.output + refused.stderr
    assert "WARNING" not in printed and PASSWORD not in printed


async def test_the_scheduler_may_keep_and_trim_snapshots(site):
    await site.follow_plan(lambda acl: acl["role"] == "scheduler")
    async with open_bus(site.login("scheduler")) as bus:
        log = bus.log("default")
        await log.trim("snapshots", await log.append("snapshots", [b"old", b"new"]) - 1)
        assert await stored_values(log, "snapshots") == [b"new"]


async def test_every_way_of_logging_in_works_and_no_secret_is_logged(site, caplog):
    caplog.set_level(logging.DEBUG)
    await site.follow_plan(lambda acl: acl["role"] == "node", {"node": ["node", "CN=client"]})
    home = site.kafka.home
    certificate = {"tls_cert": home / "client.pem", "tls_key": home / "client.key", "tls_key_password": PASSWORD}
    urls = [site.login("node", sasl_mechanism=name) for name in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")]
    for count, url in enumerate([*urls, site.url("MUTUAL", tls_ca=home / "broker.pem", **certificate)], 1):
        async with open_bus(url) as bus:
            assert await bus.log("default").append(NODES, [b"beat"]) == count
    assert PASSWORD not in caplog.text


async def test_a_failed_login_says_why(site):
    ca = site.kafka.home / "broker.pem"
    causes = {
        site.login("node", sasl_password=f"not-{PASSWORD}"): "refused the SCRAM-SHA-512 login of user 'node'",
        site.login("node", tls_ca=site.kafka.home / "client.pem"): "is not trusted",
        site.url("LOGIN"): "TLS or SASL",
        site.url("LOGIN", tls_ca=ca): "TLS or SASL",
        site.url("MUTUAL", tls_ca=ca): "wants a client certificate|TLS or SASL",  # Its alert can be lost.
        site.url("PLAINTEXT", tls_ca=ca): "TLS or SASL",
        site.url("PLAINTEXT", sasl_user="node", sasl_password=PASSWORD): "refused the SCRAM-SHA-512 login",
    }
    for url, cause in causes.items():
        async with open_bus(url + "&timeout=4") as bus:
            with pytest.raises(BusError, match=cause) as error:
                await bus.log("default").ends([NODES])
        assert PASSWORD not in str(error.value)


async def test_denied_settings_are_a_warning_and_all_else_an_error(site):
    await site.follow_plan(lambda acl: acl["resource"] == "topic" and acl["operation"] in ("Read", "Write"))
    async with open_bus(site.login("scheduler")) as bus:
        log = bus.log("default")
        [warning] = await log.prepare(create=False)
        assert "may not see the settings" in warning

        member, reader = await bus.join(["default"]), await log.reader({"events": 0})
        denials = {
            "use transactional id": log.writer(),
            "join group": member.lead("default"),
            "read topic": reader.read(TIMEOUT),
            "write to topic": log.append(WORKLOAD, [b"ask"]),
            "delete old records": log.trim(JOURNAL, 0),
            "use topic": bus.log("other").prepare(),
        }
        for action, attempt in denials.items():
            with pytest.raises(Denied, match=f"does not allow this user to {action}"):
                await attempt


async def test_denied_offsets_are_one_warning(site, caplog):
    await site.follow_plan(lambda acl: acl["resource"] == "topic")
    async with open_bus(site.login("projector")) as bus:
        log = bus.log("default")
        log.report("projector", {JOURNAL: 0})
        await eventually(lambda: "will not show this service's lag" in caplog.text)
        assert await log.ends([JOURNAL]) == {JOURNAL: 0}
    assert len(caplog.records) == 1


async def test_client_credentials_log_in_and_outlast_their_tokens(site, caplog):
    caplog.set_level(logging.DEBUG)
    await site.follow_plan(lambda acl: acl["role"] == "scheduler")
    with TokenServer("scheduler", f"{PASSWORD}:&", seconds=6) as server:
        login = {"oauth_token_url": server.url, "oauth_client_id": "scheduler", "oauth_scope": "kafka"}
        url = site.bearer(oauth_client_secret=f"{PASSWORD}:&", oauth_extensions="logicalCluster=lkc-1", **login)
        async with open_bus(url) as bus:
            log = bus.log("default")
            writer, reader = await log.writer(), await log.reader({JOURNAL: 0})
            while len(server.tokens) < 2:  # It takes a connection that the broker has closed.
                await writer.commit({JOURNAL: [b"entry"]})
                assert await read_values(reader, 1) == [b"entry"]
                await asyncio.sleep(0.3)
        assert server.scopes == {"kafka"}
        assert PASSWORD not in caplog.text and not any(token[:40] in caplog.text for token in server.tokens)

        async with open_bus(site.bearer(oauth_client_secret="wrong", **login)) as bus:
            with pytest.raises(Denied, match=r"gave client 'scheduler' no token: 401 .*invalid_client"):
                await bus.log("default").ends([JOURNAL])


@pytest.mark.parametrize(
    ("result", "failure"),
    [
        ("signed('node', 600)", None),
        ("signed('node', 600), 1000 * (time.time() + 600)", None),  # As the signer of MSK returns it.
        ("signed('node', -600)", "refused the OAUTHBEARER token.*invalid_token"),
        ("None", "must return a token"),
        ("1 / 0", "failed: ZeroDivisionError"),
    ],
)
async def test_a_hook_gives_the_token(site, tmp_path, monkeypatch, result, failure):
    module = f"hook_{secrets.token_hex(4)}"
    imports = "import time\nfrom tests.support.token_server import signed\n"
    (tmp_path / f"{module}.py").write_text(f"{imports}def token():\n    return {result}\n")
    monkeypatch.syspath_prepend(tmp_path)
    with Admin(site.admin_url) as admin:
        name = admin.settings.topic_name("default", NODES)
        await admin.allow("node", "Write", "topic", name)
        await admin.create(name, {})
    async with open_bus(site.bearer(oauth_token_hook=f"{module}:token")) as bus:
        with pytest.raises(BusError, match=failure) if failure else nullcontext():
            assert await bus.log("default").append(NODES, [b"beat"]) == 1


@pytest.mark.parametrize(
    ("prefix", "refused"),
    [("named", "min.insync.replicas, segment.bytes, unclean.leader.election.enable"), ("terse", "max.message.bytes")],
)
async def test_settings_that_are_refused_as_read_only_are_left_out(site, prefix, refused):
    async with open_bus(site.url("PLAINTEXT", topic_pattern=f"{prefix}.{site.pattern}")) as bus:
        log = bus.log("default")
        assert refused in (await log.prepare())[-1]
        await (await log.writer()).commit({JOURNAL: [b"entry"]})


async def test_the_transaction_timeout_is_a_setting(site):
    async with open_bus(site.url("PLAINTEXT", transaction_timeout=500)) as bus:
        await bus.log("default").prepare()
        with pytest.raises(BusError, match=r"allows no transaction of 500 s\. Set transaction_timeout"):
            await bus.log("default").writer()


async def test_quotas_only_slow_reading_and_writing(site, monkeypatch):
    client_id, values = secrets.token_hex(4), [secrets.token_bytes(1000) for _ in range(80)]
    send, throttled = Cluster.send, set()

    async def send_and_note(self, address, request):
        response = await send(self, address, request)
        if getattr(response, "throttle_time_ms", 0):
            throttled.add(type(response).__name__.partition("Response")[0])
        return response

    monkeypatch.setattr(Cluster, "send", send_and_note)
    with Admin(site.admin_url) as admin:
        await admin.limit(client_id, consumer_byte_rate=20_000, producer_byte_rate=20_000)
    async with open_bus(site.url("PLAINTEXT", client_id=client_id)) as bus:
        log = bus.log("default")
        await log.prepare()
        writer = await log.writer()
        for _ in range(3):  # A broker lets ten seconds' worth through at once.
            await writer.commit({JOURNAL: values})
        reading = asyncio.create_task(read_values(await log.reader({JOURNAL: 0}), 241))
        await writer.commit({JOURNAL: [b"last"]})
        assert await reading == [*3 * values, b"last"]
    assert throttled == {"Fetch", "Produce"}


async def test_an_outage_hangs_nothing_and_all_goes_on_after_it(site, caplog):
    async with open_bus(site.admin_url) as bus:
        await bus.log("default").prepare()
        await bus.log("default").writer()  # The broker's first takes long.
    async with open_bus(f"{site.admin_url}&timeout=3&session_timeout=2") as bus:
        log = bus.log("default")
        reader, member, writer = await log.reader({WORKLOAD: 0}), await bus.join(["default"]), await log.writer()
        term = await member.lead("default")
        await log.append(WORKLOAD, [b"before"])
        await writer.commit({JOURNAL: [b"before"]})

        freeze(site.kafka.pid())
        uses = [writer.commit({JOURNAL: [b"during"]}), log.append(WORKLOAD, [b"during"]), log.ends([NODES])]
        failures = await asyncio.wait_for(asyncio.gather(*uses, return_exceptions=True), TIMEOUT)
        assert [type(failure) for failure in failures] == [CommitFailed, Unavailable, Unavailable]
        site.kafka.kill()
        await asyncio.wait_for(term.lost.wait(), TIMEOUT)
        await eventually(lambda: f"Waiting to read topic {log.name(WORKLOAD)}" in caplog.text)

        await asyncio.to_thread(site.kafka.start)
        await asyncio.wait_for(member.lead("default"), TIMEOUT)
        async with open_bus(site.admin_url) as patient:
            ends = await (await patient.log("default").writer()).commit({JOURNAL: [b"after"]})
        await log.append(WORKLOAD, [b"after"])
        assert await read_values(reader, 2) == [b"before", b"after"]
        assert await stored_values(log, JOURNAL, ends[JOURNAL]) == [b"before", b"after"]
    assert {record.name for record in caplog.records} == {"evenhand.bus"}
