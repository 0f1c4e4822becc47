"""Who may send what. The gateway says who the sender is; only the engine knows whose each thing is right now."""

from evenhand.engine.handlers.allowances import check_allowance
from evenhand.engine.handlers.asks import CREATION_TAG
from evenhand.engine.handlers.placement import FORCE_TAG, QUOTA_TAGS
from evenhand.engine.state.entities import App
from evenhand.engine.state.fold import State
from evenhand.model import commands
from evenhand.model.commands import Command, Sender
from evenhand.model.errors import Refused

_OF_NODES = (
    commands.RegisterNode, commands.UpdateNode, commands.Heartbeat, commands.SyncNode, commands.RemoveNode,
    commands.Release, commands.Query,
)  # fmt: skip
_OF_JOBS = (
    commands.Ask, commands.AskGang, commands.UpdateAsk, commands.Release, commands.RemoveApplication, commands.Query,
)  # fmt: skip


def check_access(state: State, command: Command, sender: Sender) -> None:
    if sender.role == "operator":
        return
    if sender.role == "node" and isinstance(command, _OF_NODES):
        problem = "" if command.node_id == sender.user else f"act only on its own machine, with nodeID {sender.user!r}"
    elif sender.role == "producer" and isinstance(command, commands.SubmitApplication):
        problem = _submission_problem(command, sender)
    elif sender.role == "producer" and isinstance(command, _OF_JOBS):
        app = state.apps.get(command.application_id or "")
        if app and app.spec.user != sender.user:
            problem = f"act only on its own applications, and {app.id!r} is another user's"
        else:
            problem = _ask_problem(state, command) if isinstance(command, commands.Ask) else ""
            if app and isinstance(command, commands.Ask | commands.AskGang | commands.UpdateAsk):
                problem = problem or _terms_problem(state, app, command)
    else:
        problem = f"not send {type(command).__name__}"
    if problem:
        raise Refused(f"a {sender.role} may {problem}", "forbidden")
    check_allowance(state, command, sender)


def _submission_problem(command: commands.SubmitApplication, sender: Sender) -> str:
    if command.user != sender.user:
        return f"submit only as its own user, {sender.user!r}"
    if not set(command.groups) <= set(sender.groups or (sender.user,)):
        return "name only its own groups"
    return next((f"not set the tag {tag}" for tag in command.tags if tag.lower() in (FORCE_TAG, *QUOTA_TAGS)), "")


def _terms_problem(state: State, app: App, command: commands.Ask | commands.AskGang | commands.UpdateAsk) -> str:
    most = app.queue.policy.max_priority
    if command.priority is not None and command.priority > most:
        return f"not set a priority above {most}, the priority.max of {app.queue.path}"
    if isinstance(command, commands.AskGang):
        if CREATION_TAG in command.tags or any(CREATION_TAG in member.tags for member in command.members):
            return f"not set the tag {CREATION_TAG}"
    elif isinstance(command, commands.UpdateAsk) and command.time_limit is not None:
        gang, key = state.gangs.get(command.allocation_key), command.allocation_key
        for ask in gang.members.values() if gang else filter(None, [state.asks.get(key)]):
            if ask.app is app and ask.node and command.time_limit > (ask.spec.time_limit or command.time_limit):
                return "not lengthen the time limit of a running job"
    return ""


def _ask_problem(state: State, command: commands.Ask) -> str:
    """These pass over quotas or guarantees."""
    if command.node_id is not None:
        return "not have work adopted by nodeID"
    if command.required_node is not None:
        return "not set requiredNode"
    if CREATION_TAG in command.tags:
        return f"not set the tag {CREATION_TAG}"
    live = state.asks.get(command.allocation_key)
    running = live.size.resource if live and live.node and live.app.id == command.application_id else None
    if running is not None and running != command.resource.positive():
        return "not resize a running allocation"  # Its work would go on using what it gave back.
    return ""
