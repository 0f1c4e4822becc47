"""A message as one line for people."""

from evenhand.model.messages import Allocation, EventRecord, Message, NodeState, Release, Reply
from evenhand.model.quantities import SECOND


def story(message: Message) -> str:
    match message:
        case Allocation():
            what = "placeholder " if message.placeholder else ""
            return f"allocated  {what}{_whose(message)} on {message.node_id}: {message.resource}"
        case Release():
            return _release_story(message)
        case NodeState():
            keys = ", ".join(live.allocation_key for live in message.allocations) or "nothing"
            return f"node       {message.node_id} {f'runs {keys}' if message.registered else 'is not registered'}"
        case EventRecord():
            kind = f"{message.type}/{message.event_change_type}/{message.event_change_detail}"
            parts = (
                message.object_id,
                message.reference_id,
                message.resource and f"({message.resource})",
                message.message,
            )
            return f"{kind:<32} {' '.join(str(part) for part in parts if part)}"
        case Reply():
            verdict = "accepted" if message.accepted else "rejected"
            return f"{verdict}  {message.command_id or '-'}  {message.reason}".rstrip()


def _release_story(release: Release) -> str:
    verb = "stopping" if release.phase == "REQUESTED" else "released"
    text = (
        f"{verb:<10} {_whose(release)}{f' on {release.node_id}' if release.node_id else ''}: {release.termination_type}"
    )
    if release.preemptor:
        text += f" for {release.preemptor.allocation_key} in {release.preemptor.queue}"
    elif release.message:
        text += f", {release.message}"
    if release.phase == "REQUESTED" and release.deadline_nano:
        text += f", within {(release.deadline_nano - release.timestamp_nano) / SECOND:g} s"
    return text if release.exit_code is None else f"{text}, exit code {release.exit_code}"


def _whose(decision: Allocation | Release) -> str:
    return f"{decision.allocation_key} of {decision.application_id} in {decision.queue}"
