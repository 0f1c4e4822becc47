"""Puts numbers to a reason for waiting: they are worked out from history at one moment of the stretch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Final, Literal

import sqlalchemy as sa

from evenhand.audit.answers import Holder, Plan, Reason
from evenhand.audit.queries import asks
from evenhand.audit.queries.amounts import Total
from evenhand.audit.queries.scope import Condition, SqlRow
from evenhand.audit.queries.spans import holding
from evenhand.audit.queries.stretches import Obstacle, Wait
from evenhand.audit.queries.tree import Tree
from evenhand.audit.why.census import Census, said, type_names
from evenhand.audit.why.reenactment import Reenactment
from evenhand.config.advice import missing_type
from evenhand.engine.rules.headroom import Ceiling, ceilings
from evenhand.engine.state.entities import Node
from evenhand.history import rows, tables
from evenhand.model.quantities import Resource
from evenhand.model.settings import Limit
from evenhand.present.amounts import spoken
from evenhand.present.times import spoken_duration
from evenhand.present.words import counted, listed, sentence, some

_ASKS: Final = tables.asks
_HOLDERS_SHOWN: Final = 5
_PLANS_TOLD: Final = 2
_CEILINGS: Final = {
    "QUEUE_MAX": "the maximum of",
    "USER_LIMIT": "its user's limit on",
    "GROUP_LIMIT": "its group's limit on",
}


class Scene:
    """What stood in one job's way at one moment. `explain` fills in `holders`, and the census if nodes matter."""

    def __init__(self, wait: Wait, versions: list[rows.Node], obstacle: Obstacle, moment: int) -> None:
        self.wait, self.ask, self.obstacle = wait, wait.ask, obstacle
        self.scope, self.subject = wait.scope.at(moment), obstacle.subject or ""
        self.tree = Tree(self.scope)
        nodes = [node for node in versions if holding([node], moment)]
        self.then = Reenactment(self.scope, self.tree.queues.values(), nodes)
        self.nodes, lanes = self.then.state.nodes, self.then.state.lanes
        self.job = self.then.add(self._starting_together())
        self.app, self.total = self.job[0].app, lanes.size(lanes.resource(sum(ask.size.packed for ask in self.job)))
        self.census = Census(self.scope, self.then, self.job)
        self.holders: tuple[Holder, ...] = ()

    def _starting_together(self) -> Condition:
        ask, waiting = self.ask, ~asks.allocated(self.scope)
        if ask.gang_key is not None:
            return (_ASKS.c.job_id == ask.job_id) & waiting
        if ask.placeholder and self.scope.settings.own_rules:
            return (_ASKS.c.application_id == ask.application_id) & _ASKS.c.placeholder & waiting
        return _ASKS.c.allocation_id == ask.allocation_id

    def names(self, types: int) -> list[str]:
        """Of some of the types that the job uses."""
        return type_names(self.then.state.lanes, self.total, types)

    def explain(self) -> str:
        parts = [_EXPLAINERS[self.obstacle.reason](self)]
        if self.holders:
            held = [f"{each.application_id} ({each.resource} in {each.queue})" for each in self.holders[:3]]
            parts.append(f"The room is held{' mostly' if len(self.holders) > 3 else ''} by {listed(held)}.")
        parts += map(self._keeping, self.census.plans[:_PLANS_TOLD])
        if self.hopeless:
            parts.append(f"As things stand it can never fit: {self.hopeless}.")
        return " ".join(parts)

    def _keeping(self, plan: Plan) -> str:
        kept = some(list(plan.node_ids)) or "quota"
        text = f"The plan of {plan.allocation_key} ({plan.queue}) keeps {kept}"
        if plan.starts_nano is None:
            return f"{text}, until work without a time limit has ended."
        left = spoken_duration(max(plan.starts_nano - self.scope.until, 0))
        return f"{text} for its start in {left}; only a job whose time limit ends by then may use what it needs."

    @cached_property
    def hopeless(self) -> str | None:
        """Why it would not fit even if all other work ended. A swap checks no maximum or limit."""
        if "PLACEHOLDER" not in self.obstacle.reason:
            for ceiling in self._ceilings:
                if over := self.names(ceiling.short_in(self.total)):
                    return (
                        f"{_CEILINGS[ceiling.code]} {ceiling.queue.path} is only {spoken(ceiling.most.resource, over)}"
                    )
        if self._missing_types:
            return f"no node has any {listed(self._missing_types)}"
        verdicts = set(self.census.unsuited.values())
        if verdicts <= {"OTHER_NODE_REQUIRED", "SELECTOR"}:
            return "there is no node that it may run on"
        if verdicts <= {"OTHER_NODE_REQUIRED", "SELECTOR", "TOO_SMALL"}:
            return "no node that it may run on is large enough"
        if verdicts <= {"OTHER_NODE_REQUIRED", "SELECTOR", "TOO_SMALL", "TAINTED", "DEVICE_SIZE"}:
            return "every node that is large enough has a taint that it does not tolerate, or devices of another size"
        if self.obstacle.reason == "NEVER_FITS":
            return f"the nodes that suit it would not hold all {len(self.job):,} even if they were empty"
        return None

    @cached_property
    def _missing_types(self) -> list[str]:
        return [name for name in self.total.resource if name not in self.tree.capacity] if self.nodes else []

    @cached_property
    def _ceilings(self) -> list[Ceiling]:
        return list(ceilings(self.then.state.lanes, self.app))

    def _limit(self, subject: Literal["user", "group"]) -> Limit:
        """The one on the queue that is in the way."""
        limits = (limit for queue, limit in self.app.limits() if queue.path == self.subject)
        return next((limit for limit in limits if limit.subject == subject), Limit(subject, ""))

    def _holdings(self, *where: Condition) -> Sequence[SqlRow]:
        keys = [_ASKS.c.node_id, _ASKS.c.application_id, _ASKS.c.queue, _ASKS.c.user_name, asks.size(self.scope)]
        return asks.grouped(self.scope, keys, asks.allocated(self.scope), *where)

    def _name_holders(self, holdings: Iterable[SqlRow], names: Sequence[str]) -> None:
        """Those that hold most of the lacking types, measured in asks of this size. With no type, any will do."""
        totals: dict[tuple[str, str, str], Total] = defaultdict(Total)
        for _, application_id, queue, user, resource, count in holdings:
            totals[application_id, queue, user].add(resource, count)
        size = self.total.resource
        weights = {key: sum(total[name] / size.stored[name] for name in names) for key, total in totals.items()}
        most = sorted((key for key in totals if weights[key] or not names), key=lambda key: (-weights[key], key))[
            :_HOLDERS_SHOWN
        ]
        self.holders = tuple(Holder(*key, totals[key].resource(), totals[key].count) for key in most)

    def _against(self, bound: Resource, *where: Condition) -> str:
        """Compares the allocations beneath the subject with a maximum or limit."""
        holdings = self._holdings(tables.in_subtree(_ASKS.c.queue, self.subject), *where)
        used = Total()
        for *_, resource, count in holdings:
            used.add(resource, count)
        lanes = self.then.state.lanes
        ceiling = Ceiling("QUEUE_MAX", self.then.state.queues[self.subject], None, lanes.size(bound))
        lacking = self.names(ceiling.short_in(self.total, lanes.size(used.resource()).packed))
        names = lacking or [name for name in self.total.resource if name in bound]
        self._name_holders(holdings, names)
        text = f"is {spoken(bound, names)}, with {spoken(used.resource(), names)} in use"
        text += "" if lacking else " and more held for asks that wait for their victims or placeholders"
        return f"{text}; the {'ask' if len(self.job) == 1 else 'gang'} needs {spoken(self.total.resource, names)}."

    def queue_maximum(self) -> str:
        return f"The maximum of {self.subject} {self._against(self.tree.row(self.subject).max)}"

    def limit(self) -> str:
        who, limit, theirs = self._limited()
        return f"The limit of {who} on {self.subject} {self._against(limit.max_resources, theirs)}"

    def application_count(self) -> str:
        if self.obstacle.reason == "QUEUE_APPLICATIONS":
            lead, theirs = self.subject, sa.and_(sa.true())
            most = self.tree.queues[self.subject].settings.max_applications
        else:
            who, limit, theirs = self._limited()
            lead, most = f"On {self.subject}, {who}", limit.max_applications
        self._name_holders(self._holdings(tables.in_subtree(_ASKS.c.queue, self.subject), theirs), ())
        return f"{lead} may run {counted(most, 'application')} at once, and has no place left."

    def _limited(self) -> tuple[str, Limit, Condition]:
        """Whose limit is in the way, the limit, and which asks count toward it."""
        user, group, apps = self.app.spec.user, self.app.group, tables.applications
        if self.obstacle.reason.startswith("USER"):
            return f"the user {user}", self._limit("user"), _ASKS.c.user_name == user
        charged = sa.select(apps.c.application_number).where(self.scope.held(apps), apps.c.charged_group == group)
        return f"the group {group}", self._limit("group"), _ASKS.c.application_number.in_(charged)

    def no_node(self) -> str:
        if not self.nodes:
            return "No node is registered."
        census, size = self.census, self.census.member.size.resource
        some_suit = self._take_census(self.nodes.values())
        if self._missing_types:
            return sentence(missing_type(self._missing_types[0], self.tree.capacity))
        among = f"{counted(len(self.nodes), 'node')}: {census.summary()}."
        if len(self.job) > 1:
            return f"{self._togetherness()} For {census.member.key}, which needs {size}, of {among}"
        return f"{'No node has room for' if some_suit else 'No node can take'} {size}. Of {among}"

    def _togetherness(self) -> str:
        gang = self.job[0].gang
        terms = [f"Its {len(self.job):,} {'members' if gang else 'placeholders'} must start together"]
        if gang and gang.spec.one_per_node:
            terms.append("each on a node of its own")
        if gang and gang.spec.same_attribute is not None:
            terms.append(f"on nodes with one value of {gang.spec.same_attribute}")
        return f"{', '.join(terms)}."

    def no_node_for_swap(self) -> str:
        return f"No node of a placeholder in the task group {self.ask.task_group!r} suits it. {self.no_node()}"

    def required_node(self) -> str:
        node = self.nodes.get(self.subject)
        if node is None:
            return f"It requires the node {self.subject}, which is not registered."
        rooms, size = self._take_census([node]), self.census.member.size.resource
        text = f"It requires the node {self.subject}, which is {said(next(iter(self.census.ruled_out)))}"
        if not rooms:
            return f"{text}: its capacity is {node.capacity.resource}, and the ask needs {size}."
        return f"{text}: it has {spoken(rooms[self.subject], size)} free, and the ask needs {size}."

    def _take_census(self, among: Iterable[Node]) -> dict[str, Resource]:
        rooms = self.census.take(among)
        if scarce := self.census.scarce:
            holdings = (row for row in self._holdings() if row[0] in rooms)
            self._name_holders(holdings, [name for name, _ in scarce.most_common(1)])
        return rooms

    def gang(self) -> str:
        own = [_ASKS.c.application_id == self.ask.application_id, _ASKS.c.placeholder]
        if self.obstacle.reason == "NO_PLACEHOLDER_READY":
            own.append(_ASKS.c.task_group == self.ask.task_group)
        states = asks.totals(self.scope, asks.state(self.scope).label("state"), *own)
        waiting, placed, ending = (states[state] for state in ("WAITING", "RUNNING", "RELEASING"))
        if self.obstacle.reason == "NO_PLACEHOLDER_READY":
            lead = f"It is kept for a placeholder of the task group {self.ask.task_group!r}, and none is ready"
            return f"{lead}: {waiting.count:,} waiting, {ending.count:,} ending."
        wanted = f" of the {self.app.spec.placeholder_ask} that it needs" if self.app.spec.placeholder_ask else ""
        text = f"Its gang is not complete: {counted(placed.count, 'placeholder')} placed"
        return f"{text}, holding {placed.resource()}{wanted}, and {waiting.count:,} waiting."

    def placeholders_missing(self) -> str:
        wanted = f"its application's placeholderAsk of {self.app.spec.placeholder_ask}"
        return f"Placeholders start together once they add up to {wanted}. Those that wait are {self.total.resource}."

    def held(self) -> str:
        return "It is held. It keeps its age, and is passed over until an UpdateAsk lets it go."

    def dependency(self) -> str:
        awaited = self.obstacle.awaited
        return f"It runs after {some(list(awaited))}, which {'has' if len(awaited) == 1 else 'have'} yet to succeed."

    def gang_leaving(self) -> str:
        leaving = sa.select(_ASKS.c.allocation_key).where(self.scope.held(_ASKS), _ASKS.c.job_id == self.ask.job_id)
        keys = self.scope.connection.scalars(leaving.where(asks.allocated(self.scope)).order_by(_ASKS.c.rank))
        return f"It waits until all of the last attempt has stopped: {some(list(keys))}."

    def placeholder_leaving(self) -> str:
        key = next(kept.placeholder_key for kept in self.wait.kept if kept.ordinal == self.obstacle.kept)
        return f"It replaces the placeholder {key}, and starts on {self.subject} once that has confirmed its release."

    def victims_leaving(self) -> str:
        victims = [victim for victim in self.wait.victims if holding([victim], self.scope.until)]
        claimed = self.subject
        if len(self.job) > 1:
            nodes, own = self.then.crowded.nodes.values(), set(self.job)
            claimed = some([node.id for node in nodes if not own.isdisjoint(node.holders)]) or claimed
        if not victims:
            return f"It has claimed {claimed}, and waits for allocations that were already asked to end."
        overdue = sum(victim.deadline_ns <= self.scope.until for victim in victims)
        named = some([f"{victim.allocation_key} ({victim.queue})" for victim in victims])
        text = f"It has claimed {claimed}, and waits for {counted(len(victims), 'victim')} to stop: {named}."
        return f"{text} Past the deadline: {overdue:,}." if overdue else text

    def backlog(self) -> str:
        return "The scheduler has not come to it yet: it is working through a backlog."


