"""Judges a run by its commands and messages alone, knowing nothing of the scheduler's insides.

It suits runs that use each allocation key once, and change neither their configuration nor their nodes.
"""

from collections import Counter, defaultdict

from evenhand import config
from evenhand.model import commands
from evenhand.model.messages import Allocation, EventRecord, NodeState, Release, Reply

_TOPIC = {
    Allocation: "decisions",
    Release: "decisions",
    NodeState: "decisions",
    EventRecord: "events",
    Reply: "replies",
}
_END_DETAILS = {
    "STOPPED_BY_RM": {"ALLOC_CANCEL", "APP_REQUEST", "REQUEST_CANCEL"},
    "TIMEOUT": {"ALLOC_TIMEOUT", "REQUEST_TIMEOUT"},
    "PREEMPTED_BY_SCHEDULER": {"ALLOC_PREEMPT"},
    "PLACEHOLDER_REPLACED": {"ALLOC_REPLACED"},
    "NODE_REMOVED": {"ALLOC_NODEREMOVED"},
}


def violations(sent, messages, drained=True):
    """What is wrong, a line each. If `drained`, every ask must also have ended."""
    return [*_check_order(messages), *_Ledger(sent).check(messages, drained), *_check_events(messages)]


def only(kind, records):
    return [record for record in records if isinstance(record, kind)]


def _check_order(messages):
    last = defaultdict(lambda: (0, 0))
    for message in messages:
        topic = _TOPIC[type(message)]
        sequence, time = last[topic]
        if message.sequence != sequence + 1:
            yield f"{topic}: sequence {message.sequence} follows {sequence}"
        if message.timestamp_nano < time:
            yield f"{topic}: time runs backwards at sequence {message.sequence}"
        last[topic] = message.sequence, message.timestamp_nano


class _Ledger:
    def __init__(self, sent):
        self.asks = {ask.allocation_key: ask for ask in only(commands.Ask, sent)}
        self.nodes = {node.node_id: node for node in only(commands.RegisterNode, sent)}
        self.queues = {app.application_id: app.queue for app in only(commands.SubmitApplication, sent)}
        self.limits = {("node", name): Counter(node.capacity.stored) for name, node in self.nodes.items()}
        for configure in only(commands.Configure, sent):
            queues = config.load(configure.config).partitions[0].queues
            self.limits |= {("queue", path): settings.max.stored for path, settings in queues.items()}
        self.used = defaultdict(Counter)
        self.running, self.requested, self.ended = {}, {}, set()

    def check(self, messages, drained):
        for decision in only(Allocation | Release, messages):
            key = decision.allocation_key
            if key not in self.asks or key in self.ended:
                faults = ["a decision about an ask that is unknown or has ended"]
            elif isinstance(decision, Allocation):
                faults = self._allocate(key, decision)
            else:
                faults = self._request(key, decision) if decision.phase == "REQUESTED" else self._end(key, decision)
            yield from (f"{key}: {fault}" for fault in faults)
        if drained and (left := self.asks.keys() - self.ended):
            yield f"{len(left)} asks never ended, such as {min(left)}"

    def _allocate(self, key, allocation):
        ask, node = self.asks[key], self.nodes.get(allocation.node_id)
        if key in self.running or node is None or allocation.resource != ask.resource.positive():
            yield "allocated twice, on an unknown node, or with another size than asked"
            return
        if allocation.queue != self.queues[ask.application_id]:
            yield f"runs in {allocation.queue}, not in the queue that it was submitted to"
        if any(node.attributes.get(name) not in values for name, values in ask.node_selector.items()):
            yield f"{node.node_id} does not match its selector"
        self.running[key] = allocation
        for holder in _holders(allocation):
            used, limit = self.used[holder], self.limits.get(holder, {})
            used.update(allocation.resource.stored)
            if any(used[name] > limit[name] for name in used if holder[0] == "node" or name in limit):
                yield f"overfills {' '.join(holder)}"

    def _request(self, key, release):
        if key not in self.running or key in self.requested:
            yield "release requested twice, or while it is not running"
        self.requested[key] = release.termination_type
        by = release.preemptor
        if by and by.queue == release.queue and not self.asks[by.allocation_key].required_node:
            yield "preempted from within its own queue"

    def _end(self, key, release):
        if self.requested.get(key, release.termination_type) != release.termination_type:
            yield f"requested as {self.requested[key]} but done as {release.termination_type}"
        if release.termination_type == "PREEMPTED_BY_SCHEDULER" and key not in self.requested:
            yield "preempted without being asked to stop"
        self.ended.add(key)
        if allocation := self.running.pop(key, None):
            for holder in _holders(allocation):
                self.used[holder].subtract(allocation.resource.stored)


def _holders(allocation):
    names = allocation.queue.split(".")
    return [("node", allocation.node_id), *(("queue", ".".join(names[: depth + 1])) for depth in range(len(names)))]


def _check_events(messages):
    """The events about each key must be exactly those that its decisions call for."""
    due, endings = Counter(), {}
    for decision in only(Allocation | Release, messages):
        key = decision.allocation_key
        due[key, "ADD APP_REQUEST"] = 1
        if isinstance(decision, Allocation):
            due.update([(key, "ADD APP_ALLOC"), (key, "ADD NODE_ALLOC")])
            continue
        endings[key], due[key, "its ending"] = decision.termination_type, 1
        if decision.phase == "DONE" and decision.node_id:
            due[key, "REMOVE NODE_ALLOC"] += 1
        if decision.phase == "REQUESTED" and (by := decision.preemptor):
            due[key, f"Preempted by {by.allocation_key} from application {by.application_id} in {by.queue}"] += 1
    sent = Counter(filter(None, (_about(event, endings) for event in only(EventRecord, messages))))
    for key, name in sorted(due.keys() | sent.keys()):
        still_waiting = name == "ADD APP_REQUEST" and (sent[key, name], due[key, name]) == (1, 0)
        if sent[key, name] != due[key, name] and not still_waiting:
            yield f"{key}: {sent[key, name]} events for {name!r}, where its decisions call for {due[key, name]}"


def _about(event, endings):
    key, change, detail = event.reference_id, event.event_change_type, event.event_change_detail
    if event.type == "APP" and change == "REMOVE" and key:
        return key, "its ending" if detail in _END_DETAILS.get(endings.get(key), ()) else f"REMOVE {detail}"
    if detail in ("APP_REQUEST", "APP_ALLOC", "NODE_ALLOC") and change != "SET":
        return key, f"{change} {detail}"
    if event.type == "REQUEST" and event.message.startswith("Preempted by ") and " from application " in event.message:
        return event.object_id, event.message
    return None
