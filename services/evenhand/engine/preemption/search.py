"""The choice of a node to preempt on, remembered from one try to the next.

A group's search keeps the nodes that may do in a heap, by the least that they could cost. Once a node has been
examined it is filed under the conditions that the result rests on, and is looked at again only when it changes or one
of those does. Groups that see the same offers form a *party*, which hears of each changed node once.
"""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush
from typing import TypeAlias

from evenhand.engine.entities import Ask, Node, Queue
from evenhand.engine.index import Index
from evenhand.engine.index.groups import STALE_AFTER, Group
from evenhand.engine.index.shapes import ShapeSet
from evenhand.engine.index.turns import PREEMPT, Line, Solo, Turn
from evenhand.engine.packing import Lanes
from evenhand.engine.preemption import laws
from evenhand.engine.preemption.laws import Condition, Trace
from evenhand.engine.preemption.stock import Offer, Stock
from evenhand.engine.preemption.trial import Plan, Trial, entitled, firmly_shielded
from evenhand.engine.preemption.watches import Watches, holds

_ROUGH, _CLOSE = range(2)  # how good an entry's bound is
_Entry: TypeAlias = tuple[int, str, int, Node]  # the least cost, the node's ID, and how good that bound is
_PartyKey: TypeAlias = tuple[Queue, int, int]


class _Search:
    """Of a group. One for a reserved ask has no party, and uses only its conditions and sleepers."""

    __slots__ = ("changed", "entries", "filed", "group", "heap", "party", "sleepers", "upset")

    def __init__(self, group: Group, party: "_Party | None") -> None:
        self.group, self.party = group, party
        self.changed: dict[Node, None] = {}
        self.heap: list[_Entry] = []
        self.entries: dict[Node, _Entry] = {}
        self.filed: dict[Condition, dict[Node, None]] = {}
        self.upset: dict[Condition, None] = {}
        self.sleepers: dict[Turn, None] = {}


class _Party:
    """While none of its searches sleeps, changed nodes only pile up in `unseen`."""

    __slots__ = ("ask", "asleep", "key", "offers", "searches", "unseen")

    def __init__(self, key: _PartyKey, ask: Ask, lanes: Lanes, nodes: Iterable[Node]) -> None:
        self.key = key
        self.ask = Ask(ask.key, ask.spec, ask.app, ask.size, ask.age, ask.group_id)  # a copy that never changes
        self.searches = ShapeSet[_Search](lanes)
        self.asleep: dict[_Search, None] = {}
        self.unseen = dict.fromkeys(nodes)
        self.offers: dict[Node, Offer] = {}  # of the nodes that are open and not firmly shielded


