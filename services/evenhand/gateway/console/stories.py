"""What the pages pick out of an ask's story, and out of a node's."""

from evenhand.audit.answers import AskRow, NodeRow, Step


def standing(ask: AskRow) -> str:
    """The ask's state, or that it was preempted."""
    if ask.termination_type != "PREEMPTED_BY_SCHEDULER":
        return ask.state
    return "PREEMPTED" if ask.state == "ENDED" else "BEING_PREEMPTED"


def marks(ask: AskRow) -> list[str]:
    """What sets this row apart from a plain ask."""
    found = {
        "placeholder": ask.placeholder,
        f"gang of {ask.members or 0:,}": ask.members,
        f"attempt {ask.attempt}": ask.attempt > 1 or ask.requeued,
    }
    return [mark for mark, holds in found.items() if holds]


def node_standing(node: NodeRow, moment: int) -> str:
    """The node's state, or the cause of it."""
    if node.state in ("LAPSED", "REMOVED"):
        return node.state
    if node.quarantine:
        return "QUARANTINED"
    if node.drain:
        return "DRAINING" if node.allocations or (node.drain.evict_nano or moment) > moment else "DRAINED"
    return node.state


def verdict(steps: tuple[Step, ...]) -> Step:
    """The step that best answers "why?". A preemption is explained where it is requested, not where it ends."""
    lasting = [step for step in steps if step.until_nano is None or step.code == "RELEASING"]
    return (lasting or steps)[-1]
