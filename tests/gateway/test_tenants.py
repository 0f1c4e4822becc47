"""Tokens with a scope. All that the tenant of root.lab must not learn has MARK in it, and all that it must has OWN."""

import io
import json
import re
from itertools import product

import pytest

from evenhand.audit import Refused, RemoteAudit, questions
from evenhand.audit.tenancy.redaction import Tenant
from evenhand.cli import main
from evenhand.client import BlockingClient
from evenhand.gateway import tenants
from evenhand.gateway.batches import Item
from evenhand.gateway.console.exports import EXPORTS
from evenhand.gateway.console.pages import PAGES
from evenhand.gateway.stamps import Stamp
from evenhand.history import Database, tables
from evenhand.history.migrate import migrate
from evenhand.model.messages import EventRecord, Reply
from evenhand.model.quantities import NOTHING
from evenhand.model.workers import LOGS_ATTRIBUTE
from evenhand.simulation import simulate
from evenhand.wire.script import read_lines
from tests.gateway.support import API, app, ask, bearer, empty_dev, events_in, gang, make_token, node
from tests.support.waiting import TIMEOUT, wait_for

# The other tenant's queue begins like this one's, which a comparison of prefixes would miss.
QUEUES = """
# MARKcomment
partitions:
  - name: default
    placementrules:
      - {name: provided, filter: {type: deny, users: [MARKdenied]}}
    queues:
      - name: root
        properties: {preemption.delay: 1ms, scheduling.rules: evenhand}
        limits: [{users: [MARKlimited], maxapplications: 90}]
        queues:
          - name: lab
            submitacl: OWNuser,both
            queues:
              - name: vision
                properties: {note: OWNproperty}
                resources: {guaranteed: {gpu: 2}}
                limits: [{groups: [OWNgroup], maxapplications: 9}]
          - name: labour
            submitacl: MARKuser,MARKacl,both
            properties: {note: MARKproperty, MARKunknown: x, fixedtag.cost: MARKfixed}
            resources: {guaranteed: {gpu: 2}}
            limits:
              - {users: [MARKuser], maxresources: {gpu: 64}}
              - {groups: [MARKgroup], maxresources: {gpu: 64}}
"""
OURS, THEIRS = "root.lab.vision", "root.labour"
SECRETS = "user group apptag asktag gang release removal command property"
VALUES = {
    "partition": ["default"],
    "topic": ["decisions", "events", "replies"],
    "queue": ["root", OURS, THEIRS],
    "fromQueue": [THEIRS],
    "node": ["n1", "n2", "n3"],
    "app": ["ours", "theirs", "theirs-gone", "theirs-refused"],
    "key": ["ours-lost", "ours-won", "ours-waits", "theirs-lost", "theirs-won", "theirs-waits", "theirs-done"],
    "gang": ["ours-gang", "theirs-gang", "theirs-planned"],
    "jobs": ["true"],
    # A near miss, for which an unscoped token is offered the real name.
    "user": ["OWNuser", "both", "MARuser"],
    "group": ["OWNgroup", "MARgroup"],
    "state": ["active", "completed", "rejected"],
    "text": ["user"],
    "name": ["user", "MARuser"],
    "by": ["user", "queue,app,tag:note"],
    "tag": ["note"],
    "changes": ["true"],
    "ended": ["true"],
    "subtree": [""],
}
VALUES["application"] = VALUES["app"]
VALUES["key"] += [*VALUES["gang"], "ours-planned", "theirs-gang-1"]


