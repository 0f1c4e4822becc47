"""Who may be a victim of preemption, and in which order victims are taken."""

from evenhand.engine.state.entities import Ask, Queue


def surplus(queue: Queue) -> int:
    """The queue's usage that is not leaving, less its guarantee. It is packed, and may be negative in some types."""
    return queue.used - queue.leaving - queue.guaranteed.packed


def victim_order(victim: Ask) -> tuple[bool, bool, int]:
    """Those that allow preemption go first, then those that are no originators, then the newest."""
    return not victim.spec.allow_preempt_self, victim.spec.originator, -victim.age
