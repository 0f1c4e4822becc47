"""The choice of a node to preempt on, remembered from one try to the next.

A group's search keeps the nodes that may do in a heap, by the least that they could cost. Once a node has been
examined it is filed under the conditions that the result rests on, and is looked at again only when it changes or one
of those does. Groups that use the same types form a *party*, which keeps each node's common offer. It tells the
searches that are asleep of each change; the others read its log when their turn comes.
"""

from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from typing import Final, TypeAlias

from evenhand.engine.decide.yunikorn import laws
from evenhand.engine.decide.yunikorn.laws import Condition, Trace
from evenhand.engine.decide.yunikorn.stock import Offer, Stock
from evenhand.engine.decide.yunikorn.trial import Plan, Trial, entitled
from evenhand.engine.decide.yunikorn.watches import Watches, holds
from evenhand.engine.index.shapes import ShapeSet
from evenhand.engine.index.yunikorn.groups import Group
from evenhand.engine.index.yunikorn.index import Index
from evenhand.engine.index.yunikorn.turns import PREEMPT, PREEMPT_RESERVED, Line, Solo, Turn
from evenhand.engine.rules.ages import stale_at
from evenhand.engine.rules.claims import firmly_shielded
from evenhand.engine.state.entities import Node
from evenhand.engine.state.packing import Lanes

_Entry: TypeAlias = tuple[int, str, Node]  # the least cost, and the node with its ID
_IDLE_PARTIES_KEPT: Final = 8


class _Search:
    """Of a group. One for a reserved ask has no party, and uses only its conditions and sleepers."""

    __slots__ = ("changed", "entries", "filed", "group", "heap", "party", "seen", "sleepers", "upset")

    def __init__(self, group: Group, party: "_Party | None") -> None:
        self.group, self.party = group, party
        self.seen = -1  # how many of its party's changes, unless it is asleep
        self.changed: dict[Node, None] = {}
        self.heap: list[_Entry] = []
        self.entries: dict[Node, _Entry] = {}
        self.filed: dict[Condition, dict[Node, None]] = {}
        self.upset: dict[Condition, None] = {}
        self.sleepers: dict[Turn, None] = {}


class _Party:
    """While none of its searches sleeps, changed nodes only pile up in `unseen`."""

    __slots__ = ("asleep", "changes", "log", "offers", "searches", "types", "unseen")

    def __init__(self, types: int, lanes: Lanes, nodes: Iterable[Node]) -> None:
        self.types = types
        self.searches = 0
        self.asleep = ShapeSet[_Search](lanes)
        self.unseen = dict.fromkeys(nodes)
        self.offers: dict[Node, Offer] = {}  # of the nodes that are open and not firmly shielded
        self.log: list[Node] = []  # the newest of all `changes` so far
        self.changes = 0


