"""Service order, kept up to date change by change, and the search for the first turn that can do something.

Each parent keeps its waiting children sorted. Each leaf has a *desk* per tier, with a heap of the turns that are worth
a try and a *bay* per obstacle for the rest. Opening an obstacle wakes nothing: the search takes turns out of its bays
one at a time, in order, and stops once the obstacle is found shut again. So freeing room for one ask costs the same
whether ten or ten thousand groups wait for it.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any, Final, TypeAlias

from evenhand.engine.index.yunikorn.turns import ASLEEP, AppKey, Entry, Obstacle, Turn
from evenhand.engine.state.entities import App, Ask, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import LANE, LANE_BITS

Attempt: TypeAlias = Callable[[Ask, Any], Obstacle | None]  # takes the turn too; None if it has decided something
_QueueEntry: TypeAlias = "tuple[float, float, int, str, Rank]"
_TIERS: Final = 3
_OPENINGS_KEPT: Final = 1024


class Tally:
    """A multiset of priorities that knows its highest."""

    __slots__ = ("counts", "distinct")

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}
        self.distinct: list[int] = []

    def add(self, priority: int) -> None:
        self.counts[priority] = count = self.counts.get(priority, 0) + 1
        if count == 1:
            insort(self.distinct, priority)

    def remove(self, priority: int) -> None:
        self.counts[priority] -= 1
        if not self.counts[priority]:
            del self.counts[priority], self.distinct[bisect_left(self.distinct, priority)]


class Bay:
    """The turns of one leaf that are behind one obstacle."""

    __slots__ = ("count", "entry", "heap", "obstacle", "tie")

    def __init__(self, obstacle: Obstacle, serial: int) -> None:
        self.obstacle = obstacle
        self.tie = -serial
        self.heap: list[Any] = []
        self.count = 0
        self.entry: Entry | None = None  # while it stands among the turns that are worth a try


class Desk:
    __slots__ = (
        "above",
        "awake",
        "bays",
        "bays_beneath",
        "front",
        "front_max",
        "lineage",
        "obstacles",
        "openings",
        "woken",
    )

    def __init__(self, rank: Rank, parent: Desk | None) -> None:
        self.lineage: tuple[Desk, ...] = (self, *parent.lineage) if parent else (self,)
        self.awake: dict[Rank, None] = {}  # the children with a turn beneath them that is worth a try
        self.above: tuple[tuple[dict[Rank, None], Rank], ...] = ((parent.awake, rank), *parent.above) if parent else ()
        self.bays_beneath: dict[Obstacle, int] = {}
        self.obstacles = self.bays_beneath.keys()
        self.bays: dict[Obstacle, Bay] = {}
        self.woken: dict[Turn, None] = {}  # not yet in `front`, since keys may change until the search
        self.front: list[Any] = []
        self.openings = 0  # how many of all openings so far it has seen
        self.front_max = 64  # past this, outdated entries are swept


class Rank:
    """A queue's standing among its siblings."""

    __slots__ = (
        "bases",
        "children",
        "desks",
        "entry",
        "leaf",
        "path",
        "priorities",
        "queue",
        "siblings",
        "siblings_by_priority",
    )

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.leaf = queue.settings.leaf
        self.desks: tuple[Desk, ...] = tuple(
            Desk(self, queue.parent.rank.desks[tier] if queue.parent else None) for tier in range(_TIERS)
        )
        self.children: list[_QueueEntry] = []  # those with waiting asks, in order
        parent = queue.parent
        self.path: tuple[Rank, ...] = (self, *parent.rank.path) if parent else ()  # up to, but without, root
        self.siblings: list[_QueueEntry] = parent.rank.children if parent else []
        self.siblings_by_priority = parent is not None and parent.policy.by_priority
        self.priorities = Tally()  # of a leaf's waiting applications
        self.entry: _QueueEntry | None = None
        self.bases: list[tuple[int, int | None]] | None = None  # each type's lane and divisor, by name


