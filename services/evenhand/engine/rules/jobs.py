"""The terms of a job: its time limit, and whether it waits again. A job is a single ask or a whole gang."""

from evenhand.engine.state.entities import Ask, Policy
from evenhand.model.facts import Cause
from evenhand.model.quantities import SECOND


def time_limit(asked: float | None, policy: Policy) -> float | None:
    """In seconds. A job without a limit gets its queue's default, or else its maximum."""
    if asked is not None or not (policy.default_limit or policy.max_limit):
        return asked
    return min(filter(None, (policy.default_limit, policy.max_limit))) / SECOND


def has_requeue_left(ask: Ask) -> bool:
    return ask.spec.attempt <= ask.spec.requeue and not ask.app.removed


def waits_again(ask: Ask, cause: Cause) -> bool:
    """Whether an allocation that ends now is requeued. If it was asked to end, the reason for that decides."""
    if ask.node is None or cause == "APPLICATION_REMOVED" or not has_requeue_left(ask):
        return False
    return ask.ending.requeue if ask.ending else cause in ("NODE_REMOVED", "LEASE_EXPIRED")


def whole_job(allocation: Ask) -> list[Ask]:
    """The allocations that are lost with this one: those of its job that have not been asked to end."""
    asks = allocation.gang.by_rank() if allocation.gang else [allocation]
    return [ask for ask in asks if ask.node and not ask.ending]
