"""The ages and counts that the rules name.

A rule that rests on age is given `Timers.settled` for the time, and not the batch's own. Otherwise a new leader could
preempt for an ask whose withdrawal it has yet to read.
"""

from typing import Final

from evenhand.engine.state.entities import Ask
from evenhand.model.quantities import SECOND

RESERVE_AFTER: Final = 2 * SECOND  # An ask that has waited so long may reserve a node.
STALE_AFTER: Final = 3600 * SECOND  # A reservation of this age is stale.
ROUNDS: Final = 3  # An ask may take victims so many times.


def stale_at(ask: Ask) -> int:
    """When the ask's reservation goes stale."""
    return ask.reserved_at + STALE_AFTER


def of_age_at(allocation: Ask) -> int:
    """When `preemption.minruntime` stops protecting the allocation."""
    return allocation.allocated_at + allocation.app.queue.policy.min_runtime
