"""How much each user holds of what a partition has only so much of. The fold keeps it up to date."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from evenhand.engine.state.entities import App


@dataclass(slots=True)
class Holding:
    """A user's live applications, and their asks, whether waiting or allocated."""

    apps: int = 0
    asks: int = 0
    asked: int = 0  # The packed sum of the asks.


class Holdings:
    def __init__(self) -> None:
        self.by_user: dict[str, Holding] = {}
        self.queue_makers: dict[str, str] = {}  # By the path of a dynamic queue, the user who first submitted there.
        self.queues_made = Counter[str]()

    def of(self, user: str) -> Holding:
        return self.by_user.get(user) or Holding()

    def add_app(self, app: App) -> None:
        user = app.spec.user
        if user not in self.by_user:
            self.by_user[user] = Holding()
        self.by_user[user].apps += 1
        for queue in app.queue.lineage:
            if queue.dynamic and queue.path not in self.queue_makers:
                self.queue_makers[queue.path] = user
                self.queues_made[user] += 1

    def remove_app(self, app: App) -> None:
        holding = self.by_user[app.spec.user]
        holding.apps -= 1
        if not holding.apps:
            del self.by_user[app.spec.user]

    def change_asks(self, app: App, count: int, packed: int) -> None:
        holding = self.by_user[app.spec.user]
        holding.asks += count
        holding.asked += packed

    def remove_queue(self, path: str) -> None:
        if user := self.queue_makers.pop(path, None):
            self.queues_made[user] -= 1
            if not self.queues_made[user]:
                del self.queues_made[user]

    def restore_queue_makers(self, makers: Mapping[str, str]) -> None:
        """A queue outlives its applications, so a snapshot has to name its maker."""
        self.queue_makers, self.queues_made = dict(makers), Counter(makers.values())
