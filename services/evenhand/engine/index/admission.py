"""The counts of applications (`maxapplications`) of queues, users and groups, and the applications that they hold."""

from collections import Counter
from collections.abc import Iterator
from typing import Final, NamedTuple

from evenhand.engine.rules import lifecycle
from evenhand.engine.state.entities import NOT_HELD, App, Held, Queue
from evenhand.engine.state.errors import check_same
from evenhand.engine.state.fold import State
from evenhand.model import facts

_BY_QUEUE, _BY_USER, _BY_GROUP = range(3)  # These are places in `Held`.


class _CountKey(NamedTuple):
    queue: Queue
    by: int
    name: str | None  # Of the user or group.
    most: int


class _Count:
    __slots__ = ("gates", "key", "users", "value")

    def __init__(self, key: _CountKey) -> None:
        self.key = key
        self.value = 0
        self.users = 0  # The applications that are subject to it, counted or not.
        self.gates: dict[AdmissionGate, None] = {}


class AdmissionGate:
    """Stands before the applications that have yet to be counted, and that the same counts hold or let in."""

    __slots__ = ("apps", "counts", "started", "told")

    def __init__(self, counts: tuple[_Count, ...], started: bool) -> None:
        self.counts = counts
        self.started = started  # Limits count these applications already, and none is held by its own place.
        self.apps: dict[App, None] = {}
        self.told: Held = NOT_HELD

    def held(self) -> Held:
        """The deepest full queue for each kind of count."""
        full: list[str | None] = [None, None, None]
        for count in reversed(self.counts):
            key = count.key
            if count.value - (self.started and key.by != _BY_QUEUE) >= key.most:
                full[key.by] = key.queue.path
        return full[_BY_QUEUE], full[_BY_USER], full[_BY_GROUP]

    def is_open(self) -> bool:
        return self.held() == NOT_HELD


class _Counted(NamedTuple):
    by_queues: bool
    by_limits: bool


_UNCOUNTED: Final = _Counted(False, False)


class Admissions(NamedTuple):
    """What a recount changed."""

    apps: list[App]  # These stand at another gate than before, or at none.
    gates: list[AdmissionGate]  # These may have opened or shut.


