"""The choice of a node to preempt on, remembered from one try to the next.

A group's search keeps the nodes that may do in a heap, by the least that they could cost. A node that fails is filed
under the conditions that made it fail, and comes back only when it changes or one of those does.
"""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush

from evenhand.engine.entities import Ask, Node, Queue
from evenhand.engine.index import Index
from evenhand.engine.index.groups import STALE_AFTER, Group
from evenhand.engine.index.turns import PREEMPT, Line, Solo, Turn
from evenhand.engine.preemption import laws
from evenhand.engine.preemption.laws import Condition, Probe
from evenhand.engine.preemption.stock import Stock
from evenhand.engine.preemption.trial import Cost, Plan, Trial, entitled, firmly_shielded

_Entry = tuple[Cost, bool, Node]  # the flag says that the cost is `Trial.least_cost`, not a rougher one


class _Search:
    """Of a group; or of one reserved ask, which uses only `filed` and `sleepers`."""

    __slots__ = ("changed", "entries", "filed", "heap", "sleepers", "test", "types", "upset")

    def __init__(self, group: Group) -> None:
        self.test, self.types = group.size.test, group.size.types
        self.changed: dict[Node, None] = {}
        self.heap: list[_Entry] = []
        self.entries: dict[Node, _Entry] = {}
        self.filed: dict[Condition, dict[Node, None]] = {}
        self.upset: dict[Condition, None] = {}
        self.sleepers: dict[Turn, None] = {}


