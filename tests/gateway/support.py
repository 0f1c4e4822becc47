"""Commands in JSON, and a running `evenhand dev` with a little history."""

from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from evenhand.bus.discovery import read_env
from evenhand.gateway import tokens
from evenhand.history import Database
from evenhand.model.commands import Sender
from tests.support.processes import EVENHAND, Process
from tests.support.waiting import TIMEOUT, wait_for

API = "/api/v1/partitions/default"
QUEUES = """
partitions:
  - name: default
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 2}}
    placementrules:
      - {name: provided, create: false}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: a
            maxapplications: 50
            properties: {preemption.delay: 100ms}
            resources: {guaranteed: {gpu: 4}, max: {vcore: 8}}
            limits:
              - {groups: [vision], maxresources: {vcore: 6}}
              - {users: [alice], maxresources: {vcore: 4}, maxapplications: 40}
          - name: b
"""
OWN_RULES = QUEUES.replace('submitacl: "*"', 'submitacl: "*"\n        properties: {scheduling.rules: evenhand}')


def node(name, **capacity):
    return {"kind": "RegisterNode", "nodeID": name, "capacity": capacity}


def app(name, queue="root.b", user="alice", **more):
    return {"kind": "SubmitApplication", "applicationID": name, "queue": queue, "user": user, **more}


def ask(app, key, resource, **more):
    return {"kind": "Ask", "applicationID": app, "allocationKey": key, "resource": resource, **more}


def gang(app, key, size, resource, **more):
    members = [{"allocationKey": f"{key}-{rank}", "resource": resource} for rank in range(size)]
    return {"kind": "AskGang", "applicationID": app, "gangKey": key, "members": members, **more}


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"} if secret else {}


def make_token(db_url, user, role, *groups, name=None, scope=None):
    with Database(db_url) as database:
        return tokens.create(database, name or f"{role} {user}", Sender(user, role, groups), scope)


def events_in(text):
    """Server-sent events that have data, each as a dict of its fields."""
    blocks = [dict(line.split(": ", 1) for line in block.split("\n") if ": " in line) for block in text.split("\n\n")]
    return [block for block in blocks if "data" in block]


@dataclass
class Dev:
    url: str
    bus: str
    db: str
    http: httpx.Client
    tokens: dict

    def send(self, body, token="operator"):
        response = self.http.post(f"{API}/commands", json=body, headers=bearer(self.tokens[token]))
        assert response.status_code == 200, response.text
        return response.json()

    def given(self, *commands, token="operator"):
        replies = self.send(list(commands), token)
        assert all(reply["accepted"] for reply in replies), replies

    def get(self, path, token="reader", **parameters):
        response = self.http.get(path, params=parameters or None, headers=bearer(self.tokens[token]))
        assert response.status_code == 200, response.text
        return response.json()


@contextmanager
def empty_dev(home, queues):
    """It has no tokens yet."""
    (home / "queues.yaml").write_text(queues)
    command = [*EVENHAND, "dev", "--data", home, "--queues", home / "queues.yaml", "--port", "0"]
    process = Process(command, home / "dev.log", {"XDG_STATE_HOME": str(home)})
    try:
        env = wait_for(lambda: read_env(home / "env") or process.poll() is not None)
        assert process.poll() is None, process.output
        with httpx.Client(base_url=env["EVENHAND_URL"], timeout=TIMEOUT) as http:
            yield Dev(env["EVENHAND_URL"], env["EVENHAND_BUS"], env["EVENHAND_DB"], http, {})
        assert process.stop() == 0 and "Traceback" not in process.output, process.output
    finally:
        process.kill()
        process.wait()


@contextmanager
def running_dev(home):
    """On it alice's `train` runs `train-0` on n1 and has `train-big` waiting, and bob's `nowhere` was rejected."""
    with empty_dev(home, QUEUES) as dev:
        dev.tokens |= {
            "reader": make_token(dev.db, "rita", "reader"),
            "producer": make_token(dev.db, "alice", "producer", "vision"),
            "rival": make_token(dev.db, "bob", "producer"),
            "node": make_token(dev.db, "n1", "node"),
            "operator": make_token(dev.db, "olga", "operator"),
        }
        dev.send(app("nowhere", "root.missing"), "rival")
        dev.given(node("n1", vcore=4, memory="8Gi"), token="node")
        small, big = ask("train", "train-0", {"vcore": 1.5}), ask("train", "train-big", {"vcore": 64})
        dev.given(app("train", "root.a"), small, big, token="producer")
        headers = bearer(dev.tokens["reader"])
        wait_for(lambda: dev.http.get(f"{API}/why?key=train-big", headers=headers).status_code == 200)
        yield dev