def release(application, key, **more):
    return {"kind": "Release", "applicationID": application, "allocationKey": key, **more}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Each tenant has preempted the other, and has work that runs, waits and has ended. One gang has a plan."""
    with empty_dev(tmp_path_factory.mktemp("tenants"), QUEUES) as dev:
        dev.tokens |= {
            "operator": make_token(dev.db, "MARKoperator", "operator"),
            "reader": make_token(dev.db, "rita", "reader"),
            "tenant": make_token(dev.db, "tina", "reader", scope="root.lab"),
            "ours": make_token(dev.db, "OWNuser", "producer", "OWNgroup", scope="root.lab"),
            "theirs": make_token(dev.db, "MARKuser", "producer", "MARKgroup", scope=THEIRS),
            "both": make_token(dev.db, "both", "producer"),
        }
        dev.given(node("n1", gpu=4, vcore=9, fpga=4) | {"attributes": {LOGS_ATTRIBUTE: "/logs"}}, node("n2", tpu=1))
        dev.given(node("n3", tpu=1), {"kind": "DrainNode", "nodeID": "n3", "reason": "MARKdrain"})
        dev.given({"kind": "RemoveNode", "nodeID": "n2", "message": "MARKnode"})
        for name, queue, mark in (("ours", OURS, "OWN"), ("theirs", THEIRS, "MARK")):
            dev.given(*work(name, queue, mark), token=name)
            dev.given(app(f"{name}-both", queue), ask(f"{name}-both", f"{name}-small", {"vcore": 1}), token="both")
        dev.send(app("theirs-refused", OURS, tags={"note": "MARKrefused"}), "theirs")

        def take(name, key, gpus):
            tags = {"note": "OWNasktag" if name == "ours" else "MARKasktag"}
            dev.given(ask(name, f"{name}-{key}", {"gpu": gpus}, tags=tags), token=name)

        take("theirs", "lost", 4)
        take("ours", "first", 2)
        wait_for(lambda: dev.get(f"{API}/preemptions")["rows"])
        dev.given(release("theirs", "theirs-lost"), token="theirs")
        dev.given(release("ours", "ours-first"), token="ours")
        take("ours", "lost", 4)
        take("theirs", "won", 2)
        wait_for(lambda: len(dev.get(f"{API}/preemptions")["rows"]) == 2)
        dev.given({"kind": "SyncNode", "nodeID": "n1"})
        dev.given(release("ours", "ours-lost"), token="ours")
        take("ours", "won", 2)
        for name, mark in (("theirs", "MARK"), ("ours", "OWN")):
            dev.given(gang(name, f"{name}-planned", 3, {"fpga": 1}, tags={"note": f"{mark}gang"}), token=name)
        wait_for(lambda: dev.get(f"{API}/node", node="n1")["plans"])
        yield dev


def work(name, queue, mark):
    tags, gone = {"note": f"{mark}asktag", f"{mark}name": ""}, f"{name}-gone"
    yield app(name, queue, tags={"note": f"{mark}apptag"}, commandID=f"{mark}command")
    yield ask(name, f"{name}-waits", {"vcore": 99}, tags=tags)
    yield ask(name, f"{name}-done", {"vcore": 1}, tags=tags)
    yield release(name, f"{name}-done", message=f"{mark}release")
    yield gang(name, f"{name}-gang", 2, {"fpga": 1}, tags={"note": f"{mark}gang"}, timeLimit=3600)
    yield app(gone, queue, tags=tags)
    yield ask(gone, gone, {"vcore": 98})
    yield {"kind": "RemoveApplication", "applicationID": gone, "message": f"{mark}removal"}


def requests(dev, filters):
    """Each route with each value of what it needs, and with `filters` also with each that it may be given."""
    for path, methods in dev.http.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            parameters = {each["name"]: each["required"] for each in operation.get("parameters", [])}
            needed = [name for name, required in parameters.items() if required]
            extras = [{name: value} for name in parameters if name not in needed for value in VALUES.get(name, ())]
            whole = {"position": 0, "until": 2**62} if "position" in parameters else {}
            whole |= {"count": 1000} if "count" in parameters else {}
            for values, extra in product(
                product(*(VALUES[name] for name in needed)), [{}, *extras] if filters else [{}]
            ):
                given = dict(zip(needed, values, strict=True))
                query = {name: value for name, value in given.items() if f"{{{name}}}" not in path}
                yield path, method, path.format(**given), query | extra | whole
    named = [{name: value} for name in ("queue", "app", "key", "node", "user", "name") for value in VALUES[name]]
    subjects = {"/queue": "queue", "/app": "app", "/ask": "key", "/node": "node", "/find": "name"}
    for path in (*PAGES, *EXPORTS):
        for query in [
            {},
            {"ended": "true"},
            *(each for each in named if subjects.get(path, filters and "user") in each),
        ]:
            yield path, "get", path, query


def walk(dev, token, filters=True):
    """All that each route says, and the statuses with which it does."""
    texts, statuses = {}, {}
    for route, method, path, query in requests(dev, filters):
        body = None if method == "get" else "[]" if route.endswith("commands") else ""
        options = {"params": query, "content": body, "headers": bearer(dev.tokens[token]), "follow_redirects": True}
        with dev.http.stream(method, path, **options) as response:
            text = until_last_event(dev, response) if route == "/ws/v1/events/stream" else response.read().decode()
        texts[route] = texts.get(route, "") + text
        statuses.setdefault(route, set()).add(response.status_code)
    return texts, statuses


def until_last_event(dev, response):
    lines, count = response.iter_lines(), dev.get("/ws/v1/events/batch")["HighestID"] + 2
    return "\n".join(next(lines) for _ in range(count))


def marks(pattern, text):
    return {found.lower() for found in re.findall(f"{pattern}([a-z]+)", text, re.IGNORECASE * (pattern == "MARK"))}


def test_no_route_tells_a_tenant_anything_of_another(shared):
    texts, statuses = walk(shared, "tenant")
    # The control: even the plain requests find every secret, on many routes, when the token has no scope.
    told = {route: marks("MARK", text) for route, text in walk(shared, "reader", filters=False)[0].items()}
    secrets = {
        *SECRETS.split(),
        "name",
        "comment",
        "denied",
        "limited",
        "acl",
        "unknown",
        "node",
        "refused",
        "drain",
        "fixed",
    }
    assert secrets <= set().union(*told.values())
    assert sum(bool(found & secrets) for found in told.values()) > 35

    leaks = {route: marks("MARK", text) & {*secrets, "operator"} for route, text in texts.items()}
    assert {route: found for route, found in leaks.items() if found} == {}
    assert set(SECRETS.split()) - {"command"} <= marks("OWN", "".join(texts.values()))
    assert max(max(found) for found in statuses.values()) < 500
    closed = {route.rpartition("/")[2] for route, found in statuses.items() if 200 not in found}
    assert closed == {"commands", "configurations", "config", "whatif", "verify", "rebuild"}


def test_a_tenant_sees_other_queues_amounts_and_all_of_its_own(shared):
    whole, shown = (shared.get(f"{API}/asks", token, ended=True)["rows"] for token in ("reader", "tenant"))
    hidden = {"user": "(hidden)", "tags": {}}
    assert shown == [row if row["queue"] == OURS else row | hidden for row in whole]
    assert shared.get(f"{API}/queues", "tenant")["rows"] == shared.get(f"{API}/queues")["rows"]
    at = shared.get(f"{API}/lag")["asOfNano"]
    whole, shown = (
        shared.get(f"{API}/why", token, key="ours-lost", at=at)["lives"][0] for token in ("reader", "tenant")
    )
    assert whole["ask"] == shown["ask"] and shown["preempted"] == whole["preempted"] | {"preemptorUser": "(hidden)"}
    assert [step["text"] for step in shown["steps"]] == [step["text"] for step in whole["steps"]]
    logs = [shared.get(f"{API}/why", "tenant", key=key)["lives"][0]["log"] for key in ("ours-won", "theirs-won")]
    assert logs[0].startswith("/logs/") and logs[1] == "(hidden)"
    on_node = shared.get("/ws/v1/partition/default/node/n1", "tenant")["allocations"]
    tags = {each["allocationKey"]: each["allocationTags"] for each in on_node}
    assert (tags["theirs-won"], tags["ours-won"]) == ({}, {"note": "OWNasktag"})


def test_a_stream_and_a_search_show_the_messages_of_the_tenants_own_events(shared):
    window = {"position": 0, "until": 2**62}
    response = shared.http.get(f"{API}/streams/events", params=window, headers=bearer(shared.tokens["tenant"]))
    streamed = [json.loads(event["data"]) for event in events_in(response.text)[:-1]]
    found = shared.get(f"{API}/events", "tenant", limit=1000)["rows"]
    assert streamed[: len(found)] == found[: len(streamed)]
    told = {event["objectID"]: event["message"] for event in found if event["type"] == "REQUEST"}
    assert told["ours-lost"].startswith("Preempted by theirs-won") and told["theirs-lost"] == "(hidden)"


async def test_a_stream_does_not_hang_on_history_and_hides_what_that_cannot_place(stack, monkeypatch):
    monkeypatch.setattr(tenants, "HISTORY_SECONDS_MAX", 0.1)
    event = EventRecord("default", 7, 0, "REQUEST", "key", "app", "NONE", "DETAILS_NONE", "MARKmessage", NOTHING)
    for prepare in (lambda url: None, migrate):  # There is no database, and then one that is behind.
        prepare(stack.db_url)
        with Database(stack.db_url) as database:
            redactor = tenants.StreamRedactor(Tenant("root.lab"), database, "default")
            [item] = await redactor.redacted([Item(0, 1, event, b"")], Stamp(None))
        assert json.loads(item.json)["message"] == item.message.message == "(hidden)"


def test_a_guess_cannot_be_tested(shared):
    with RemoteAudit(shared.url, token=shared.tokens["tenant"]) as audit:
        refusals = []
        for guess in ("MARKuser", "MARKnone"):
            with pytest.raises(Refused) as refusal:
                audit.answer(questions.Asks(user=guess))
            refusals.append(str(refusal.value).replace(guess, ""))
        assert refusals[0] == refusals[1]
        assert [row.allocation_key for row in audit.rows(questions.Asks(user="both"))] == ["ours-small"]
        for kind in (questions.Asks, questions.Events, questions.Preemptions, questions.Usage, questions.Waits):
            own, other = (audit.answer(kind(tag=(f"note={mark}asktag",))).rows for mark in ("OWN", "MARK"))
            assert own and not other, kind
        assert {row.group["user"] for row in audit.rows(questions.Usage(by="user"))} == {"OWNuser", "both"}
        assert {row.group["queue"] for row in audit.rows(questions.Usage())} == {OURS, THEIRS}
        assert [row.allocation_key for row in audit.rows(questions.Asks(user="both", queue="vision"))] == ["ours-small"]
        with pytest.raises(Refused, match=r"scope root\.lab may not ask by user about other queues"):
            audit.answer(questions.Asks(user="both", queue=THEIRS))


def test_a_tenants_export_runs(shared):
    with RemoteAudit(shared.url, token=shared.tokens["tenant"]) as audit:
        lines = list(read_lines(io.BytesIO(b"".join(audit.export()))))
    open_queues = (
        "partitions: [{name: default, queues: [{name: root, submitacl: '*', properties: {%s}, queues: [%s]}]}]"
    )
    outcomes = simulate(
        lines, open_queues % ("scheduling.rules: evenhand", "{name: lab, queues: [{name: vision}]}, {name: labour}")
    )
    messages = [message for outcome in outcomes for message in outcome.messages]
    assert [message.reason for message in messages if isinstance(message, Reply) and not message.accepted] == []
    placed = {(message.queue, message.user) for message in messages if type(message).__name__ == "Allocation"}
    assert placed == {(OURS, "OWNuser"), (OURS, "both"), (THEIRS, "hidden")}


def test_a_producer_with_a_scope_runs_a_job_and_reads_its_own_refusals(shared):
    with BlockingClient(url=shared.url, token=shared.tokens["ours"], timeout=TIMEOUT) as client:
        client.submit("by-client", queue=OURS)
        job = client.ask("by-client", "by-client", {"vcore": 1}, tags={"note": "OWNasktag"})
        assert job.allocated().tags == {"note": "OWNasktag"}
        job.release()
    assert "another user's" in shared.send(release("theirs", "theirs-won"), "ours")["reason"]
    own, other = shared.send([{"kind": "Query", "applicationID": name} for name in ("ours", "theirs")], "ours")
    assert "OWNgang" in json.dumps(own["result"]) and other["code"] == "forbidden"
    everything = shared.send({"kind": "Query"}, "ours")["result"]
    assert {state["user"] for state in everything["asks"]} == {"OWNuser"} and "MARK" not in json.dumps(everything)
    assert shared.get("/api/v1/whoami", "ours")["scope"] == "root.lab"


def test_a_producer_can_rejoin_its_application_outside_its_scope(shared):
    secret = make_token(shared.db, "both", "producer", name="narrow", scope="root.lab")
    with BlockingClient(url=shared.url, token=secret, timeout=TIMEOUT) as client:
        client.submit("theirs-both", queue=THEIRS, exist_ok=True)
        with pytest.raises(Refused, match="another user's") as refusal:
            client.submit("theirs", queue=THEIRS, exist_ok=True)
    assert "MARK" not in str(refusal.value)


def test_the_list_of_routes_for_tenants_names_only_routes(shared):
    paths = shared.http.get("/openapi.json").json()["paths"].values()
    described = {operation["operationId"] for methods in paths for operation in methods.values()}
    assert tenants.ROUTES_FOR_TENANTS - described == {"show", "download"}


def test_scopes_as_people_type_them(stack, capsys, monkeypatch):
    def create(scope, role="reader"):
        status = main(["token", "create", "ada", "--role", role, "--scope", scope, "--db", stack.db_url])
        return status, capsys.readouterr().err

    migrate(stack.db_url)
    monkeypatch.setattr("evenhand.gateway.tokens.REFRESH_SECONDS", 0)
    assert [create(scope)[0] for scope in (" Root.Lab ", "root")] == [0, 0]
    for scope, role, cause in (
        ("lab", "reader", "such as root.lab"),
        ("root.lab.", "reader", "not a queue's path"),
        ("root.lab.*", "producer", "not a queue's path"),
        ("", "reader", "scope"),
        ("root.lab", "node", "only a reader or a producer"),
        ("root.lab", "operator", "only a reader or a producer"),
    ):
        status, complaint = create(scope, role)
        assert status == 1 and cause in complaint
    assert main(["token", "list", "--json", "--db", stack.db_url]) == 0
    assert [json.loads(line)["scope"] for line in capsys.readouterr().out.splitlines()] == ["root.lab", None]
    with Database(stack.db_url) as database, database.read() as connection:
        stored = {row.scope: row.digest for row in connection.execute(tables.tokens.select())}
    # Release 0.1 looks a token up by its bare SHA-256, and would take one with a scope for one without.
    assert [bool(re.fullmatch("[0-9a-f]{64}", stored[scope])) for scope in ("root.lab", None)] == [False, True]
