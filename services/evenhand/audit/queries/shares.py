"""Each queue's share, fair share and past usage at a moment.

A fair share is worked out type by type, from root down. A queue never gets more than it wants or may have. Of that,
it first gets its guarantee. The rest goes to the siblings with the lowest share, as the scheduler would serve them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from evenhand.audit.answers import UserUsage
from evenhand.audit.queries.scope import Scope
from evenhand.engine import State
from evenhand.engine.rules import order, shares
from evenhand.engine.state.entities import Queue
from evenhand.history import rows, tables
from evenhand.model import facts
from evenhand.model.quantities import Resource


class Claim(NamedTuple):
    """What a queue is due of one type."""

    least: int
    most: int
    weight: int


def divide(amount: int, claims: Sequence[Claim]) -> list[int]:
    """Gives each claim its weight times one level, but within its bounds, so that no more than `amount` is given."""
    given = sum(claim.least for claim in claims)
    if given > amount:
        return [claim.least * amount // given for claim in claims]
    turns = sorted(
        (bound / claim.weight, sign * claim.weight)
        for claim in claims
        for bound, sign in ((claim.least, 1), (claim.most, -1))
    )
    level, rising, left = 0.0, 0, float(amount - given)
    for next_level, change in turns:
        if (next_level - level) * rising > left:
            level += left / rising
            break
        level, rising, left = next_level, rising + change, left - (next_level - level) * rising
    return [min(max(round(level * claim.weight), claim.least), claim.most) for claim in claims]


def accounts(scope: Scope) -> list[facts.PastUsage]:
    found = scope.load(rows.PastUsage, scope.held(tables.past_usage), order=[tables.past_usage.c.ordinal + 0])
    return [
        facts.PastUsage(row.path, row.user_name, row.average, row.share, row.time_ns, row.half_life_ns) for row in found
    ]


class Shares:
    """`queues` must have parents before their children."""

    def __init__(
        self, scope: Scope, queues: Mapping[str, rows.Queue], usage: Mapping[str, rows.QueueUsage], capacity: Resource
    ) -> None:
        self._scope, self._usage, self._capacity = scope, usage, capacity
        self._state = state = State()
        for path, queue in queues.items():
            state.apply(facts.QueueAdded(path, queue.settings, queue.dynamic))
        state.capacity = state.lanes.size(capacity).packed

    def share(self, path: str) -> float:
        used = self._state.lanes.size(self._usage[path].allocated).packed
        return round(order.queue_share(used, order.share_bases(self._state, self._state.queues[path])), 6)

    def fair_share(self, path: str) -> Resource:
        return Resource(tuple(sorted(self._fair_shares[path].items()))).positive()

    def past_usage(self, path: str) -> float | None:
        parent = self._state.queues[path].parent
        if parent is None or not parent.policy.half_life or not self._scope.settings.own_rules:
            return None
        return round(shares.past_usage(self._accounts.get((path, None)), self._scope.until), 6)

    def users(self, top: str) -> list[UserUsage]:
        leaves = {queue.path for queue in self._state.queues[top].subtree()}
        found = [
            UserUsage(path, user, round(shares.past_usage(account, self._scope.until), 6), round(account.share, 6))
            for (path, user), account in self._accounts.items()
            if user is not None and path in leaves
        ]
        return sorted(found, key=lambda row: (row.queue, row.past_usage))

    @cached_property
    def _accounts(self) -> dict[tuple[str, str | None], facts.PastUsage]:
        return {(account.path, account.user): account for account in accounts(self._scope)}

    @cached_property
    def _fair_shares(self) -> dict[str, dict[str, int]]:
        state, found = self._state, defaultdict[str, dict[str, int]](dict)
        bases = {queue: dict(order.share_bases(state, queue)) for queue in state.queues.values()}
        for name, capacity in self._capacity.items_stored:
            claims: dict[Queue, Claim] = {}
            for queue in reversed(state.queues.values()):
                beneath = [claims[child] for child in queue.children.values()]
                claims[queue] = self._claim(queue, name, beneath, bases[queue][state.lanes.shifts[name]] or 1)
            found["root"][name] = min(capacity, claims[state.queues["root"]].most)
            for queue in state.queues.values():
                parts = divide(found[queue.path][name], [claims[child] for child in queue.children.values()])
                for path, part in zip(queue.children, parts, strict=True):
                    found[path][name] = part
        return found

    def _claim(self, queue: Queue, name: str, beneath: list[Claim], weight: int) -> Claim:
        usage, settings = self._usage[queue.path], queue.settings
        wanted = usage.allocated.stored.get(name, 0) + usage.pending.stored.get(name, 0)
        most = min(sum(claim.most for claim in beneath) if beneath else wanted, settings.max.stored.get(name, wanted))
        promised = max(settings.guaranteed.stored.get(name, 0), sum(claim.least for claim in beneath))
        return Claim(min(promised, most), most, weight)
