"""Service order among queues and among applications, kept up to date change by change."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Any, Final

from evenhand.engine.index.yunikorn.parking import AppKey, Position
from evenhand.engine.rules.order import Bases, application_share, queue_share, share_bases
from evenhand.engine.state.entities import App, Queue
from evenhand.engine.state.errors import check_same
from evenhand.engine.state.fold import State

_PRIORITY_MAX: Final = 2**31 - 1


class Tally:
    """A multiset of priorities that knows its highest."""

    __slots__ = ("changed", "counts", "distinct")

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}
        self.distinct: list[int] = []  # From the lowest.
        self.changed = False  # In `distinct`, since its owner last cleared this.

    def add(self, priority: int) -> None:
        self.counts[priority] = count = self.counts.get(priority, 0) + 1
        if count == 1:
            insort(self.distinct, priority)
            self.changed = True

    def remove(self, priority: int) -> None:
        self.counts[priority] -= 1
        if not self.counts[priority]:
            del self.counts[priority], self.distinct[bisect_left(self.distinct, priority)]
            self.changed = True


class QueuePosition(Position):
    """A queue's standing among its siblings."""

    __slots__ = ("bases", "parent", "path", "priorities", "priority", "queue")

    def __init__(self, queue: Queue, parent: QueuePosition | None) -> None:
        super().__init__(parent, queue.settings.leaf)
        self.queue, self.parent = queue, parent
        self.path: tuple[QueuePosition, ...] = (self, *parent.path) if parent else ()  # Up to, but without, root.
        self.priorities = Tally()  # Of its applications or children that have waiting asks.
        self.priority: int | None = None  # Its own, while asks wait beneath it.
        self.bases: Bases | None = None  # Of its share.

    def take_priority(self, parent: QueuePosition) -> None:
        """Follows a change of the priorities beneath it."""
        distinct, self.priorities.changed = self.priorities.distinct, False
        priority = _priority(self.queue, distinct[-1]) if distinct else None
        if priority != self.priority:
            if self.priority is not None:
                parent.priorities.remove(self.priority)
            if priority is not None:
                parent.priorities.add(priority)
            self.priority = priority


class AppPosition:
    """An application's standing in its leaf, while it has waiting asks.

    Its asks share candidates with the equal asks of other applications, and each of those has to be moved when the
    application moves. So one that moves while it has many gets ready queues of its `own`, which move as one.
    """

    __slots__ = ("app", "inner_key", "key", "leaf", "own", "parts", "priorities")

    def __init__(self, app: App, leaf: QueuePosition, key: AppKey) -> None:
        self.app, self.leaf = app, leaf
        self.priorities = Tally()  # Of its waiting asks.
        self.key = key
        self.inner_key = self.key  # What its candidates sort by. It is empty in ready queues of its own.
        self.own: Position | None = None
        self.parts: dict[Any, None] = {}  # What it has in ready queues. Each has `move_forward`.


