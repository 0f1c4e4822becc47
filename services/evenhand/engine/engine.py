"""One batch: commands, then timers, then decisions until none is left, then the reasons why the rest waits."""

from collections.abc import Iterable
from typing import NamedTuple

from evenhand.engine.access import check_access
from evenhand.engine.decisions import Decider
from evenhand.engine.expiries import ON_DUE, cancel_quota_timers
from evenhand.engine.handlers import HANDLERS
from evenhand.engine.handlers.configuration import DEFAULT_CONFIG, configure
from evenhand.engine.ledger import Ledger
from evenhand.engine.state.fold import Sequences, State
from evenhand.model import digests, facts, limits
from evenhand.model.commands import Command, Configure, Delivery, Heartbeat, Unreadable
from evenhand.model.errors import Refused
from evenhand.model.messages import Message
from evenhand.model.topics import belongs_on, topic_of
from evenhand.model.versions import NEWEST, beyond, check_version


class Outcome(NamedTuple):
    time: int
    facts: list[facts.Fact]
    messages: list[Message]  # in the order decided
    sequences: Sequences
    unfinished: bool  # it stopped at `decisions_max`
    warnings: list[str]  # about a configuration, for the log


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
        self.ledger = Ledger(state, partition, write_version)
        self._config_text = DEFAULT_CONFIG.format(partition=partition) if config_text is None else config_text
        self._decider: Decider | None = None
        self._leases_restart = self._unfinished = True

    def restart_leases(self) -> None:
        """From the next step on. Time in which nodes could not be heard must not count against them."""
        self._leases_restart = True

    def next_due(self) -> int | None:
        """When something may next happen without a command."""
        if self._unfinished:
            return self.state.now
        timer, ripening = self.ledger.timers.next_time(), self.ledger.index.groups.ripening.next_time()
        return ripening if timer is None or (ripening is not None and ripening < timer) else timer

    def step(
        self, now: int, deliveries: Iterable[Delivery], caught_up: int | None = None, decisions_max: int | None = None
    ) -> Outcome:
        """`caught_up` is a time by which all commands have been delivered: no later timer fires."""
        state, ledger = self.state, self.ledger
        state.now = now = max(now, state.now)
        if self._leases_restart:
            self._leases_restart = False
            for node in state.nodes.values():
                node.heard = now
        if state.config_text is None:
            configure(ledger, Configure(self._config_text), None)
        elif self._decider is None:
            ledger.reindex()
        for delivery in deliveries:
            self._take(delivery)
        self._fire_timers(now if caught_up is None else min(now, caught_up))
        self._unfinished = self._decide(-1 if decisions_max is None else decisions_max)
        ledger.index.arrange_newcomers()
        if not self._unfinished:
            for fact in ledger.index.reasons.judge():
                ledger.record(fact)
        state.sequences = ledger.announcer.sequences()
        outcome = Outcome(
            now, ledger.facts, ledger.announcer.messages, state.sequences, self._unfinished, ledger.warnings
        )
        ledger.facts, ledger.announcer.messages, ledger.warnings = [], [], []
        return outcome

    def _take(self, delivery: Delivery) -> None:
        command, reply = delivery.command, self.ledger.announcer.reply
        name = command.command_id
        if isinstance(command, Unreadable):
            return reply(name, command.code, command.reason[: limits.REASON_LENGTH_MAX], None, delivery)
        if delivery.topic is not None and not belongs_on(command, delivery.topic):
            reason = f"{type(command).__name__} belongs on {topic_of(command)}, not on {delivery.topic}"
            return reply(name, "wrong_topic", reason, None, delivery)
        if name is not None:
            digest = digests.digest(command)
            if first := self.state.answers.get(name):
                if first.digest != digest:
                    return reply(
                        name, "conflict", f"the commandID {name!r} was used for another command", None, delivery
                    )
                return reply(name, first.code, first.reason, first.allocation_id, delivery, first.warnings)
        code, reason, actor = "", "", command.actor
        warnings: tuple[str, ...] = ()
        self.ledger.reply_warnings.clear()
        try:
            if command.sender:
                actor = command.sender.user
                check_access(self.state, command, command.sender)
            check_version(command, self.write_version)
            _check_served(command)
            allocation_id = HANDLERS[type(command)](self.ledger, command, actor)
            warnings = _bounded(self.ledger.reply_warnings) if self.ledger.reply_warnings else ()
        except Refused as refusal:
            code, reason, allocation_id = refusal.code, str(refusal)[: limits.REASON_LENGTH_MAX], None
        if name is not None and type(command) is not Heartbeat:
            remembered = warnings if self.write_version > 1 else ()  # Version 1 has no room for them.
            self.ledger.record(facts.Answered(name, digest, code, reason, allocation_id, remembered))
        if code or name is not None:
            reply(name, code, reason, allocation_id, delivery, warnings)
        return None

    def _fire_timers(self, until: int) -> None:
        ledger = self.ledger
        if ledger.timers.quotas:
            cancel_quota_timers(ledger)
        for kind, subject in ledger.timers.due(until):
            ON_DUE[kind](ledger, subject)
            if ledger.timers.quotas:
                cancel_quota_timers(ledger)
        index = ledger.index
        for ask in index.groups.ripening.due(self.state.now):
            if ask.group:
                index.arrange(ask, ask.group)

    def _decide(self, decisions_left: int) -> bool:
        """Says whether it had to stop early."""
        ledger = self.ledger
        if self._decider is None or self._decider.index is not ledger.index:
            self._decider = Decider(ledger)
        decide, quotas = self._decider.decide, ledger.timers.quotas
        while decisions_left:
            if not decide():
                return False
            decisions_left -= 1
            if quotas:
                cancel_quota_timers(ledger)
        return True


def _check_served(command: Command) -> None:
    if type(command) is not Configure and (part := beyond(command, 1)):
        raise Refused(f"this scheduler does not serve {part} yet", "unsupported")


def _bounded(warnings: list[str]) -> tuple[str, ...]:
    kept = [warning[: limits.REASON_LENGTH_MAX] for warning in warnings[: limits.REPLY_WARNINGS_MAX]]
    if len(warnings) > len(kept):
        kept[-1] = f"and {len(warnings) - len(kept) + 1} more warnings"
    return tuple(kept)