class Searches:
    def __init__(self, index: Index, look_again: Callable[[Ask, int], None]) -> None:
        self.stock = Stock(index, look_again)
        self.in_use = False  # Until the first try there is nothing to keep up to date.
        self._index, self._lanes = index, index.state.lanes
        self._of_groups: dict[Queue, dict[Group, _Search]] = {}
        self._of_solos: dict[Turn, _Search] = {}
        self._watches: dict[Queue, dict[Condition, dict[_Search, None]]] = {}
        index.groups.on_retired = self._retired

    def best(self, trial: Trial, best: Plan | None = None) -> Plan | None:
        """The cheapest plan for an ask without a claim, given the one for its own reserved node."""
        search = self._search(trial.group)
        self._reopen(search)
        heap, entries, passed = search.heap, search.entries, []
        while heap and (best is None or heap[0][0] < best.cost):
            entry = heappop(heap)
            bound, close, node = entry
            if entries.get(node) is not entry:
                continue
            del entries[node]
            if firmly_shielded(node) or not trial.group.shape.suited_by(node):
                continue
            pool = list(trial.candidates(self.stock.on(node).victims))
            if (least := bound if close else trial.least_cost(node, pool)) is None:
                continue
            if least > bound:
                entries[node] = entry = (least, True, node)
                heappush(heap, entry)
                continue
            trial.restart()
            if plan := None if trial.shielded(node) else trial.plan(node, pool):
                best = plan if best is None or plan.cost < best.cost else best
                passed.append((least, True, node))
            else:
                self._file(search, trial.conditions(), node)
        for entry in passed:
            entries[entry[2]] = entry
            heappush(heap, entry)
        return best

    def _search(self, group: Group) -> _Search:
        searches = self._of_groups.setdefault(group.leaf, {})
        if group not in searches:
            searches[group] = _Search(group)
            for node in self._index.state.nodes.values() if group.shape.selected is None else group.shape.selected:
                self._offer(node, {group.leaf: {group: searches[group]}})
        return searches[group]

    def _reopen(self, search: _Search) -> None:
        for condition in search.upset:
            if laws.ask_probe(self._lanes, condition[0]) == condition[1]:
                self._watch(search, condition)
            else:
                search.changed.update(search.filed.pop(condition))
        search.upset.clear()
        if len(search.heap) > 2 * len(search.entries) + 64:
            search.heap = list(search.entries.values())
            heapify(search.heap)
        for node in search.changed:
            fits = (self.stock.on(node).room + search.test) & search.types == search.types
            search.entries[node] = entry = ((False, False, 0 if fits else 1, node.id), False, node)
            heappush(search.heap, entry)
        search.changed.clear()

    def sleep(self, turn: Line | Solo, conditions: Iterable[Condition]) -> None:
        """Until a condition is upset or, for a line, a node may do."""
        if isinstance(turn, Line):
            search = self._search(turn.group)
        else:
            search = self._of_solos.get(turn) or self._of_solos.setdefault(turn, _Search(turn.group))
        self._reopen(search)
        search.sleepers[turn] = None
        self._file(search, conditions, None)

    def _file(self, search: _Search, conditions: Iterable[Condition], node: Node | None) -> None:
        for condition in conditions:
            nodes = search.filed.get(condition)
            if nodes is None:
                nodes = search.filed[condition] = {}
                self._watch(search, condition)
            if node:
                nodes[node] = None

    def _watch(self, search: _Search, condition: Condition) -> None:
        self._watches.setdefault(condition[0][1], {}).setdefault(condition, {})[search] = None

    def _wake(self, search: _Search) -> None:
        for turn in search.sleepers:
            self._index.order.wake(turn)
        search.sleepers.clear()

    def _retired(self, turn: Line | Solo) -> None:
        search = self._of_solos.pop(turn, None)
        group = turn.group
        if isinstance(turn, Line) and not any(stage == PREEMPT for stage, _ in group.lines):
            search = self._of_groups.get(group.leaf, {}).pop(group, None)
            if not self._of_groups.get(group.leaf):
                self._of_groups.pop(group.leaf, None)
        for condition in search.filed if search else ():
            if search and condition not in search.upset:
                watches = self._watches[condition[0][1]]
                del watches[condition][search]
                if not watches[condition]:
                    del watches[condition]
                if not watches:
                    del self._watches[condition[0][1]]

    def settle(self) -> None:
        """After `Index.settle`."""
        index = self._index
        queues = {queue: None for leaf in index.changed_leaves for queue in leaf.lineage}
        if index.changed_nodes:
            queues[index.root] = None
        for queue in queues:
            if queue.promise and queue.promise.shortages:
                queue.promise.room = laws.promised_room(queue)
                for shortage in queue.promise.relieved():
                    index.order.open(shortage)
            if queue in self._watches:
                self._check(queue)
        for node in index.changed_nodes:
            self.stock.nodes.pop(node, None)
            if self._of_groups:
                self._offer(node, self._of_groups)

    def _check(self, queue: Queue) -> None:
        watches = self._watches[queue]
        for condition in [c for c in watches if laws.ask_probe(self._lanes, c[0]) != c[1]]:
            for search in watches.pop(condition):
                search.upset[condition] = None
                self._wake(search)
        if not watches:
            del self._watches[queue]

    def _offer(self, node: Node, searches: dict[Queue, dict[Group, _Search]]) -> None:
        """Tells each search that the node could suit, going by totals."""
        if not node.open or (node.holders and firmly_shielded(node)):
            return
        stock, shield = self.stock.on(node), None
        for leaf, of_leaf in searches.items():
            reach = stock.reach - stock.by_leaf.get(leaf, 0)
            for group, search in [
                item for item in of_leaf.items() if (reach + (s := item[1]).test) & s.types == s.types
            ]:
                if group.shape.selected is None or node in group.shape.selected:
                    shield = self._shield(node) if shield is None else shield
                    if shield:
                        search.entries.pop(node, None)
                        self._file(search, shield, node)
                    else:
                        search.changed[node] = None
                        self._wake(search)

    def _shield(self, node: Node) -> list[Condition]:
        """What keeps every other preemptor off the node, if an ordinary reservation does."""
        trace: dict[Probe, int] = {}
        for holder in node.holders:
            fresh = self._index.state.now < holder.reserved_at + STALE_AFTER
            if fresh and holder.group and entitled(self.stock, holder.group, trace):
                return list(trace.items())
        return []