_EXPLAINERS: Final[dict[Reason, Callable[[Scene], str]]] = {
    "USER_LIMIT": Scene.limit,
    "GROUP_LIMIT": Scene.limit,
    "QUEUE_MAX": Scene.queue_maximum,
    "NO_SUITABLE_NODE": Scene.no_node,
    "NO_ROOM": Scene.no_node,
    "REQUIRED_NODE_UNSUITABLE": Scene.required_node,
    "REQUIRED_NODE_FULL": Scene.required_node,
    "GANG_INCOMPLETE": Scene.gang,
    "NO_PLACEHOLDER_READY": Scene.gang,
    "NO_NODE_FOR_SWAP": Scene.no_node_for_swap,
    "QUEUE_APPLICATIONS": Scene.application_count,
    "USER_APPLICATIONS": Scene.application_count,
    "GROUP_APPLICATIONS": Scene.application_count,
    "VICTIMS_LEAVING": Scene.victims_leaving,
    "PLACEHOLDER_LEAVING": Scene.placeholder_leaving,
    "BACKLOG": Scene.backlog,
    "NEVER_FITS": Scene.no_node,
    "PLACEHOLDERS_MISSING": Scene.placeholders_missing,
    "HELD": Scene.held,
    "DEPENDENCY": Scene.dependency,
    "GANG_LEAVING": Scene.gang_leaving,
}
