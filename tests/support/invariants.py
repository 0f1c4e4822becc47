"""Judges a run by its commands and messages alone, knowing nothing of the scheduler's insides.

It suits runs that ask for each key once, and change neither their configuration nor what their nodes offer.
"""

from collections import Counter, defaultdict

from evenhand import config
from evenhand.model import commands
from evenhand.model.messages import Allocation, EventRecord, NodeState, Release, Reply
from tests.support.job_rules import JobRules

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
    effects, decisions = _effects(sent, messages), only(Allocation | Release, messages)
    return [
        *_check_order(messages),
        *_Ledger([command for _, command in effects]).check(decisions, drained),
        *JobRules(effects).check(decisions),
        *_check_events(messages, drained),
    ]


def _effects(sent, messages):
    """The commands that were not rejected, each once, with the time of its Reply. Without one, that is 0."""
    replies = {reply.command_id: reply for reply in reversed(only(Reply, messages)) if reply.command_id}
    answered = {command.command_id: command for command in sent if command.command_id in replies}
    return [
        *((0, command) for command in sent if command.command_id not in replies),
        *(
            (reply.timestamp_nano, answered[reply.command_id])
            for reply in sorted(replies.values(), key=lambda reply: reply.sequence)
            if reply.accepted and reply.command_id in answered
        ),
    ]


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
        self.members = set()
        for gang in only(commands.AskGang, sent):
            for member in gang.members:
                key, selector = member.allocation_key, gang.node_selector | member.node_selector
                self.asks[key] = commands.Ask(gang.application_id, key, member.resource, node_selector=selector)
                self.members.add(key)
        self.may_take_from_own_queue = False
        self.nodes = {node.node_id: node for node in only(commands.RegisterNode, sent)}
        self.queues = {app.application_id: app.queue for app in only(commands.SubmitApplication, sent)}
        self.limits = {("node", name): Counter(node.capacity.stored) for name, node in self.nodes.items()}
        for configure in only(commands.Configure, sent):
            queues = config.load(configure.config).partitions[0].queues
            self.limits |= {("queue", path): settings.max.stored for path, settings in queues.items()}
            self.may_take_from_own_queue = any(
                name in configure.config for name in ("preemption.withinqueue", "preemption.relocate")
            )
        self.used = defaultdict(Counter)
        self.running, self.requested, self.ended = {}, {}, {}

    def check(self, decisions, drained):
        for decision in decisions:
            key = decision.allocation_key
            if key in self.members and decision.attempt > self.ended.get(key, decision.attempt):
                del self.ended[key]  # A gang that is requeued runs its finished members again.
            if key not in self.asks or key in self.ended:
                faults = ["a decision about an ask that is unknown or has ended"]
            elif isinstance(decision, Allocation):
                faults = self._allocate(key, decision)
            else:
                faults = self._request(key, decision) if decision.phase == "REQUESTED" else self._end(key, decision)
            yield from (f"{key}: {fault}" for fault in faults)
        if drained and (left := self.asks.keys() - self.ended.keys()):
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
        within = by and by.queue == release.queue and not self.asks[by.allocation_key].required_node
        if within and not self.may_take_from_own_queue:
            yield "preempted from within its own queue"

    def _end(self, key, release):
        if self.requested.get(key, release.termination_type) != release.termination_type:
            yield f"requested as {self.requested[key]} but done as {release.termination_type}"
        if release.termination_type == "PREEMPTED_BY_SCHEDULER" and key not in self.requested:
            yield "preempted without being asked to stop"
        self.requested.pop(key, None)
        if not release.requeued:
            self.ended[key] = release.attempt
        if allocation := self.running.pop(key, None):
            for holder in _holders(allocation):
                self.used[holder].subtract(allocation.resource.stored)


def _holders(allocation):
    names = allocation.queue.split(".")
    return [("node", allocation.node_id), *(("queue", ".".join(names[: depth + 1])) for depth in range(len(names)))]


def _check_events(messages, drained):
    """The events about each key must be exactly those that its decisions call for."""
    due, endings, attempts, told = Counter(), defaultdict(set), set(), set()
    for decision in only(Allocation | Release, messages):
        key, attempt = decision.allocation_key, decision.allocation_id
        due[key, "ADD APP_REQUEST"] += attempt not in attempts
        attempts.add(attempt)
        if isinstance(decision, Allocation):
            due.update([(key, "ADD APP_ALLOC"), (key, "ADD NODE_ALLOC")])
            continue
        endings[key] |= _END_DETAILS[decision.termination_type]
        due[key, "its ending"] += attempt not in told
        told.add(attempt)
        if decision.phase == "DONE" and decision.node_id:
            due[key, "REMOVE NODE_ALLOC"] += 1
        if decision.phase == "REQUESTED" and (by := decision.preemptor):
            due[key, f"Preempted by {by.allocation_key} from application {by.application_id} in {by.queue}"] += 1
    sent = Counter(filter(None, (_about(event, endings) for event in only(EventRecord, messages))))
    for key, name in sorted(due.keys() | sent.keys()):
        still_waiting = name == "ADD APP_REQUEST" and sent[key, name] == due[key, name] + 1 and not drained
        if sent[key, name] != due[key, name] and not still_waiting:
            yield f"{key}: {sent[key, name]} events for {name!r}, where its decisions call for {due[key, name]}"


def _about(event, endings):
    key, change, detail = event.reference_id, event.event_change_type, event.event_change_detail
    if event.type == "APP" and change == "REMOVE" and key:
        return key, "its ending" if detail in endings[key] else f"REMOVE {detail}"
    if detail in ("APP_REQUEST", "APP_ALLOC", "NODE_ALLOC") and change != "SET":
        return key, f"{change} {detail}"
    if event.type == "REQUEST" and event.message.startswith("Preempted by ") and " from application " in event.message:
        return event.object_id, event.message
    return None
