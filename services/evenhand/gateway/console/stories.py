"""What the pages pick out of an ask's story."""

from evenhand.audit.answers import AskRow, Step


def standing(ask: AskRow) -> str:
    """The ask's state, or that it was preempted."""
    if ask.termination_type != "PREEMPTED_BY_SCHEDULER":
        return ask.state
    return "PREEMPTED" if ask.state == "ENDED" else "BEING_PREEMPTED"


def verdict(steps: tuple[Step, ...]) -> Step:
    """The step that best answers "why?". A preemption is explained where it is requested, not where it ends."""
    lasting = [step for step in steps if step.until_nano is None or step.code == "RELEASING"]
    return (lasting or steps)[-1]
