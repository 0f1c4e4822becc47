"""The fold of the journal. Only applying a fact changes it, and applying one decides nothing."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from evenhand.engine.state.ended import EndedJobs
from evenhand.engine.state.entities import NOTICE_BITS, App, Ask, Gang, Node, Queue, age
from evenhand.engine.state.holdings import Holdings
from evenhand.engine.state.layout import layout_of
from evenhand.engine.state.maintenance import Maintenance
from evenhand.engine.state.packing import Lanes
from evenhand.engine.state.tables import Listener, complete
from evenhand.model import facts, limits
from evenhand.model.facts import Fact
from evenhand.model.messages import GangPlace
from evenhand.model.quantities import NOTHING, nanos
from evenhand.model.settings import PartitionSettings
from evenhand.model.workers import ADDRESS_ATTRIBUTE


class Sequences(NamedTuple):
    """The last `sequence` on each output topic."""

    decisions: int = 0
    events: int = 0
    replies: int = 0


class State:
    """One partition's queues, nodes, applications and asks, with the totals that follow from them."""

    def __init__(self) -> None:
        self.now = 0
        self.sequences = Sequences()
        self.last_number = 0  # applications, asks and groups draw on one series
        self.config_text: str | None = None
        self.settings = PartitionSettings()
        self.lanes = Lanes()
        self.capacity = 0  # of all nodes: root's maximum
        self.waiting_count = 0
        self.queues: dict[str, Queue] = {}
        self.nodes: dict[str, Node] = {}
        self.apps: dict[str, App] = {}
        self.asks: dict[str, Ask] = {}
        self.gangs: dict[str, Gang] = {}
        self.gang_of: dict[str, Gang] = {}  # By the key of each member, live or finished.
        self.dependents: dict[str, dict[Ask, None]] = {}  # By key, the asks that wait for it to succeed.
        self.plans: dict[Ask, facts.Planned] = {}
        self.past_usage: OrderedDict[tuple[str, str | None], facts.PastUsage] = OrderedDict()  # By queue and user.
        self.maintenance = Maintenance(self.nodes)
        self.ended_jobs = EndedJobs()
        self.ended: OrderedDict[int, tuple[str, int]] = OrderedDict()  # by number: the ID, and when it ended
        self.completed: dict[str, int] = {}  # The IDs in `ended` whose latest life completed, with its number.
        self.answers: OrderedDict[str, facts.Answered] = OrderedDict()
        self.quota_timed: dict[Queue, None] = {}  # The queues whose quota timer runs.
        self.holdings = Holdings()
        self._nodes_registered = 0
        self.appliers = complete("the fold", self._table())

    def _table(self) -> dict[type, Listener]:
        return {
            facts.Configured: self._configured,
            facts.Restored: self._restored,
            facts.QueueAdded: self._queue_added,
            facts.QueueChanged: self._queue_changed,
            facts.QueueRemoved: self._queue_removed,
            facts.QuotaTimerSet: self._quota_timer_set,
            facts.QuotaEnforced: self._quota_enforced,
            facts.NodeRegistered: self._node_registered,
            facts.NodeChanged: self._node_changed,
            facts.NodeRemoved: self._node_removed,
            facts.NodeDrained: self.maintenance.node_drained,
            facts.NodeHealthChanged: self.maintenance.health_changed,
            facts.AppSubmitted: self._app_submitted,
            facts.AppRejected: self._app_rejected,
            facts.AppCharged: self._app_charged,
            facts.AppStateChanged: self._app_state_changed,
            facts.AppHeld: self._app_held,
            facts.AppClosing: self._app_closing,
            facts.AppRemovalRequested: self._app_removal_requested,
            facts.AppRemoved: self._app_removed,
            facts.AppExpired: self._app_expired,
            facts.GangTimerSet: self._gang_timer_set,
            facts.GangCompleted: self._gang_completed,
            facts.AskAdded: self._ask_added,
            facts.AskUpdated: self._ask_updated,
            facts.AskResized: self._ask_resized,
            facts.Allocated: self._allocated,
            facts.Reserved: self._reserved,
            facts.Unreserved: self._unreserved,
            facts.Claimed: self._claimed,
            facts.SwapBegun: self._swap_begun,
            facts.SwapEnded: self._swap_ended,
            facts.ReleaseRequested: self._release_requested,
            facts.ReleaseOverdue: self._release_overdue,
            facts.AskEnded: self._ask_ended,
            facts.AskNoticed: self._ask_noticed,
            facts.GroupWaits: self._group_waits,
            facts.Answered: self._answered,
            facts.GangAdded: self._gang_added,
            facts.GangEnded: self._gang_ended,
            facts.DependencyMet: self._dependency_met,
            facts.Planned: self._planned,
            facts.PlanEnded: self._plan_ended,
            facts.PastUsage: self._past_usage,
        }

    def fold(self, time: int, batch: Iterable[Fact], sequences: Sequences) -> None:
        self.now, self.sequences = time, sequences
        for fact in batch:
            self.apply(fact)

    def apply(self, fact: Fact) -> None:
        if len(self.lanes.shifts) > limits.RESOURCE_TYPES_MAX:
            self.lanes.keep_only(self.types_in_use())
        self.appliers[type(fact)](fact)

    def is_live(self, ask: Ask) -> bool:
        """Its key may since have gone to another."""
        return self.asks.get(ask.key) is ask

    def types_in_use(self) -> set[str]:
        root = self.queues.get("root")
        names = set(self.lanes.resource(self.capacity | (root.used | root.pending if root else 0)))
        for node in self.nodes.values():
            names.update(node.occupied.resource)
        for own in (queue.settings for queue in self.queues.values()):
            names.update(own.max, own.guaranteed, *(limit.max_resources for limit in own.limits))
        return names

    def _restored(self, fact: facts.Restored) -> None:
        self.last_number = fact.last_number

    # Queues

    def _configured(self, fact: facts.Configured) -> None:
        self.config_text, self.settings = fact.text, fact.settings

    def _queue_added(self, fact: facts.QueueAdded) -> None:
        parent = self.queues.get(fact.path.rpartition(".")[0])
        queue = self.queues[fact.path] = Queue(fact.path, parent, fact.settings, fact.dynamic, self.lanes)
        self._note_idleness(queue)
        if parent:
            parent.children[fact.path] = queue
            parent.idle_since = None

    def _queue_changed(self, fact: facts.QueueChanged) -> None:
        queue = self.queues[fact.path]
        queue.configure(fact.settings, fact.dynamic, self.lanes)
        queue.left_out = fact.left_out
        self._note_idleness(queue)

    def _queue_removed(self, fact: facts.QueueRemoved) -> None:
        queue = self.queues.pop(fact.path)
        self.holdings.remove_queue(fact.path)
        queue.idle_since = queue.quota_due = None
        self.quota_timed.pop(queue, None)
        if queue.parent:
            del queue.parent.children[fact.path]
            self._note_idleness(queue.parent)

    def _note_idleness(self, queue: Queue) -> None:
        if queue.apps or queue.children or not (queue.dynamic or queue.left_out):
            queue.idle_since = None
        elif queue.idle_since is None:
            queue.idle_since = self.now

    def _quota_timer_set(self, fact: facts.QuotaTimerSet) -> None:
        queue = self.queues[fact.path]
        queue.quota_due = fact.due
        if fact.due is None:
            self.quota_timed.pop(queue, None)
        else:
            self.quota_timed[queue] = None

    def _quota_enforced(self, fact: facts.QuotaEnforced) -> None:
        """Only history keeps it."""

    # Nodes

    def _node_registered(self, fact: facts.NodeRegistered) -> None:
        self._nodes_registered += 1
        capacity, occupied = self.lanes.size(fact.capacity), self.lanes.size(NOTHING)
        self.nodes[fact.node_id] = Node(
            id=fact.node_id,
            number=self._nodes_registered,
            capacity=capacity,
            occupied=occupied,
            attributes=fact.attributes,
            schedulable=fact.schedulable,
            lease=fact.lease,
            layout=layout_of(capacity, tuple(fact.devices.items())),
            devices=fact.devices,
            taints=fact.taints,
        )
        self.capacity += capacity.packed
        self.maintenance.mark(fact.node_id)

    def _node_changed(self, fact: facts.NodeChanged) -> None:
        node, capacity = self.nodes[fact.node_id], self.lanes.size(fact.capacity)
        self.capacity += capacity.packed - node.capacity.packed
        node.capacity, node.occupied = capacity, self.lanes.size(fact.occupied)
        node.attributes, node.schedulable, node.lapsed = fact.attributes, fact.schedulable, fact.lapsed
        node.devices, node.taints = fact.devices, fact.taints
        node.review()
        node.layout = layout = layout_of(capacity, tuple(fact.devices.items()))
        node.on_devices = sum(
            layout.on_devices(ask.size, ask.devices) for ask in node.allocations.values() if ask.devices
        )

    def _node_removed(self, fact: facts.NodeRemoved) -> None:
        node = self.nodes.pop(fact.node_id)
        node.schedulable, node.lease = False, None
        node.review()
        self.capacity -= node.capacity.packed

    # Applications

    def _app_submitted(self, fact: facts.AppSubmitted) -> None:
        queue = self.queues[fact.queue]
        holding = self.holdings.add_app(fact.user, queue)
        app = App(fact.application_id, fact, queue, holding, age(self.now, fact.number), self.now)
        self.apps[app.id] = queue.apps[app.id] = app
        queue.idle_since = None
        self.completed.pop(app.id, None)
        self.last_number = fact.number

    def _app_rejected(self, fact: facts.AppRejected) -> None:
        self.last_number = fact.number
        self._remember_end(fact.application_id, fact.number)

    def _remember_end(self, application_id: str, number: int) -> None:
        self.ended[number] = application_id, self.now
        self.completed.pop(application_id, None)
        if len(self.ended) > limits.ENDED_APPLICATIONS_REMEMBERED:
            self._forget_end(next(iter(self.ended)))

    def _forget_end(self, number: int) -> None:
        application_id, _ = self.ended.pop(number, ("", 0))
        if self.completed.get(application_id) == number:
            del self.completed[application_id]

    def _app_charged(self, fact: facts.AppCharged) -> None:
        self.apps[fact.application_id].group = fact.group

    def _app_state_changed(self, fact: facts.AppStateChanged) -> None:
        app = self.apps[fact.application_id]
        app.state, app.since, app.closing = fact.state, self.now, False
        if fact.state in ("COMPLETED", "FAILED"):
            self._drop(app)
            self._remember_end(app.id, app.spec.number)
        if fact.state == "COMPLETED":
            self.completed[app.id] = app.spec.number

    def _app_held(self, fact: facts.AppHeld) -> None:
        self.apps[fact.application_id].held = fact.by_queue, fact.by_user_limit, fact.by_group_limit

    def _app_closing(self, fact: facts.AppClosing) -> None:
        self.apps[fact.application_id].closing = True

    def _app_removal_requested(self, fact: facts.AppRemovalRequested) -> None:
        app = self.apps[fact.application_id]
        app.removed, app.gang_due = True, None

    def _app_removed(self, fact: facts.AppRemoved) -> None:
        app = self.apps[fact.application_id]
        app.removed = True
        self._drop(app)

    def _drop(self, app: App) -> None:
        del self.apps[app.id], app.queue.apps[app.id]
        self.holdings.remove_app(app)
        app.gang_due = None
        self._note_idleness(app.queue)

    def _app_expired(self, fact: facts.AppExpired) -> None:
        self._forget_end(fact.number)

    def _gang_timer_set(self, fact: facts.GangTimerSet) -> None:
        self.apps[fact.application_id].gang_due = fact.due

    def _gang_completed(self, fact: facts.GangCompleted) -> None:
        self.apps[fact.application_id].gang_complete = True

    # Asks

    def _ask_added(self, fact: facts.AskAdded) -> None:
        key, app, size = fact.allocation_key, self.apps[fact.application_id], self.lanes.size(fact.resource)
        arrival = age(fact.created, fact.job_id + fact.rank if fact.job_id else fact.allocation_id)
        ask = self.asks[key] = app.asks[key] = Ask(key, fact, app, size, arrival, fact.group_id)
        if fact.time_limit:
            ask.limit = nanos(fact.time_limit)
        if fact.gang_key is not None:
            gang = ask.gang = self.gang_of[key] = self.gangs[fact.gang_key]
            gang.members[key] = ask
            gang.finished.pop(key, None)
        if fact.waits_for:
            self.set_dependencies(ask, fact.waits_for)
        if arrival < app.age:
            app.age = arrival
        self.last_number = fact.allocation_id
        self.waiting_count += 1
        holding, packed = app.holding, size.packed
        holding.asks += 1
        holding.asked += packed
        for queue in app.queue.lineage:
            queue.pending += packed

    def _ask_updated(self, fact: facts.AskUpdated) -> None:
        ask = self.asks[fact.allocation_key]
        ask.spec = replace(
            ask.spec, priority=fact.priority, held=fact.held, time_limit=fact.time_limit, requeue=fact.requeue
        )
        ask.limit, ask.group_id = nanos(fact.time_limit) if fact.time_limit else None, fact.group_id
        self.last_number = max(self.last_number, fact.group_id)

    def _ask_resized(self, fact: facts.AskResized) -> None:
        ask, size = self.asks[fact.allocation_key], self.lanes.size(fact.resource)
        self._count(ask, size.packed - ask.size.packed)
        ask.app.holding.asked += size.packed - ask.size.packed
        ask.size, ask.group_id = size, fact.group_id
        self.last_number = max(self.last_number, fact.group_id)

    def _count(self, ask: Ask, change: int) -> None:
        if ask.node is None:
            for queue in ask.app.queue.lineage:
                queue.pending += change
            return
        ask.node.used += change
        if not ask.spec.placeholder:
            ask.app.real_used += change
        elif not ask.ending:
            ask.app.placeholders_ready += change
        for queue in ask.app.queue.lineage:
            queue.used += change

    def _allocated(self, fact: facts.Allocated) -> None:
        ask, node = self.asks[fact.allocation_key], self.nodes[fact.node_id]
        app, packed = ask.app, ask.size.packed
        ask.node, ask.allocated_at = node, self.now
        node.allocations[ask.key] = ask
        node.used += packed
        if fact.devices:
            ask.devices = fact.devices
            node.on_devices += node.layout.on_devices(ask.size, fact.devices)
        if self.plans:
            self.plans.pop(ask, None)
        if gang := ask.gang:
            gang.running += 1
            if not ask.spec.rank:
                gang.failed, gang.first_place = False, first_place(gang, ask, node)
        app.started = True
        app.allocated += 1
        if ask.spec.placeholder:
            app.placeholders_allocated += 1
            app.placeholders_ready += packed
            app.planned = False
        else:
            app.real_used += packed
        self.waiting_count -= 1
        for queue in app.queue.lineage:
            queue.pending -= packed
            queue.used += packed

    def _reserved(self, fact: facts.Reserved) -> None:
        ask, node = self.asks[fact.allocation_key], self.nodes[fact.node_id]
        ask.reserved, ask.reserved_at = node, self.now
        node.holders += (ask,)
        self.plans.pop(ask, None)

    def _unreserved(self, fact: facts.Unreserved) -> None:
        ask = self.asks[fact.allocation_key]
        if node := ask.reserved:
            place = node.holders.index(ask)
            node.holders = node.holders[:place] + node.holders[place + 1 :]
        if ask.victims is not None:
            self._set_victims(ask, None)
        ask.reserved, ask.reserved_at = None, 0

    def _claimed(self, fact: facts.Claimed) -> None:
        ask = self.asks[fact.allocation_key]
        self._set_victims(ask, {key: self.asks[key] for key in fact.victims})
        ask.rounds += bool(fact.victims)

    def _set_victims(self, ask: Ask, victims: dict[str, Ask] | None) -> None:
        for victim in ask.victims.values() if ask.victims else ():
            victim.claimant = None
        ask.app.claims += (victims is not None) - (ask.victims is not None)
        ask.victims = victims
        for victim in victims.values() if victims else ():
            victim.claimant = ask

    def _swap_begun(self, fact: facts.SwapBegun) -> None:
        ask, placeholder = self.asks[fact.allocation_key], self.asks[fact.placeholder_key]
        self._count_leaving(placeholder, -1)
        ask.partner, placeholder.partner = placeholder, ask
        ask.target = node = self.nodes[fact.node_id]
        node.incoming += (ask,)

    def _swap_ended(self, fact: facts.SwapEnded) -> None:
        ask = self.asks[fact.allocation_key]
        if ask.partner and ask.target:
            ask.target.incoming = tuple([other for other in ask.target.incoming if other is not ask])
            ask.partner.partner = None
            self._count_leaving(ask.partner, 1)
        ask.partner = ask.target = None

    def _count_leaving(self, ask: Ask, sign: int) -> None:
        if ask.ending and ask.node and not ask.partner:
            change = sign * ask.size.packed
            places: tuple[Node | Queue, ...] = (ask.node, *ask.app.queue.lineage)
            for place in places:
                place.leaving += change
                if ask.overdue:
                    place.overdue += change

    def _release_requested(self, fact: facts.ReleaseRequested) -> None:
        ask = self.asks[fact.allocation_key]
        ask.ending = fact
        if ask.spec.placeholder:
            ask.app.placeholders_ready -= ask.size.packed
        if by := ask.claimant:
            ask.preemptor = by.key, by.app.id, by.app.queue.path
        self._count_leaving(ask, 1)

    def _release_overdue(self, fact: facts.ReleaseOverdue) -> None:
        ask = self.asks[fact.allocation_key]
        self._count_leaving(ask, -1)
        ask.overdue = True
        self._count_leaving(ask, 1)

    def _ask_ended(self, fact: facts.AskEnded) -> None:
        ask = self.asks.pop(fact.allocation_key)
        app = ask.app
        del app.asks[ask.key]
        self._count(ask, -ask.size.packed)
        ended = None if fact.requeued else self.ended_jobs.add_ask(ask, fact, self.now)
        if gang := ask.gang:
            del gang.members[ask.key]
            gang.running -= ask.node is not None
            if ended:
                gang.finished[ask.key] = replace(ask.spec, resource=ask.size.resource)
                gang.failed |= not ended.succeeded
        app.holding.asks -= 1
        app.holding.asked -= ask.size.packed
        if ask.node is None:
            self.waiting_count -= 1
            self.plans.pop(ask, None)
            self.set_dependencies(ask, ())
        else:
            del ask.node.allocations[ask.key]
            if ask.devices:
                ask.node.on_devices -= ask.node.layout.on_devices(ask.size, ask.devices)
            app.allocated -= 1
            app.placeholders_allocated -= ask.spec.placeholder
            if ask.ending:
                self._count_leaving(ask, -1)
                if ask.claimant and ask.claimant.victims:
                    del ask.claimant.victims[ask.key]
        if not app.asks:
            app.started = False

    def _ask_noticed(self, fact: facts.AskNoticed) -> None:
        self.asks[fact.allocation_key].told |= NOTICE_BITS[fact.notice]

    def _group_waits(self, fact: facts.GroupWaits) -> None:
        """Only history keeps it. A new leader says it again for every group."""

    # Gangs, dependencies and plans

    def _gang_added(self, fact: facts.GangAdded) -> None:
        self.gangs[fact.gang_key] = Gang(fact.gang_key, fact, self.apps[fact.application_id])

    def _gang_ended(self, fact: facts.GangEnded) -> None:
        gang = self.gangs.pop(fact.gang_key)
        self.ended_jobs.add_gang(gang, self.now)
        for key in gang.finished:
            del self.gang_of[key]

    def _dependency_met(self, fact: facts.DependencyMet) -> None:
        ask = self.asks[fact.allocation_key]
        self.set_dependencies(ask, tuple([key for key in ask.waits_for if key != fact.after_key]))

    def set_dependencies(self, ask: Ask, keys: tuple[str, ...]) -> None:
        for key in set(ask.waits_for).difference(keys):
            del self.dependents[key][ask]
            if not self.dependents[key]:
                del self.dependents[key]
        for key in keys:
            self.dependents.setdefault(key, {})[ask] = None
        ask.waits_for = keys

    def _planned(self, fact: facts.Planned) -> None:
        ask = self.asks[fact.allocation_key]
        self.plans[ask] = fact
        ask.app.planned |= ask.spec.placeholder

    def _plan_ended(self, fact: facts.PlanEnded) -> None:
        del self.plans[self.asks[fact.allocation_key]]

    def _past_usage(self, fact: facts.PastUsage) -> None:
        self.past_usage.pop((fact.path, fact.user), None)
        if fact.half_life:
            self.past_usage[fact.path, fact.user] = fact
        if len(self.past_usage) > limits.USAGE_ACCOUNTS_REMEMBERED:
            self.past_usage.popitem(last=False)

    # Replies

    def _answered(self, fact: facts.Answered) -> None:
        self.answers[fact.command_id] = fact
        if len(self.answers) > limits.COMMAND_IDS_REMEMBERED:
            self.answers.popitem(last=False)


def first_place(gang: Gang, first: Ask, node: Node) -> GangPlace:
    """That of the member of rank 0, on this node."""
    address = node.attributes.get(ADDRESS_ATTRIBUTE)
    return GangPlace(gang.key, 0, gang.spec.size, node.id, address, first.spec.allocation_id)
