"""The placeholders of each application, by task group."""

from bisect import bisect_left, insort
from collections import Counter

from evenhand.engine.state.entities import App, Ask
from evenhand.engine.state.errors import check_same
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size


def _age(ask: Ask) -> int:
    return ask.age


class TaskGroup:
    """It exists while it has a placeholder, and for that long its real asks are kept for them."""

    def __init__(self) -> None:
        self.count = 0
        self.ready: list[Ask] = []  # Those that are allocated and not asked to end, oldest first.
        self.sizes: Counter[Size] = Counter()  # Of the ready ones.


class Placeholders:
    """Its owner calls `remove` before a placeholder is resized, allocated, asked to end or ended, and `add` after."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._task_groups: dict[tuple[App, str], TaskGroup] = {}
        self._waiting: Counter[App] = Counter()
        for ask in state.asks.values():
            if ask.spec.placeholder:
                self.add(ask)

    def task_group(self, app: App, name: str) -> TaskGroup | None:
        return self._task_groups.get((app, name))

    def gang_is_complete(self, app: App) -> bool:
        """An application without a `placeholderAsk` has a complete gang only while no placeholder waits."""
        return app.gang_complete and (bool(app.spec.placeholder_ask) or app not in self._waiting)

    def add(self, placeholder: Ask) -> None:
        key = placeholder.app, placeholder.spec.task_group or ""
        task_group = self._task_groups.get(key) or self._task_groups.setdefault(key, TaskGroup())
        task_group.count += 1
        if placeholder.node is None:
            self._waiting[placeholder.app] += 1
        elif not placeholder.ending:
            task_group.sizes[placeholder.size] += 1
            insort(task_group.ready, placeholder, key=_age)

    def remove(self, placeholder: Ask) -> None:
        app = placeholder.app
        key = app, placeholder.spec.task_group or ""
        task_group = self._task_groups[key]
        task_group.count -= 1
        if not task_group.count:
            del self._task_groups[key]
        if placeholder.node is None:
            self._waiting[app] -= 1
            if not self._waiting[app]:
                del self._waiting[app]
        elif not placeholder.ending:
            del task_group.ready[bisect_left(task_group.ready, placeholder.age, key=_age)]
            task_group.sizes[placeholder.size] -= 1
            if not task_group.sizes[placeholder.size]:
                del task_group.sizes[placeholder.size]

    def check(self) -> None:
        fresh = Placeholders(self._state)
        check_same("placeholders", "those that wait", self._waiting, fresh._waiting)
        kept, counted = ({key: vars(group) for key, group in own._task_groups.items()} for own in (self, fresh))
        check_same("placeholders", "task groups", kept, counted)
