"""The words and the tone that stand for a code."""

from typing import Final

REASONS: Final[dict[str, str]] = {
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
    "NEVER_FITS": "Gang can never fit",
    "PLACEHOLDERS_MISSING": "Placeholders do not add up",
    "PLACEHOLDER_LEAVING": "Placeholder is leaving",
    "VICTIMS_LEAVING": "Victims are leaving",
    "BACKLOG": "Not yet considered",
    "HELD": "Held",
    "DEPENDENCY": "Runs after another job",
    "GANG_LEAVING": "Last attempt is leaving",
}
RULES: Final = {
    "GUARANTEE": "Guarantee",
    "FAIR_SHARE": "Fair share",
    "WITHIN_QUEUE": "Priority in its queue",
    "RELOCATION": "Relocation",
    "REQUIRED_NODE": "Required node",
    "QUOTA": "Lowered quota",
    "DRAIN": "Drain",
}
_OTHERS: Final = {
    "ALLOCATED": "Running or releasing",
    "PENDING": "Stopping", "CONFIRMED": "Stopped", "FORCED": "Forced out", "GONE": "Gone",
}  # fmt: skip
_LABELS: Final[dict[str, str]] = REASONS | _OTHERS
_TONES: Final = {
    code: tone
    for tone, codes in {
        "good": "RUNNING READY",
        "waiting": f"DRAINING DRAINED WARNING WAITING NEW ACCEPTED RESUMING UNSCHEDULABLE PENDING {' '.join(REASONS)}",
        "bad": "PREEMPTED BEING_PREEMPTED RELEASING OVERDUE FORCED FAILED FAILING REJECTED NODE_LOST TIMED_OUT LAPSED "
        "EVICTED QUARANTINED",
    }.items()
    for code in codes.split()
}


def label(code: str) -> str:
    return _LABELS.get(code) or code.replace("_", " ").capitalize()


def tone(code: str) -> str:
    """The style sheet gives each tone a colour and a shape."""
    return _TONES.get(code, "plain")
