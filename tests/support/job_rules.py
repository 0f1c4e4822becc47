"""What Evenhand's own rules promise of jobs and nodes, judged by commands and messages alone."""

from collections import Counter, defaultdict
from itertools import groupby

from evenhand.model import commands
from evenhand.model.messages import Allocation, Release
from evenhand.model.quantities import nanos


class JobRules:
    """`effects` are the accepted commands, each with the time at which it took effect, in that order."""

    def __init__(self, effects):
        self._effects = list(reversed(effects))
        self._nodes, self._jobs, self._members, self._drains = {}, {}, {}, {}
        self._held, self._limits = {}, {}
        self._running, self._requested = {}, set()
        self._succeeded, self._attempts, self._numbers = set(), Counter(), set()
        self._on_devices = Counter()

    def check(self, decisions):
        """A batch has one time, and its commands come before its decisions."""
        for now, batch in groupby(decisions, lambda decision: decision.timestamp_nano):
            while self._effects and self._effects[-1][0] <= now:
                self._take(*self._effects.pop())
            batch = [decision for decision in batch if decision.allocation_key in self._jobs]
            for decision in batch:
                judge = self._allocation if isinstance(decision, Allocation) else self._release
                yield from (f"{decision.allocation_key}: {fault}" for fault in judge(decision))
            yield from self._gangs_start_whole(batch)
            yield from self._gangs_are_lost_whole(batch)

    def _take(self, now, command):
        match command:
            case commands.RegisterNode():
                self._nodes[command.node_id] = command
            case commands.DrainNode(drained=False):
                self._drains.pop(command.node_id, None)
            case commands.DrainNode():
                self._drains[command.node_id] = 0 if command.evict_after is None else now + nanos(command.evict_after)
            case commands.Ask() | commands.AskGang():
                key = _key(command)
                self._members[key] = [member.allocation_key for member in getattr(command, "members", [command])]
                self._jobs |= dict.fromkeys(self._members[key], command)
                self._held[key], self._limits[key] = command.held, command.time_limit
            case commands.UpdateAsk(allocation_key=key):
                self._held[key] = self._held[key] if command.held is None else command.held
                self._limits[key] = command.time_limit or self._limits[key]

    def _allocation(self, allocation):
        key, job = allocation.allocation_key, self._jobs[allocation.allocation_key]
        self._attempts[key] += 1
        if allocation.attempt != self._attempts[key] or allocation.attempt > job.requeue + 1:
            yield f"runs as attempt {allocation.attempt} for time {self._attempts[key]}, with requeue {job.requeue}"
        if allocation.allocation_id in self._numbers:
            yield "has an allocationID that was used before"
        if any(self._running[other].attempt != allocation.attempt for other in self._running_members(job)):
            yield "starts before all of its last attempt is done"
        if self._held[_key(job)]:
            yield "starts while it is held"
        if early := [other for other in job.after if not self._succeeded.issuperset(self._members[other])]:
            yield f"starts although {early[0]} has not succeeded"
        limit = self._limits[_key(job)]
        if limit is not None and allocation.ends_by_nano != allocation.timestamp_nano + nanos(limit):
            yield "does not end by its time limit"
        if node := self._nodes.get(allocation.node_id):
            yield from self._node_takes(node, allocation, job)
        self._numbers.add(allocation.allocation_id)
        self._running[key] = allocation
        self._succeeded.discard(key)

    def _node_takes(self, node, allocation, job):
        if not set(node.taints) <= set(job.tolerations):
            yield f"does not tolerate {node.node_id}"
        if node.node_id in self._drains and (allocation.ends_by_nano or float("inf")) > self._drains[node.node_id]:
            yield f"starts on {node.node_id}, which is drained"
        for name, count in node.devices.items():
            each, taken = node.capacity.stored[name] // count, allocation.devices.get(name, ())
            if len(set(taken)) != -(-allocation.resource.stored.get(name, 0) // each) or not set(taken) <= {
                *range(count)
            }:
                yield f"has the wrong devices of {name}: {taken}"
            self._on_devices.update(_shares(allocation, name))
            if any(self._on_devices[device] > each for device in _shares(allocation, name)):
                yield f"overfills a device of {node.node_id}"

    def _release(self, release):
        key, job = release.allocation_key, self._jobs[release.allocation_key]
        allocation = self._running.get(key)
        if release.requeued and release.attempt > job.requeue:
            yield "is requeued more often than it asked"
        if release.requeued and release.termination_type not in ("PREEMPTED_BY_SCHEDULER", "NODE_REMOVED"):
            yield f"is requeued after {release.termination_type}"
        if allocation is None:
            return
        if release.phase == "REQUESTED":
            self._requested.add(key)
            preempted = release.termination_type == "PREEMPTED_BY_SCHEDULER"
            if preempted and release.attempt <= job.requeue and not release.requeued:
                yield "is preempted for good, with a requeue left"
            ran = release.timestamp_nano - allocation.timestamp_nano
            if release.termination_type == "TIMEOUT" and ran < nanos(self._limits[_key(job)] or 0):
                yield "times out before its limit"
            return
        if key not in self._requested and release.termination_type == "STOPPED_BY_RM" and not release.exit_code:
            self._succeeded.add(key)
        self._requested.discard(key)
        del self._running[key]
        for name in allocation.devices:
            self._on_devices.subtract(_shares(allocation, name))

    def _running_members(self, job):
        return [key for key in self._members[_key(job)] if key in self._running]

    def _gangs_start_whole(self, batch):
        started = defaultdict(dict)
        for decision in batch:
            if isinstance(decision, Allocation) and isinstance(
                job := self._jobs[decision.allocation_key], commands.AskGang
            ):
                started[job.gang_key][decision.allocation_key] = decision
        for key, allocations in started.items():
            if allocations.keys() != set(self._members[key]):
                yield f"{key}: only {sorted(allocations)} of the gang start"
                continue
            job, ranked = self._jobs[self._members[key][0]], [allocations[member] for member in self._members[key]]
            nodes = [self._nodes[one.node_id] for one in ranked]
            places = [
                one.gang and (one.gang.gang_key, one.gang.rank, one.gang.size, one.gang.first_node_id) for one in ranked
            ]
            if places != [(key, rank, len(ranked), ranked[0].node_id) for rank in range(len(ranked))]:
                yield f"{key}: its members are told the wrong places"
            if job.one_per_node and len({node.node_id for node in nodes}) < len(nodes):
                yield f"{key}: two members share a node"
            if job.same_attribute and len({node.attributes.get(job.same_attribute) for node in nodes}) > 1:
                yield f"{key}: its nodes differ in {job.same_attribute}"

    def _gangs_are_lost_whole(self, batch):
        for release in batch:
            if isinstance(release, Release) and _breaks_its_gang(release):
                members = self._running_members(self._jobs[release.allocation_key])
                same_attempt = [key for key in members if self._running[key].attempt == release.attempt]
                if spared := set(same_attempt) - self._requested:
                    yield f"{release.allocation_key} is lost, and {min(spared)} of its gang is not asked to stop"


def _key(job):
    return job.gang_key if isinstance(job, commands.AskGang) else job.allocation_key


def _breaks_its_gang(release):
    return release.termination_type in ("PREEMPTED_BY_SCHEDULER", "NODE_REMOVED") or bool(release.exit_code)


def _shares(allocation, name):
    taken = allocation.devices.get(name, ())
    return {(allocation.node_id, name, index): allocation.resource.stored[name] // len(taken) for index in taken}
