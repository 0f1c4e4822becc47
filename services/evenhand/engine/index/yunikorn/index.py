"""All that the engine derives from the state in order to decide quickly by YuniKorn's rules.

It hears of each fact here. Cheap totals are updated at once; the rest is noted, and `settle` works through the
notes before the next decision. So the work is in proportion to what changed, not to what waits.
"""

from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import Final

from msgspec.structs import replace

from evenhand.engine.index.admission import AdmissionGate, AppCounts
from evenhand.engine.index.labels import Labels
from evenhand.engine.index.placeholders import Placeholders
from evenhand.engine.index.yunikorn.caps import Caps
from evenhand.engine.index.yunikorn.classes import AskClass, class_key
from evenhand.engine.index.yunikorn.holds import Holds
from evenhand.engine.index.yunikorn.nodes import NodeOrder
from evenhand.engine.index.yunikorn.order import Order
from evenhand.engine.index.yunikorn.parking import PLACE_RESERVED, Obstacle, Source
from evenhand.engine.index.yunikorn.reasons import Reason, Reasons
from evenhand.engine.index.yunikorn.swaps import SwapWaits
from evenhand.engine.index.yunikorn.truce import Truce
from evenhand.engine.index.yunikorn.waiting import Waiting
from evenhand.engine.rules import claims, lifecycle
from evenhand.engine.rules.ages import stale_at
from evenhand.engine.state.entities import NOT_HELD, App, Ask, Node, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.engine.state.tables import Listener
from evenhand.engine.timers import Timers
from evenhand.model import facts
from evenhand.model.commands import AskSpec

_ARRANGED_MAX: Final = 256  # So many asks are arranged at one go, so that a batch can end in between.

_NodeFact = facts.NodeRegistered | facts.NodeChanged | facts.NodeDrained | facts.NodeHealthChanged | facts.NodeRemoved
_AskFact = facts.AskResized | facts.AskUpdated


