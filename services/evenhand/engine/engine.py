"""One batch: commands, then timers, then decisions until none is left, then the reasons why the rest waits."""

from collections.abc import Iterable
from functools import partial
from typing import Final, NamedTuple

from evenhand.engine.decide.choice import build_decider
from evenhand.engine.decide.protocol import Decider
from evenhand.engine.handlers import HANDLERS
from evenhand.engine.handlers.access import check_access
from evenhand.engine.handlers.configuration import configure, default_config
from evenhand.engine.handlers.expiries import TIMERS, cancel_quota_timers
from evenhand.engine.handlers.queries import Queries
from evenhand.engine.index.protocol import Index
from evenhand.engine.state.fold import Sequences, State
from evenhand.engine.transitions import Transitions
from evenhand.model import digests, facts, limits
from evenhand.model.commands import Configure, Delivery, Heartbeat, Query, Unreadable
from evenhand.model.errors import Refused
from evenhand.model.messages import Message
from evenhand.model.topics import belongs_on, topic_of
from evenhand.model.versions import NEWEST, check_version


class Outcome(NamedTuple):
    time: int
    facts: list[facts.Fact]
    messages: list[Message]  # in the order decided
    sequences: Sequences
    unfinished: bool  # it stopped at `decisions_max` or `work_max`
    warnings: list[str]  # for the log


_outcome: Final = partial(tuple.__new__, Outcome)  # The constructor is written in Python, and most steps are tiny.


