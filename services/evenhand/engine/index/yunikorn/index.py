"""All that the engine derives from the state in order to decide quickly. None of it is stored.

It hears of each fact here. Cheap totals are updated at once; the rest is noted, and `settle` works through the
notes before the next decision. So the work is in proportion to what changed, not to what waits.
"""

from collections.abc import Callable, Iterator

from evenhand.engine.index.admission import AdmissionGate, AppCounts
from evenhand.engine.index.placeholders import Placeholders
from evenhand.engine.index.selectors import Selectors
from evenhand.engine.index.yunikorn.caps import Cap
from evenhand.engine.index.yunikorn.groups import Group, Groups, group_key
from evenhand.engine.index.yunikorn.holds import Holds
from evenhand.engine.index.yunikorn.nodes import NodeOrder
from evenhand.engine.index.yunikorn.order import Order, Rank
from evenhand.engine.index.yunikorn.reasons import Reasons
from evenhand.engine.index.yunikorn.turns import PLACE_RESERVED, SWAP, Unadmitted
from evenhand.engine.rules import claims, lifecycle
from evenhand.engine.rules.ages import stale_at
from evenhand.engine.state.entities import NOT_HELD, App, Ask, Node, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.engine.state.tables import Listener
from evenhand.engine.timers import Timers
from evenhand.model import facts
from evenhand.model.commands import AskSpec


