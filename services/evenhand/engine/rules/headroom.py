"""Maxima and limits: which of them bind an ask, and in which types it does not fit under one."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from evenhand.engine.state.entities import App, Queue
from evenhand.engine.state.packing import Lanes, Size


class Ceiling(NamedTuple):
    """A bound on what may be allocated beneath a queue: to everyone, to one user or to one group."""

    code: Literal["USER_LIMIT", "GROUP_LIMIT", "QUEUE_MAX"]
    queue: Queue
    name: str | None  # Of the user or the group.
    most: Size

    def short_in(self, size: Size, used: int = 0) -> int:
        """The types in which `size` does not fit beside `used`. A type that the bound does not name is unlimited."""
        return size.short_in(self.most.packed - used) & self.most.types


def ceilings(lanes: Lanes, app: App) -> Iterator[Ceiling]:
    """The application's limits and then the configured maxima on its path, each from the leaf up."""
    for queue, limit in app.limits():
        if limit.max_resources and limit.subject == "user":
            yield Ceiling("USER_LIMIT", queue, app.spec.user, lanes.size(limit.max_resources))
        elif limit.max_resources:
            yield Ceiling("GROUP_LIMIT", queue, app.group, lanes.size(limit.max_resources))
    for queue in app.queue.lineage:
        if queue.max.types:
            yield Ceiling("QUEUE_MAX", queue, None, queue.max)
