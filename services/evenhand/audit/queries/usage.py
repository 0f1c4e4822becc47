"""Resource-hours by group: from the allocations, and for time that was pruned from the daily totals."""

from collections import defaultdict
from dataclasses import replace

import msgspec

from evenhand.audit.answers import Page, UsageRow
from evenhand.audit.queries import daily, grouping
from evenhand.audit.queries.scope import Scope
from evenhand.audit.queries.sweep import Group, Hours, sums
from evenhand.audit.questions import Usage
from evenhand.history import tables


def listing(scope: Scope, question: Usage) -> Page[UsageRow]:
    by, notes = grouping.dimensions(question), []
    totals: dict[tuple[Group, str], Hours] = defaultdict(Hours)
    if scope.is_pruned(scope.since or 0):
        try:
            start, earlier = daily.sums(scope, by, question)
        except daily.NotKept as refusal:
            if scope.since is not None or scope.is_pruned(scope.until):
                raise
            notes.append(f"This leaves out what was pruned: {refusal}.")
        else:
            totals.update(earlier)
            scope = replace(scope, since=start if scope.since is None else scope.since)
    if not scope.is_pruned(scope.until):
        for key, later in sums(scope, by, grouping.filters(scope, tables.allocations, question)).items():
            totals[key] = totals[key].plus(later.hours(key[1]))
    in_order = sorted(totals, key=lambda key: (grouping.in_order(key[0]), key[1]))
    found = [UsageRow(dict(zip(by, group, strict=True)), name, *totals[group, name]) for group, name in in_order]
    page = scope.page_of_all(question, found)
    return msgspec.structs.replace(page, notes=(*page.notes, *notes))
