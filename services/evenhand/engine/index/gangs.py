"""The placeholders of each application, by task group."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter
from typing import TYPE_CHECKING

from evenhand.engine.state.entities import App, Ask
from evenhand.engine.state.packing import Size

if TYPE_CHECKING:
    from evenhand.engine.index.groups import Group


def _age(ask: Ask) -> int:
    return ask.age


class TaskGroup:
    def __init__(self, gang: Gang, name: str) -> None:
        self.gang, self.name = gang, name
        self.placeholders = 0  # while there are any, real asks are kept for them
        self.ready: list[Ask] = []  # those allocated and not asked to end, oldest first
        self.sizes: Counter[Size] = Counter()  # of those
        self.groups: dict[Group, None] = {}  # of its waiting real asks

    def count(self, placeholder: Ask, sign: int) -> None:
        """Takes a placeholder off the books before it changes (-1), and puts it back after (1)."""
        self.placeholders += sign
        if placeholder.node is None:
            self.gang.waiting += sign
        elif not placeholder.ending:
            self.gang.placed += sign * placeholder.size.packed
            self.sizes[placeholder.size] += sign
            if sign > 0:
                insort(self.ready, placeholder, key=_age)
            else:
                del self.ready[bisect_left(self.ready, placeholder.age, key=_age)]
                if not self.sizes[placeholder.size]:
                    del self.sizes[placeholder.size]


class Gang:
    def __init__(self, app: App) -> None:
        self.app = app
        self.waiting = 0  # placeholders
        self.placed = 0  # the packed size of the ready ones
        self.task_groups: dict[str, TaskGroup] = {}


class Gangs:
    def __init__(self) -> None:
        self._gangs: dict[App, Gang] = {}

    def task_group(self, app: App, name: str) -> TaskGroup:
        if app not in self._gangs:
            self._gangs[app] = Gang(app)
        gang = self._gangs[app]
        if name not in gang.task_groups:
            gang.task_groups[name] = TaskGroup(gang, name)
        return gang.task_groups[name]

    def forget_if_empty(self, task_group: TaskGroup) -> None:
        gang = task_group.gang
        if not task_group.placeholders and not task_group.groups:
            del gang.task_groups[task_group.name]
            if not gang.task_groups:
                del self._gangs[gang.app]
