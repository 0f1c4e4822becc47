"""The tags that a queue fixes, such as a cost centre. They replace whatever a command says, whoever sends it."""

from evenhand.engine.state.entities import FixedTags
from evenhand.engine.transitions import Transitions
from evenhand.model import limits
from evenhand.model.errors import Refused


def with_fixed_tags(transitions: Transitions, tags: dict[str, str], fixed: FixedTags, queue: str) -> dict[str, str]:
    if not fixed:
        return tags
    merged = tags | dict(fixed)
    if len(merged) > limits.TAGS_MAX or length_of(merged) > limits.TAGS_LENGTH_MAX:
        bounds = f"{limits.TAGS_MAX} tags or {limits.TAGS_LENGTH_MAX:,} characters"
        raise Refused(f"with the tags that {queue} fixes there are more than {bounds}, the limit", "limit")
    for name, value in fixed:
        warning = f"{queue} fixes the tag {name!r}, so the value given is replaced"
        if tags.get(name, value) != value and warning not in transitions.reply_warnings:
            transitions.warn(warning)
    return merged


def length_of(tags: dict[str, str]) -> int:
    return sum(map(len, tags)) + sum(map(len, tags.values()))
