"""Each role against each route and each command."""

import json
from itertools import count
from typing import get_args

import pytest

from evenhand.model.commands import Command
from tests.gateway.support import API, OWN_RULES, QUEUES, app, ask, bearer, events_in, gang, make_token, node
from tests.support.waiting import wait_for

ROLES = ("reader", "producer", "node", "operator")
PUBLIC = {"/healthz", "/readyz"}
VALUES = {
    "partition": "default", "topic": "events", "queue": "root.a", "node": "n1", "app": "train", "application": "train",
    "key": "train-0", "user": "alice", "group": "vision", "state": "active", "text": "train",
}  # fmt: skip
numbers = count()


def statuses(dev, secret):
    """Of every route in the description."""
    found = {}
    for path, methods in dev.http.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            wanted = [each["name"] for each in operation.get("parameters", []) if each["required"]]
            query = {name: VALUES[name] for name in wanted if f"{{{name}}}" not in path}
            body = None if method == "get" else "[]" if path.endswith("commands") else QUEUES
            request = {"params": query, "content": body, "headers": bearer(secret)}
            with dev.http.stream(method, path.format(**VALUES), **request) as response:
                found[path] = response.status_code
    assert len(found) > 45
    return found


@pytest.mark.parametrize("role", ROLES)
def test_every_role_may_read_everything_and_only_what_changes_things_is_guarded(dev, role):
    refused = {path: status for path, status in statuses(dev, dev.tokens[role]).items() if status != 200}
    guarded = ["commands"] * (role == "reader") + ["verify", "rebuild"] * (role != "operator")
    assert refused == {f"/api/v1/partitions/{{partition}}/{route}": 403 for route in guarded}


def test_operator_rebuilds_and_verifies_history(dev):
    rebuilt, verdict = (
        dev.http.post(f"{API}/{route}", headers=bearer(dev.tokens["operator"])).json()
        for route in ("rebuild", "verify")
    )
    assert verdict["difference"] is None
    assert verdict["entries"] >= rebuilt["entries"] > 0
    assert verdict["rows"] > rebuilt["events"] > 0


@pytest.mark.parametrize("secret", [None, "evh_wrong"])
def test_without_a_valid_token_only_health_is_shown(dev, secret):
    found = statuses(dev, secret)
    assert found == {path: 200 if path in PUBLIC else 401 for path in found}


def scene(dev):
    """A node and an application of alice's that runs there, and a command of each kind about them."""
    name = f"s{next(numbers)}"
    dev.given(node(name, **{name: 9}), app(name), ask(name, name, {name: 2}))
    return name, {
        "Configure": {"config": OWN_RULES},
        "RegisterNode": node(name, **{name: 1}),
        "UpdateNode": {"nodeID": name, "occupied": {name: 1}},
        "Heartbeat": {"nodeID": name},
        "SyncNode": {"nodeID": name},
        "RemoveNode": {"nodeID": name},
        "Query": {"applicationID": name, "nodeID": name},
        "DrainNode": {"nodeID": name},
        "AskGang": gang(name, f"{name}-gang", 2, {name: 1}),
        "UpdateAsk": {"applicationID": name, "allocationKey": name, "priority": -1},
        "SubmitApplication": app(f"{name}-new"),
        "RemoveApplication": {"applicationID": name},
        "Ask": ask(name, f"{name}-new", {name: 1}),
        "Release": {"applicationID": name, "allocationKey": name, "nodeID": name},
    }


KINDS = [kind.__name__ for kind in get_args(Command)]
ALLOWED = {
    "reader": set(),
    "producer": {"SubmitApplication", "RemoveApplication", "Ask", "AskGang", "UpdateAsk", "Release", "Query"},
    "rival": {"SubmitApplication"},
    "own node": {"RegisterNode", "UpdateNode", "Heartbeat", "SyncNode", "RemoveNode", "Release", "Query"},
    "node": set(),
    "operator": set(KINDS),
}


