"""The choice of a node to preempt on, remembered from one attempt to the next.

Nodes are examined in the order of the least that they could cost, until none that is left can beat the best so far.
A class of asks keeps the results, each filed under the conditions that it rests on. A node is examined again only
when it changes, or one of those conditions is upset.
"""

from collections.abc import Iterable
from heapq import heappop, heappush
from typing import Final, TypeAlias

from evenhand.engine.decide.yunikorn.attempt import Option, PreemptionAttempt
from evenhand.engine.decide.yunikorn.conditions import Condition, Watches
from evenhand.engine.decide.yunikorn.offers import Offers, PreemptionSource
from evenhand.engine.decide.yunikorn.victims import VictimCache
from evenhand.engine.index.bitsets import MaskedList, slots_in
from evenhand.engine.index.yunikorn.classes import AskClass, ReservedCandidate
from evenhand.engine.index.yunikorn.index import YuniKornIndex
from evenhand.engine.index.yunikorn.parking import PREEMPT, PREEMPT_RESERVED, Obstacle
from evenhand.engine.rules.claims import is_ordinary, may_wait_for
from evenhand.engine.state.entities import Node, Queue
from evenhand.engine.state.errors import BrokenInvariant, check_same

Preemptor: TypeAlias = AskClass | ReservedCandidate
_IDLE_OFFERS_KEPT: Final = 8
_NODES_AT_ONCE: Final = 512
_FEW: Final = 3  # If only so many nodes suit an ask, ranking them would cost more than it saves.
_NO_BOUND: Final = -1


class _Search:
    """What one preemptor has found out. That of a reserved ask has only conditions."""

    __slots__ = ("examined", "filed", "heap", "offers", "options", "preemptor", "seen", "upset")

    def __init__(self, preemptor: Preemptor) -> None:
        self.preemptor = preemptor
        self.offers: Offers | None = None
        self.seen = 0  # How many of the changes of those.
        self.examined = 0  # The nodes whose result stands.
        self.options: dict[int, Option] = {}  # By slot, the results of the nodes that will do.
        self.heap: list[tuple[int, str, int]] = []  # Their cost, ID and slot.
        self.filed: dict[Condition, int] = {}  # The nodes whose result rests on each condition.
        self.upset: dict[Condition, None] = {}

    def best(self) -> Option | None:
        while self.heap:
            slot = self.heap[0][2]
            option = self.options.get(slot)
            if option and self.examined >> slot & 1 and (option.cost, option.node_id, slot) == self.heap[0]:
                return option
            heappop(self.heap)
        return None

    def wake(self) -> None:
        """A candidate that waits for a cap stays there, since no victim would help it."""
        if isinstance(self.preemptor, ReservedCandidate):
            if self.preemptor.obstacle is None:
                self.preemptor.wake()
            return
        for candidate in self.preemptor.candidates.values():
            obstacle = candidate.obstacle
            if candidate.stage == PREEMPT and (obstacle is None or isinstance(obstacle.source, PreemptionSource)):
                candidate.wake()