class _Budget:
    """What one step may spend after its commands."""

    WORK_OF_A_FACT: Final = 50  # With its messages, and their encoding.

    def __init__(self, recorded: list[facts.Fact], decisions_max: int | None, work_max: int | None) -> None:
        self.decisions = self.effort = 0
        self.facts_max = None if work_max is None else max(work_max // self.WORK_OF_A_FACT, 1)
        self._recorded, self._recorded_before = recorded, len(recorded)
        self._decisions_max, self._work_max = decisions_max, work_max

    def is_spent(self) -> bool:
        if self._decisions_max is not None and self.decisions >= max(self._decisions_max, 1):
            return True
        work = self.effort + self.WORK_OF_A_FACT * (len(self._recorded) - self._recorded_before)
        return self._work_max is not None and work >= self._work_max


class Engine:
    """Decides for one partition. It takes the state over, and is ahead of the journal until an outcome is committed.

    `config_text` is applied at the first step if the state has no configuration yet. A command or setting that
    the journal's `write_version` cannot hold is rejected.
    """

    def __init__(
        self, state: State, partition: str = "default", config_text: str | None = None, *, write_version: int = NEWEST
    ) -> None:
        self.state = state
        self.write_version = write_version
        self.transitions = Transitions(state, partition, write_version, TIMERS, self._build_index)
        self._config_text = config_text
        self._decider: Decider | None = None
        self._queries: Queries | None = None  # Those of this batch.
        self._leases_restart = self._unfinished = True

    @property
    def decider(self) -> Decider:
        """That of the rules which the present configuration asks for."""
        if self.transitions.present_index is None:
            self.transitions.index()
        assert self._decider is not None
        return self._decider

    def _build_index(self) -> Index:
        self._decider = build_decider(self.transitions, self._decider)
        return self._decider.index

    def restart_leases(self) -> None:
        """From the next step on. Time in which nodes could not be heard must not count against them."""
        self._leases_restart = True

    def next_due(self, latest: int | None = None) -> int | None:
        """When something may next happen without a command, or `latest` if that is earlier."""
        if self._unfinished:
            return self.state.now
        return self.transitions.timers.next_time(latest)

    def step(
        self,
        now: int,
        deliveries: Iterable[Delivery],
        caught_up: int | None = None,
        decisions_max: int | None = None,
        work_max: int | None = None,
    ) -> Outcome:
        """`caught_up` is a time by which all commands have been delivered. No timer or age counts beyond it.

        All commands are taken. What follows them stops at `decisions_max` or `work_max`, and goes on in the next step.
        Work is counted and not timed, so that one input has one result. A unit is about a microsecond.
        """
        state, transitions = self.state, self.transitions
        builder, timers = transitions.builder, transitions.timers
        state.now = now = now if now > state.now else state.now
        timers.settled = now if caught_up is None else max(timers.settled, min(now, caught_up))
        if deliveries or self._leases_restart:
            self.take(now, deliveries)
        if decisions_max is None and work_max is None and not state.quota_timed:
            self._finish()
        else:
            self._unfinished = not self._finish_within(_Budget(transitions.facts, decisions_max, work_max))
        if builder.messages:
            state.sequences = builder.sequences()
        recorded, warnings = transitions.facts, transitions.warnings
        outcome = _outcome((now, recorded, builder.messages, state.sequences, self._unfinished, warnings))
        transitions.facts, builder.messages, transitions.warnings = [], [], []
        return outcome

    def prepare(self, delivery: Delivery) -> None:
        """Parses a Configure before its step, and changes no result. Another thread may call it during any step."""
        if type(delivery.command) is Configure:
            self.transitions.parser.prepare(delivery.command.config)

    def take(self, now: int, deliveries: Iterable[Delivery]) -> None:
        """The first part of a step, for a caller that chooses the commands as it goes. `step` must follow."""
        state, transitions = self.state, self.transitions
        if now > state.now:
            state.now = now
        if self._leases_restart:
            self._leases_restart = False
            for node in state.nodes.values():
                transitions.renew_lease(node)
        if state.config_text is None:
            default = default_config(transitions.partition, self.write_version)
            configure(transitions, Configure(default if self._config_text is None else self._config_text), None)
        self._queries = None
        for delivery in deliveries:
            self._take(delivery)

    @property
    def recorded_work(self) -> int:
        """The work that the facts of this step have made so far, in the units of `work_max`."""
        return _Budget.WORK_OF_A_FACT * len(self.transitions.facts)

    def _take(self, delivery: Delivery) -> None:
        command, transitions = delivery.command, self.transitions
        name, builder = command.command_id, transitions.builder
        if type(command) is Unreadable:
            return builder.reply(name, command.code, command.reason[: limits.REASON_LENGTH_MAX], None, delivery)
        if delivery.topic is not None and not belongs_on(command, delivery.topic):
            reason = f"{type(command).__name__} belongs on {topic_of(command)}, not on {delivery.topic}"
            return builder.reply(name, "wrong_topic", reason, None, delivery)
        if type(command) is Query:
            return self._answer(command, delivery)
        if name is not None:
            digest = digests.digest(command)
            if first := self.state.answers.get(name):
                if first.digest != digest:
                    reason = f"the commandID {name!r} was used for another command"
                    return builder.reply(name, "conflict", reason, None, delivery)
                return builder.reply(name, first.code, first.reason, first.allocation_id, delivery, first.warnings)
        code, reason, actor = "", "", command.actor
        warnings: tuple[str, ...] = ()
        transitions.reply_warnings.clear()
        try:
            if command.sender:
                actor = command.sender.user
                check_access(self.state, command, command.sender)
            if self.write_version < NEWEST:
                check_version(command, self.write_version)
            allocation_id = HANDLERS[type(command)](transitions, command, actor)
            if transitions.reply_warnings:
                warnings = _bounded(transitions.reply_warnings)
        except Refused as refusal:
            code, reason, allocation_id = refusal.code, str(refusal)[: limits.REASON_LENGTH_MAX], None
        if name is not None and type(command) is not Heartbeat:
            remembered = warnings if self.write_version > 1 else ()  # Version 1 has no room for them.
            transitions.record(facts.Answered(name, digest, code, reason, allocation_id, remembered))
        if code or name is not None:
            builder.reply(name, code, reason, allocation_id, delivery, warnings)
        return None

    def _answer(self, query: Query, delivery: Delivery) -> None:
        name, reply = query.command_id, self.transitions.builder.reply
        queries = self._queries = self._queries or Queries(self.state, self.transitions.builder)
        try:
            if name is None:
                raise Refused("a Query needs a commandID, since its answer is the Reply")
            if query.sender:
                check_access(self.state, query, query.sender)
            reply(name, "", "", None, delivery, result=queries.answer(query))
        except Refused as refusal:
            reply(name, refusal.code, str(refusal)[: limits.REASON_LENGTH_MAX], None, delivery)

    def _finish(self) -> None:
        """`_finish_within`, with no budget and no quota timer to mind. Only a command starts such a timer."""
        transitions = self.transitions
        while transitions.timers.fire_next(transitions):
            pass
        decider = self.decider
        transitions.timers.wake_up()
        while decider.decide():
            pass
        for fact in decider.judge(None):
            transitions.record(fact)
        self._unfinished = False

    # Each of the next four says whether it has finished.

    def _finish_within(self, budget: _Budget) -> bool:
        timers_done = self._fire_timers(budget)
        decider = self.decider
        self.transitions.timers.wake_up()  # A new index may have asked for some that are due.
        return timers_done and self._decide(decider, budget) and self._judge(decider, budget)

    def _fire_timers(self, budget: _Budget) -> bool:
        transitions, quotas = self.transitions, self.state.quota_timed
        if quotas:
            cancel_quota_timers(transitions)
        while transitions.timers.fire_next(transitions):
            if quotas:
                cancel_quota_timers(transitions)
            if budget.is_spent():
                return False
        return True

    def _decide(self, decider: Decider, budget: _Budget) -> bool:
        transitions, quotas, root = self.transitions, self.state.quota_timed, self.state.queues["root"]
        work, recorded, leaving = decider.work, len(transitions.facts), root.leaving
        while decider.decide():
            if quotas and root.leaving != leaving:  # A decision lessens no excess unless it asks work to end.
                leaving = root.leaving
                cancel_quota_timers(transitions)
            budget.decisions += len(transitions.facts) > recorded
            budget.effort, recorded = decider.work - work, len(transitions.facts)
            if budget.is_spent():
                return False
        return True

    def _judge(self, decider: Decider, budget: _Budget) -> bool:
        most, count = budget.facts_max, 0
        for fact in decider.judge(most):
            self.transitions.record(fact)
            count += 1
        return most is None or count < most


def _bounded(warnings: list[str]) -> tuple[str, ...]:
    kept = [warning[: limits.REASON_LENGTH_MAX] for warning in warnings[: limits.REPLY_WARNINGS_MAX]]
    if len(warnings) > len(kept):
        kept[-1] = f"and {len(warnings) - len(kept) + 1} more warnings"
    return tuple(kept)