class AppCounts:
    """Its owner calls `attach` and `detach`, and `touch` after each fact that may change how an application counts.

    Those are AskAdded, Allocated, Claimed, Unreserved, AskEnded and AppStateChanged. While `unsettled` is true, it
    calls `settle` before it looks at a gate.
    """

    def __init__(self, state: State) -> None:
        self.gates: dict[App, AdmissionGate] = {}  # Of the applications that a count may hold.
        self.unsettled = self.unjudged = False
        self._state = state
        self._counts: dict[_CountKey, _Count] = {}
        self._counts_of: dict[App, tuple[_Count, ...]] = {}
        self._counted: dict[App, _Counted] = {}
        self._gates: dict[tuple[tuple[_Count, ...], bool], AdmissionGate] = {}
        self._touched: dict[App, None] = {}
        self._changed_gates: dict[AdmissionGate, None] = {}
        self._unjudged_gates: dict[AdmissionGate, None] = {}
        self._unjudged_apps = {app: None for app in state.apps.values() if app.held != NOT_HELD}
        for app in state.apps.values():
            if app.state != "NEW":
                self.attach(app)
        self.settle()

    def attach(self, app: App) -> None:
        """Comes at the application's first ask, when its group has been chosen. A repeat does nothing."""
        if app in self._counts_of or not (keys := _count_keys(app)):
            return
        counts = tuple([self._counts.get(key) or self._counts.setdefault(key, _Count(key)) for key in keys])
        for count in counts:
            count.users += 1
        self._counts_of[app], self._counted[app] = counts, _UNCOUNTED
        self.touch(app)

    def detach(self, app: App) -> None:
        """Comes when the application leaves its queue: it is removed, Completed or Failed."""
        if app not in self._counts_of:
            return
        self._set_counted(app, _UNCOUNTED)
        self._set_gate(app, None)
        self._touched.pop(app, None)
        del self._counted[app]
        for count in self._counts_of.pop(app):
            count.users -= 1
            if not count.users:
                del self._counts[count.key]
        self.unsettled = True

    def touch(self, app: App) -> None:
        if app in self._counts_of:
            self._touched[app] = None
            self.unsettled = True

    def settle(self) -> Admissions:
        moved = [app for app in self._touched if self._recount(app)]
        changes = Admissions(moved, list(self._changed_gates))
        self._unjudged_apps.update(self._touched)
        self._unjudged_gates.update(self._changed_gates)
        self._touched.clear()
        self._changed_gates.clear()
        self.unsettled, self.unjudged = False, True
        return changes

    def judge(self) -> Iterator[facts.AppHeld]:
        """Says which applications have come to be held or let go, when a batch's decisions are done."""
        self.unjudged = False
        for gate in self._unjudged_gates:
            if (held := gate.held()) != gate.told:
                gate.told = held
                self._unjudged_apps.update(gate.apps)
        apps = sorted(self._unjudged_apps, key=lambda app: app.spec.number)
        self._unjudged_gates.clear()
        self._unjudged_apps.clear()
        for app in apps:
            held = self.gates[app].told if app in self.gates else NOT_HELD
            if app.asks and held != app.held:
                yield facts.AppHeld(app.id, *held)

    def _recount(self, app: App) -> bool:
        """Says whether its gate changed."""
        self._set_counted(app, _counted(app))
        gate = None
        if lifecycle.needs_admission(app):
            key = self._counts_of[app], app.started
            gate = self._gates.get(key) or AdmissionGate(*key)
        if gate is self.gates.get(app):
            return False
        self._set_gate(app, gate)
        return True

    def _set_counted(self, app: App, counted: _Counted) -> None:
        before = self._counted[app]
        if counted == before:
            return
        self._counted[app] = counted
        by_queues, by_limits = counted.by_queues - before.by_queues, counted.by_limits - before.by_limits
        for count in self._counts_of[app]:
            if change := by_queues if count.key.by == _BY_QUEUE else by_limits:
                count.value += change
                self._changed_gates.update(count.gates)

    def _set_gate(self, app: App, gate: AdmissionGate | None) -> None:
        if old := self.gates.pop(app, None):
            del old.apps[app]
            if not old.apps:
                del self._gates[old.counts, old.started]
                for count in old.counts:
                    del count.gates[old]
        if gate is None:
            return
        if not gate.apps:
            self._gates[gate.counts, gate.started] = gate
            self._changed_gates[gate] = None
            for count in gate.counts:
                count.gates[gate] = None
        self.gates[app] = gate
        gate.apps[app] = None

    def check(self) -> None:
        """It must be settled."""
        values: Counter[_CountKey] = Counter()
        gated = set()
        for app in self._state.apps.values():
            counted = _counted(app)
            for key in _count_keys(app) if app.state != "NEW" else []:
                values[key] += counted.by_queues if key.by == _BY_QUEUE else counted.by_limits
                if lifecycle.needs_admission(app):
                    gated.add((app, app.started))
        check_same("counts", "applications", {key: count.value for key, count in self._counts.items()}, dict(values))
        check_same("counts", "gates", {(app, gate.started) for app, gate in self.gates.items()}, gated)


def _counted(app: App) -> _Counted:
    return _Counted(lifecycle.counted_by_queues(app), lifecycle.counted_by_limits(app))


def _count_keys(app: App) -> list[_CountKey]:
    """The counts of its limits and then those of its queues, each from the leaf up."""
    keys = []
    for queue, limit in app.limits() if app.queue.limited else ():
        if limit.max_applications:
            by, name = (_BY_USER, app.spec.user) if limit.subject == "user" else (_BY_GROUP, app.group)
            keys.append(_CountKey(queue, by, name, limit.max_applications))
    for queue in app.queue.lineage:
        if queue.settings.max_applications:
            keys.append(_CountKey(queue, _BY_QUEUE, None, queue.settings.max_applications))
    return keys
