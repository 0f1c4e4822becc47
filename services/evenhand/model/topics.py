"""A partition's topics, by the last part of their names, and which command goes on which."""

from typing import Final, get_args

from evenhand.model import commands

WORKLOAD: Final = "commands.workload"
NODES: Final = "commands.nodes"
CONFIG: Final = "commands.config"
DECISIONS: Final = "decisions"
EVENTS: Final = "events"
REPLIES: Final = "replies"
JOURNAL: Final = "journal"
SNAPSHOTS: Final = "snapshots"
CHECKPOINTS: Final = "checkpoints"  # only where the log is pruned
FEED: Final = "feed"
FEED_POSITION: Final = "feed.position"

COMMAND_TOPICS: Final = (CONFIG, NODES, WORKLOAD)
ALL_TOPICS: Final = (*COMMAND_TOPICS, DECISIONS, EVENTS, REPLIES, JOURNAL, SNAPSHOTS)  # of every installation
FEED_TOPICS: Final = (FEED, FEED_POSITION)  # only where a feed runs

_WORKLOAD_KINDS: Final = frozenset(
    {commands.SubmitApplication, commands.RemoveApplication, commands.Ask, commands.AskGang, commands.UpdateAsk}
)
_SHARED_KINDS: Final = frozenset({commands.Release, commands.Query})


def topic_of(command: commands.Command) -> str:
    """Where a sender puts the command."""
    if type(command) in _WORKLOAD_KINDS:
        return WORKLOAD
    if isinstance(command, commands.Release | commands.Query):
        return WORKLOAD if command.node_id is None else NODES
    return CONFIG if isinstance(command, commands.Configure) else NODES


def belongs_on(command: commands.Command, topic: str) -> bool:
    """A producer may name a node in a Release or Query too, so those have two topics."""
    return topic == topic_of(command) or (topic == WORKLOAD and type(command) in _SHARED_KINDS)


def kinds_on(topic: str) -> list[str]:
    """The names of the commands that a command topic carries."""
    nodes = set(get_args(commands.Command)) - _WORKLOAD_KINDS - {commands.Configure}
    kinds = {WORKLOAD: _WORKLOAD_KINDS | _SHARED_KINDS, NODES: nodes, CONFIG: {commands.Configure}}
    return sorted(kind.__name__ for kind in kinds[topic])