@pytest.mark.parametrize("role", ALLOWED)
def test_each_role_against_each_command(dev, role):
    dev.given({"kind": "Configure", "config": OWN_RULES})
    outcomes = {}
    for kind in KINDS:
        name, commands = scene(dev)
        if kind == "RegisterNode":
            dev.given({"kind": "RemoveNode", "nodeID": name})
        secret = make_token(dev.db, name, "node") if role == "own node" else dev.tokens[role]
        command = commands[kind] | {"kind": kind, "sender": {"user": "olga", "role": "operator"}}
        outcomes[kind] = dev.http.post(f"{API}/commands", json=command, headers=bearer(secret)).json()["code"]
    assert outcomes == {kind: "" if kind in ALLOWED[role] else "forbidden" for kind in KINDS}


def test_a_producer_cannot_pass_over_quotas_as_an_operator_can(dev):
    name, _ = scene(dev)
    shortcuts = [
        ask(name, f"{name}-adopted", {name: 1}, nodeID=name),
        ask(name, name, {name: 3}),
        ask(name, f"{name}-pinned", {name: 1}, requiredNode=name),
        ask(name, f"{name}-old", {name: 1}, tags={"creationTime": "1"}),
        app(f"{name}-forced", "root.missing", tags={"application.create.force": "true"}),
        app(f"{name}-quota", tags={"namespace.resourcequota": "{}"}),
    ]
    assert [reply["code"] for reply in dev.send(shortcuts, "producer")] == ["forbidden"] * len(shortcuts)
    dev.given(*shortcuts)


@pytest.mark.parametrize("written", [{"user": "root", "groups": ["admins"], "actor": "x", "sender": 5}, {"user": None}])
def test_the_token_says_whose_an_application_is(dev, written):
    name = f"whose-{next(numbers)}"
    dev.given(app(name) | written, token="producer")
    shown = dev.get(f"/ws/v1/partition/default/application/{name}")
    assert (shown["user"], shown["groups"]) == ("alice", ["vision"])


def test_an_operator_submits_for_others_but_is_recorded_as_the_actor(dev):
    dev.given(app("for-carol", user="carol"), {"kind": "Configure", "config": OWN_RULES + "\n# new", "actor": "carol"})
    assert dev.get("/ws/v1/partition/default/application/for-carol")["user"] == "carol"
    newest = wait_for(lambda: [row for row in dev.get(f"{API}/configurations")["rows"] if "# new" in row["text"]])
    assert newest[0]["actor"] == "olga"


def test_each_user_has_their_own_command_ids(dev):
    first, other = app("id-alice", commandID="1"), app("id-bob", commandID="1")
    replies = [dev.send(first, "producer"), dev.send(other, "rival"), dev.send(first, "producer")]
    assert [(reply["commandID"], reply["accepted"]) for reply in replies] == [("1", True)] * 3
    assert dev.send(other, "producer")["code"] == "conflict"
    assert dev.send(app("id-none"), "producer")["commandID"] is None


def test_a_stream_gives_back_only_its_readers_own_command_ids(dev):
    position = dev.get(f"{API}/streams/decisions/end")["position"]
    dev.given({"kind": "SyncNode", "nodeID": "n1", "commandID": "sync"}, token="node")

    def seen_by(role):
        window = {"position": position, "until": 2**62}
        response = dev.http.get(f"{API}/streams/decisions", params=window, headers=bearer(dev.tokens[role]))
        return json.loads(events_in(response.text)[0]["data"])["commandID"]

    assert wait_for(lambda: dev.get(f"{API}/streams/decisions/end")["position"] > position)
    assert seen_by("node") == "sync" != seen_by("reader")


def test_a_cookie_reads_but_never_sends(dev):
    cookie = {"Cookie": f"evenhand_token={dev.tokens['operator']}"}
    assert dev.http.get("/api/v1/whoami", headers=cookie).json() == {"user": "olga", "role": "operator", "groups": []}
    assert dev.http.post(f"{API}/commands", json=[], headers=cookie).status_code == 401