class Index:
    def __init__(self, state: State, timers: Timers, drop: Callable[[], None]) -> None:
        self.state, self.timers, self._drop = state, timers, drop
        self.root = state.queues["root"]
        self.changed_nodes: dict[Node, None] = {}
        self.changed_leaves: dict[Queue, None] = {}  # in what is used, leaving or claimed
        self.turnover = 0  # grows whenever an allocation starts, ends or is resized
        self.sealed: dict[Queue, bool] = {}  # whether no queue beneath it has a guarantee
        self._changed_caps: dict[Cap, None] = {}
        self._unarranged: dict[Ask, None] = {}
        self._limits: dict[tuple[Queue, str, str | None], Cap] = {}
        self._unadmitted: dict[AdmissionGate, Unadmitted] = {}
        self.cluster = Cap(self.root, "NO_ROOM", 0, -1)
        self.order = Order(state)
        self.nodes = NodeOrder(state, self.order)
        self.selectors = Selectors()
        self.placeholders = Placeholders(state)
        self.counts = AppCounts(state)
        self.groups = Groups(
            state, self.order, self.nodes, self.selectors, self.placeholders, self.counts.gates, timers, self._ripened
        )
        self.holds = Holds(state.lanes, self.cluster, self._changed_caps)
        self.reasons = Reasons(state)
        self.groups.on_dropped = self.reasons.forget
        self.before: dict[type, Listener] = {
            facts.QueueRemoved: self._before_queue_removed,
            facts.NodeChanged: self._before_node_changed,
            facts.NodeRemoved: self._before_node_changed,
            facts.AppStateChanged: self._before_app_state_changed,
            facts.AppRemoved: self._before_app_removed,
            facts.AskResized: self._before_ask_changed,
            facts.Allocated: self._before_ask_changed,
            facts.Unreserved: self._before_unreserved,
            facts.SwapEnded: self._swap_changed,
            facts.ReleaseRequested: self._before_release_requested,
            facts.AskEnded: self._before_ask_ended,
        }
        self.after: dict[type, Listener | None] = {
            facts.Configured: None,
            facts.Restored: None,
            facts.QueueAdded: self._queue_added,
            facts.QueueChanged: lambda fact: drop(),
            facts.QueueRemoved: None,
            facts.QuotaTimerSet: None,
            facts.QuotaEnforced: None,
            facts.NodeRegistered: self._node_changed,
            facts.NodeChanged: self._node_changed,
            facts.NodeRemoved: None,
            facts.AppSubmitted: None,
            facts.AppRejected: None,
            facts.AppCharged: None,
            facts.AppStateChanged: None,
            facts.AppHeld: self._app_held,
            facts.AppClosing: None,
            facts.AppRemovalRequested: None,
            facts.AppRemoved: None,
            facts.AppExpired: None,
            facts.GangTimerSet: None,
            facts.GangCompleted: None,
            facts.AskAdded: self._ask_added,
            facts.AskResized: self._ask_changed,
            facts.Allocated: self._ask_changed,
            facts.Reserved: self._reserved,
            facts.Unreserved: None,
            facts.Claimed: self._reserved,
            facts.SwapBegun: self._swap_changed,
            facts.SwapEnded: None,
            facts.ReleaseRequested: self._release_requested,
            facts.ReleaseOverdue: self._release_overdue,
            facts.AskEnded: None,
            facts.AskNoticed: None,
            facts.GroupWaits: None,
            facts.Answered: None,
            facts.NodeDrained: lambda fact: drop(),
            facts.NodeHealthChanged: lambda fact: drop(),
            facts.GangAdded: None,
            facts.GangEnded: None,
            facts.AskUpdated: lambda fact: drop(),
            facts.DependencyMet: lambda fact: drop(),
            facts.Planned: None,
            facts.PlanEnded: None,
            facts.PastUsage: None,
        }
        self._build()

    def _build(self) -> None:
        for queue in self.state.queues.values():
            self.add_queue(queue)
        for node in self.state.nodes.values():
            node.listing = None
            self.add_node(node)
        for app in self.state.apps.values():
            app.priorities = None
            app.strands, app.solos, app.caps = {}, {}, ()
            if app.state != "NEW":
                self._attach_caps(app)
        for ask in self.state.asks.values():
            ask.group, ask.strands, ask.solos, ask.ripens_at = None, (), (), None
            if ask.node:
                for cap in ask.app.caps:
                    cap.room -= ask.size.packed
            else:
                self.arrange(ask, self.groups.join(ask))

    def remember_reasons(self, previous: "Index") -> None:
        """What the last index has journalled need not be said again."""
        told = {label: group.told for group in previous.groups.by_key.values() for label in group.labels}
        for group in self.groups.by_key.values():
            reasons = {told.get(label) for label in group.labels}
            group.told = reasons.pop() if len(reasons) == 1 else None

    def group_id(self, app: App, size: Size, spec: AskSpec) -> int:
        group = self.groups.by_key.get(group_key(app, size, spec))
        return next(iter(group.labels)) if group else self.state.last_number + 1

    def judge(self) -> Iterator[facts.Fact]:
        if self.groups.newcomers:
            self._arrange_newcomers(None)
        yield from self.counts.judge()
        yield from self.reasons.judge()

    # Facts

    def _queue_added(self, fact: facts.QueueAdded) -> None:
        queue = self.state.queues[fact.path]
        self.add_queue(queue)
        if fact.settings.guaranteed and any(self.sealed.get(above) for above in queue.lineage):
            self._drop()

    def _before_queue_removed(self, fact: facts.QueueRemoved) -> None:
        self.sealed.pop(self.state.queues[fact.path], None)

    def _before_node_changed(self, fact: facts.NodeChanged | facts.NodeRemoved) -> None:
        self.remove_node(self.state.nodes[fact.node_id])

    def _node_changed(self, fact: facts.NodeRegistered | facts.NodeChanged) -> None:
        self.add_node(self.state.nodes[fact.node_id])

    def _before_app_state_changed(self, fact: facts.AppStateChanged) -> None:
        if lifecycle.has_ended(fact.state):
            self._before_app_removed(fact)
        else:
            self.counts.touch(self.state.apps[fact.application_id])

    def _before_app_removed(self, fact: facts.AppRemoved | facts.AppStateChanged) -> None:
        app = self.state.apps[fact.application_id]
        self.counts.detach(app)
        for cap in app.caps:
            if cap.code != "QUEUE_MAX":
                cap.users -= 1
                if not cap.users:
                    del self._limits[cap.queue, cap.code, app.spec.user if cap.code == "USER_LIMIT" else app.group]
        app.caps = ()

    def _app_held(self, fact: facts.AppHeld) -> None:
        app = self.state.apps[fact.application_id]
        if app.held == NOT_HELD:
            for ask in app.asks.values():
                if ask.group:
                    self.reasons.reconsider(ask, ask.group)

    def _ask_added(self, fact: facts.AskAdded) -> None:
        ask = self.state.asks[fact.allocation_key]
        app = ask.app
        if app.state == "NEW" and len(app.asks) == 1:
            self._attach_caps(app)
            self.counts.attach(app)
        self.counts.touch(app)
        if ask.age == app.age:
            self.order.moved_apps[app] = None
        if fact.placeholder:
            self.placeholders.add(ask)
            self._placeholders_changed(ask)
        group = self.groups.join(ask)
        if not self.groups.admit(ask, group):
            self._unarranged[ask] = None
        elif len(self.groups.newcomers) == 1:
            self.timers.wake(self.state.now + 1, self._arrange_newcomers, None)

    def _before_ask_changed(self, fact: facts.AskResized | facts.Allocated | facts.AskEnded) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.spec.placeholder:
            self.placeholders.remove(ask)
        if ask.node:
            self.charge(ask.app, ask.node, -ask.size.packed)
        elif ask.group:
            if ask.reserved:
                self.unhold(ask)
            self.groups.leave(ask, ask.group)

    def _ask_changed(self, fact: facts.AskResized | facts.Allocated) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.spec.placeholder:
            self.placeholders.add(ask)
            self._placeholders_changed(ask)
        if ask.node:
            self.charge(ask.app, ask.node, ask.size.packed)
            self.counts.touch(ask.app)
        else:
            self.groups.join(ask)
            self._unarranged[ask] = self.holds.suspects[ask] = None

    def _reserved(self, fact: facts.Reserved | facts.Claimed) -> None:
        ask = self.state.asks[fact.allocation_key]
        self._unarranged[ask] = None
        self.counts.touch(ask.app)

    def _before_unreserved(self, fact: facts.Unreserved) -> None:
        ask = self.state.asks[fact.allocation_key]
        self.unhold(ask)
        if ask.reserved:
            self.changed_nodes[ask.reserved] = None
        self._unarranged[ask] = None
        self.counts.touch(ask.app)

    def _swap_changed(self, fact: facts.SwapBegun | facts.SwapEnded) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.partner and ask.target:
            self.changed_nodes[ask.target] = self._unarranged[ask] = None
            self.leaving_changed(ask.partner)

    def _before_release_requested(self, fact: facts.ReleaseRequested) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.spec.placeholder:
            self.placeholders.remove(ask)

    def _release_requested(self, fact: facts.ReleaseRequested) -> None:
        ask = self.state.asks[fact.allocation_key]
        self.touch(ask)
        if ask.spec.placeholder:
            self.placeholders.add(ask)
            self._placeholders_changed(ask)

    def _release_overdue(self, fact: facts.ReleaseOverdue) -> None:
        self.leaving_changed(self.state.asks[fact.allocation_key])

    def _before_ask_ended(self, fact: facts.AskEnded) -> None:
        ask = self.state.asks[fact.allocation_key]
        self._before_ask_changed(fact)
        self.counts.touch(ask.app)
        if ask.claimant:
            self._unarranged[ask.claimant] = None
        if ask.spec.placeholder:
            self._placeholders_changed(ask)
        if ask.app.queue.policy.min_runtime:
            self.timers.wake(None, self.touch, ask)

    # Their effects

    def touch(self, allocation: Ask) -> None:
        if allocation.node:
            self.charge(allocation.app, allocation.node, 0)

    def _ripened(self, ask: Ask) -> None:
        ask.ripens_at = None
        self._unarranged[ask] = None

    def _attach_caps(self, app: App) -> None:
        caps = []
        for queue, limit in app.limits():
            if limit.max_resources:
                code: facts.WaitCode = "USER_LIMIT" if limit.subject == "user" else "GROUP_LIMIT"
                key = queue, code, app.spec.user if limit.subject == "user" else app.group
                if key not in self._limits:
                    size = self.state.lanes.size(limit.max_resources)
                    self._limits[key] = Cap(queue, code, size.packed, size.types)
                caps.append(self._limits[key])
                caps[-1].users += 1
        app.caps = (*caps, *(queue.cap for queue in app.queue.lineage if queue.cap))

    def unadmitted(self, gate: AdmissionGate) -> Unadmitted:
        return self._unadmitted.get(gate) or self._unadmitted.setdefault(gate, Unadmitted(gate, self._unadmitted))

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
        self.touch(ask)
        if ask.claimant:
            self._unarranged[ask.claimant] = None
        if ask.overdue:  # Claims under the same maximum may now get a further round.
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
            elif self.timers.settled >= stale_at(ask):
                self.holds.add_stale(ask, ask.app in self.counts.gates)
                self.holds.suspects[ask] = None
        self.groups.arrange(ask, group)
        if group.untold or group.told is None or group.task_group or group.required:
            self.reasons.reconsider(ask, group)

    def _arrange_newcomers(self, _: None) -> None:
        """At the end of their first batch, for those that still wait."""
        self.timers.wake(None, self._arrange_newcomers, None)
        for ask in self.groups.newcomers:
            if group := ask.group:
                if ask.ripens_at is None and not ask.reserved and group.required is None:
                    self.groups.set_ripening(ask, ask.spec.created + group.ripe_after)
                if group.untold or group.told is None or group.required:
                    self.reasons.reconsider(ask, group)
        self.groups.newcomers.clear()

    def unhold(self, ask: Ask) -> None:
        if ask in self.holds.claims:
            self.changed_leaves[ask.app.queue] = None
        self.holds.remove(ask)

    def _placeholders_changed(self, ask: Ask) -> None:
        name = ask.spec.task_group or ""
        by_name = self.groups.by_task_group.get(ask.app, {})
        kept = self.placeholders.task_group(ask.app, name) is not None
        for group in by_name.get(name, ()):
            if group.kept != kept:
                group.kept = kept
                self._unarranged.update(group.asks)
        for groups in by_name.values():
            for group in groups:
                for line in group.lines.values():
                    if line.stage == SWAP:
                        self.order.wake(line)

    def _settle_counts(self) -> None:
        admissions = self.counts.settle()
        for app in admissions.apps:
            self._unarranged.update(dict.fromkeys(app.asks.values()))
        for gate in admissions.gates:
            if gate in self._unadmitted:
                self.order.open(self._unadmitted[gate])
        if admissions.gates:
            self.holds.suspects.update(self.holds.stale_at_entrance)

    def settle(self) -> None:
        """Brings order and room up to date, and opens or wakes whatever the changes may have helped."""
        order, cluster = self.order, self.cluster
        if self.counts.unsettled:
            self._settle_counts()
        if self._unarranged:
            for ask in self._unarranged:
                if ask.group:
                    self.arrange(ask, ask.group)
            self._unarranged.clear()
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
        node.room = claims.room(self.state.lanes, node)
        for holder in node.holders:
            if holder.victims is not None:
                self.holds.suspects[holder] = None
            may_fit = holder.victims is not None or not holder.size.short_in(node.room)
            for solo in holder.solos:
                if may_fit or solo.stage != PLACE_RESERVED:
                    self.order.wake(solo)
