"""Cuts an ask's waiting into stretches, each with the one reason that the engine journalled for it.

The engine journals a reason for a whole group of equal asks. What holds of this ask alone is added here: whether it
was still too young to preempt, or had used up its rounds.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, cast

from evenhand.audit.answers import NoPreemption, Reason
from evenhand.audit.queries.scope import Scope
from evenhand.audit.queries.spans import holding
from evenhand.audit.queries.tree import lineage, policy_of
from evenhand.engine.rules.ages import ROUNDS
from evenhand.history import rows, tables
from evenhand.model.quantities import Resource
from evenhand.present.times import MOMENT_MAX


class Obstacle(NamedTuple):
    reason: Reason
    subject: str | None
    no_preemption: NoPreemption | None
    resource: Resource
    kept: int | None = None  # the ordinal of its claim or swap, so that each is a stretch of its own
    awaited: tuple[str, ...] = ()


@dataclass
class Stretch:
    since: int
    until: int | None
    obstacle: Obstacle


def hold_reason(hold: rows.Hold) -> tuple[Reason, str | None]:
    if hold.by_queue is not None:
        return "QUEUE_APPLICATIONS", hold.by_queue
    if hold.by_user_limit is not None:
        return "USER_APPLICATIONS", hold.by_user_limit
    return "GROUP_APPLICATIONS", hold.by_group_limit


class Wait:
    """All that history has on one ask's waiting, up to the scope's moment.

    For a member of a gang, `job` has the lives of all members up to its attempt.
    """

    def __init__(self, scope: Scope, ask: rows.Ask, job: Sequence[rows.Ask] = ()) -> None:
        self.ask = ask
        self.members = [member for member in job if member.attempt == ask.attempt] or [ask]
        # Facts name a gang by its first member.
        first = min(self.members, key=lambda member: member.rank or 0).allocation_id
        earlier = [scope.known(member.to_ns) for member in job if member.attempt == ask.attempt - 1]
        self._whole_from = max((MOMENT_MAX if end is None else end for end in earlier), default=ask.from_ns)
        self.until = scope.known(ask.to_ns if ask.allocated_ns is None else ask.allocated_ns)
        self.scope = during = scope.between(ask.from_ns, scope.until if self.until is None else self.until)
        sizes, kept, waits, victims = tables.ask_sizes, tables.reservations, tables.group_waits, tables.preemptions
        self.sizes = scope.load(rows.AskSize, scope.begun(sizes), sizes.c.allocation_id == ask.allocation_id)
        self.kept = scope.load(rows.Reservation, scope.begun(kept), kept.c.allocation_id == ask.allocation_id)
        self.victims = scope.load(rows.Preemption, scope.begun(victims), victims.c.preemptor_id == first)
        self.plans = scope.load(rows.Plan, scope.begun(tables.plans), tables.plans.c.allocation_id == first)
        self._dependencies: list[rows.Dependency] = []
        if "after" in ask.other_fields:
            after = tables.dependencies
            self._dependencies = scope.load(
                rows.Dependency, scope.begun(after), after.c.allocation_id == ask.allocation_id
            )
        theirs = tables.holds.c.application_number == ask.application_number
        self._holds = scope.load(rows.Hold, during.touches(tables.holds), theirs)
        self._waits = {
            group: scope.load(rows.GroupWait, during.touches(waits), waits.c.group_id == group)
            for group in {ask.group_id, *(size.group_id for size in self.sizes)}
        }
        self._queues: dict[str, list[rows.Queue]] = defaultdict(list)
        on_path = tables.queues.c.path.in_(lineage(ask.queue))
        for version in scope.load(rows.Queue, during.touches(tables.queues), on_path):
            self._queues[version.path].append(version)

    def size(self, moment: int) -> rows.AskSize | rows.Ask:
        index = bisect_right(self.sizes, moment, key=lambda size: size.from_ns)
        return self.sizes[index - 1] if index else self.ask

    def delay(self, moment: int) -> int:
        queues = {path: held for path, versions in self._queues.items() if (held := holding(versions, moment))}
        return policy_of(queues, self.ask.queue).delay

    def rounds(self, moment: int) -> int:
        """Each claim that took victims has used one."""
        claims = [kept.ordinal for kept in self.kept]
        return len({bisect_right(claims, victim.ordinal) for victim in self.victims if victim.from_ns <= moment})

    def stretches(self) -> list[Stretch]:
        found: list[Stretch] = []
        for moment in self._turning_points():
            obstacle = self._obstacle(moment)
            if not found or found[-1].obstacle != obstacle:
                if found:
                    found[-1].until = moment
                found.append(Stretch(moment, self.until, obstacle))
        return found

    def _turning_points(self) -> list[int]:
        spans: list[rows.Span] = [*self.sizes, *self.kept, *self._holds, *self._dependencies]
        spans += chain(*self._waits.values(), *self._queues.values())
        moments = {self.ask.from_ns, *(end for span in spans for end in (span.from_ns, span.to_ns) if end is not None)}
        moments.add(self._whole_from)
        last = self.scope.until if self.until is None else self.until - 1
        during = [moment for moment in moments if self.ask.from_ns <= moment <= last]
        of_age = {self.ask.created_ns + self.delay(moment) for moment in during}
        return sorted({*during, *(moment for moment in of_age if self.ask.from_ns <= moment <= last)})

    def _obstacle(self, moment: int) -> Obstacle:
        size, kept = self.size(moment), holding(self.kept, moment)
        if size.held:
            return Obstacle("HELD", None, None, size.resource)
        if awaited := tuple(row.after_key for row in self._dependencies if holding([row], moment)):
            return Obstacle("DEPENDENCY", None, None, size.resource, awaited=awaited)
        if moment < self._whole_from:
            return Obstacle("GANG_LEAVING", None, None, size.resource)
        if hold := holding(self._holds, moment):
            return Obstacle(*hold_reason(hold), "NOT_ELIGIBLE", size.resource)
        if kept and kept.kind != "RESERVATION":
            reason: Reason = "PLACEHOLDER_LEAVING" if kept.kind == "SWAP" else "VICTIMS_LEAVING"
            return Obstacle(reason, kept.node_id, None, size.resource, kept.ordinal)
        if wait := holding(self._waits[size.group_id], moment):
            return Obstacle(cast(Reason, wait.code), wait.subject or None, self._restraint(wait, moment), size.resource)
        return Obstacle("BACKLOG", None, None, size.resource)

    def _restraint(self, wait: rows.GroupWait, moment: int) -> NoPreemption | None:
        required = self.ask.required_node is not None
        if wait.code not in (("REQUIRED_NODE_FULL",) if required else ("QUEUE_MAX", "NO_ROOM")):
            return "NOT_ELIGIBLE"
        if wait.no_preemption in ("DISABLED", "NOT_ALLOWED", "NO_GUARANTEE"):  # No delay's end would change these.
            return cast(NoPreemption, wait.no_preemption)
        if self.rounds(moment) >= ROUNDS:
            return "ROUNDS_USED"
        if required:
            return "NO_VICTIMS"  # It takes any that there are at once.
        if moment < self.ask.created_ns + self.delay(moment):
            return "DELAY"
        return None if wait.no_preemption == "NONE" else cast(NoPreemption, wait.no_preemption)