class Searches:
    def __init__(self, index: Index, look_again: Callable[[Ask, int], None]) -> None:
        self.stock = Stock(index, look_again)
        self.in_use = False  # Until the first try there is nothing to keep up to date.
        self._index = index
        self._parties: dict[_PartyKey, _Party] = {}
        self._searches: dict[Group | Turn, _Search] = {}
        self._watches = Watches[_Search]()
        index.groups.on_retired = self._retired

    def best(self, trial: Trial, best: Plan | None = None) -> Plan | None:
        """The cheapest plan for an ask without a claim, given the one for its own reserved node."""
        search, party = self._search(trial.ask, trial.group)
        heap, entries, passed = search.heap, search.entries, []
        while heap and (best is None or heap[0][:2] < best[:2]):
            entry = heappop(heap)
            least, _, quality, node = entry
            if entries.get(node) is not entry:
                continue
            del entries[node]
            offer = party.offers.get(node)
            if offer is None or not trial.group.shape.suited_by(node):
                continue
            if quality == _ROUGH and (closer := offer.least_cost(trial.ask.size)) != least:
                if closer is not None:
                    entries[node] = entry = (closer, node.id, _CLOSE, node)
                    heappush(heap, entry)
                continue
            trial.restart()
            plan = None if node.holders and trial.shielded(node) else trial.plan(node, offer)
            if plan:
                best = plan if best is None or plan[:2] < best[:2] else best
                passed.append((plan.cost, node.id, _CLOSE, node))
            if plan is None or plan.cost > least:
                self._file(search, trial.trace, node)
        for entry in passed:
            entries[entry[3]] = entry
            heappush(heap, entry)
        return best

    def _search(self, ask: Ask, group: Group) -> tuple[_Search, _Party]:
        """Brought up to date."""
        key = group.leaf, ask.spec.priority, group.size.types
        party = self._parties.get(key)
        if party is None:
            party = self._parties[key] = _Party(key, ask, self._index.state.lanes, self._index.state.nodes.values())
        self._catch_up(party)
        search = self._searches.get(group)
        if search is None:
            search = self._searches[group] = _Search(group, party)
            selected = group.shape.selected
            party.searches.add(search, group.size, selected)
            self._add_entries(search, party, party.offers if selected is None else selected & party.offers.keys())
        self._reopen(search)
        if search.changed:
            self._add_entries(search, party, search.changed.keys() & party.offers.keys())
            search.changed.clear()
        return search, party

    def _add_entries(self, search: _Search, party: _Party, nodes: Iterable[Node]) -> None:
        test, types, offers = search.group.size.test, search.group.size.types, party.offers
        fresh = [
            (0 if (ladder[0] + test) & types == types else 1 if (ladder[1] + test) & types == types else 2,
             node.id, _ROUGH, node)
            for node in nodes
            if ((ladder := offers[node].ladder)[-1] + test) & types == types
        ]  # fmt: skip
        search.entries.update({entry[3]: entry for entry in fresh})
        if len(search.heap) < 4 * len(fresh) or len(search.heap) > 2 * len(search.entries) + 64:
            search.heap = list(search.entries.values())
            heapify(search.heap)
        else:
            for entry in fresh:
                heappush(search.heap, entry)

    def _reopen(self, search: _Search) -> None:
        for condition in search.upset:
            if holds(condition):
                self._watches.add(condition, search)
            else:
                search.changed.update(search.filed.pop(condition))
        search.upset.clear()

    def sleep(self, turn: Line | Solo, conditions: Iterable[Condition]) -> None:
        """Until a condition is upset or, for a line, a node may do."""
        if isinstance(turn, Line):
            search, party = self._search(turn.head(), turn.group)
            party.asleep[search] = None
        elif conditions:
            search = self._searches.get(turn) or self._searches.setdefault(turn, _Search(turn.group, None))
            self._reopen(search)
        else:
            return
        search.sleepers[turn] = None
        self._file(search, conditions, None)

    def _file(self, search: _Search, conditions: Iterable[Condition], node: Node | None) -> None:
        for condition in conditions:
            nodes = search.filed.get(condition)
            if nodes is None:
                nodes = search.filed[condition] = {}
                self._watches.add(condition, search)
            if node:
                nodes[node] = None

    def _wake(self, search: _Search) -> None:
        for turn in search.sleepers:
            self._index.order.wake(turn)
        search.sleepers.clear()
        if search.party:
            search.party.asleep.pop(search, None)

    def _retired(self, turn: Line | Solo) -> None:
        group = turn.group
        if isinstance(turn, Line) and any(stage == PREEMPT for stage, _ in group.lines):
            return
        search = self._searches.pop(group if isinstance(turn, Line) else turn, None)
        if search is None:
            return
        for condition in search.filed.keys() - search.upset.keys():
            self._watches.remove(condition, search)
        if party := search.party:
            party.asleep.pop(search, None)
            party.searches.discard(search)
            if not party.searches.members:
                del self._parties[party.key]

    def settle(self) -> None:
        """After `Index.settle`."""
        index, nodes = self._index, self._index.changed_nodes
        queues = {queue: None for leaf in index.changed_leaves for queue in leaf.lineage}
        if nodes:
            queues[index.root] = None
        for queue in queues:
            if queue.promise and queue.promise.shortages:
                queue.promise.room = laws.promised_room(queue)
                for shortage in queue.promise.relieved():
                    index.order.open(shortage)
            for condition, searches in self._watches.upset(queue):
                for search in searches:
                    search.upset[condition] = None
                    self._wake(search)
        for node in nodes:
            self.stock.nodes.pop(node, None)
        for party in self._parties.values() if nodes else ():
            party.unseen.update(nodes)
            if party.asleep or len(party.unseen) > len(index.state.nodes):
                self._catch_up(party)

    def _catch_up(self, party: _Party) -> None:
        """Tells each search of the changed nodes that could suit it, going by totals."""
        for node in party.unseen:
            if not node.open or (node.holders and firmly_shielded(node)):
                party.offers.pop(node, None)
                continue
            party.offers[node] = offer = self.stock.offer(node, party.ask)
            searches = party.searches.fitting(node, offer.reach)
            shield = self._shield(node) if searches and node.holders else None
            for search in searches:
                if shield:
                    search.entries.pop(node, None)
                    self._file(search, shield, node)
                else:
                    search.changed[node] = None
                    if search.sleepers:
                        self._wake(search)
        party.unseen.clear()

    def _shield(self, node: Node) -> Trace | None:
        """What keeps every other preemptor off the node, if its ordinary reservation does."""
        holder, trace = node.holders[0], Trace()
        fresh = self._index.state.now < holder.reserved_at + STALE_AFTER
        return trace if fresh and holder.group and entitled(holder.group, trace) else None
