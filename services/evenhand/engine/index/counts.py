"""What each application is subject to: the caps on its path, and the counts that may keep it from starting."""

from __future__ import annotations

from collections.abc import Iterable

from evenhand.engine.index.caps import Cap
from evenhand.engine.index.turns import Obstacle
from evenhand.engine.state.entities import NOT_HELD, App, Held, Queue
from evenhand.engine.state.packing import Lanes

_BY_QUEUE, _BY_USER, _BY_GROUP = range(3)  # places in `Held`
_Key = tuple[Queue, int, str | None]


class Count:
    """One `maxapplications`."""

    __slots__ = ("entrances", "key", "most", "users", "value")

    def __init__(self, key: _Key, most: int) -> None:
        self.key, self.most = key, most
        self.value = self.users = 0
        self.entrances: dict[Entrance, None] = {}


class Entrance(Obstacle):
    """Applications that have yet to be counted, and that the same counts hold or let in."""

    __slots__ = ("apps", "counts", "started", "told")

    def __init__(self, counts: tuple[Count, ...], started: bool) -> None:
        self.bays = 0
        self.counts = counts
        self.started = started  # limits count these applications already, and none is held by itself
        self.apps: dict[App, None] = {}
        self.told: Held = NOT_HELD

    def held(self) -> Held:
        full: list[str | None] = [None, None, None]
        for count in reversed(self.counts):
            queue, by, _ = count.key
            if count.value - (self.started and by != _BY_QUEUE) >= count.most:
                full[by] = queue.path
        return full[0], full[1], full[2]

    def passable(self) -> bool:
        return self.held() == NOT_HELD


class Counts:
    def __init__(self, lanes: Lanes) -> None:
        self.changed: dict[Entrance, None] = {}
        self._lanes = lanes
        self._limits: dict[_Key, Cap] = {}
        self._counts: dict[_Key, Count] = {}
        self._entrances: dict[tuple[tuple[Count, ...], bool], Entrance] = {}

    def attach(self, app: App) -> None:
        """At its first ask, when its group is chosen."""
        caps, counts = [], []
        for queue, limit in app.limits():
            key = _key(app, queue, limit.subject == "user")
            if limit.max_resources:
                if key not in self._limits:
                    size = self._lanes.size(limit.max_resources)
                    self._limits[key] = Cap(
                        queue, "USER_LIMIT" if key[1] == _BY_USER else "GROUP_LIMIT", size.packed, size.types
                    )
                caps.append(self._limits[key])
                caps[-1].users += 1
            if limit.max_applications:
                counts.append(self._count(key, limit.max_applications))
        for queue in app.queue.lineage:
            if queue.cap:
                caps.append(queue.cap)
            if queue.settings.max_applications:
                counts.append(self._count((queue, _BY_QUEUE, None), queue.settings.max_applications))
        app.caps, app.counts = tuple(caps), tuple(counts)

    def _count(self, key: _Key, most: int) -> Count:
        if key not in self._counts:
            self._counts[key] = Count(key, most)
        self._counts[key].users += 1
        return self._counts[key]

    def detach(self, app: App) -> None:
        self._set_counted(app, (False, False))
        self._set_entrance(app, None)
        for cap in app.caps:
            if cap.code != "QUEUE_MAX":
                cap.users -= 1
                if not cap.users:
                    del self._limits[_key(app, cap.queue, cap.code == "USER_LIMIT")]
        for count in app.counts:
            count.users -= 1
            if not count.users:
                del self._counts[count.key]
        app.caps, app.counts = (), ()

    def recount(self, app: App) -> bool:
        """After any change to an application that has counts. Says whether its entrance changed."""
        by_queues = app.state == "RUNNING" or bool(app.claims or (app.allocated and app.state != "COMPLETING"))
        self._set_counted(app, (by_queues, app.started or bool(app.claims)))
        entrance = None
        if app.state == "ACCEPTED" and not by_queues:
            entrance = self._entrances.get((app.counts, app.started)) or Entrance(app.counts, app.started)
        if entrance is app.entrance:
            return False
        self._set_entrance(app, entrance)
        return True

    def _set_counted(self, app: App, counted: tuple[bool, bool]) -> None:
        for count in app.counts if counted != app.counted else ():
            by_limit = count.key[1] != _BY_QUEUE
            if change := counted[by_limit] - app.counted[by_limit]:
                count.value += change
                self.changed.update(count.entrances)
        app.counted = counted

    def _set_entrance(self, app: App, entrance: Entrance | None) -> None:
        if old := app.entrance:
            del old.apps[app]
            if not old.apps:
                del self._entrances[old.counts, old.started]
                for count in old.counts:
                    del count.entrances[old]
        app.entrance = entrance
        if entrance:
            if not entrance.apps:
                self._entrances[entrance.counts, entrance.started] = entrance
                self.changed[entrance] = None
                for count in entrance.counts:
                    count.entrances[entrance] = None
            entrance.apps[app] = None

    def all(self) -> Iterable[Count]:
        return self._counts.values()


def _key(app: App, queue: Queue, of_user: bool) -> _Key:
    return (queue, _BY_USER, app.spec.user) if of_user else (queue, _BY_GROUP, app.group)
