"""An engine to tell stories with. An ask named `a-1` belongs to the application `a`, which goes to `root.a`."""

from evenhand.engine import Engine, State
from evenhand.engine.state import snapshot
from evenhand.model import messages
from evenhand.model.commands import Delivery
from evenhand.model.quantities import nanos
from evenhand.wire.json import parse_command
from tests.engine.follower import Follower


def queues_file(queues="{name: a}, {name: b}", partition="", root=""):
    """The arguments are YAML in flow style: the queues beneath root, and further keys of the partition and of root."""
    return f"partitions: [{{queues: [{{name: root, submitacl: '*', queues: [{queues}], {root}}}], {partition}}}]"


def configure(*arguments, **keys):
    return {"kind": "Configure", "config": queues_file(*arguments, **keys)}


def node(node_id, gpu=4, **fields):
    return {"kind": "RegisterNode", "nodeID": node_id, "capacity": {"gpu": gpu}, **fields}


def on_node(kind, node_id, **fields):
    return {"kind": kind, "nodeID": node_id, **fields}


def app(app_id, **fields):
    return {
        "kind": "SubmitApplication",
        "applicationID": app_id,
        "queue": f"root.{app_id[0]}",
        "user": "ines",
        **fields,
    }


def remove_app(app_id, **fields):
    return {"kind": "RemoveApplication", "applicationID": app_id, **fields}


def _about(key):
    return {"applicationID": key.partition("-")[0], "allocationKey": key}


def ask(key, gpu=1, **fields):
    return {"kind": "Ask", **_about(key), "resource": {"gpu": gpu}, **fields}


def placeholder(key, gpu=1, **fields):
    return ask(key, gpu, placeholder=True, taskGroup="workers", **fields)


def member(key, gpu=1, **fields):
    return ask(key, gpu, taskGroup="workers", **fields)


def release(key, **fields):
    return {"kind": "Release", **_about(key), **fields}


class Heard(list):
    """The messages of some steps, in short forms."""

    def of(self, kind):
        return [message for message in self if type(message) is kind]

    @property
    def decisions(self):
        """Such as `a-1 on n1` and `a-1 DONE TIMEOUT`."""
        return [
            f"{message.allocation_key} on {message.node_id}"
            if type(message) is messages.Allocation
            else f"{message.allocation_key} {message.phase} {message.termination_type}"
            for message in self
            if type(message) in (messages.Allocation, messages.Release)
        ]

    @property
    def victims(self):
        requested = (message for message in self.of(messages.Release) if message.phase == "REQUESTED")
        return [message.allocation_key for message in requested if message.termination_type == "PREEMPTED_BY_SCHEDULER"]

    @property
    def refusals(self):
        return [reply.code for reply in self.of(messages.Reply) if not reply.accepted]

    def records(self, part=""):
        """The events that have `part` in their short form."""
        return [event for event in self.of(messages.EventRecord) if part in _short(event)]

    def events(self, part=""):
        """Such as `APP/ADD/APP_ALLOC a a-1`."""
        return list(map(_short, self.records(part)))

    @property
    def notices(self):
        return [event.message for event in self.records("REQUEST/NONE")]


def _short(event):
    what = f"{event.type}/{event.event_change_type}/{event.event_change_detail}"
    return f"{what} {event.object_id} {event.reference_id}".rstrip()


class Cluster:
    """Nobody confirms a release unless the test does. With `restarting`, each step is made by a new leader."""

    def __init__(self, config_text, restarting=False):
        self.now = 0
        self.engine = Engine(State(), config_text=config_text)
        self.follower = Follower()
        self._restarting = restarting
        self.start = self.step()

    def restart(self):
        self.engine = Engine(snapshot.load(snapshot.dump(self.engine.state)))

    def step(self, deliveries=(), **options):
        if self._restarting and self.engine.state.queues:
            self.restart()
        outcome = self.engine.step(self.now, deliveries, **options)
        self.follower.follow(self.engine, outcome)
        return Heard(outcome.messages)

    def send(self, *commands, **options):
        return self.step([Delivery(parse_command(command)) for command in commands], **options)

    def given(self, *commands):
        heard = self.send(*commands)
        assert not heard.refusals, heard.of(messages.Reply)
        return heard

    def wait(self, seconds, *commands):
        """Lets time pass. The commands arrive at the last instant, and so before its timers."""
        heard, end = Heard(), self.now + nanos(seconds)
        while (due := self.engine.next_due()) is not None and due < end:
            assert due > self.now, "the engine would spin"
            self.now = due
            heard += self.step()
        self.now, woken = end, due is not None and due <= end
        return Heard(heard + (self.send(*commands) if commands or woken else []))

    def exactly_after(self, seconds):
        """What happens at that instant. No decision and no event may come before it."""
        early = self.wait(seconds - 0.5)
        early += self.wait(0.499999999)
        assert not early.decisions and early.events() == early.events("NODE_RESERVATION"), early
        return self.wait(1e-9)

    @property
    def running(self):
        return {key: ask.node.id for key, ask in self.follower.state.asks.items() if ask.node}

    @property
    def reserved(self):
        return {key: ask.reserved.id for key, ask in self.follower.state.asks.items() if ask.reserved}


class RivalledCluster(Cluster):
    """A new leader, built from the folded state, is given each step too. It has parked nothing and so can miss no
    wake-up, and the two must say the same."""

    def step(self, deliveries=(), **options):
        state = self.follower.state
        if not state.queues or any(node.lease for node in state.nodes.values()):  # A new leader restarts leases.
            return super().step(deliveries, **options)
        rival = Engine(snapshot.load(snapshot.dump(state)))
        heard = super().step(deliveries, **options)
        assert rival.step(self.now, deliveries, **options).messages == heard
        return heard

    def wait(self, seconds, *commands):
        """Also steps when the engine saw no need to, and then nothing may happen."""
        heard = super().wait(seconds, *commands)
        assert self.step() == []
        return heard