class YuniKornIndex:
    """`drop` asks for a new index. `told` is that of the last one's `reasons`."""

    def __init__(self, state: State, timers: Timers, drop: Callable[[], None], told: dict[int, Reason]) -> None:
        self.state, self.timers, self._drop = state, timers, drop
        self.root = state.queues["root"]
        self.widely_open: dict[Source, None] = {}
        self.order = Order(state)
        self.nodes = NodeOrder(state, self.widely_open)
        self.caps = Caps(state, self.widely_open)
        self.holds = Holds(state.lanes, self.caps)
        self.counts = AppCounts(state)
        self.placeholders = Placeholders(state)
        self.reasons = Reasons(state, self.nodes.sets, told)
        self.truce = Truce(state, self._outdate_findings)
        self.waiting = Waiting(
            state, timers, self.order, self.caps, self.counts, self.placeholders, self.reasons, self.nodes.room,
            self.truce,
        )  # fmt: skip
        self.swaps = SwapWaits(self.waiting, self.placeholders)
        self.arranged = 0  # How many times an ask has been, as a measure of work.
        # Preemption reads the next five after `settle`.
        self.changed_nodes: dict[Node, None] = {}
        self.changed_work: dict[Node, None] = {}  # Those of them where more than a reservation has changed.
        self.changed_leaves: dict[Queue, None] = {}  # In what is used, leaving or claimed.
        self.findings_outdated = False  # A guarantee has changed, or a truce has ended.
        self.turnover = 0  # It grows whenever an allocation starts, ends or is resized.
        self._sealed: dict[Queue, bool] = {}
        self._rebounded: dict[Queue, None] = {}
        self._gate_sources: dict[AdmissionGate, Source] = {}
        self._passed_over = Labels(state)
        self._labelled: AskClass | None = None  # That of the last `group_id`, which precedes each single `AskAdded`.
        self.before, self.after = self._before_table(), self._after_table()
        self._build()

    def _before_table(self) -> dict[type, Listener]:
        return {
            facts.QueueChanged: self._before_queue_changed,
            facts.QueueRemoved: self._before_queue_removed,
            facts.NodeChanged: self._before_node_changed,
            facts.NodeDrained: self._before_node_changed,
            facts.NodeHealthChanged: self._before_node_changed,
            facts.NodeRemoved: self._before_node_removed,
            facts.AppStateChanged: self._before_app_state_changed,
            facts.AppRemoved: self._before_app_removed,
            facts.AskResized: self._before_ask_changed,
            facts.AskUpdated: self._before_ask_changed,
            facts.Allocated: self._before_allocated,
            facts.Unreserved: self._before_unreserved,
            facts.SwapEnded: self._swap_changed,
            facts.ReleaseRequested: self._before_release_requested,
            facts.AskEnded: self._before_ask_ended,
        }

    def _after_table(self) -> dict[type, Listener | None]:
        unheard = (
            facts.Configured, facts.QueueRemoved, facts.QuotaTimerSet, facts.QuotaEnforced, facts.NodeRemoved,
            facts.AppSubmitted, facts.AppRejected, facts.AppCharged, facts.AppStateChanged, facts.AppClosing,
            facts.AppRemovalRequested, facts.AppRemoved, facts.AppExpired, facts.GangTimerSet, facts.GangCompleted,
            facts.Unreserved, facts.SwapEnded, facts.AskEnded, facts.AskNoticed, facts.GroupWaits, facts.Answered,
            facts.GangAdded, facts.GangEnded, facts.Planned, facts.PlanEnded, facts.PastUsage, facts.Restored,
        )  # fmt: skip
        return dict.fromkeys(unheard) | {
            facts.QueueAdded: self._queue_added,
            facts.QueueChanged: self._queue_changed,
            facts.NodeRegistered: self._node_changed,
            facts.NodeChanged: self._node_changed,
            facts.NodeDrained: self._node_changed,
            facts.NodeHealthChanged: self._node_changed,
            facts.AppHeld: self._app_held,
            facts.AskAdded: self._ask_added,
            facts.AskResized: self._ask_changed,
            facts.AskUpdated: self._ask_changed,
            facts.Allocated: self._allocated,
            facts.DependencyMet: self._dependency_met,
            facts.Reserved: self._reserved,
            facts.Claimed: self._reserved,
            facts.SwapBegun: self._swap_changed,
            facts.ReleaseRequested: self._release_requested,
            facts.ReleaseOverdue: self._release_overdue,
        }

    def _build(self) -> None:
        """The waiting asks are only noted, so that a long backlog does not hold up the batch."""
        for queue in self.state.queues.values():
            self._add_queue(queue)
        for node in self.state.nodes.values():
            self._add_node(node)
        for app in self.state.apps.values():
            if app.state != "NEW":
                self.caps.attach(app)
            if app.allocated and (caps := self.caps.of_app[app]):
                used = sum([ask.size.packed for ask in app.asks.values() if ask.node])
                for cap in caps:
                    cap.room -= used
        waiting = [ask for ask in self.state.asks.values() if not ask.node and not ask.passed_over]
        self.waiting.unarranged.update(dict.fromkeys(reversed(waiting)))
        self.reasons.keep_only({ask.group_id for ask in waiting})

    def group_id(self, app: App, size: Size, spec: AskSpec) -> int:
        key = class_key(app, size, spec)
        self._labelled = ask_class = self.waiting.classes.get(key)
        if ask_class:
            return next(iter(ask_class.labels))
        if spec.allocation_key in self.state.asks:
            self.waiting.join_all()  # A new label for a live ask uses up a number, which would show in later IDs.
        if ask_class := self.waiting.classes.get(key):
            return next(iter(ask_class.labels))
        if spec.held or spec.after or self.waiting.unarranged:  # Its class may not be formed for a while.
            return self._passed_over.label(key, spec.allocation_key)
        return self.state.last_number + 1

    def judge(self, most: int | None) -> Iterable[facts.Fact]:
        if self.waiting.newcomers:
            self.waiting.follow_up_newcomers()
        reasons = self.reasons
        if self.counts.unjudged or reasons.unjudged or reasons.changed_caps or reasons.changed_nodes:
            return chain(self.counts.judge(), islice(reasons.judge(), most))
        return ()

    def class_of(self, ask: Ask) -> AskClass:
        return self.waiting.waiters[ask].ask_class

    def unadmitted(self, gate: AdmissionGate) -> Obstacle:
        """What the candidates at a shut gate wait behind."""
        if gate not in self._gate_sources:
            self._gate_sources[gate] = Source(self.state.lanes, self.widely_open)
        return self._gate_sources[gate].obstacle(gate, 0)

    def is_sealed(self, queue: Queue) -> bool:
        """With no guarantee beneath it, its leaves never take from each other, so no victim frees its guarantee."""
        if queue not in self._sealed:
            self._sealed[queue] = not any(below.guaranteed.types for below in queue.subtree()[1:])
        return self._sealed[queue]

    def _outdate_findings(self) -> None:
        self.findings_outdated, self.truce.holds = True, False

    # Queues

    def _add_queue(self, queue: Queue) -> None:
        self.order.add_queue(queue)
        self.caps.add_queue(queue)

    def _queue_added(self, fact: facts.QueueAdded) -> None:
        queue = self.state.queues[fact.path]
        self._add_queue(queue)
        if fact.settings.guaranteed and any(self._sealed.get(above) for above in queue.lineage):
            self._sealed.clear()
            self._outdate_findings()

    def _before_queue_changed(self, fact: facts.QueueChanged) -> None:
        """A submission's tags have changed a dynamic leaf. Its maximum and guarantee can be changed in place."""
        queue, new = self.state.queues[fact.path], fact.settings
        if not queue.dynamic or replace(queue.settings, max=new.max, guaranteed=new.guaranteed) != new:
            self._drop()
        elif queue.settings.guaranteed != new.guaranteed:
            self._sealed.clear()
            self._outdate_findings()

    def _queue_changed(self, fact: facts.QueueChanged) -> None:
        self._rebounded[self.state.queues[fact.path]] = None

    def _before_queue_removed(self, fact: facts.QueueRemoved) -> None:
        queue = self.state.queues[fact.path]
        self.order.remove_queue(queue)
        self.caps.remove_queue(queue)
        self.truce.forget(queue)
        for noted in (self._sealed, self._rebounded, self.changed_leaves):
            noted.pop(queue, None)
        if queue.parent:
            self.changed_leaves[queue.parent] = None

    # Nodes

    def _add_node(self, node: Node) -> None:
        self.nodes.sets.add(node)
        self.changed_nodes[node] = self.reasons.changed_nodes[node] = None
        self.holds.suspects.update(dict.fromkeys(node.holders))
        self.swaps.nodes_changed = True

    def _before_node_changed(self, fact: _NodeFact) -> None:
        if node := self.state.nodes.get(fact.node_id):
            self.nodes.unlist(node)
            self.nodes.sets.remove(node)
            self.changed_nodes[node] = self.changed_work[node] = self.reasons.changed_nodes[node] = None

    def _node_changed(self, fact: _NodeFact) -> None:
        if node := self.state.nodes.get(fact.node_id):
            self._add_node(node)

    def _before_node_removed(self, fact: facts.NodeRemoved) -> None:
        self._before_node_changed(fact)
        self.nodes.sets.slots.remove(self.state.nodes[fact.node_id])

    # Applications

    def _before_app_state_changed(self, fact: facts.AppStateChanged) -> None:
        if fact.state in lifecycle.ENDED:
            self._before_app_removed(fact)
        else:
            self.counts.touch(self.state.apps[fact.application_id])

    def _before_app_removed(self, fact: facts.AppRemoved | facts.AppStateChanged) -> None:
        app = self.state.apps[fact.application_id]
        self.counts.detach(app)
        self.caps.detach(app)

    def _app_held(self, fact: facts.AppHeld) -> None:
        app = self.state.apps[fact.application_id]
        if app.held == NOT_HELD:
            for ask in app.asks.values():
                if waiter := self.waiting.waiters.get(ask):
                    self.reasons.reconsider(ask, waiter.ask_class)

    # Asks

    def _ask_added(self, fact: facts.AskAdded) -> None:
        ask = self.state.asks[fact.allocation_key]
        app = ask.app
        if app not in self.caps.of_app:
            self.caps.attach(app)
            self.counts.attach(app)
        if app.state != "RUNNING":  # A running application is counted already.
            self.counts.touch(app)
        if ask.age == app.age:
            self.order.moved_apps[app] = None
        if fact.placeholder:
            self._add_placeholder(ask)
        if fact.held or fact.waits_for:
            self.order.moved_leaves[app.queue] = None
        else:
            self.waiting.welcome(ask, None if ask.gang else self._labelled)

    def _before_ask_changed(self, fact: _AskFact | facts.AskEnded) -> None:
        """Takes the ask out of all that is kept, and `_ask_changed` puts it in again."""
        ask = self.state.asks[fact.allocation_key]
        if ask.spec.placeholder:
            self._remove_placeholder(ask)
        if ask.node:
            self._charge(ask.app, ask.node, -ask.size.packed)
            return
        if ask.reserved:
            self._unhold(ask)
        self.order.moved_leaves[ask.app.queue] = None
        self.waiting.leave(ask)

    def _ask_changed(self, fact: _AskFact) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.spec.placeholder:
            self._add_placeholder(ask)
        if ask.node:
            self._charge(ask.app, ask.node, ask.size.packed)
            if self.truce.holds and not ask.size.types & ask.app.queue.guaranteed.types:
                self.truce.end()
        elif not ask.passed_over:
            self.waiting.join(ask)
            self.waiting.unarranged[ask] = self.holds.suspects[ask] = None

    def _before_allocated(self, fact: facts.Allocated) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.spec.placeholder:
            self._remove_placeholder(ask)
        self.waiting.leave(ask)

    def _allocated(self, fact: facts.Allocated) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.spec.placeholder:
            self._add_placeholder(ask)
        app = ask.app
        self._charge(app, self.state.nodes[fact.node_id], ask.size.packed)
        if app.state != "RUNNING" or app.allocated == 1:  # Otherwise it is counted already.
            self.counts.touch(app)

    def _dependency_met(self, fact: facts.DependencyMet) -> None:
        if not (ask := self.state.asks[fact.allocation_key]).passed_over:
            self.waiting.unarranged[ask] = None

    def _reserved(self, fact: facts.Reserved | facts.Claimed) -> None:
        ask = self.state.asks[fact.allocation_key]
        self.waiting.unarranged[ask] = None
        if ask.victims is not None:
            self.counts.touch(ask.app)

    def _before_unreserved(self, fact: facts.Unreserved) -> None:
        ask = self.state.asks[fact.allocation_key]
        self._unhold(ask)
        if ask.reserved:
            self.changed_nodes[ask.reserved] = None
        self.waiting.unarranged[ask] = None
        if ask.victims is not None:
            self.counts.touch(ask.app)

    def _swap_changed(self, fact: facts.SwapBegun | facts.SwapEnded) -> None:
        ask = self.state.asks[fact.allocation_key]
        if ask.partner and ask.target:
            self.changed_nodes[ask.target] = self.waiting.unarranged[ask] = None
            self._leaving_changed(ask.partner)

    def _before_release_requested(self, fact: facts.ReleaseRequested) -> None:
        if (ask := self.state.asks[fact.allocation_key]).spec.placeholder:
            self._remove_placeholder(ask)

    def _release_requested(self, fact: facts.ReleaseRequested) -> None:
        self.touch(ask := self.state.asks[fact.allocation_key])
        if ask.spec.placeholder:
            self._add_placeholder(ask)

    def _release_overdue(self, fact: facts.ReleaseOverdue) -> None:
        self._leaving_changed(self.state.asks[fact.allocation_key])

    def _before_ask_ended(self, fact: facts.AskEnded) -> None:
        ask = self.state.asks[fact.allocation_key]
        app = ask.app
        if ask.node and not ask.spec.placeholder:
            self._charge(app, ask.node, -ask.size.packed)
        else:
            self._before_ask_changed(fact)
        if app.state != "RUNNING" or len(app.asks) == 1:  # Otherwise it stays counted.
            self.counts.touch(app)
        if ask.claimant:
            self.waiting.unarranged[ask.claimant] = None
        if app.queue.policy.min_runtime:
            self.timers.wake(None, self.touch, ask)

    def _add_placeholder(self, ask: Ask) -> None:
        self.placeholders.add(ask)
        self.swaps.note(ask)

    def _remove_placeholder(self, ask: Ask) -> None:
        self.placeholders.remove(ask)
        self.swaps.note(ask)

    def touch(self, allocation: Ask) -> None:
        """Something about the allocation has changed that bears on preemption."""
        if allocation.node:
            self._charge(allocation.app, allocation.node, 0)

    def _charge(self, app: App, node: Node, change: int) -> None:
        """The application's usage on the node has changed."""
        for cap in self.caps.of_app[app]:
            cap.room -= change
            if cap.source.obstacles or cap.claims or cap.reserving or self.holds.stale_under or self.reasons.verdicts:
                self.caps.changed[cap] = None
        queue = app.queue
        if change:
            self.turnover += 1
        self.changed_nodes[node] = self.changed_work[node] = None
        self.changed_leaves[queue] = self.order.moved_leaves[queue] = None
        if queue.policy.fair:
            self.order.moved_apps[app] = None

    def _leaving_changed(self, allocation: Ask) -> None:
        self.touch(allocation)
        if allocation.claimant:
            self.waiting.unarranged[allocation.claimant] = None
        if allocation.overdue:  # Claims under the same maximum may now get a further round.
            for cap in self.caps.of_app[allocation.app]:
                self.waiting.unarranged.update(dict.fromkeys(cap.claims))

    def _unhold(self, ask: Ask) -> None:
        if ask in self.holds.claims:
            self.changed_leaves[ask.app.queue] = None
            self.holds.remove_claim(ask)
        elif ask in self.holds.stale:
            self.holds.remove_stale(ask)

    # Working through the notes

    def settle(self) -> bool:
        """Brings order and room up to date, and opens or wakes whatever the changes may have helped.

        False means that it has done a part, and must be called again before anything is decided.
        """
        if self._rebounded:
            self._settle_bounds()
        if self.counts.unsettled:
            self._settle_counts()
        if self.swaps.unsettled or self.swaps.nodes_changed:
            self.swaps.settle()
        if (self.waiting.unarranged or self.order.moved_apps) and not self._arrange_some():
            return False
        if self.changed_nodes:
            cluster, nodes = self.caps.cluster, self.nodes
            before, cluster.room = cluster.room, self.state.capacity - self.root.used
            if cluster.source.obstacles:
                cluster.relieve()
            if cluster in self.holds.stale_under and self.state.lanes.negative_types(cluster.room - before):
                self.holds.review(cluster)
            for node in self.changed_nodes:
                nodes.relist(node)
                if node.holders or self.waiting.by_required_node:
                    self._wake_for(node)
            if nodes.reservable.obstacles:
                nodes.reservable.relieve(cluster.room)
        if self.caps.changed:
            self._settle_caps()
        if self.order.moved_leaves or self.changed_nodes:
            self.order.refresh_queues()
        return True

    def _settle_bounds(self) -> None:
        waiting = self.waiting
        for leaf in self._rebounded:
            self.caps.maxima[leaf].rebound(leaf.max)
            self.order.rebase(leaf)
            self.changed_leaves[leaf] = None
            for ask_class in waiting.by_leaf.get(leaf, ()):
                could_preempt = ask_class.may_preempt
                ask_class.find_guarantees(self.state)
                if ask_class.may_preempt != could_preempt:
                    waiting.unarranged.update(ask_class.asks)
                for candidate in ask_class.candidates.values():
                    candidate.wake()
                self.reasons.forget(ask_class)
                self.reasons.unjudged[ask_class] = None
        holders = (holder for node in self.state.nodes.values() for holder in node.holders)
        waiting.unarranged.update({holder: None for holder in holders if holder.app.queue in self._rebounded})
        self._rebounded.clear()

    def _settle_counts(self) -> None:
        admissions = self.counts.settle()
        for app in admissions.apps:
            self._rearrange(app)
        for gate in admissions.gates:
            if (source := self._gate_sources.get(gate)) and source.obstacles:
                source.open_only(source.sizes.within(0) if gate.is_open() else 0)
        if len(self._gate_sources) > 2 * len(self.counts.gates):
            self._gate_sources = {gate: source for gate, source in self._gate_sources.items() if source.obstacles}
        if admissions.gates:
            self.holds.suspects.update(self.holds.stale_at_gate)

    def _rearrange(self, app: App) -> None:
        self.waiting.unarranged.update({ask: None for ask in app.asks.values() if ask in self.waiting.waiters})

    def _arrange_some(self) -> bool:
        """Says whether none is left."""
        unarranged, left = self.waiting.unarranged, _ARRANGED_MAX
        while unarranged or self.order.moved_apps:
            for app in self.order.refresh_apps() if self.order.moved_apps else ():
                self._rearrange(app)
            while unarranged:
                if not left:
                    return False
                left -= 1
                self._arrange(unarranged.popitem()[0])
        return True

    def _arrange(self, ask: Ask) -> None:
        """Follows any change to a waiting ask: of its age, reservation, claim, swap, gate or placeholders."""
        self.arranged += 1
        if node := ask.reserved:
            self._unhold(ask)
            self.changed_nodes[node] = None
            if claims.has_claim(ask):
                self.holds.add_claim(ask)
                self.changed_leaves[ask.app.queue] = None
            elif self.timers.settled >= stale_at(ask):
                self.holds.add_stale(ask, gated=ask.app in self.counts.gates)
        self.waiting.arrange(ask)

    def _settle_caps(self) -> None:
        for cap in self.caps.changed:
            if cap.source.obstacles:
                cap.relieve()
            if cap.reserving:
                self.nodes.reservable.review(cap)
                self.nodes.reservable.relieve(self.caps.cluster.room)
            if cap.claims or self.holds.stale_under:
                self.holds.review(cap)
            if cap in self.reasons.verdicts:
                self.reasons.changed_caps[cap] = None
        self.caps.changed.clear()

    def _wake_for(self, node: Node) -> None:
        """Wakes the candidates that wait for this node in particular."""
        waiting = self.waiting
        for ask_class in waiting.by_required_node.get(node.id, ()):
            for candidate in ask_class.candidates.values():
                candidate.wake()
        for holder in node.holders:
            if holder.victims is not None:
                self.holds.suspects[holder] = None
            for reserved in waiter.reserved if (waiter := waiting.waiters.get(holder)) else ():
                if reserved.stage == PLACE_RESERVED:
                    if claims.has_room(self.state.lanes, node, holder):
                        reserved.wake()
                elif not (self.truce.holds or reserved.obstacle):
                    reserved.wake()
