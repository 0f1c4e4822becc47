"""Service order: which of some waiting classes comes first. It is kept up to date change by change.

Queues are ordered by `priority.offset`, then by past usage if they have a half-life, then by share. An ask's own
priority counts only inside its leaf.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable
from typing import Any, Final, TypeAlias

from evenhand.engine.index.evenhand.bitsets import Slots
from evenhand.engine.index.evenhand.jobs import Job, JobClass, Key
from evenhand.engine.index.evenhand.ranking import Ranking
from evenhand.engine.rules import guarantees, order, shares
from evenhand.engine.rules.plans import precedes
from evenhand.engine.state.entities import App, Queue
from evenhand.engine.state.fold import State
from evenhand.model.quantities import SECOND

_Entry: TypeAlias = tuple[Any, ...]  # A sort key whose last item is the thing that it sorts.

_FEW: Final = 8  # Fewer classes are compared one by one.
_REWEIGHED_A_SECOND: Final = 200  # Past usage drifts all the time, so many lines are re-sorted less often than few.


def _remove(entries: list[_Entry], entry: _Entry) -> None:
    del entries[0 if entries[0] is entry else bisect_left(entries, entry)]


class Owner:
    """The classes of one application in a `fair` leaf, of one user under a half-life, or else of a whole leaf."""

    __slots__ = ("classes", "entry", "members", "subject", "weight")

    def __init__(self, subject: object) -> None:
        self.subject = subject
        self.classes = Ranking()
        self.members = 0  # The same as a set, if it has a subject.
        self.weight: Any = 0.0
        self.entry: _Entry | None = None


class Line:
    """What waits beneath one queue."""

    __slots__ = (
        "above", "backfill", "bases", "children", "classes", "depth", "entry", "offset", "owners", "parent", "past",
        "path", "queue", "ranked", "unsorted",
    )  # fmt: skip

    def __init__(self, queue: Queue, parent: Line | None) -> None:
        self.queue, self.parent = queue, parent
        self.path: tuple[Line, ...] = (*parent.path, self) if parent else (self,)
        self.depth = len(self.path)
        self.classes = self.offset = 0
        self.past = 0.0
        self.entry: _Entry | None = None  # Its place among its parent's `children`.
        self.bases: order.Bases | None = None
        self.children: list[_Entry] = []
        self.owners: dict[object, Owner] = {}
        self.ranked: list[_Entry] = []  # The owners, each by its first class.
        self.above: dict[int, int] = {}  # The answers of `above_priority` since a class last moved.
        self.backfill = Ranking()
        self.unsorted: dict[JobClass, None] = {}  # The classes whose place in `backfill` is out of date.


class ServiceOrder:
    def __init__(self, state: State, classes: Slots[JobClass], backfill_key: Callable[[JobClass], Key]) -> None:
        self.moved: dict[Queue, None] = {}  # The leaves whose usage or waiting asks have changed.
        self.lines: dict[Queue, Line] = {}
        self.root = self.line(state.queues["root"])
        self._state, self._classes, self._backfill_key = state, classes, backfill_key
        self._moved_owners: dict[Owner, Line] = {}
        self._basis = state.capacity, state.lanes.by_name
        self._weighed_at = state.now
        self._weighed: dict[Line, None] = {}  # The lines that are ordered by past usage, or order their users so.

    def line(self, queue: Queue) -> Line:
        found = self.lines.get(queue)
        if found is None:
            found = self.lines[queue] = Line(queue, self.line(queue.parent) if queue.parent else None)
        return found

    def beneath(self, queue: Queue) -> int:
        """The classes that wait beneath the queue."""
        line = self.lines.get(queue)
        return line.classes if line else 0

    # Changes

    def add(self, job_class: JobClass) -> None:
        leaf = self.line(job_class.leaf)
        for line in leaf.path:
            line.classes |= job_class.bit
        if job_class.owner not in leaf.owners:
            leaf.owners[job_class.owner] = Owner(job_class.owner)
        if job_class.owner is not None:
            leaf.owners[job_class.owner].members |= job_class.bit

    def place(self, job_class: JobClass) -> None:
        """Files the class by its new head."""
        leaf = self.lines[job_class.leaf]
        owner = leaf.owners[job_class.owner]
        old, job_class.order_key = job_class.order_key, (job_class.head.place, job_class.slot, job_class)
        if old:
            owner.classes.replace(old, job_class.order_key)
        else:
            owner.classes.add(job_class.order_key)
        leaf.unsorted[job_class] = self.moved[leaf.queue] = None
        if leaf.above:
            leaf.above.clear()
        if owner.subject is not None:
            self._moved_owners[owner] = leaf

    def remove(self, job_class: JobClass) -> None:
        leaf = self.lines[job_class.leaf]
        for line in leaf.path:
            line.classes ^= job_class.bit
        owner = leaf.owners[job_class.owner]
        owner.classes.remove(job_class.order_key)
        if job_class.backfill_key:
            leaf.backfill.remove(job_class.backfill_key)
        leaf.unsorted.pop(job_class, None)
        leaf.above.clear()
        self.moved[leaf.queue] = None
        if not owner.classes.entries:
            del leaf.owners[owner.subject]
        if owner.subject is not None:
            owner.members ^= job_class.bit
            self._moved_owners[owner] = leaf

    def rebound(self, leaf: Queue) -> None:
        """Its share is measured against a new guarantee or maximum."""
        if line := self.lines.get(leaf):
            line.bases, self.moved[leaf] = None, None

    def usage_changed(self, app: App) -> None:
        """In a `fair` leaf."""
        if (leaf := self.lines.get(app.queue)) and (owner := leaf.owners.get(app)):
            self._moved_owners[owner] = leaf

    def settle(self) -> None:
        state = self._state
        if self._basis[0] != state.capacity or self._basis[1] is not state.lanes.by_name:
            self._basis = state.capacity, state.lanes.by_name
            for line in self.lines.values():
                line.bases = None
                if line.owners:
                    self.moved[line.queue] = None
        if self._weighed and state.now > self._weighed_at:
            self._reweigh()
        if self._moved_owners:
            for owner, leaf in self._moved_owners.items():
                self._rank_owner(owner, leaf)
            self._moved_owners.clear()
        for queue in self.moved:
            if queue in self.lines:
                self._rank_path(self.lines[queue])
        self.moved.clear()

    def _reweigh(self) -> None:
        count = sum(1 + len(line.owners) for line in self._weighed)
        if (self._state.now - self._weighed_at) * _REWEIGHED_A_SECOND < count * SECOND:
            return
        self._weighed_at, weighed, self._weighed = self._state.now, self._weighed, {}
        for line in weighed:
            if line.classes:
                self.moved[line.queue] = None
                self._moved_owners.update((owner, line) for owner in line.owners.values() if owner.subject is not None)

    def _past_usage(self, line: Line, user: str | None) -> float:
        if not self._weighed:
            self._weighed_at = self._state.now
        self._weighed[line] = None
        return shares.past_usage(self._state.past_usage.get((line.queue.path, user)), self._weighed_at)

    def _rank_owner(self, owner: Owner, leaf: Line) -> None:
        if owner.entry:
            _remove(leaf.ranked, owner.entry)
            owner.entry = None
        if owner.classes.entries:
            if isinstance(owner.subject, App):
                owner.weight = order.application_share(self._state, owner.subject)
            elif isinstance(owner.subject, str):
                owner.weight = self._past_usage(leaf, owner.subject)
            owner.entry = (_weighted(leaf, owner, owner.classes.entries[0][-1]), owner)
            insort(leaf.ranked, owner.entry)

    def _rank_path(self, line: Line) -> None:
        """Puts the queue, and each above it, in its place among its siblings."""
        lanes = self._state.lanes
        while parent := line.parent:
            siblings, queue = parent.children, line.queue
            if entry := line.entry:
                del siblings[0 if siblings[0] is entry else bisect_left(siblings, entry)]
                line.entry = None
            if line.classes:
                offset, children, policy = queue.policy.priority_offset, line.children, parent.queue.policy
                if children and not queue.policy.priority_fence:
                    offset += children[0][-1].offset if queue.policy.by_priority else max(_offsets(children))
                if line.bases is None:
                    line.bases = order.share_bases(self._state, queue)
                share = order.queue_share(queue.used, line.bases)
                wanted = -queue.pending if lanes.in_name_order else -lanes.by_names(queue.pending)
                if policy.half_life:
                    line.past = self._past_usage(line, None)
                if policy.by_priority:
                    entry = -offset, line.past, share, wanted, queue.path, line
                else:
                    entry = line.past, share, -offset, wanted, queue.path, line
                line.offset, line.entry = offset, entry
                insort(siblings, entry)
            line = parent

    # Questions

    def first(self, among: int, backfill: bool = False) -> JobClass:
        """The first of some classes. `backfill` orders those of a leaf by priority, then by how small and short."""
        line = self.root
        if among == line.classes:
            while line.children:
                line = line.children[0][-1]
            if not (backfill or line.ranked):
                head: JobClass = line.owners[None].classes.entries[0][-1]
                return head
            among = line.classes
        several = among.bit_count() > 1
        while several and line.children:
            child = line.children[0][-1]
            line = child if child.classes & among else self._first_child(line, among)
            among &= line.classes
        count = among.bit_count()
        if count == 1:
            return self._classes.members[among.bit_length() - 1]
        if backfill:
            self._sort_backfill(line)
            return line.backfill.first(among)
        if not line.ranked:
            return line.owners[None].classes.first(among)
        if count < _FEW:
            return min(self._classes.of(among), key=self._key_in_leaf)
        return self._first_weighted(line, among)

    def _first_child(self, line: Line, among: int) -> Line:
        if len(line.children) > 16 and among.bit_count() ** 2 < len(line.children):
            beneath = (self.lines[job_class.leaf].path[line.depth] for job_class in self._classes.of(among))
            return min(beneath, key=lambda child: child.entry or ())
        for entry in line.children:
            child: Line = entry[-1]
            if child.classes & among:
                return child
        raise LookupError("none of the classes waits beneath the queue")

    def _first_weighted(self, leaf: Line, among: int) -> JobClass:
        best: _Entry = ()
        for least, owner in leaf.ranked:
            if best and least >= best[0]:
                break
            if members := owner.members & among:
                first = owner.classes.first(members)
                key = _weighted(leaf, owner, first)
                best = min(best, (key, first)) if best else (key, first)
        found: JobClass = best[1]
        return found

    def _sort_backfill(self, leaf: Line) -> None:
        for job_class in leaf.unsorted:
            if job_class.backfill_key:
                leaf.backfill.remove(job_class.backfill_key)
            job_class.backfill_key = (*self._backfill_key(job_class), job_class.slot, job_class)
            leaf.backfill.add(job_class.backfill_key)
        leaf.unsorted.clear()

    def _key_in_leaf(self, job_class: JobClass) -> Key:
        leaf = self.lines[job_class.leaf]
        return _weighted(leaf, leaf.owners[job_class.owner], job_class)

    def above_priority(self, leaf: Queue, priority: int) -> int:
        """The classes of the leaf that may have a job with a higher priority."""
        line, found = self.lines[leaf], 0
        if not leaf.policy.by_priority:
            return line.classes
        if priority in line.above:
            return line.above[priority]
        for owner in (entry[-1] for entry in line.ranked) if line.ranked else line.owners.values():
            if not (higher := owner.classes.before(((-priority,),))):
                break  # The owners are ranked by their highest priorities.
            found |= higher
        line.above[priority] = found
        return found

    def ahead_of(self, job: Job, among: int) -> int:
        """Those of some classes whose heads precede the job in its leaf."""
        line, policy = self.lines[job.job_class.leaf], job.job_class.leaf.policy
        among &= line.classes
        if among.bit_count() < _FEW:
            return sum([own.bit for own in self._classes.of(among) if precedes(own.head.first, job.first)])
        if policy.fair or policy.half_life:
            return among & self.above_priority(line.queue, job.first.spec.priority) if policy.by_priority else 0
        return among & line.owners[None].classes.before((job.place,))

    def is_lighter(self, job: Job, other: Job) -> bool:
        """Whether the job comes before the other because its queue, or its user in their leaf, has used less."""
        own, theirs = self.lines[job.job_class.leaf], self.lines[other.job_class.leaf]
        if own is theirs:
            weights = [own.owners[one.job_class.owner].weight for one in (job, other)]
            ahead = _with_weight(own, weights[0], job.place) < _with_weight(own, weights[1], other.place)
            return bool(ahead and weights[0] < weights[1])
        first, second = next((a, b) for a, b in zip(own.path, theirs.path, strict=False) if a is not b)
        return first.past < second.past and (first.entry or ()) < (second.entry or ())

    def by_offset(self) -> dict[int, int]:
        """The classes by the `priority.offset` of their leaves, as root sees it."""
        found: dict[int, int] = {}
        for line in self.lines.values():
            if line.owners:
                offset = guarantees.offset_of(line.queue.lineage)
                found[offset] = found.get(offset, 0) | line.classes
        return found


def _offsets(children: list[_Entry]) -> list[int]:
    return [child[-1].offset for child in children]


def _weighted(leaf: Line, owner: Owner, job_class: JobClass) -> Key:
    return _with_weight(leaf, owner.weight, job_class.head.place)


def _with_weight(leaf: Line, weight: object, key: Key) -> Key:
    """A job's key starts with its priority, unless the leaf has `application.sort.priority: disabled`."""
    return (key[0], weight, *key[1:]) if leaf.queue.policy.by_priority else (weight, *key)
