"""Keeps the journalled accounts of past usage up to date, where `fairshare.halflife` asks for them."""

from collections.abc import Iterator

from evenhand.engine.rules import shares
from evenhand.engine.state.entities import App, Queue
from evenhand.engine.state.fold import State
from evenhand.model import facts


class Accounts:
    """An account holds a mean and the share that is held since, so it needs a fact only when that share changes."""

    def __init__(self, state: State) -> None:
        self.wanted = any(queue.policy.half_life for queue in state.queues.values())
        self._state = state
        self._by_user: dict[tuple[str, str | None], int] = {}  # What each user holds in each leaf.
        self._changed: dict[tuple[str, str | None], None] = dict.fromkeys(state.past_usage)
        self._capacity = state.capacity

    def queue_added(self, queue: Queue) -> None:
        self.wanted |= bool(queue.policy.half_life)

    def count(self, app: App, change: int) -> None:
        if app.queue.policy.half_life:
            key = app.queue.path, app.spec.user
            if total := self._by_user.pop(key, 0) + change:
                self._by_user[key] = total
            self._changed[key] = None
        for queue in app.queue.lineage:
            if queue.parent and queue.parent.policy.half_life:
                self._changed[queue.path, None] = None

    def judge(self) -> Iterator[facts.PastUsage]:
        state = self._state
        if self._capacity != state.capacity and self.wanted:
            self._capacity = state.capacity
            self._changed.update(dict.fromkeys(key for key, account in state.past_usage.items() if account.share))
        for path, user in self._changed:
            account, queue = state.past_usage.get((path, user)), state.queues.get(path)
            if queue is None:  # A dynamic queue has gone, and its past is kept for its return.
                half_life, used = account.half_life if account else 0, 0
            elif user is None:
                half_life, used = queue.parent.policy.half_life if queue.parent else 0, queue.used
            else:
                half_life, used = queue.policy.half_life, self._by_user.get((path, user), 0)
            share = shares.of_cluster(state, used) if half_life else 0.0
            if (share, half_life) != ((account.share, account.half_life) if account else (0.0, half_life)):
                average = shares.past_usage(account, state.now)
                yield facts.PastUsage(path, user, average, share, state.now, half_life)
        self._changed.clear()