class Order:
    """Its owner notes what has moved, and calls `refresh_apps` and `refresh_queues` before a search."""

    PARTS_MAX = 16  # An application that moves with more parts gets ready queues of its own.

    def __init__(self, state: State) -> None:
        self.queues: dict[Queue, QueuePosition] = {}
        self.apps: dict[App, AppPosition] = {}
        self.moved_leaves: dict[Queue, None] = {}  # Their usage or their waiting asks have changed.
        self.moved_apps: dict[App, None] = {}
        self._state = state
        self._capacity, self._types = state.capacity, state.lanes.by_name

    def add_queue(self, queue: Queue) -> None:
        self.queues[queue] = QueuePosition(queue, self.queues[queue.parent] if queue.parent else None)

    def remove_queue(self, queue: Queue) -> None:
        self.refresh_queues()
        del self.queues[queue]

    def rebase(self, leaf: Queue) -> None:
        """The leaf's maximum or guarantee has changed."""
        self.queues[leaf].bases = self.moved_leaves[leaf] = None
        if leaf.policy.fair:
            self.moved_apps.update(dict.fromkeys(leaf.apps.values()))

    def add_waiting(self, app: App, priority: int) -> AppPosition:
        self.moved_leaves[app.queue] = None
        position = self.apps.get(app)
        if position is None:
            position = self.apps[app] = AppPosition(app, self.queues[app.queue], _app_key(self._state, app, priority))
            position.priorities.add(priority)
            position.leaf.priorities.add(priority)
        elif priority in position.priorities.counts:
            position.priorities.counts[priority] += 1
        else:
            highest = position.priorities.distinct[-1]
            position.priorities.add(priority)
            self._priority_changed(position, highest)
        return position

    def remove_waiting(self, position: AppPosition, priority: int) -> None:
        tally = position.priorities
        self.moved_leaves[position.app.queue] = None
        if tally.counts[priority] > 1:
            tally.counts[priority] -= 1
        elif len(tally.distinct) > 1:
            highest = tally.distinct[-1]
            tally.remove(priority)
            self._priority_changed(position, highest)
        else:
            del self.apps[position.app]
            position.leaf.priorities.remove(priority)
            if position.own:
                _place(position.own, position.leaf, None)

    def _priority_changed(self, position: AppPosition, before: int) -> None:
        if (highest := position.priorities.distinct[-1]) != before:
            position.leaf.priorities.remove(before)
            position.leaf.priorities.add(highest)
            self.moved_apps[position.app] = None

    def refresh_apps(self) -> Iterator[App]:
        """Yields those that get ready queues of their own, into which the owner must move their asks."""
        for app in self.moved_apps:
            position = self.apps.get(app)
            if (
                position is None
                or (key := _app_key(self._state, app, position.priorities.distinct[-1])) == position.key
            ):
                continue
            forward, position.key = key < position.key, key
            if position.own is None and len(position.parts) > self.PARTS_MAX:
                position.own, position.inner_key = Position(position.leaf, is_leaf=True), ()
                yield app
            if position.own:
                _place(position.own, position.leaf, (key, position.own))
                continue
            position.inner_key = key
            if forward:  # The search notices a move backward by itself.
                for part in position.parts:
                    part.move_forward()
        self.moved_apps.clear()

    def refresh_queues(self) -> None:
        state = self._state
        if state.capacity != self._capacity or state.lanes.by_name is not self._types:
            self._capacity, self._types = state.capacity, state.lanes.by_name
            self._rebase_all(self.queues[state.queues["root"]])
        for leaf in self.moved_leaves:
            self._refresh_path(self.queues[leaf])
        self.moved_leaves.clear()

    def _rebase_all(self, position: QueuePosition) -> None:
        position.bases = None
        if position.queue.settings.leaf:
            self.moved_leaves[position.queue] = None
        else:
            for entry in position.children:
                self._rebase_all(entry[-1])

    def _refresh_path(self, position: QueuePosition) -> None:
        """Puts the queue, and each above it, in its place among its siblings."""
        lanes = self._state.lanes
        while parent := position.parent:
            queue, siblings = position.queue, parent.children
            if old := position.entry:
                del siblings[0 if siblings[0] is old else bisect_left(siblings, old)]
            if position.priorities.changed:
                position.take_priority(parent)
            if (priority := position.priority) is None:
                position.bases = position.entry = None
            else:
                if position.bases is None:
                    position.bases = share_bases(self._state, queue)
                share = queue_share(queue.used, position.bases)
                wanted = -queue.pending if lanes.in_name_order else -lanes.by_names(queue.pending)
                if parent.queue.policy.by_priority:
                    position.entry = -priority, share, wanted, queue.path, position
                else:
                    position.entry = share, -priority, wanted, queue.path, position
                insort(siblings, position.entry)
            position = parent

    def key_of(self, app: App) -> list[Any]:
        """Sorts the applications that have waiting asks, across all leaves."""
        position = self.apps[app]
        return [*(queue.entry[:-1] for queue in reversed(position.leaf.path) if queue.entry), position.key]

    def check(self) -> None:
        for app, position in self.apps.items():
            check_same(app, "its key", position.key, _app_key(self._state, app, max(position.priorities.counts)))
        busy = {queue for app in self.apps for queue in app.queue.lineage}
        for queue, place in self.queues.items():
            check_same(queue, "the order", place.children, sorted(place.children))
            if queue.parent:
                listed = place.entry in self.queues[queue.parent].children
                check_same(queue, "whether it waits", listed, queue in busy)


def _place(position: Position, parent: Position, entry: tuple[Any, ...] | None) -> None:
    siblings = parent.children
    if old := position.entry:
        del siblings[0 if siblings[0] is old else bisect_left(siblings, old)]
    position.entry = entry
    if entry:
        insort(siblings, entry)


def _priority(queue: Queue, highest: int) -> int:
    """A queue's priority, from the highest beneath it."""
    policy = queue.policy
    if policy.priority_fence:
        return policy.priority_offset
    if not policy.priority_offset:
        return highest
    return max(-_PRIORITY_MAX - 1, min(_PRIORITY_MAX, highest + policy.priority_offset))


def _app_key(state: State, app: App, priority: int) -> AppKey:
    """No two are equal: the age of an application ends in a number of its own, or in that of one of its asks."""
    policy = app.queue.policy
    if not policy.fair:
        return -priority if policy.by_priority else 0, app.age
    share = application_share(state, app)
    return (-priority, share, app.age) if policy.by_priority else (share, -priority, app.age)
