"""Equivalence classes of waiting asks, which fit or do not fit together, and the candidates that stand for them."""

from __future__ import annotations

from collections.abc import Hashable
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any, Final, TypeAlias

import msgspec

from evenhand.engine.index.admission import AdmissionGate
from evenhand.engine.index.yunikorn.caps import Cap
from evenhand.engine.index.yunikorn.order import AppPosition
from evenhand.engine.index.yunikorn.parking import AppKey, Candidate, Position
from evenhand.engine.rules import laws
from evenhand.engine.state.entities import App, Ask
from evenhand.engine.state.fold import State
from evenhand.engine.state.packing import Size
from evenhand.model.commands import AskSpec
from evenhand.model.facts import NoPreemptionCode, WaitCode

ClassKey: TypeAlias = tuple[Any, ...]
CandidateKey: TypeAlias = tuple[int, AdmissionGate | None, Position | None]  # The stage, the gate, and `own` queues.

# Each field of an ask is in one of these, and a test holds `class_key` to them.
DECIDING_FIELDS: Final = frozenset(
    {"resource", "node_selector", "tolerations", "time_limit"}  # These decide which nodes will do.
    | {"required_node", "task_group", "placeholder", "priority", "allow_preempt_other"}
)
OTHER_FIELDS: Final = frozenset(
    {"application_id", "allocation_key", "tags", "requeue"}
    | {"originator", "allow_preempt_self"}  # These matter only once it runs.
    | {"held", "after"}  # While these keep it back, it is in no class.
)


def class_key(app: App, size: Size, spec: AskSpec) -> ClassKey:
    """All that decides whether an ask fits, and whether it may preempt."""
    shape: Hashable = size.packed  # All that decides which nodes will do for an ask that requires none.
    if spec.node_selector or spec.tolerations or spec.time_limit:
        shape = size.packed, tuple(sorted(spec.node_selector.items())), spec.tolerations, spec.time_limit
    task_group = (app, spec.task_group) if spec.task_group and not spec.placeholder else None
    return (
        shape, task_group, app.queue, app.spec.user, app.group, spec.required_node, spec.priority,
        spec.allow_preempt_other,
    )  # fmt: skip


class AskClass:
    """The waiting asks that have one `class_key`."""

    __slots__ = (
        "asks", "candidates", "caps", "guarantees", "indifferent", "judged", "kept", "key", "labels", "leaf",
        "may_preempt", "no_preemption", "no_swap", "required", "sample", "shape", "size", "task_group", "unnoticed",
    )  # fmt: skip

    def __init__(self, state: State, key: ClassKey, first: Ask, caps: tuple[Cap, ...]) -> None:
        self.key, self.caps = key, caps
        self.shape: Hashable = key[0]
        self.task_group: tuple[App, str] | None = key[1]
        self.size, self.leaf, self.required = first.size, first.app.queue, first.spec.required_node
        self.sample = msgspec.structs.replace(first, reserved=None, victims=None)  # It stands for any of them.
        self.asks: dict[Ask, None] = {}
        self.labels: dict[int, int] = {}  # How many of the asks carry each `group_id`.
        self.candidates: dict[CandidateKey, ClassCandidate] = {}
        self.kept = False  # For the placeholders of its task group.
        self.no_swap: WaitCode = "GANG_INCOMPLETE"
        self.judged = False  # Whether history has a reason for each label.
        self.indifferent = False  # That reason is a lack of room, which a change under a cap leaves standing.
        self.unnoticed: dict[str, dict[Ask, None]] = {}  # For each notice that the class has had, who lacks it.
        self.find_guarantees(state)

    def find_guarantees(self, state: State) -> None:
        self.guarantees = laws.guarantees_for(self.leaf, self.size)
        bar = laws.bar(state, self.sample, self.guarantees) if self.required is None else None
        self.no_preemption: NoPreemptionCode = bar or "NONE"
        self.may_preempt = self.required is None and bar is None  # For its guarantee.