class Order:
    def __init__(self, state: State) -> None:
        self.moved: dict[Queue, None] = {}  # leaves whose usage or waiting asks changed
        self.moved_apps: dict[App, None] = {}
        self._state = state
        self._open: set[Obstacle] = set()
        self._opened: list[Obstacle] = []  # the newest openings
        self._openings = 0
        self._serial = 0
        self._capacity, self._types = state.capacity, state.lanes.by_name

    def serial(self) -> int:
        self._serial += 1
        return self._serial

    # Keys

    def add_waiting(self, app: App, priority: int) -> None:
        self.moved[app.queue] = None
        tally = app.priorities
        if tally is None:
            app.priorities = tally = Tally()
            tally.add(priority)
            app.queue.rank.priorities.add(priority)
            app.key = _app_key(app, priority)
        elif priority in tally.counts:
            tally.counts[priority] += 1
        else:
            highest = tally.distinct[-1]
            tally.add(priority)
            self._priority_changed(app, highest, tally)

    def remove_waiting(self, app: App, priority: int) -> None:
        self.moved[app.queue] = None
        tally = app.priorities
        if tally is None:
            return
        if tally.counts[priority] > 1:
            tally.counts[priority] -= 1
        elif len(tally.distinct) == 1:
            app.priorities = None
            app.queue.rank.priorities.remove(priority)
        else:
            highest = tally.distinct[-1]
            tally.remove(priority)
            self._priority_changed(app, highest, tally)

    def _priority_changed(self, app: App, before: int, tally: Tally) -> None:
        if tally.distinct[-1] != before:
            app.queue.rank.priorities.remove(before)
            app.queue.rank.priorities.add(tally.distinct[-1])
            self.moved_apps[app] = None

    def refresh(self) -> None:
        if self.moved_apps:
            for app in self.moved_apps:
                self._refresh_app(app)
            self.moved_apps.clear()
        state = self._state
        if state.capacity != self._capacity or state.lanes.by_name is not self._types:
            self._capacity, self._types = state.capacity, state.lanes.by_name
            self._rebase(state.queues["root"].rank)
        for leaf in self.moved:
            for rank in leaf.rank.path:
                self._refresh_queue(rank)
        self.moved.clear()

    def _refresh_app(self, app: App) -> None:
        if app.priorities is None or (key := _app_key(app, app.priorities.distinct[-1])) == app.key:
            return
        forward, app.key = key < app.key, key
        if forward:  # Heaps notice a move backward by themselves.
            for strand in app.strands:
                strand.line.rank(strand)
                self.wake(strand.line)
            for solo in app.solos:
                self.wake(solo)

    def _rebase(self, rank: Rank) -> None:
        rank.bases = None
        if rank.leaf:
            self.moved[rank.queue] = None
        for entry in rank.children:
            self._rebase(entry[4])

    def _refresh_queue(self, rank: Rank) -> None:
        queue, siblings = rank.queue, rank.siblings
        policy = queue.policy
        if entry := rank.entry:
            del siblings[0 if siblings[0] is entry else bisect_left(siblings, entry)]
        priority: float
        if rank.children:
            priority = -rank.children[0][0] if policy.by_priority else -min([child[1] for child in rank.children])
        elif rank.priorities.distinct:
            priority = rank.priorities.distinct[-1]
        else:
            rank.entry = rank.bases = None
            return
        if policy.priority_fence:
            priority = policy.priority_offset
        elif policy.priority_offset:
            priority = max(-(2**31), min(2**31 - 1, priority + policy.priority_offset))
        if rank.bases is None:
            rank.bases = self._bases(queue)
        used, pending = queue.used, queue.pending
        share, wanted = 0.0, 0
        for shift, base in rank.bases:
            wanted = (wanted << LANE_BITS) - (pending >> shift & LANE)
            if base:
                if (part := (used >> shift & LANE) / base) > share:
                    share = part
            elif base == 0 and used >> shift & LANE:
                share = max(share, 1.0)
        if rank.siblings_by_priority:
            rank.entry = entry = (-priority, share, wanted, queue.path, rank)
        else:
            rank.entry = entry = (share, -priority, wanted, queue.path, rank)
        insort(siblings, entry)

    def _bases(self, queue: Queue) -> list[tuple[int, int | None]]:
        bases = {shift: amount for _, shift in self._types if (amount := self._capacity >> shift & LANE)}
        for above in reversed(queue.lineage):
            bases.update(above.max.parts)
        bases.update(queue.guaranteed.parts)
        return [(shift, bases.get(shift)) for _, shift in self._types]

    def position(self, ask: Ask) -> list[Any]:
        """Sorts waiting asks into service order."""
        queues = [queue.rank.entry[:4] for queue in reversed(ask.app.queue.lineage) if queue.rank.entry]
        return [*queues, ask.app.key, -ask.spec.priority, ask.age]

    # Waking and parking

    def open(self, obstacle: Obstacle) -> None:
        if obstacle.bays and obstacle not in self._open:
            self._open.add(obstacle)
            self._opened.append(obstacle)
            self._openings += 1
            if len(self._opened) > 2 * _OPENINGS_KEPT:
                del self._opened[:_OPENINGS_KEPT]

    def wake(self, turn: Turn) -> None:
        if turn.retired:
            return
        if turn.bay:
            self._unpark(turn, turn.bay)
        turn.entry = None
        turn.desk.woken[turn] = None
        for awake, rank in turn.desk.above:
            awake[rank] = None

    def retire(self, turn: Turn) -> None:
        if turn.bay:
            self._unpark(turn, turn.bay)
        turn.entry, turn.retired = None, True
        turn.desk.woken.pop(turn, None)

    def _park(self, turn: Turn, entry: Entry, obstacle: Obstacle) -> None:
        self._open.discard(obstacle)
        bay = turn.desk.bays.get(obstacle)
        if bay is None:
            bay = turn.desk.bays[obstacle] = Bay(obstacle, self.serial())
            obstacle.bays += 1
            for desk in turn.desk.lineage:
                desk.bays_beneath[obstacle] = desk.bays_beneath.get(obstacle, 0) + 1
        elif len(bay.heap) > 2 * bay.count + 16:
            bay.heap = [parked for parked in bay.heap if parked[4].entry is parked]
            heapify(bay.heap)
        heappush(bay.heap, entry)
        bay.count += 1
        bay.entry = None
        turn.bay = bay

    def _unpark(self, turn: Turn, bay: Bay) -> None:
        turn.bay = None
        bay.count -= 1
        if bay.count:
            return
        obstacle, bay.entry = bay.obstacle, None
        del turn.desk.bays[obstacle]
        for desk in turn.desk.lineage:
            if count := desk.bays_beneath[obstacle] - 1:
                desk.bays_beneath[obstacle] = count
            else:
                del desk.bays_beneath[obstacle]
        obstacle.bays -= 1
        if not obstacle.bays:
            self._open.discard(obstacle)
            obstacle.abandoned()

    # The search

    def serve(self, root: Rank, attempts: Sequence[Attempt]) -> bool:
        """Lets the first turn that can decide something do so, and says whether there was one."""
        is_open = self._open
        for tier, desk in enumerate(root.desks):
            if (desk.awake or (is_open and not desk.obstacles.isdisjoint(is_open))) and self._serve(
                root, tier, attempts
            ):
                return True
        return False

    def _serve(self, rank: Rank, tier: int, attempts: Sequence[Attempt]) -> bool:
        is_open, obstacles, awake = self._open, rank.desks[tier].obstacles, rank.desks[tier].awake
        opened = is_open and not obstacles.isdisjoint(is_open)
        for entry in rank.children:
            child = entry[4]
            if child in awake or (opened and not child.desks[tier].obstacles.isdisjoint(is_open)):
                if self._serve_leaf(child.desks[tier], attempts) if child.leaf else self._serve(child, tier, attempts):
                    if child.leaf and _spent(child.desks[tier]):
                        awake.pop(child, None)
                    else:
                        awake[child] = None
                    return True
                awake.pop(child, None)
                opened = opened and not obstacles.isdisjoint(is_open)
                if not (opened or awake):
                    break
        awake.clear()
        return False

    def _serve_leaf(self, desk: Desk, attempts: Sequence[Attempt]) -> bool:
        front = desk.front
        if desk.woken:
            if len(front) > desk.front_max:
                front[:] = [entry for entry in front if entry[4].entry is entry]
                heapify(front)
                desk.front_max = 2 * len(front) + 64
            for woken in desk.woken:
                heappush(front, _entry(woken))
            desk.woken.clear()
        if unseen := self._openings - desk.openings:
            desk.openings = self._openings
            few = unseen <= min(len(desk.bays), len(self._opened))
            for obstacle in self._opened[-unseen:] if few else desk.obstacles & self._open:
                if (bay := desk.bays.get(obstacle)) and bay.entry is None:
                    _offer(bay, front)
        while front:
            entry = front[0]
            turn = entry[4]
            if turn.entry is not entry:
                heappop(front)
            elif type(turn) is Bay:
                heappop(front)
                self._draw(turn, front)
            else:
                ask = turn.head()
                if ask.age != entry[2] or ask.app.key is not entry[0]:
                    turn.entry = entry = (ask.app.key, entry[1], ask.age, entry[3], turn)
                    heapreplace(front, entry)
                    if front[0] is not entry:
                        continue
                if (met := attempts[turn.stage](ask, turn)) is None:
                    return True
                heappop(front)
                if met is ASLEEP:
                    turn.entry = None
                else:
                    self._park(turn, entry, met)
        return False

    def _draw(self, bay: Bay, front: list[Any]) -> None:
        """Brings the bay's first turn to the front, unless the obstacle is still there."""
        bay.entry = None
        if bay.obstacle not in self._open or not bay.obstacle.passable():
            self._open.discard(bay.obstacle)
            return
        while (entry := heappop(bay.heap))[4].entry is not entry:
            pass
        self._unpark(entry[4], bay)
        heappush(front, entry)
        if bay.count:
            _offer(bay, front)


def _spent(desk: Desk) -> bool:
    """Whether the turn that was just served was the last one there worth a try. If so the desk is cleared."""
    if len(desk.front) != 1 or desk.woken or desk.front[0][4].entry is not None:
        return False
    desk.front.clear()
    return True


def _entry(turn: Any) -> Entry:
    ask = turn.head()
    entry: Entry = (ask.app.key, -ask.spec.priority, ask.age, turn.tie, turn)
    turn.entry = entry
    return entry


def _offer(bay: Bay, front: list[Any]) -> None:
    first = bay.heap[0]
    bay.entry = entry = (first[0], first[1], first[2], bay.tie, bay)
    heappush(front, entry)


def _app_key(app: App, priority: int) -> AppKey:
    policy = app.queue.policy
    if not policy.fair:
        return -priority if policy.by_priority else 0, app.age
    guaranteed, share, used, shift = dict(app.queue.guaranteed.parts), [], app.real_used, 0
    while used >> shift:
        if amount := used >> shift & LANE:
            share.append(amount / (guaranteed.get(shift) or 1))
        shift += LANE_BITS
    share.sort(reverse=True)
    return (-priority, share, app.age) if policy.by_priority else (share, -priority, app.age)