class Searches:
    def __init__(self, index: Index) -> None:
        self.stock = Stock(index)
        self.in_use = False  # Until the first try there is nothing to keep up to date.
        self._index = index
        self._parties: dict[int, _Party] = {}
        self._searches: dict[Group | Turn, _Search] = {}
        self._watches = Watches[_Search]()
        index.groups.on_retired = self._retired

    def best(self, trial: Trial, best: Plan | None = None) -> Plan | None:
        """The cheapest plan for an ask without a claim, given the one for its own reserved node."""
        search, party = self._search(trial.group)
        heap, entries, passed = search.heap, search.entries, []
        while heap and (best is None or heap[0][:2] < best[:2]):
            entry = heappop(heap)
            least, _, node = entry
            if entries.get(node) is not entry:
                continue
            del entries[node]
            if node not in party.offers or not trial.group.shape.suited_by(node):
                continue
            if self.stock.overstated(node):
                self.stock.forget(node)
            party.offers[node] = self.stock.common_offer(node, party.types)
            offer = self.stock.offer(node, trial.ask)
            if (closer := offer.least_cost(trial.ask.size)) is None:
                continue
            if closer > least:
                entries[node] = entry = (closer, node.id, node)
                heappush(heap, entry)
                continue
            trial.restart()
            plan = None if node.holders and trial.shielded(node) else trial.plan(node, offer)
            if plan:
                best = plan if best is None or plan[:2] < best[:2] else best
                passed.append((plan.cost, node.id, node))
            if plan is None or plan.cost > least:
                self._file(search, trial.trace, node)
        for entry in passed:
            entries[entry[2]] = entry
            heappush(heap, entry)
        return best

    def _search(self, group: Group) -> tuple[_Search, _Party]:
        """Brought up to date."""
        state, types, selected = self._index.state, group.size.types, group.shape.selected
        party = self._parties.get(types) or self._parties.setdefault(
            types, _Party(types, state.lanes, state.nodes.values())
        )
        if party.unseen:
            self._catch_up(party)
        search = self._searches.get(group)
        if search is None:
            search = self._searches[group] = _Search(group, party)
            party.searches += 1
        self._reopen(search)
        behind = 0 if search.sleepers else party.changes - search.seen
        search.seen = party.changes
        if behind > len(party.log):
            self._add_entries(search, party, party.offers if selected is None else selected & party.offers.keys())
        elif behind or search.changed:
            nodes = {*search.changed, *party.log[len(party.log) - behind :]} & party.offers.keys()
            self._add_entries(search, party, nodes if selected is None else nodes & selected)
        search.changed.clear()
        return search, party

    def _add_entries(self, search: _Search, party: _Party, nodes: Iterable[Node]) -> None:
        test, types, offers = search.group.size.test, search.group.size.types, party.offers
        fresh = [
            (0 if (ladder[0] + test) & types == types else 1 if (ladder[1] + test) & types == types else 2,
             node.id, node)
            for node in nodes
            if ((ladder := offers[node].ladder)[-1] + test) & types == types
        ]  # fmt: skip
        search.entries.update({entry[2]: entry for entry in fresh})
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
            search, party = self._search(turn.group)
            party.asleep.add(search, turn.group.size, turn.group.shape.selected)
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
        if search.sleepers and (party := search.party):
            party.asleep.discard(search)
            search.seen = party.changes
        for turn in search.sleepers:
            self._index.order.wake(turn)
        search.sleepers.clear()

    def _retired(self, turn: Line | Solo) -> None:
        group = turn.group
        if isinstance(turn, Line) and any(stage == PREEMPT for stage, _ in group.lines):
            return
        search = self._searches.pop(group if isinstance(turn, Line) else turn, None)
        if search is None:
            return
        for condition in search.filed:
            self._watches.discard(condition, search)
        if party := search.party:
            party.asleep.discard(search)
            party.searches -= 1
            if not party.searches and len(self._parties) > _IDLE_PARTIES_KEPT:
                del self._parties[party.types]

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
            for _, richer in self.stock.watches.upset(queue):
                nodes.update(richer)
                for solo in (solo for node in richer for holder in node.holders for solo in holder.solos):
                    if solo.stage == PREEMPT_RESERVED:
                        index.order.wake(solo)
        for node in nodes:
            self.stock.forget(node)
        for party in self._parties.values() if nodes else ():
            party.unseen.update(nodes)
            if party.asleep.members or len(party.unseen) > len(index.state.nodes):
                self._catch_up(party)

    def _catch_up(self, party: _Party) -> None:
        for node in party.unseen:
            if not node.open or (node.holders and firmly_shielded(node)):
                party.offers.pop(node, None)
                continue
            party.offers[node] = offer = self.stock.common_offer(node, party.types)
            party.log.append(node)
            party.changes += 1
            if party.asleep.members and (searches := party.asleep.fitting(node, offer.reach)):
                self._tell(searches, node)
        party.unseen.clear()
        if len(party.log) > 4 * len(party.offers) + 64:
            del party.log[: len(party.log) // 2]

    def _tell(self, searches: list[_Search], node: Node) -> None:
        """Wakes those that the node may do for after a closer look."""
        shield = self._shield(node) if node.holders else None
        for search in searches:
            group = search.group
            if shield:
                self._file(search, shield, node)
            elif not group.size.short_in(self.stock.offer(node, group.sample).reach):
                search.changed[node] = None
                self._wake(search)

    def _shield(self, node: Node) -> Trace | None:
        """What keeps every other preemptor off the node, if its ordinary reservation does."""
        holder, trace = node.holders[0], Trace()
        fresh = self._index.timers.settled < stale_at(holder)
        return trace if fresh and holder.group and entitled(holder.group, trace) else None
