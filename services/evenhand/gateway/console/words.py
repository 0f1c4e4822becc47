"""How the pages say codes, moments and amounts."""

from typing import Final

from evenhand.audit.answers import AskRow, Reason, Step
from evenhand.audit.times import format_time
from evenhand.model.quantities import Resource, spoken_amount

REASONS: Final[dict[Reason, str]] = {
    "NO_ROOM": "No node has room",
    "NO_SUITABLE_NODE": "No node suits it",
    "QUEUE_MAX": "Queue at its maximum",
    "USER_LIMIT": "User at a limit",
    "GROUP_LIMIT": "Group at a limit",
    "QUEUE_APPLICATIONS": "Queue runs too many applications",
    "USER_APPLICATIONS": "User runs too many applications",
    "GROUP_APPLICATIONS": "Group runs too many applications",
    "REQUIRED_NODE_UNSUITABLE": "Required node does not suit it",
    "REQUIRED_NODE_FULL": "Required node is full",
    "GANG_INCOMPLETE": "Gang is not complete",
    "NO_PLACEHOLDER_READY": "No placeholder is ready",
    "NO_NODE_FOR_SWAP": "No node to replace a placeholder on",
    "PLACEHOLDER_LEAVING": "Placeholder is leaving",
    "VICTIMS_LEAVING": "Victims are leaving",
    "BACKLOG": "Not yet considered",
}
_OTHERS: Final = {
    "PENDING": "Stopping", "CONFIRMED": "Stopped", "FORCED": "Forced out", "GONE": "Gone",
    "GUARANTEE": "for a guarantee", "REQUIRED_NODE": "for a required node", "QUOTA": "to enforce a quota",
}  # fmt: skip
_LABELS: Final[dict[str, str]] = {**dict(REASONS.items()), **_OTHERS}
_TONES: Final = {
    code: tone
    for tone, codes in {
        "good": "RUNNING READY",
        "waiting": f"WAITING NEW ACCEPTED RESUMING UNSCHEDULABLE PENDING {' '.join(REASONS)}",
        "bad": "PREEMPTED BEING_PREEMPTED RELEASING OVERDUE FORCED FAILED FAILING REJECTED NODE_LOST TIMED_OUT LAPSED",
    }.items()
    for code in codes.split()
}


def label(code: str) -> str:
    return _LABELS.get(code) or code.replace("_", " ").capitalize()


def tone(code: str) -> str:
    """The style sheet gives each tone a colour and a shape."""
    return _TONES.get(code, "plain")


def standing(ask: AskRow) -> str:
    """The ask's state, or that it was preempted."""
    if ask.termination_type != "PREEMPTED_BY_SCHEDULER":
        return ask.state
    return "PREEMPTED" if ask.state == "ENDED" else "BEING_PREEMPTED"


def verdict(steps: tuple[Step, ...]) -> Step:
    """The step that best answers "why?". A preemption is explained where it is requested, not where it ends."""
    lasting = [step for step in steps if step.until_nano is None or step.code == "RELEASING"]
    return (lasting or steps)[-1]


def clock(moment: int, today: int | None = None) -> str:
    """In UTC, to the second. The date is left out on the day of `today`."""
    written = format_time(moment)[:19].replace("T", " ")
    return written[11:] if today is not None and format_time(today)[:10] == written[:10] else written


def amount(resource: Resource, name: str) -> str:
    """From a hundred cores on, their thousandths are only noise."""
    stored = resource.stored.get(name, 0)
    return spoken_amount(name, round(stored, -3) if name == "vcore" and stored >= 100_000 else stored)


def brief(resource: Resource, name: str) -> str:
    """An amount whose type is said nearby: `8`, `1.5`, `4 GiB`."""
    return amount(resource, name).removesuffix(f" {name}").removesuffix(" cores").removesuffix(" core")


def unit_of(name: str, stored: int) -> tuple[str, int]:
    """The unit in which people would say this amount, and how many stored units it has."""
    if name == "vcore":
        return "cores", 1000
    if name not in ("memory", "ephemeral-storage"):
        return "", 1
    size = 1024 ** (max(stored.bit_length() - 1, 0) // 10)
    return spoken_amount("memory", size).partition(" ")[2], size


def sentence(text: str) -> str:
    """An error's text, which is written to follow `error:`."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")
