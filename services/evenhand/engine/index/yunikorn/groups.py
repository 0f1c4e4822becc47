"""Groups of waiting asks that fit or do not fit together, and the turns that each ask stands in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from evenhand.engine.index.admission import AdmissionGate
from evenhand.engine.index.placeholders import Placeholders
from evenhand.engine.index.selectors import Selector, Selectors
from evenhand.engine.index.yunikorn.nodes import NodeOrder, Shape
from evenhand.engine.index.yunikorn.order import Order
from evenhand.engine.index.yunikorn.turns import (
    PLACE,
    PLACE_RESERVED,
    PREEMPT,
    PREEMPT_RESERVED,
    RESERVE,
    SWAP,
    Line,
    Solo,
)
from evenhand.engine.rules import laws
from evenhand.engine.rules.ages import RESERVE_AFTER, ROUNDS, stale_at
from evenhand.engine.state.entities import App, Ask
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.engine.timers import Timers
from evenhand.model import commands
from evenhand.model.facts import NoPreemptionCode, WaitCode

GroupKey: TypeAlias = tuple[Any, ...]


def group_key(app: App, size: Size, ask: commands.AskSpec) -> GroupKey:
    """All that decides whether an ask fits, and whether it may preempt."""
    selector = tuple(sorted(ask.node_selector.items())) if ask.node_selector else None
    task_group = (app, ask.task_group) if ask.task_group and not ask.placeholder else None
    return (
        selector, task_group, app.queue, app.spec.user, app.group, size.packed, ask.required_node, ask.priority,
        ask.allow_preempt_other,
    )  # fmt: skip


class Group:
    __slots__ = (
        "asks", "caps", "id", "kept", "key", "labels", "leaf", "lines", "may_preempt", "no_preemption", "no_swap",
        "promises", "required", "ripe_after", "sample", "selector", "shape", "size", "task_group", "told", "untold",
    )  # fmt: skip

    def __init__(self, key: GroupKey, first: Ask, shape: Shape, state: State) -> None:
        self.id, self.key, self.shape, self.size = first.group_id, key, shape, first.size
        self.leaf, self.caps, self.required = first.app.queue, first.app.caps, first.spec.required_node
        self.sample = Ask(first.key, first.spec, first.app, first.size, first.age, self.id)  # as any of them, waiting
        self.selector: Selector | None = None
        self.task_group: tuple[App, str] | None = key[1]
        self.kept = False
        self.labels: dict[int, int] = {}
        self.asks: dict[Ask, None] = {}
        self.lines: dict[tuple[int, AdmissionGate | None], Line] = {}
        self.promises = laws.guarantees_for(self.leaf, self.size)
        self.no_preemption: NoPreemptionCode = "NONE"
        if self.required is None:
            self.no_preemption = laws.bar(state, first, self.promises) or "NONE"
        self.may_preempt = self.required is None and self.no_preemption == "NONE"
        self.ripe_after = min(RESERVE_AFTER, self.leaf.policy.delay) if self.may_preempt else RESERVE_AFTER
        self.no_swap: WaitCode = "GANG_INCOMPLETE"
        self.told: tuple[WaitCode, str, NoPreemptionCode] | None = None
        self.untold: dict[str, dict[Ask, None]] = {}  # by notice, once the group has had that one


class Groups:
    def __init__(
        self,
        state: State,
        order: Order,
        nodes: NodeOrder,
        selectors: Selectors,
        placeholders: Placeholders,
        gates: dict[App, AdmissionGate],
        timers: Timers,
        ripened: Callable[[Ask], None],
    ) -> None:
        self.by_key: dict[GroupKey, Group] = {}
        self.by_task_group: dict[App, dict[str, dict[Group, None]]] = {}
        self.by_required_node: dict[str, dict[Group, None]] = {}
        self.swap_lines: dict[Line, None] = {}
        self.newcomers: list[Ask] = []  # Most are allocated at once, so their first timer waits for the batch's end.
        self._timers, self._ripened, self._gates = timers, ripened, gates
        self.on_dropped: Callable[[Group], None] = lambda group: None
        self.on_retired: Callable[[Line | Solo], None] = lambda turn: None
        self._state, self._order, self._nodes, self._selectors, self._placeholders = (
            state,
            order,
            nodes,
            selectors,
            placeholders,
        )
        self._shapes: dict[object, Shape] = {}

    def join(self, ask: Ask) -> Group:
        """Puts a waiting ask in its group. `admit` or `arrange` must follow."""
        key = group_key(ask.app, ask.size, ask.spec)
        ask.group = group = self.by_key.get(key) or self._found(key, ask)
        if ask.group_id in group.labels:
            group.labels[ask.group_id] += 1
        else:
            group.labels[ask.group_id], group.told = 1, None
        group.asks[ask] = None
        self._order.add_waiting(ask.app, ask.spec.priority)
        return group

    def admit(self, ask: Ask, group: Group) -> bool:
        """The quick way for a new ask that is plain and young. Says whether it was one."""
        if group.task_group or ask.spec.created != self._state.now:
            return False
        self._line_up(ask, group, PLACE)
        self.newcomers.append(ask)
        return True

    def leave(self, ask: Ask, group: Group) -> None:
        for strand in ask.strands:
            line = strand.line
            line.remove(strand, ask)
            if not line.strands:
                self._retire(line)
        if ask.solos:
            self._set_solos(ask, group, ())
        if ask.ripens_at is not None:
            self.set_ripening(ask, None)
        ask.group = None
        if group.labels[ask.group_id] > 1:
            group.labels[ask.group_id] -= 1
        else:
            del group.labels[ask.group_id]
        ask.strands = ()
        self._order.remove_waiting(ask.app, ask.spec.priority)
        del group.asks[ask]
        if not group.asks:
            self._drop(group)
        elif group.untold:
            for untold in group.untold.values():
                untold.pop(ask, None)

    def set_ripening(self, ask: Ask, time: int | None) -> None:
        if time != ask.ripens_at:
            ask.ripens_at = time
            self._timers.wake(time, self._ripened, ask)

    def arrange(self, ask: Ask, group: Group) -> None:
        """Puts the ask in just the turns that its age and state call for, and sets its next timer."""
        now, created = self._timers.settled, ask.spec.created
        lines: tuple[int, ...] = ()
        solos: tuple[int, ...] = ()
        times = [stale_at(ask)] if ask.reserved and now < stale_at(ask) else []
        if group.kept:
            lines = () if ask.partner else (SWAP,)
        elif group.required is not None:
            lines, solos = ((), (PLACE_RESERVED, PREEMPT_RESERVED)) if ask.reserved else ((PLACE,), ())
        else:
            if ask.reserved:
                solos = (PLACE_RESERVED,)
            elif now >= created + RESERVE_AFTER:
                lines = (PLACE, RESERVE)
            else:
                lines = (PLACE,)
                times.append(created + RESERVE_AFTER)
            if group.may_preempt and ask.rounds < ROUNDS:
                if now < created + group.leaf.policy.delay:
                    times.append(created + group.leaf.policy.delay)
                else:
                    lines += (PREEMPT,) if ask.victims is None else ()
                    solos += (PREEMPT_RESERVED,) if ask.reserved else ()
        self._set_lines(ask, group, lines)
        if solos or ask.solos:
            self._set_solos(ask, group, solos)
        self.set_ripening(ask, min(times) if times else None)

    def _set_lines(self, ask: Ask, group: Group, stages: tuple[int, ...]) -> None:
        kept, have = [], []
        for strand in ask.strands:
            line = strand.line
            if line.stage in stages and line.entrance is self._gates.get(ask.app):
                kept.append(strand)
                have.append(line.stage)
            else:
                line.remove(strand, ask)
                if not line.strands:
                    self._retire(line)
        ask.strands = tuple(kept)
        for stage in stages:
            if stage not in have:
                self._line_up(ask, group, stage)

    def _line_up(self, ask: Ask, group: Group, stage: int) -> None:
        key = stage, self._gates.get(ask.app)
        line = group.lines.get(key)
        if line is None:
            line = group.lines[key] = Line(group, stage, self._order.serial(), self._gates.get(ask.app))
            if stage == SWAP:
                self.swap_lines[line] = None
            self._order.wake(line)
        elif (entry := line.entry) and (ask.app.key, ask.age) < (entry[0], entry[2]):
            self._order.wake(line)
        ask.strands += (line.add(ask),)

    def _retire(self, line: Line) -> None:
        del line.group.lines[line.stage, line.entrance]
        self._order.retire(line)
        if line.stage == SWAP:
            del self.swap_lines[line]
        elif line.stage == PREEMPT:
            self.on_retired(line)

    def _set_solos(self, ask: Ask, group: Group, stages: tuple[int, ...]) -> None:
        for solo in ask.solos:
            self._order.retire(solo)
            del ask.app.solos[solo]
            if solo.stage == PREEMPT_RESERVED:
                self.on_retired(solo)
        ask.solos = tuple([Solo(group, stage, self._order.serial(), ask) for stage in stages])
        for solo in ask.solos:
            ask.app.solos[solo] = None
            self._order.wake(solo)

    def _found(self, key: GroupKey, first: Ask) -> Group:
        selector = self._selectors.acquire(key[0]) if key[0] else None
        shape_key = (first.size.packed, selector.serial) if selector else first.size.packed
        shape = self._shapes.get(shape_key)
        if shape is None:
            shape = self._shapes[shape_key] = Shape(self._nodes, shape_key, first.size, selector)
            self._nodes.add_shape(shape)
        shape.users += 1
        group = self.by_key[key] = Group(key, first, shape, self._state)
        group.selector = selector
        if group.task_group:
            app, name = group.task_group
            self.by_task_group.setdefault(app, {}).setdefault(name, {})[group] = None
            group.kept = self._placeholders.task_group(app, name) is not None
        if group.required is not None:
            self.by_required_node.setdefault(group.required, {})[group] = None
        return group

    def _drop(self, group: Group) -> None:
        del self.by_key[group.key]
        group.shape.users -= 1
        if not group.shape.users:
            del self._shapes[group.shape.key]
            self._nodes.remove_shape(group.shape)
        if group.selector:
            self._selectors.release(group.selector)
        if group.task_group:
            app, name = group.task_group
            del self.by_task_group[app][name][group]
            if not self.by_task_group[app][name]:
                del self.by_task_group[app][name]
                if not self.by_task_group[app]:
                    del self.by_task_group[app]
        if group.required is not None:
            del self.by_required_node[group.required][group]
            if not self.by_required_node[group.required]:
                del self.by_required_node[group.required]
        self.on_dropped(group)
