"""The waiting asks: the class of each, and the candidates that its age and state call for."""

from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

import msgspec

from evenhand.engine.index.admission import AppCounts
from evenhand.engine.index.placeholders import Placeholders
from evenhand.engine.index.yunikorn.caps import Caps
from evenhand.engine.index.yunikorn.classes import (
    AppAsks,
    AskClass,
    CandidateKey,
    ClassCandidate,
    ClassKey,
    ReservedCandidate,
    Waiter,
    class_key,
)
from evenhand.engine.index.yunikorn.order import Order
from evenhand.engine.index.yunikorn.parking import (
    PLACE,
    PLACE_RESERVED,
    PREEMPT,
    PREEMPT_RESERVED,
    RESERVE,
    SWAP,
    NodeSource,
)
from evenhand.engine.index.yunikorn.reasons import Reasons
from evenhand.engine.index.yunikorn.truce import Truce
from evenhand.engine.rules.ages import RESERVE_AFTER, ROUNDS, stale_at
from evenhand.engine.rules.claims import has_claim
from evenhand.engine.state.entities import App, Ask, Queue
from evenhand.engine.state.fold import State
from evenhand.engine.timers import Timers

H = TypeVar("H", bound=Hashable)


class Stages(msgspec.Struct, frozen=True, gc=False):
    """What is to be tried for an ask."""

    with_class: list[int]
    alone: tuple[int, ...]  # These need its reservation.
    until: int | None  # When its age changes that.


def stages_of(ask: Ask, ask_class: AskClass, now: int) -> Stages:
    with_class: list[int] = []
    alone: tuple[int, ...] = ()
    until = due if ask.reserved and now < (due := stale_at(ask)) else None
    if ask_class.kept:
        return Stages([] if ask.partner else [SWAP], alone, until)
    if ask.reserved:
        alone = (PLACE_RESERVED,) if ask_class.required is None else (PLACE_RESERVED, PREEMPT_RESERVED)
    elif ask_class.required is not None:
        with_class = [PLACE]
    elif now < (due := ask.spec.created + RESERVE_AFTER):
        with_class, until = [PLACE], due
    else:
        with_class = [PLACE, RESERVE]
    if ask_class.may_preempt and ask.rounds < ROUNDS:
        if now < (due := ask.spec.created + ask_class.leaf.policy.delay):
            return Stages(with_class, alone, due if until is None or due < until else until)
        if not has_claim(ask):
            with_class.append(PREEMPT)
        if ask.reserved:
            alone += (PREEMPT_RESERVED,)
    return Stages(with_class, alone, until)


