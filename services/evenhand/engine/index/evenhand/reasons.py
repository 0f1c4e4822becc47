"""Why jobs still wait, judged when a batch's decisions are done: notices for users, and reasons for history.

Only what may have changed is judged again, and a class is judged once for all of its jobs.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from evenhand.engine.index.evenhand.hosts import Hosts
from evenhand.engine.index.evenhand.jobs import JobClass
from evenhand.engine.index.evenhand.quotas import Quota
from evenhand.engine.index.evenhand.waiting import Waiting
from evenhand.engine.state.entities import NOTICE_BITS, Ask
from evenhand.model import facts

_Notice: TypeAlias = Literal["OVER_LIMIT", "OVER_MAXIMUM", "NO_VICTIM", "NO_MATCH"]
_Reason: TypeAlias = tuple[facts.WaitCode, str]


class Reasons:
    def __init__(self, hosts: Hosts, waiting: Waiting) -> None:
        self.eased: dict[Quota, None] = {}
        self._hosts, self._waiting = hosts, waiting
        self._unfiled: dict[int, tuple[Ask, facts.WaitCode]] = {}
        self._notices = deque[tuple[Ask, _Notice]]()  # The notices that are due.
        self._quota_told = 0  # The classes for which a quota is the journalled reason.
        self._preempting = self._unentitled = 0  # As they were at the last judgement.

    def set_aside(self, asks: Iterable[Ask], code: facts.WaitCode) -> None:
        """Gives the reason for asks that are in no class."""
        for ask in asks:
            self._unfiled[ask.group_id] = ask, code

    def judge(self) -> Iterator[facts.Fact]:
        """The caller may stop at any fact. The rest then comes at the next call."""
        waiting = self._waiting
        yield from self._say()
        for label in list(self._unfiled):
            ask, code = self._unfiled.pop(label)
            if ask.node is None and ask not in waiting.job_of and ask.app.asks.get(ask.key) is ask:
                yield facts.GroupWaits(label, code, "", "NONE")
        # A class that has no room on any node keeps that reason, even if a quota comes to be in its way too.
        due = waiting.unjudged | waiting.blocked & waiting.may_fit & ~self._quota_told
        for quota in self.eased:
            waiting.relieved |= quota.told and quota.told ^ waiting.lacking(quota, quota.room, quota.told)
        self.eased.clear()
        if waiting.relieved:  # The quota is still the reason for those from whom a plan keeps its room.
            due |= waiting.relieved & ~waiting.deferred
            waiting.relieved &= waiting.deferred
        unentitled = waiting.unentitled & waiting.preempting
        due |= (waiting.preempting ^ self._preempting | unentitled ^ self._unentitled) & waiting.all
        self._preempting, self._unentitled, waiting.unjudged = waiting.preempting, unentitled, due
        if due:
            for job_class in sorted(waiting.slots.of(due), key=lambda own: own.head.first.spec.allocation_id):
                yield from self._judge_class(job_class)
                waiting.unjudged ^= job_class.bit
                yield from self._say()

    def _say(self) -> Iterator[facts.Fact]:
        while self._notices:
            ask, notice = self._notices.popleft()
            if ask in self._waiting.job_of and not ask.told & NOTICE_BITS[notice]:
                yield facts.AskNoticed(ask.key, notice)

    def _judge_class(self, job_class: JobClass) -> Iterator[facts.GroupWaits]:
        """Gives the reasons that are new, and notes the notices that are due."""
        code, subject = self._quota_reason(job_class) or self._node_reason(job_class)
        reason = code, subject, self._no_preemption(job_class, code, subject)
        for label in job_class.labels:
            if job_class.told.get(label) != reason:
                job_class.told[label] = reason
                yield facts.GroupWaits(label, *reason)
        waiting, notice = self._waiting, self._notice(job_class, code)
        waiting.untold &= ~job_class.bit
        if notice and waiting.gated & job_class.bit:
            waiting.untold |= job_class.bit
        elif notice:
            untold = job_class.untold.get(notice, job_class.jobs)
            job_class.untold[notice] = []
            asks = [ask for job in untold if job.waiting for ask in job.asks if not ask.told & NOTICE_BITS[notice]]
            self._notices.extend((ask, notice) for ask in sorted(asks, key=lambda ask: ask.spec.allocation_id))
        for notice_name, jobs in list(job_class.untold.items()):
            if len(jobs) > 2 * job_class.count:
                del job_class.untold[notice_name]

    def _quota_reason(self, job_class: JobClass) -> _Reason | None:
        bit, reason = job_class.bit, None
        self._quota_told &= ~bit
        for quota in job_class.quotas:
            quota.told &= ~bit
            if reason is None and quota.short(job_class.total, quota.room):
                reason = quota.code, quota.queue.path
                quota.told |= bit
                self._quota_told |= bit
        return reason

    def _node_reason(self, job_class: JobClass) -> _Reason:
        suited = all(demand.pool for demand, _ in job_class.shape.parts)
        if job_class.single and (required := job_class.single.sample.required_node) is not None:
            return "REQUIRED_NODE_FULL" if suited else "REQUIRED_NODE_UNSUITABLE", required
        if not suited:
            return "NO_SUITABLE_NODE", ""
        return "NEVER_FITS" if self._waiting.hopeless & job_class.bit and not job_class.single else "NO_ROOM", ""

    def _no_preemption(self, job_class: JobClass, code: facts.WaitCode, subject: str) -> facts.NoPreemptionCode:
        waiting, bit = self._waiting, job_class.bit
        if not waiting.preempting & bit or code in ("USER_LIMIT", "GROUP_LIMIT"):
            return job_class.bar or "NONE"
        if not waiting.optional & bit and not waiting.required & bit:
            if not waiting.promised & bit:
                return "NO_GUARANTEE"
            if waiting.unentitled & bit:
                return "OVER_GUARANTEE"
            if code == "QUEUE_MAX" and subject == job_class.leaf.path:
                return "OWN_MAXIMUM"
        return "NO_VICTIMS"

    def _notice(self, job_class: JobClass, code: facts.WaitCode) -> _Notice | None:
        if code in ("USER_LIMIT", "GROUP_LIMIT"):
            return "OVER_LIMIT"
        if code == "QUEUE_MAX":
            return "OVER_MAXIMUM"
        if code == "REQUIRED_NODE_FULL":
            return "NO_VICTIM"
        selectors = (demand.sample.node_selector for demand, _ in job_class.shape.parts if not demand.pool)
        return "NO_MATCH" if any(own and not self._hosts.matching(own) for own in selectors) else None
