"""The first batch of a partition that was restored from a backup."""

from evenhand.engine.engine import Outcome
from evenhand.engine.messages import MessageBuilder
from evenhand.engine.state.fold import State
from evenhand.model import facts


def resume_after_restore(state: State, partition: str, now: int) -> Outcome:
    """The lost log went on for an unknown time, but it used fewer than one number in a microsecond.

    So numbers go on from the microseconds since the epoch, which also holds when one backup is restored twice, and
    which JSON readers hold exactly. The sequences of decisions and replies do too: a reader of the lost log then
    meets a gap, and never takes a new message for one that it has seen.
    """
    fact = facts.Restored(state.now, max(now // 1000, state.last_number, *state.sequences))
    state.now = max(now, state.now)
    state.sequences = state.sequences._replace(decisions=fact.last_number, replies=fact.last_number)
    builder = MessageBuilder(state, partition)
    builder.restored(fact)
    state.apply(fact)
    state.sequences = builder.sequences()
    return Outcome(state.now, [fact], builder.messages, state.sequences, unfinished=True, warnings=[])