class Waiting:
    """An ask `join`s its class, and is then `arrange`d, again after each change, until it `leave`s."""

    def __init__(
        self, state: State, timers: Timers, order: Order, caps: Caps, counts: AppCounts, placeholders: Placeholders,
        reasons: Reasons, room: NodeSource, truce: Truce,
    ) -> None:  # fmt: skip
        self.waiters: dict[Ask, Waiter] = {}
        self.classes: dict[ClassKey, AskClass] = {}
        self.by_leaf: dict[Queue, dict[AskClass, None]] = {}
        self.by_required_node: dict[str, dict[AskClass, None]] = {}
        self.by_task_group: dict[App, dict[str, dict[AskClass, None]]] = {}
        self.unarranged: dict[Ask, None] = {}  # The owner arranges these before the next decision.
        self.by_due: dict[int, dict[Ask, None]] = {}
        # It is told when a reserved ask, or the last ask of a class, no longer tries to preempt.
        self.on_preemptor_gone: Callable[[AskClass | ReservedCandidate], None] = lambda preemptor: None
        self._state, self._timers, self._order, self._caps = state, timers, order, caps
        self._gates, self._placeholders, self._reasons = counts.gates, placeholders, reasons
        self._room, self._truce = room, truce
        self.newcomers: list[Ask] = []
        self._unjoined = True
        self._serial = 0

    def join(self, ask: Ask, ask_class: AskClass | None = None) -> Waiter:
        """The caller may know its class already."""
        if ask_class is None:
            key = class_key(ask.app, ask.size, ask.spec)
            ask_class = self.classes.get(key) or self._found(key, ask)
        if ask.group_id in ask_class.labels:
            ask_class.labels[ask.group_id] += 1
        else:
            ask_class.labels[ask.group_id], ask_class.judged = 1, False
        ask_class.asks[ask] = None
        self.waiters[ask] = waiter = Waiter(ask_class, self._order.add_waiting(ask.app, ask.spec.priority))
        return waiter

    def join_all(self) -> None:
        """Forms the classes of the asks that have only been noted, as they are in a new index."""
        if self._unjoined:
            for ask in self.unarranged:
                if ask not in self.waiters:
                    self.join(ask)
            self._unjoined = False

    def welcome(self, ask: Ask, ask_class: AskClass | None) -> None:
        """Takes in a new ask. Most are allocated at once, so all but their first candidate waits for later."""
        waiter = self.join(ask, ask_class)
        if waiter.ask_class.task_group or ask.spec.created != self._state.now:
            self.unarranged[ask] = None
            return
        waiter.parts = (self._stand(ask, waiter, (PLACE, self._gates.get(ask.app), waiter.app.own)),)
        if not self.newcomers:  # In case the decisions of this batch are not finished in it.
            self._timers.wake(self._state.now + 1, self.follow_up_newcomers, None)
        self.newcomers.append(ask)

    def follow_up_newcomers(self, _: None = None) -> None:
        self._timers.wake(None, self.follow_up_newcomers, None)
        for ask in self.newcomers:
            if (waiter := self.waiters.get(ask)) is None:
                continue
            ask_class = waiter.ask_class
            if waiter.due is None and ask_class.required is None:
                age = min(RESERVE_AFTER, ask_class.leaf.policy.delay) if ask_class.may_preempt else RESERVE_AFTER
                self._set_due(ask, waiter, ask.spec.created + age)
            self._reasons.reconsider(ask, ask_class)
        self.newcomers.clear()

    def leave(self, ask: Ask) -> None:
        self.unarranged.pop(ask, None)
        waiter = self.waiters.pop(ask, None)
        if waiter is None:
            return
        ask_class = waiter.ask_class
        for part in waiter.parts:
            if part.candidate.remove(part, ask):
                self._retire(part.candidate)
        for candidate in waiter.reserved:
            self._retire_reserved(candidate)
        if waiter.due is not None:
            self._set_due(ask, waiter, None)
        self._order.remove_waiting(waiter.app, ask.spec.priority)
        if ask_class.labels[ask.group_id] > 1:
            ask_class.labels[ask.group_id] -= 1
        else:
            del ask_class.labels[ask.group_id]
            self._reasons.told.pop(ask.group_id, None)
        del ask_class.asks[ask]
        if not ask_class.asks:
            self._drop(ask_class)
        elif ask_class.unnoticed:
            for unnoticed in ask_class.unnoticed.values():
                unnoticed.pop(ask, None)

    def arrange(self, ask: Ask) -> None:
        """Gives the ask just the candidates that it should have, and sets its next wake-up."""
        waiter = self.waiters.get(ask) or self.join(ask)
        stages = stages_of(ask, waiter.ask_class, self._timers.settled)
        if stages.alone or waiter.reserved:
            self._set_reserved(ask, waiter, stages.alone)
        gate, own = self._gates.get(ask.app), waiter.app.own
        parts, missing = [], stages.with_class
        for part in waiter.parts:
            stage, its_gate, its_own = part.candidate.key
            if stage in missing and its_gate is gate and its_own is own:
                missing.remove(stage)
                parts.append(part)
            elif part.candidate.remove(part, ask):
                self._retire(part.candidate)
        for stage in missing:
            parts.append(self._stand(ask, waiter, (stage, gate, own)))
        waiter.parts = tuple(parts)
        if stages.until != waiter.due:
            self._set_due(ask, waiter, stages.until)
        self._reasons.reconsider(ask, waiter.ask_class)

    def reserved_candidates(self, ask: Ask) -> tuple[ReservedCandidate, ...]:
        waiter = self.waiters.get(ask)
        return waiter.reserved if waiter else ()

    def candidates(self) -> Iterator[ClassCandidate | ReservedCandidate]:
        for ask_class in self.classes.values():
            yield from ask_class.candidates.values()
        for node in self._state.nodes.values():
            for holder in node.holders:
                yield from self.reserved_candidates(holder)

    # Ages

    def _set_due(self, ask: Ask, waiter: Waiter, time: int | None) -> None:
        """Thousands of asks may reach an age at one instant, so they share a wake-up."""
        if waiter.due is not None and (fellows := self.by_due.get(waiter.due)):
            fellows.pop(ask, None)
            if not fellows:
                del self.by_due[waiter.due]
                self._timers.wake(None, self.come_of_age, waiter.due)
        waiter.due = time
        if time is not None:
            if time not in self.by_due:
                self.by_due[time] = {}
                self._timers.wake(time, self.come_of_age, time)
            self.by_due[time][ask] = None

    def come_of_age(self, time: int) -> None:
        asks = self.by_due.pop(time)
        self.unarranged.update(asks)
        for ask in asks:
            self.waiters[ask].due = None

    # Candidates

    def _stand(self, ask: Ask, waiter: Waiter, key: CandidateKey) -> AppAsks:
        ask_class, app = waiter.ask_class, waiter.app
        candidate = ask_class.candidates.get(key)
        if candidate is None:
            self._serial += 1
            candidate = ask_class.candidates[key] = ClassCandidate(ask_class, key, app.own or app.leaf, self._serial)
            candidate.wake()
        return candidate.add(ask, app)

    def _retire(self, candidate: ClassCandidate) -> None:
        candidate.withdraw()
        others = candidate.ask_class.candidates
        del others[candidate.key]
        if candidate.stage == PREEMPT and not any(other.stage == PREEMPT for other in others.values()):
            self.on_preemptor_gone(candidate.ask_class)

    def _retire_reserved(self, candidate: ReservedCandidate) -> None:
        candidate.withdraw()
        del candidate.app.parts[candidate]
        if candidate.stage == PREEMPT_RESERVED:
            self.on_preemptor_gone(candidate)

    def _set_reserved(self, ask: Ask, waiter: Waiter, stages: tuple[int, ...]) -> None:
        """One that found no node with room stays parked, since no change to its ask could alter that."""
        app, candidates, missing = waiter.app, [], list(stages)
        for candidate in waiter.reserved:
            if candidate.stage in missing and candidate.ready.position is (app.own or app.leaf):
                candidates.append(candidate)
                missing.remove(candidate.stage)
                idle = candidate.stage == PREEMPT_RESERVED and self._truce.holds
                if not (idle or (candidate.obstacle and isinstance(candidate.obstacle.source, NodeSource))):
                    candidate.wake()
            else:
                self._retire_reserved(candidate)
        for stage in missing:
            self._serial += 1
            candidates.append(candidate := ReservedCandidate(ask, waiter, stage, self._serial))
            app.parts[candidate] = None
            obstacle = self._room.obstacles.get(waiter.ask_class.shape) if stage == PLACE_RESERVED else None
            if obstacle and not self._room.open >> obstacle.slot & 1:  # The index looks at its own node next.
                candidate.entry = app.inner_key, -ask.spec.priority, ask.age, candidate.tie, candidate
                candidate.park(obstacle)
            elif stage == PLACE_RESERVED or not self._truce.holds:
                candidate.wake()
        waiter.reserved = tuple(candidates)

    # Classes

    def _found(self, key: ClassKey, first: Ask) -> AskClass:
        ask_class = self.classes[key] = AskClass(self._state, key, first, self._caps.of_app[first.app])
        self.by_leaf.setdefault(ask_class.leaf, {})[ask_class] = None
        if ask_class.required is not None:
            self.by_required_node.setdefault(ask_class.required, {})[ask_class] = None
        if ask_class.task_group:
            app, name = ask_class.task_group
            self.by_task_group.setdefault(app, {}).setdefault(name, {})[ask_class] = None
            ask_class.kept = self._placeholders.task_group(app, name) is not None
        if self._truce.holds:
            self._truce.admit(ask_class)
        return ask_class

    def _drop(self, ask_class: AskClass) -> None:
        del self.classes[ask_class.key]
        _unfile(self.by_leaf, ask_class.leaf, ask_class)
        if ask_class.required is not None:
            _unfile(self.by_required_node, ask_class.required, ask_class)
        if ask_class.task_group:
            app, name = ask_class.task_group
            _unfile(self.by_task_group[app], name, ask_class)
            if not self.by_task_group[app]:
                del self.by_task_group[app]
        self._reasons.forget(ask_class)


def _unfile(files: dict[H, dict[AskClass, None]], key: H, ask_class: AskClass) -> None:
    del files[key][ask_class]
    if not files[key]:
        del files[key]
