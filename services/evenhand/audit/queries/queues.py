"""Queues, and the cluster as a whole, as they were at a moment."""

from typing import Final

from evenhand.audit.answers import Page, QueueDetail, QueueRow, Summary
from evenhand.audit.queries import asks, events, nodes, preemptions
from evenhand.audit.queries.scope import Scope
from evenhand.audit.queries.tree import Tree, is_beneath
from evenhand.audit.questions import DescribeQueue, Overview, Queues
from evenhand.history import tables

_PREEMPTIONS_SHOWN: Final = 10


def listing(scope: Scope, question: Queues) -> Page[QueueRow]:
    tree, top = Tree(scope), question.queue or "root"
    return scope.page_of_all(question, [tree.row(path) for path in tree.queues if is_beneath(path, top)])


def describe(scope: Scope, question: DescribeQueue) -> QueueDetail:
    tree, path = Tree(scope), question.queue
    row, settings = tree.row(path), tree.queues[path].settings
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
    )


def overview(scope: Scope, _question: Overview) -> Summary:
    latest = preemptions.find(scope, newest_first=True, limit=_PREEMPTIONS_SHOWN)
    cluster = Tree(scope).row("root")
    return Summary(*scope.header, cluster, *nodes.count(scope), asks.reasons(scope), tuple(latest.values()))
