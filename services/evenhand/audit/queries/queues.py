"""Queues, and the cluster as a whole, as they were at a moment."""

from typing import Final

from evenhand.audit.answers import Page, QueueDetail, QueueRow, Rules, Summary
from evenhand.audit.queries import asks, events, nodes, preemptions
from evenhand.audit.queries.scope import Scope
from evenhand.audit.queries.tree import Tree, is_beneath, policy_of
from evenhand.audit.questions import DescribeQueue, Overview, Queues
from evenhand.engine.rules import jobs
from evenhand.history import tables
from evenhand.model.quantities import SECOND

_PREEMPTIONS_SHOWN: Final = 10
_USERS_SHOWN: Final = 1_000


def listing(scope: Scope, question: Queues) -> Page[QueueRow]:
    tree, top = Tree(scope), question.queue or "root"
    return scope.page_of_all(question, [tree.row(path) for path in tree.queues if is_beneath(path, top)])


def describe(scope: Scope, question: DescribeQueue) -> QueueDetail:
    tree, path = Tree(scope), question.queue
    row, settings = tree.row(path), tree.queues[path].settings
    policy = policy_of(tree.queues, path)
    return QueueDetail(
        *scope.header,
        queue=row,
        max_applications=settings.max_applications,
        properties=settings.properties.written,
        limits=settings.limits,
        submit_acl=settings.submit_acl,
        admin_acl=settings.admin_acl,
        children=tuple(tree.row(child.path) for child in tree.queues.values() if child.parent == path),
        reasons=asks.reasons(scope, tables.in_subtree(tables.asks.c.queue, path)),
        events=events.latest(scope, queue=path),
        default_time_limit=jobs.time_limit(None, policy),
        max_time_limit=policy.max_limit / SECOND or None,
        users=tuple(tree.shares.users(path)[:_USERS_SHOWN]),
    )


def overview(scope: Scope, _question: Overview) -> Summary:
    latest = preemptions.find(scope, newest_first=True, limit=_PREEMPTIONS_SHOWN)
    cluster = Tree(scope).row("root")
    rules: Rules = "evenhand" if scope.settings.own_rules else "yunikorn"
    return Summary(*scope.header, cluster, *nodes.count(scope), asks.reasons(scope), tuple(latest.values()), rules)
