"""The elementary changes. Each records its facts, and tells the index and the timers."""

from collections.abc import Callable
from typing import Any

from evenhand.engine.announcer import Announcer
from evenhand.engine.index import Index
from evenhand.engine.index.groups import GroupKey, group_key
from evenhand.engine.preemption import quota
from evenhand.engine.preemption.search import Searches
from evenhand.engine.state.entities import NOT_HELD, App, Ask, Node, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.engine.timers import Timers
from evenhand.model import facts
from evenhand.model.commands import TerminationType
from evenhand.model.settings import QueueSettings
from evenhand.model.versions import NEWEST


class Ledger:
    index: Index
    searches: Searches
    timers: Timers

    def __init__(self, state: State, partition: str, write_version: int = NEWEST) -> None:
        self.state = state
        self.write_version = write_version
        self.partition = partition
        self.facts: list[facts.Fact] = []
        self.warnings: list[str] = []
        self.reply_warnings: list[str] = []
        self.announcer = Announcer(state, partition)
        self.sealed: dict[Queue, bool] = {}  # whether no queue beneath it has a guarantee
        self._steps: dict[type, tuple[Callable[[Any], None] | None, Callable[[Any], None]]] = {
            kind: (self.announcer.by_fact[kind], apply) for kind, apply in state.appliers.items()
        }

    def record(self, fact: facts.Fact) -> None:
        announce, apply = self._steps[type(fact)]
        self.facts.append(fact)
        if announce:
            announce(fact)
        apply(fact)

    def warn(self, text: str) -> None:
        """Adds a warning to the Reply of the command that is being handled."""
        self.reply_warnings.append(text)

    def reindex(self) -> None:
        """Derives everything afresh: at a takeover, and when the settings of a queue in use change."""
        told = {group.id: group.told for group in self.index.groups.by_id.values()} if hasattr(self, "index") else {}
        self.index = Index(self.state)
        self.timers = Timers(self.state)
        self.searches = Searches(self.index, self.timers.of_age)
        self.sealed = {}
        for app in self.state.apps.values():
            if app.claims:
                self.index.recount(app)
        for group in self.index.groups.by_id.values():
            group.told = told.get(group.id)

    # Queues

    def add_dynamic_queue(self, path: str, settings: QueueSettings) -> None:
        self.record(facts.QueueAdded(path, settings, True))
        queue = self.state.queues[path]
        self.index.add_queue(queue)
        if settings.guaranteed and any(self.sealed.get(above) for above in queue.lineage):
            self.reindex()

    def remove_queue(self, queue: Queue) -> None:
        for child in list(queue.children.values()):
            self.remove_queue(child)
        self.record(facts.QueueRemoved(queue.path))
        self.sealed.pop(queue, None)
        if queue.parent:
            self.timers.queue(queue.parent)

    def set_quota_timer(self, queue: Queue, due: int | None) -> None:
        if due != queue.quota_due:
            self.record(facts.QuotaTimerSet(queue.path, due))
            self.timers.queue(queue)

    def start_quota_timers(self, queues: tuple[Queue, ...]) -> None:
        for queue in queues:
            if queue.quota_due is None and quota.excess(self.state, queue):
                self.set_quota_timer(queue, self.state.now + queue.policy.quota_delay)

    # Nodes

    def change_node(self, node: Node, fact: facts.NodeChanged) -> None:
        self.index.remove_node(node)
        self.record(fact)
        self.index.add_node(node)
        for ask in node.incoming:
            if not node.suits(ask):
                self.unpair(ask)

    def remove_node(self, node: Node, expired: bool, message: str, actor: str | None) -> None:
        for ask in sorted(node.holders, key=_arrival):
            self.unreserve(ask)
        for ask in node.incoming:
            self.unpair(ask)
        for ask in sorted(node.allocations.values(), key=_arrival):
            self.end(ask, "NODE_REMOVED", "LEASE_EXPIRED" if expired else "NODE_REMOVED", message, None, actor)
        self.index.remove_node(node)
        self.record(facts.NodeRemoved(node.id, expired, message, actor))

    # Applications

    def enter(self, app: App, state: facts.AppState) -> None:
        self.record(facts.AppStateChanged(app.id, state))
        if state in ("COMPLETED", "FAILED"):
            self._dropped(app)
        else:
            self.index.recount(app)
            if state == "COMPLETING":
                self.timers.app(app)

    def remove_app(self, app: App, actor: str | None) -> None:
        self.record(facts.AppRemoved(app.id, actor))
        self._dropped(app)

    def _dropped(self, app: App) -> None:
        self.index.counts.detach(app)
        if app.queue.idle_since is not None:
            self.timers.queue(app.queue)

    def set_gang_timer(self, app: App, due: int | None) -> None:
        if due != app.gang_due:
            self.record(facts.GangTimerSet(app.id, due))
            self.timers.app(app)

    # Asks

    def group_id(self, key: GroupKey) -> int:
        """That of the group with this key, or else the next number."""
        group = self.index.groups.by_key.get(key)
        return group.id if group else self.state.last_number + 1

    def add_ask(self, fact: facts.AskAdded) -> Ask:
        self.record(fact)
        ask, index = self.state.asks[fact.allocation_key], self.index
        if ask.age == ask.app.age:
            index.order.moved_apps[ask.app] = None
        if ask.app.entrance:
            index.reasons.apps[ask.app] = None  # It was not judged while it had no ask.
        if fact.placeholder:
            index.count_placeholder(ask, 1)
            index.placeholders_changed(ask, first_or_last=True)
        group = index.groups.join(ask)
        if not index.groups.admit(ask, group):
            index.arrange(ask, group)
        return ask

    def resize(self, ask: Ask, size: Size, actor: str | None) -> None:
        index, before, group_id = self.index, ask.size.packed, ask.group_id
        if ask.partner:
            self.unpair(ask)
        if ask.spec.placeholder:
            index.count_placeholder(ask, -1)
        if ask.group:
            index.unhold(ask)
            index.groups.leave(ask, ask.group)
            group_id = self.group_id(group_key(ask.app, size, ask.spec))
        self.record(facts.AskResized(ask.key, size.resource, group_id, actor))
        if ask.spec.placeholder:
            index.count_placeholder(ask, 1)
            index.placeholders_changed(ask)
        if ask.node:
            index.charge(ask.app, ask.node, size.packed - before)
            self.start_quota_timers(ask.app.queue.lineage)
        else:
            index.arrange(ask, index.groups.join(ask))
            index.holds.suspects[ask] = None

    def allocate(self, ask: Ask, node: Node, adopted: bool = False) -> None:
        app, index, placeholder = ask.app, self.index, ask.spec.placeholder
        if ask.reserved:
            self._end_reservation(ask, ask.reserved)
        if ask.partner:
            self._end_swap(ask)
        if app.held != NOT_HELD:
            self.record(facts.AppHeld(app.id, None, None, None))
        if ask.group:
            index.groups.leave(ask, ask.group)
        if placeholder:
            index.count_placeholder(ask, -1)
        self.record(facts.Allocated(ask.key, node.id, adopted))
        index.charge(app, node, ask.size.packed)
        if placeholder:
            self._placeholder_allocated(ask, app)
        if app.state != "RUNNING":
            whole = not placeholder or (app.gang_complete and app.spec.placeholder_ask)
            if whole and app.state in ("ACCEPTED", "RESUMING"):
                self.enter(app, "RUNNING")
        if app.counts:
            index.recount(app)

    def _placeholder_allocated(self, ask: Ask, app: App) -> None:
        self.index.count_placeholder(ask, 1)
        if app.gang_due is None:
            self.set_gang_timer(app, self.state.now + app.spec.placeholder_timeout)
        if not app.gang_complete:
            placed = self.state.lanes.resource(self.index.gangs.task_group(app, ask.spec.task_group or "").gang.placed)
            if all(placed.stored.get(name, 0) >= amount for name, amount in app.spec.placeholder_ask.items_stored):
                self.record(facts.GangCompleted(app.id))
        self.index.placeholders_changed(ask)

    def reserve(self, ask: Ask, node: Node, victims: list[Ask] | None = None) -> None:
        """With `victims`, even none, the reservation is a claim. Their releases are to be requested next."""
        if ask.reserved is not node:
            if ask.reserved:
                self._end_reservation(ask, ask.reserved)
            self.record(facts.Reserved(ask.key, node.id))
        if victims is not None:
            self.record(facts.Claimed(ask.key, tuple([victim.key for victim in victims])))
        self._rearrange(ask)

    def unreserve(self, ask: Ask) -> None:
        if ask.reserved:
            self._end_reservation(ask, ask.reserved)
            self._rearrange(ask)

    def _end_reservation(self, ask: Ask, node: Node) -> None:
        self.index.unhold(ask)
        self.index.changed_nodes[node] = None
        self.record(facts.Unreserved(ask.key))

    def _rearrange(self, ask: Ask) -> None:
        if ask.group:
            self.index.arrange(ask, ask.group)
        if ask.app.counts:
            self.index.recount(ask.app)

    def pair(self, ask: Ask, placeholder: Ask, node: Node) -> None:
        if ask.reserved:
            self._end_reservation(ask, ask.reserved)
        self.record(facts.SwapBegun(ask.key, placeholder.key, node.id))
        self.index.changed_nodes[node] = None
        self._rearrange(ask)
        self.request_end(placeholder, "PLACEHOLDER_REPLACED", "REPLACED", f"Replaced by {ask.key}")

    def unpair(self, ask: Ask) -> None:
        self._end_swap(ask)
        self._rearrange(ask)

    def _end_swap(self, ask: Ask) -> None:
        if ask.partner and ask.target:
            placeholder = ask.partner
            self.index.changed_nodes[ask.target] = None
            self.record(facts.SwapEnded(ask.key))
            self.index.leaving_changed(placeholder)

    def request_end(
        self,
        ask: Ask,
        how: TerminationType,
        cause: facts.Cause,
        message: str,
        actor: str | None = None,
        preemption: facts.Preemption | None = None,
        too_small_for: Size | None = None,
    ) -> None:
        if ask.spec.placeholder:
            self.index.count_placeholder(ask, -1)
        deadline, wanted = (
            self.state.now + ask.app.queue.policy.grace,
            too_small_for.resource if too_small_for else None,
        )
        self.record(facts.ReleaseRequested(ask.key, how, cause, deadline, message, preemption, wanted, actor))
        self.timers.deadline(ask)
        if ask.node:
            self.index.charge(ask.app, ask.node, 0)
        if ask.spec.placeholder:
            self.index.count_placeholder(ask, 1)
            self.index.placeholders_changed(ask)

    def finish(
        self, ask: Ask, how: TerminationType, cause: facts.Cause, message: str, code: int | None, actor: str | None
    ) -> None:
        """The `DONE` of an ask or allocation, without what follows from it for its application."""
        index = self.index
        if ask.reserved:
            self._end_reservation(ask, ask.reserved)
        if ask.partner:
            self.unpair(ask.partner if ask.node else ask)
        if ask.group:
            index.groups.leave(ask, ask.group)
        if ask.spec.placeholder:
            index.count_placeholder(ask, -1)
        if ask.ending:
            how, message = ask.ending.termination_type, message or ask.ending.message
        self.record(facts.AskEnded(ask.key, how, cause, message, code, actor))
        if ask.node:
            index.charge(ask.app, ask.node, -ask.size.packed)
            if ask.claimant:
                index.leaving_changed(ask)
        if ask.spec.placeholder:
            index.placeholders_changed(ask, first_or_last=True)

    def end(
        self, ask: Ask, how: TerminationType, cause: facts.Cause, message: str, code: int | None, actor: str | None
    ) -> None:
        app = ask.app
        successor = ask.partner if ask.node else None
        target = successor.target if successor else None
        self.finish(ask, how, cause, message, code, actor)
        if successor and target:
            self.allocate(successor, target)
        if app.counts:
            self.index.recount(app)
        if app.removed:
            if not app.asks:
                self.remove_app(app, None)
            return
        if not app.placeholders_allocated:
            if app.gang_due is not None:
                self.set_gang_timer(app, None)
            if app.closing or app.state in ("RESUMING", "FAILING"):
                self.enter(app, "COMPLETED" if app.closing else "FAILED" if app.state == "FAILING" else "ACCEPTED")
                return
        last_real = ask.node and not ask.spec.placeholder and len(app.asks) == app.placeholders_allocated
        if (last_real or not app.asks) and app.state in ("ACCEPTED", "RUNNING"):
            self.enter(app, "COMPLETING")


def _arrival(ask: Ask) -> int:
    return ask.spec.allocation_id
