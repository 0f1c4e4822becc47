"""How much each user holds of what a partition has only so much of. The fold keeps it up to date."""

from collections import Counter
from collections.abc import Mapping

from evenhand.engine.state.entities import App, Holding, Queue


class Holdings:
    def __init__(self) -> None:
        self.by_user: dict[str, Holding] = {}
        self.queue_makers: dict[str, str] = {}  # By the path of a dynamic queue, the user who first submitted there.
        self.queues_made = Counter[str]()

    def of(self, user: str) -> Holding:
        return self.by_user.get(user) or Holding()

    def add_app(self, user: str, leaf: Queue) -> Holding:
        """The application counts its asks into what this returns."""
        if user not in self.by_user:
            self.by_user[user] = Holding()
        self.by_user[user].apps += 1
        for queue in leaf.lineage:
            if queue.dynamic and queue.path not in self.queue_makers:
                self.queue_makers[queue.path] = user
                self.queues_made[user] += 1
        return self.by_user[user]

    def remove_app(self, app: App) -> None:
        app.holding.apps -= 1
        if not app.holding.apps:
            del self.by_user[app.spec.user]

    def remove_queue(self, path: str) -> None:
        if user := self.queue_makers.pop(path, None):
            self.queues_made[user] -= 1
            if not self.queues_made[user]:
                del self.queues_made[user]

    def restore_queue_makers(self, makers: Mapping[str, str]) -> None:
        """A queue outlives its applications, so a snapshot has to name its maker."""
        self.queue_makers, self.queues_made = dict(makers), Counter(makers.values())
