"""Puts numbers to a reason for waiting: they are worked out from history at one moment of the stretch."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Final, Literal

import sqlalchemy as sa

from evenhand.audit.answers import Holder, Reason
from evenhand.audit.queries import asks
from evenhand.audit.queries.amounts import Total
from evenhand.audit.queries.scope import Condition, SqlRow
from evenhand.audit.queries.spans import holding
from evenhand.audit.queries.stretches import Obstacle, Wait
from evenhand.audit.queries.tree import Tree
from evenhand.audit.why.reenactment import Reenactment
from evenhand.config.advice import missing_type
from evenhand.engine.rules.fit import Unsuited, why_unsuited
from evenhand.engine.rules.headroom import Ceiling, ceilings
from evenhand.engine.state.entities import Node
from evenhand.history import rows, tables
from evenhand.model.quantities import Resource
from evenhand.model.settings import Limit
from evenhand.present.amounts import spoken
from evenhand.present.words import counted, listed, sentence, some

_ASKS: Final = tables.asks
_HOLDERS_SHOWN: Final = 5
_CEILINGS: Final = {
    "QUEUE_MAX": "the maximum of",
    "USER_LIMIT": "its user's limit on",
    "GROUP_LIMIT": "its group's limit on",
}
_RULED_OUT: Final = {
    "SELECTOR": "not matching its selector",
    "TOO_SMALL": "too small even when empty",
    "LAPSED": "with a lapsed lease",
    "UNSCHEDULABLE": "unschedulable",
    "SHORT": "short of ",
    "RESERVED": "reserved for other asks",
    "CLUSTER_FULL": "with room, but overfull nodes leave the cluster as a whole none",
    "HELD": "with room that is held for other asks' claims or swaps",
}


class Scene:
    """What stood in one ask's way at one moment. `explain` fills in `holders` and `ruled_out`."""

    def __init__(self, wait: Wait, app: rows.Application, versions: list[rows.Node], obstacle: Obstacle, moment: int):
        self.wait, self.ask, self.app, self.obstacle = wait, wait.ask, app, obstacle
        self.scope, self.size, self.subject = wait.scope.at(moment), obstacle.resource, obstacle.subject or ""
        self.tree = Tree(self.scope)
        nodes = [node for node in versions if holding([node], moment)]
        self.then = Reenactment(self.scope, self.tree, nodes, app, self.ask, self.size)
        self.nodes = self.then.state.nodes
        self.holders: tuple[Holder, ...] = ()
        self.ruled_out: Counter[str] = Counter()

    def explain(self) -> str:
        parts = [_EXPLAINERS[self.obstacle.reason](self)]
        if self.holders:
            held = [f"{each.application_id} ({each.resource} in {each.queue})" for each in self.holders[:3]]
            parts.append(f"The room is held{' mostly' if len(self.holders) > 3 else ''} by {listed(held)}.")
        if self.hopeless:
            parts.append(f"As things stand it can never fit: {self.hopeless}.")
        return " ".join(parts)

    @cached_property
    def hopeless(self) -> str | None:
        """Why it would not fit even if all other work ended. A swap checks no maximum or limit."""
        if "PLACEHOLDER" not in self.obstacle.reason:
            for ceiling in self._ceilings:
                if over := self.then.names(ceiling.short_in(self.then.ask.size)):
                    return (
                        f"{_CEILINGS[ceiling.code]} {ceiling.queue.path} is only {spoken(ceiling.most.resource, over)}"
                    )
        if self._missing_types:
            return f"no node has any {listed(self._missing_types)}"
        verdicts = set(self._unsuited.values())
        if verdicts <= {"OTHER_NODE_REQUIRED", "SELECTOR"}:
            return "there is no node that it may run on"
        if verdicts <= {"OTHER_NODE_REQUIRED", "SELECTOR", "TOO_SMALL"}:
            return "no node that it may run on is large enough"
        return None

    @cached_property
    def _missing_types(self) -> list[str]:
        return [name for name in self.size if name not in self.tree.capacity] if self.nodes else []

    @cached_property
    def _ceilings(self) -> list[Ceiling]:
        return list(ceilings(self.then.state.lanes, self.then.ask.app))

    @cached_property
    def _unsuited(self) -> dict[str, Unsuited | None]:
        return {name: why_unsuited(node, self.then.ask) for name, node in self.nodes.items()}

    @cached_property
    def suitable(self) -> set[str]:
        return {name for name, verdict in self._unsuited.items() if verdict is None}

    def _limit(self, subject: Literal["user", "group"]) -> Limit:
        """The one on the queue that is in the way."""
        limits = (limit for queue, limit in self.then.ask.app.limits() if queue.path == self.subject)
        return next((limit for limit in limits if limit.subject == subject), Limit(subject, ""))

    def _holdings(self, *where: Condition) -> Sequence[SqlRow]:
        keys = [_ASKS.c.node_id, _ASKS.c.application_id, _ASKS.c.queue, _ASKS.c.user_name, asks.size(self.scope)]
        return asks.grouped(self.scope, keys, asks.allocated(self.scope), *where)

    def _name_holders(self, holdings: Iterable[SqlRow], names: Sequence[str]) -> None:
        """Those that hold most of the lacking types, measured in asks of this size. With no type, any will do."""
        totals: dict[tuple[str, str, str], Total] = defaultdict(Total)
        for _, application_id, queue, user, resource, count in holdings:
            totals[application_id, queue, user].add(resource, count)
        weights = {key: sum(total[name] / self.size.stored[name] for name in names) for key, total in totals.items()}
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
        lacking = self.then.names(ceiling.short_in(self.then.ask.size, lanes.size(used.resource()).packed))
        names = lacking or [name for name in self.size if name in bound]
        self._name_holders(holdings, names)
        text = f"is {spoken(bound, names)}, with {spoken(used.resource(), names)} in use"
        text += "" if lacking else " and more held for asks that wait for their victims or placeholders"
        return f"{text}; the ask needs {spoken(self.size, names)}."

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
        user, group, apps = self.app.user_name, self.app.charged_group, tables.applications
        if self.obstacle.reason.startswith("USER"):
            return f"the user {user}", self._limit("user"), _ASKS.c.user_name == user
        charged = sa.select(apps.c.application_number).where(self.scope.held(apps), apps.c.charged_group == group)
        return f"the group {group}", self._limit("group"), _ASKS.c.application_number.in_(charged)

    def no_node(self) -> str:
        if not self.nodes:
            return "No node is registered."
        short = self._census(self.nodes.values())
        if self._missing_types:
            return sentence(missing_type(self._missing_types[0], self.tree.capacity))
        ruled_out = [f"{count:,} {_said(code)}" for code, count in self.ruled_out.most_common()]
        lead = "No node has room for" if short else "No node can take"
        return f"{lead} {self.size}. Of {counted(len(self.nodes), 'node')}: {', '.join(ruled_out)}."

    def no_node_for_swap(self) -> str:
        return f"No node of a placeholder in the task group {self.ask.task_group!r} suits it. {self.no_node()}"

    def required_node(self) -> str:
        node = self.nodes.get(self.subject)
        if node is None:
            return f"It requires the node {self.subject}, which is not registered."
        rooms = self._census([node])
        text = f"It requires the node {self.subject}, which is {_said(next(iter(self.ruled_out)))}"
        if not rooms:
            return f"{text}: its capacity is {node.capacity.resource}, and the ask needs {self.size}."
        return f"{text}: it has {spoken(rooms[self.subject], self.size)} free, and the ask needs {self.size}."

    def _census(self, among: Iterable[Node]) -> dict[str, Resource]:
        """Counts the nodes by the first thing that rules them out, the scarcest type first. Returns their room."""
        suitable = []
        for node in among:
            if verdict := self._unsuited[node.id]:
                self.ruled_out[verdict] += 1
            else:
                suitable.append(node)
        if not suitable:
            return {}
        state, size = self.then.crowded, self.then.ask.size
        free = {node: node.capacity.packed - node.occupied.packed - node.used for node in suitable}
        lacking = {node: self.then.names(size.short_in(room)) for node, room in free.items()}
        scarce = Counter(name for names in lacking.values() for name in names)
        for node, names in lacking.items():
            self.ruled_out[f"SHORT:{max(names, key=scarce.__getitem__)}" if names else self._withheld(node)] += 1
        if scarce:
            holdings = (row for row in self._holdings() if row[0] in self.suitable)
            self._name_holders(holdings, [name for name, _ in scarce.most_common(1)])
        return {node.id: state.lanes.resource(state.lanes.positive(room)) for node, room in free.items()}

    def _withheld(self, node: Node) -> str:
        """Why the ask does not get a suitable node on which enough is free."""
        state, ask = self.then.crowded, self.then.ask
        if any(holder is not ask for holder in node.holders):
            return "RESERVED"
        return "CLUSTER_FULL" if ask.size.short_in(state.capacity - state.queues["root"].used) else "HELD"

    def gang(self) -> str:
        own = [_ASKS.c.application_id == self.ask.application_id, _ASKS.c.placeholder]
        if self.obstacle.reason == "NO_PLACEHOLDER_READY":
            own.append(_ASKS.c.task_group == self.ask.task_group)
        states = asks.totals(self.scope, asks.state(self.scope).label("state"), *own)
        waiting, placed, ending = (states[state] for state in ("WAITING", "RUNNING", "RELEASING"))
        if self.obstacle.reason == "NO_PLACEHOLDER_READY":
            lead = f"It is kept for a placeholder of the task group {self.ask.task_group!r}, and none is ready"
            return f"{lead}: {waiting.count:,} waiting, {ending.count:,} ending."
        wanted = f" of the {self.app.placeholder_ask} that it needs" if self.app.placeholder_ask else ""
        text = f"Its gang is not complete: {counted(placed.count, 'placeholder')} placed"
        return f"{text}, holding {placed.resource()}{wanted}, and {waiting.count:,} waiting."

    def placeholder_leaving(self) -> str:
        key = next(kept.placeholder_key for kept in self.wait.kept if kept.ordinal == self.obstacle.kept)
        return f"It replaces the placeholder {key}, and starts on {self.subject} once that has confirmed its release."

    def victims_leaving(self) -> str:
        victims = [victim for victim in self.wait.victims if holding([victim], self.scope.until)]
        if not victims:
            return f"It has claimed {self.subject}, and waits for allocations that were already asked to end."
        overdue = sum(victim.deadline_ns <= self.scope.until for victim in victims)
        named = some([f"{victim.allocation_key} ({victim.queue})" for victim in victims])
        text = f"It has claimed {self.subject}, and waits for {counted(len(victims), 'victim')} to stop: {named}."
        return f"{text} Past the deadline: {overdue:,}." if overdue else text

    def backlog(self) -> str:
        return "The scheduler has not come to it yet: it is working through a backlog."


def _said(code: str) -> str:
    kind, _, name = code.partition(":")
    return _RULED_OUT[kind] + name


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
}