class Waiter(msgspec.Struct, eq=False):
    """What the index keeps of one waiting ask."""

    ask_class: AskClass
    app: AppPosition
    parts: tuple[AppAsks, ...] = ()  # One for each candidate of its class that stands for it.
    reserved: tuple[ReservedCandidate, ...] = ()
    due: int | None = None  # When it next reaches an age that a rule names.


class ReservedCandidate(Candidate):
    """It stands for one reserved ask."""

    __slots__ = ("app", "ask", "ask_class")

    def __init__(self, ask: Ask, waiter: Waiter, stage: int, serial: int) -> None:
        Candidate.__init__(self, waiter.app.own or waiter.app.leaf, stage, serial)
        self.ask, self.ask_class, self.app = ask, waiter.ask_class, waiter.app

    def head(self) -> tuple[AppKey, Ask]:
        return self.app.inner_key, self.ask

    def move_forward(self) -> None:
        if self.entry:
            self.wake()


class AppAsks:
    """One application's part of a `ClassCandidate`. Its asks have one priority, so age orders them."""

    __slots__ = ("ages", "app", "asks", "candidate", "entry")

    def __init__(self, candidate: ClassCandidate, app: AppPosition) -> None:
        self.candidate, self.app = candidate, app
        self.asks: dict[int, Ask] = {}  # By age.
        self.ages: list[int] = []  # A heap, which may hold the ages of asks that have left.
        self.entry: tuple[AppKey, int, AppAsks] | None = None

    def move_forward(self) -> None:
        self.candidate.rank(self)
        if self.candidate.entry:
            self.candidate.wake()


class ClassCandidate(Candidate):
    """It stands for all asks of a class that are at one stage, and at one gate if a count may hold them."""

    __slots__ = ("_heap", "_pushed", "ask_class", "gate", "key", "parts")

    def __init__(self, ask_class: AskClass, key: CandidateKey, position: Position, serial: int) -> None:
        Candidate.__init__(self, position, key[0], serial)
        self.ask_class, self.key, self.gate = ask_class, key, key[1]
        self.parts: dict[AppPosition, AppAsks] = {}
        self._heap: list[tuple[AppKey, int, AppAsks]] = []
        self._pushed = 0

    def add(self, ask: Ask, app: AppPosition) -> AppAsks:
        part = self.parts.get(app)
        if part is None:
            part = self.parts[app] = AppAsks(self, app)
            app.parts[part] = None
            self.rank(part)
        part.asks[ask.age] = ask
        heappush(part.ages, ask.age)
        if (entry := self.entry) and (app.inner_key, ask.age) < (entry[0], entry[2]):
            self.wake()
        return part

    def remove(self, part: AppAsks, ask: Ask) -> bool:
        """Says whether that was the last ask."""
        asks, ages = part.asks, part.ages
        del asks[ask.age]
        if not asks:
            del self.parts[part.app], part.app.parts[part]
            part.entry = None
            if not self.parts:
                self._heap.clear()  # That breaks a cycle, so its memory is used again at once.
                return True
        elif ages[0] == ask.age:
            heappop(ages)
        elif len(ages) > 2 * len(asks) + 16:
            part.ages = sorted(asks)
        return False

    def rank(self, part: AppAsks) -> None:
        """Needed when the part is new or its application has moved forward."""
        if len(self._heap) > 2 * len(self.parts) + 16:
            self._heap = [entry for entry in self._heap if entry[2].entry is entry]
            heapify(self._heap)
        self._pushed += 1
        part.entry = entry = (part.app.inner_key, self._pushed, part)
        heappush(self._heap, entry)

    def head(self) -> tuple[AppKey, Ask]:
        heap = self._heap
        while True:
            key, pushed, part = entry = heap[0]
            if part.entry is not entry:
                heappop(heap)
            elif part.app.inner_key is not key:
                part.entry = entry = (part.app.inner_key, pushed, part)
                heapreplace(heap, entry)
            else:
                while (ask := part.asks.get(part.ages[0])) is None:
                    heappop(part.ages)
                return key, ask
