"""All that the engine derives from the state in order to decide quickly. None of it is stored.

`Ledger` reports each change here. Cheap totals are updated at once; the rest is noted, and `settle` works through
the notes before the next decision. So the work is in proportion to what changed, not to what waits.
"""

from evenhand.engine.index.caps import Cap
from evenhand.engine.index.counts import Counts
from evenhand.engine.index.gangs import Gangs
from evenhand.engine.index.groups import STALE_AFTER, Group, Groups
from evenhand.engine.index.holds import Holds
from evenhand.engine.index.nodes import NodeOrder
from evenhand.engine.index.order import Order, Rank
from evenhand.engine.index.reasons import Reasons
from evenhand.engine.index.selectors import Selectors
from evenhand.engine.index.turns import PLACE_RESERVED, SWAP
from evenhand.engine.state.entities import App, Ask, Node, Queue
from evenhand.engine.state.fold import State


class Index:
    def __init__(self, state: State) -> None:
        self.state = state
        self.root = state.queues["root"]
        self.changed_nodes: dict[Node, None] = {}
        self.changed_leaves: dict[Queue, None] = {}  # in what is used, leaving or claimed
        self.turnover = 0  # grows whenever an allocation starts, ends or is resized
        self._changed_caps: dict[Cap, None] = {}
        self.cluster = Cap(self.root, "NO_ROOM", 0, -1)
        self.order = Order(state)
        self.nodes = NodeOrder(state, self.order)
        self.selectors = Selectors()
        self.gangs = Gangs()
        self.counts = Counts(state.lanes)
        self.groups = Groups(state, self.order, self.nodes, self.selectors, self.gangs)
        self.holds = Holds(state.lanes, self.cluster, self._changed_caps)
        self.reasons = Reasons(state)
        self.groups.on_dropped = self.reasons.forget
        self._build()

    def _build(self) -> None:
        for queue in self.state.queues.values():
            self.add_queue(queue)
        for node in self.state.nodes.values():
            node.listing = None
            self.add_node(node)
        for app in self.state.apps.values():
            app.priorities = app.entrance = None
            app.strands, app.solos, app.caps, app.counts, app.counted, app.claims = {}, {}, (), (), (False, False), 0
            if app.state != "NEW":
                self.counts.attach(app)
                self.reasons.apps[app] = None
        for ask in self.state.asks.values():
            ask.group, ask.strands, ask.solos, ask.ripens_at = None, (), (), None
            if ask.node:
                for cap in ask.app.caps:
                    cap.room -= ask.size.packed
            if ask.spec.placeholder:
                self.count_placeholder(ask, 1)
        for app in self.state.apps.values():
            self.recount(app)
        for ask in self.state.asks.values():
            if not ask.node:
                self.arrange(ask, self.groups.join(ask))

    def add_queue(self, queue: Queue) -> None:
        queue.rank = Rank(queue)
        most, least = queue.max, queue.guaranteed
        queue.cap = Cap(queue, "QUEUE_MAX", most.packed, most.types) if most.types else None
        queue.promise = Cap(queue, "NO_ROOM", least.packed, least.types) if least.types else None

    def add_node(self, node: Node) -> None:
        """It is new, or has just been reconfigured."""
        self.selectors.add_node(node)
        self.changed_nodes[node] = self.reasons.nodes[node] = None
        for holder in node.holders:
            self.holds.suspects[holder] = None
        for line in self.groups.swap_lines:
            self.order.wake(line)

    def remove_node(self, node: Node) -> None:
        """It is about to be removed or reconfigured."""
        self.selectors.remove_node(node)
        self.nodes.unlist(node)
        self.changed_nodes[node] = self.reasons.nodes[node] = None

    def charge(self, app: App, node: Node, change: int) -> None:
        """The application's usage on the node has changed."""
        for cap in app.caps:
            cap.room -= change
            self._changed_caps[cap] = None
        queue = app.queue
        if change:
            self.turnover += 1
        self.changed_nodes[node] = self.changed_leaves[queue] = self.order.moved[queue] = None
        if queue.policy.fair:
            self.order.moved_apps[app] = None

    def leaving_changed(self, ask: Ask) -> None:
        """An allocation has become leaving or overdue, or it has ended."""
        if ask.node:
            self.charge(ask.app, ask.node, 0)
        if (claimant := ask.claimant) and claimant.group:
            self.arrange(claimant, claimant.group)
        if ask.overdue and ask.key in self.state.asks:  # Claims under the same maximum may now get a further round.
            for cap in ask.app.caps:
                for claim in cap.claims:
                    for solo in claim.solos:
                        self.order.wake(solo)

    def arrange(self, ask: Ask, group: Group) -> None:
        """After any change to a waiting ask: its age, reservation, claim, swap, entrance or placeholders."""
        if node := ask.reserved:
            self.unhold(ask)
            self.changed_nodes[node] = None
            if ask.victims is not None:
                self.holds.add_claim(ask)
                self.changed_leaves[ask.app.queue] = self.holds.suspects[ask] = None
            elif self.state.now >= ask.reserved_at + STALE_AFTER:
                self.holds.add_stale(ask)
                self.holds.suspects[ask] = None
        self.groups.arrange(ask, group)
        if group.untold or group.told is None or group.task_group or group.required:
            self.reasons.reconsider(ask, group)

    def arrange_newcomers(self) -> None:
        """At the end of their first batch, for those that still wait."""
        ripening = self.groups.ripening
        for ask in self.groups.newcomers:
            if group := ask.group:
                if ask.ripens_at is None and not ask.reserved and group.required is None:
                    ripening.set(ask, ask.spec.created + group.ripe_after)
                if group.untold or group.told is None or group.required:
                    self.reasons.reconsider(ask, group)
        self.groups.newcomers.clear()

    def unhold(self, ask: Ask) -> None:
        if ask in self.holds.claims:
            self.changed_leaves[ask.app.queue] = None
        self.holds.remove(ask)

    def recount(self, app: App) -> None:
        if app.counts and self.counts.recount(app):
            self.reasons.apps[app] = None
            for ask in app.asks.values():
                if ask.group:
                    self.arrange(ask, ask.group)

    def count_placeholder(self, ask: Ask, sign: int) -> None:
        """Before a placeholder changes (-1), and after (1) or else `placeholders_changed`."""
        self.gangs.task_group(ask.app, ask.spec.task_group or "").count(ask, sign)

    def placeholders_changed(self, ask: Ask, first_or_last: bool = False) -> None:
        task_group = self.gangs.task_group(ask.app, ask.spec.task_group or "")
        if first_or_last and task_group.placeholders <= 1:
            for group in task_group.groups:
                for real in group.asks:
                    self.arrange(real, group)
        for other in task_group.gang.task_groups.values():
            for group in other.groups:
                for line in group.lines.values():
                    if line.stage == SWAP:
                        self.order.wake(line)
        self.gangs.forget_if_empty(task_group)

    def settle(self) -> None:
        """Brings order and room up to date, and opens or wakes whatever the changes may have helped."""
        order, cluster = self.order, self.cluster
        room = self.state.capacity - self.root.used
        if room != cluster.room:
            cluster.room = room
            if cluster.shortages or cluster.stale:
                self._changed_caps[cluster] = None
        if self._changed_caps:
            for cap in self._changed_caps:
                if cap.shortages:
                    for shortage in cap.relieved():
                        order.open(shortage)
                if cap.claims or cap.stale:
                    self.holds.review(cap)
                if cap.verdicts:
                    self.reasons.caps[cap] = None
            self._changed_caps.clear()
        if self.counts.changed:
            for entrance in self.counts.changed:
                order.open(entrance)
            self.reasons.entrances.update(self.counts.changed)
            self.holds.suspects.update(self.holds.stale_at_entrance)
            self.counts.changed.clear()
        for node in self.changed_nodes:
            node.room = node.capacity.packed - node.occupied.packed - node.used
            if node.holders or node.incoming:
                self._settle_held(node)
            self.nodes.relist(node)
            if self.groups.by_required_node:
                for group in self.groups.by_required_node.get(node.id, ()):
                    for line in group.lines.values():
                        order.wake(line)
        order.refresh()

    def _settle_held(self, node: Node) -> None:
        node.room -= self.moving_in(node)
        for holder in node.holders:
            if holder.victims is not None:
                node.room -= self.holds.on_node(holder, node)
                self.holds.suspects[holder] = None
        for holder in node.holders:
            may_fit = holder.victims is not None or not holder.size.short_in(node.room)
            for solo in holder.solos:
                if may_fit or solo.stage != PLACE_RESERVED:
                    self.order.wake(solo)

    @staticmethod
    def moving_in(node: Node) -> int:
        """What swaps from other nodes hold."""
        held = 0
        for ask in node.incoming:
            if ask.partner and ask.partner.node is not node:
                held += ask.size.packed
        return held

    def room_soon(self, node: Node, claimant: Ask | None = None) -> int:
        """Once the leaving allocations that are not overdue are gone."""
        room = node.room + node.leaving - node.overdue
        for holder in node.holders:
            if holder.victims is not None:
                room += self.holds.on_node(holder, node)
                if holder is not claimant:
                    room -= self.holds.on_node(holder, node, soon=True)
        return room
