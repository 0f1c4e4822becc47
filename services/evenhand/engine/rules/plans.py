"""Evenhand's own rules of plans: the order of a leaf's jobs, and to which job a plan yields."""

from typing import Final, TypeAlias

from evenhand.engine.rules.guarantees import sides
from evenhand.engine.state.entities import Ask
from evenhand.model.quantities import SECOND

Place: TypeAlias = tuple[int, int, int, int]

PLAN_AFTER: Final = 2 * SECOND  # A job that has waited so long and cannot start may get a plan.


def place(first: Ask) -> Place:
    """Sorts the jobs of a leaf by priority and then age. In a tie, the older application's is first."""
    app, spec = first.app, first.spec
    if app.queue.policy.by_priority:
        return -spec.priority, spec.created, app.age, first.age
    return app.age, -spec.priority, spec.created, first.age


def precedes(job: Ask, holder: Ask) -> bool:
    """For the first asks of two jobs of one leaf. Where shares or past usage order the leaf, only priority counts."""
    policy = job.app.queue.policy
    if policy.fair or policy.half_life:
        return policy.by_priority and job.spec.priority > holder.spec.priority
    return place(job) < place(holder)


def outranks(job: Ask, holder: Ask) -> bool:
    """Whether the holder's plan yields to the job however the cluster is used.

    It also yields to an entitled job of another leaf and, under a half-life, to a lighter one that can start now.
    """
    if (job.spec.required_node is None) != (holder.spec.required_node is None):
        return holder.spec.required_node is None
    if job.app.queue is holder.app.queue:
        return precedes(job, holder)
    # A holder that has taken victims loses its claim when they are overdue, but the room that they free is its own.
    return not holder.rounds and sides(job.app.queue, holder.app.queue).outranks