class NodeSearch:
    """Its owner calls `note_changes` after each settling of the index, and `settle` before any try to preempt."""

    def __init__(self, index: YuniKornIndex) -> None:
        self.cache = VictimCache(index)
        self.examined = 0  # How many nodes have been, as a measure of work.
        self.next_look = 0  # When that is reached, it is time to look whether a truce could begin.
        self.is_behind = False
        self._changed_nodes: dict[Node, None] = {}
        self._changed_leaves: dict[Queue, None] = {}
        self._index, self._slots = index, index.nodes.sets.slots
        self._offers: dict[int, Offers] = {}  # By the types that the asks use.
        self._searches: dict[Preemptor, _Search] = {}
        self._watches = Watches[_Search]()
        self._by_id = MaskedList[tuple[str, int]]()
        self._in_by_id: dict[Node, tuple[str, int]] = {}
        for node in index.state.nodes.values():
            self._relist(node)

    def prepare(self, ask_class: AskClass) -> bool:
        """If much has to be caught up with before `best`, it does a part and says so. A batch can then end."""
        offers = self._offers_of(self._search(ask_class), ask_class)
        if len(offers.unseen) <= _NODES_AT_ONCE:
            return False
        self.examined += 2 * _NODES_AT_ONCE
        offers.catch_up_with(_NODES_AT_ONCE)
        return True

    def best(self, attempt: PreemptionAttempt, own: Option | None = None) -> Option | None:
        """The best option for an ask without a claim, given the one on the node that it has reserved."""
        search, offers = self._search(attempt.ask_class), self._offers_for(attempt.ask_class)
        if search.examined:
            search.examined &= offers.present & ~offers.changed_since(search.seen)
        search.seen = offers.changes
        best, size = _better(search.best(), own), attempt.ask.size
        nodes = offers.covering(size) & ~search.examined
        suiting = nodes and self._index.nodes.sets.suiting(attempt.ask)
        nodes, is_wide = nodes and nodes & suiting & ~offers.shielded_from(attempt.ask), suiting.bit_count() > _FEW
        for least, left in offers.by_least_cost(attempt.ask, nodes) if nodes and is_wide else [(_NO_BOUND, nodes)]:
            while left and (first := self._by_id.first(left)):
                node_id, slot = first
                if best and (best.cost, best.node_id) < (least, node_id):
                    return best
                option, alike = self._examine(attempt, offers, slot, roomy=0 if least else left)
                if option and option.cost == least:
                    return _better(best, option)
                self._file(search, attempt.trace, alike)
                self._record(search, slot, alike, option)
                best, left = _better(best, option), left & ~alike
        return best

    def _examine(self, attempt: PreemptionAttempt, offers: Offers, slot: int, roomy: int) -> tuple[Option | None, int]:
        """Also gives the nodes that the result speaks for. Those that have room anyway all need the same victims."""
        node = self._slots.members[slot]
        self.examined += 1
        attempt.restart()
        if node not in offers.source.stale_shields and (self.cache.shield(node) or self.cache.overstates(node)):
            self.cache.refresh(node)
            if offers.update(node) is None or offers.shielded_from(attempt.ask) >> slot & 1:
                return None, 1 << slot
        if node.holders or not may_wait_for(node, attempt.ask):
            roomy = 0
        return attempt.examine(node), roomy | 1 << slot

    def _record(self, search: _Search, slot: int, alike: int, option: Option | None) -> None:
        """Of nodes that are alike and will do, only the first is recorded. The next is examined when it is gone."""
        if option:
            search.examined |= 1 << slot
            search.options[slot] = option
            heappush(search.heap, (option.cost, option.node_id, slot))
            if len(search.heap) > 2 * len(search.options) + 64:
                search.heap = sorted(set(search.heap) & {(o.cost, o.node_id, at) for at, o in search.options.items()})
            return
        search.examined |= alike
        for each in slots_in(alike) if search.options else ():
            search.options.pop(each, None)

    def no_node(self, ask_class: AskClass) -> Obstacle:
        """What the class waits behind when `best` has found nothing."""
        return self._offers_for(ask_class).source.no_node(ask_class)

    def sleep(self, preemptor: Preemptor, conditions: Iterable[Condition]) -> None:
        """It is woken when one of the conditions is upset."""
        self._file(self._search(preemptor), conditions, 0)

    def _search(self, preemptor: Preemptor) -> _Search:
        """It no longer has the results whose conditions are upset."""
        search = self._searches.get(preemptor) or self._searches.setdefault(preemptor, _Search(preemptor))
        for condition in search.upset:
            if condition.holds():
                self._watches.add(condition, search)
            else:
                search.examined &= ~search.filed.pop(condition)
        search.upset.clear()
        return search

    def _offers_of(self, search: _Search, ask_class: AskClass) -> Offers:
        if search.offers is None:
            types = ask_class.size.types
            search.offers = self._offers.get(types) or self._offers.setdefault(types, Offers(self.cache, types))
            search.offers.searches += 1
        return search.offers

    def _offers_for(self, ask_class: AskClass) -> Offers:
        """They are up to date."""
        offers = self._offers_of(self._searches[ask_class], ask_class)
        if offers.unseen:
            self.examined += len(offers.unseen)
            offers.catch_up()
        return offers

    def _file(self, search: _Search, conditions: Iterable[Condition], nodes: int) -> None:
        for condition in conditions:
            if condition not in search.filed:
                self._watches.add(condition, search)
            search.filed[condition] = search.filed.get(condition, 0) | nodes

    def forget(self, preemptor: Preemptor) -> None:
        search = self._searches.pop(preemptor, None)
        if search is None:
            return
        for condition in search.filed:
            self._watches.discard(condition, search)
        if offers := search.offers:
            offers.searches -= 1
            if not offers.searches and len(self._offers) > _IDLE_OFFERS_KEPT:
                self._offers = {types: kept for types, kept in self._offers.items() if kept is not offers}

    def note_changes(self) -> None:
        index, self.is_behind = self._index, True
        self._changed_nodes.update(index.changed_nodes)
        self._changed_leaves.update(index.changed_leaves)
        for node in index.changed_work:
            self.cache.forget_victims(node)

    def settle(self) -> None:
        index, nodes, self.is_behind = self._index, self._changed_nodes, False
        if self._changed_leaves:
            for queue in {queue: None for leaf in self._changed_leaves for queue in leaf.lineage}:
                self._settle_queue(queue)
            self._changed_leaves.clear()
        elif index.root in self._watches.queues:
            self._settle_queue(index.root)
        for node in nodes:
            if (node in self._slots.of) != (node in self._in_by_id):
                self._relist(node)
        for offers in self._offers.values():
            offers.unseen.update(nodes)
            if offers.source.obstacles or len(offers.unseen) > 2 * len(index.state.nodes):
                self.examined += len(offers.unseen)
                offers.catch_up()
        nodes.clear()

    def _settle_queue(self, queue: Queue) -> None:
        index = self._index
        if queue in index.caps.guarantees and index.caps.guarantees[queue].source.obstacles:
            index.caps.guarantee(queue).relieve()
        if queue in index.caps.maxima_soon and index.caps.maxima_soon[queue].source.obstacles:
            index.caps.maximum_soon(queue).relieve()
        if queue in self._watches.queues:
            for condition, searches in self._watches.upset(queue):
                for search in searches:
                    search.upset[condition] = None
                    search.wake()
        if queue in self.cache.watches.queues:
            for node in {node: None for _, nodes in self.cache.watches.upset(queue) for node in nodes}:
                self._changed_nodes[node] = None
                self.cache.forget(node)
                for holder in node.holders:
                    for candidate in index.waiting.reserved_candidates(holder):
                        if candidate.stage == PREEMPT_RESERVED and candidate.obstacle is None:
                            candidate.wake()

    def _relist(self, node: Node) -> None:
        """The node has come or gone."""
        if node in self._in_by_id:
            self._by_id.remove(self._in_by_id.pop(node))
            self.cache.forget(node)
        else:
            self._in_by_id[node] = item = node.id, self._slots.of[node]
            self._by_id.add(item, item[1])

    def check(self) -> None:
        """Each result that stands must be the one that a new attempt gives."""
        self.cache.check()
        check_same("nodes", "IDs", list(self._by_id), sorted((node.id, slot) for node, slot in self._slots.of.items()))
        for offers in self._offers.values():
            offers.check()
        for preemptor, search in self._searches.items():
            if any(search not in self._watches.watchers(each) for each in search.filed.keys() - search.upset.keys()):
                raise BrokenInvariant("a search rests on a condition that is not watched")
            if isinstance(preemptor, AskClass) and search.offers and not search.upset:
                self._check_results(search, search.offers, preemptor)
        for node in self._slots.of:
            for holder in filter(is_ordinary, node.holders):
                if any(map(_sleeps, self._index.waiting.reserved_candidates(holder))) and not self.cache.lists(node):
                    raise BrokenInvariant(f"{holder} would not hear of new victims on its node")

    def _check_results(self, search: _Search, offers: Offers, ask_class: AskClass) -> None:
        attempt = PreemptionAttempt(VictimCache(self._index), ask_class.sample, ask_class)
        standing = search.examined & ~offers.changed_since(search.seen) & offers.present
        for slot in slots_in(standing):
            node = self._slots.members.get(slot)
            if node and node not in offers.unseen and not any(holder in ask_class.asks for holder in node.holders):
                check_same(node, f"the option of {ask_class.sample}", search.options.get(slot), attempt.examine(node))


def _sleeps(candidate: ReservedCandidate) -> bool:
    return candidate.stage == PREEMPT_RESERVED and candidate.entry is None and candidate not in candidate.ready.woken


def _better(one: Option | None, other: Option | None) -> Option | None:
    if one is None or other is None:
        return one or other
    return other if (other.cost, other.node_id) < (one.cost, one.node_id) else one
