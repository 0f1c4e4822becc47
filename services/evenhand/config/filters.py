"""Whom a placement rule's filter lets through, and whom an ACL admits."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Final

from evenhand.model.errors import Refused
from evenhand.model.limits import EXPRESSION_BYTES_MAX, EXPRESSIONS_MAX
from evenhand.model.settings import Acl, Filter

_SPECIAL: Final = re.compile(r"[\^$*+?()\[{}|]")


def admits(acl: Acl, user: str, groups: Sequence[str]) -> bool:
    return acl.everyone or user in acl.users or not set(groups).isdisjoint(acl.groups)


def passes(rule_filter: Filter, user: str, groups: Sequence[str]) -> bool:
    """Whether the user may use the rule that has this filter."""
    users, listed_groups = rule_filter.users, rule_filter.groups
    matches = not (users or listed_groups) or _any_listed(users, (user,)) or _any_listed(listed_groups, groups)
    return matches != rule_filter.deny


def is_expression(entries: Sequence[str]) -> bool:
    return len(entries) == 1 and _SPECIAL.search(entries[0]) is not None


@lru_cache(maxsize=4 * EXPRESSIONS_MAX)
def searcher(expression: str) -> Callable[[str], object]:
    """Compiles with RE2, which takes time in proportion to the text: no expression can stall the scheduler."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = EXPRESSION_BYTES_MAX
    try:
        search: Callable[[str], object] = re2.compile(expression, options).search
    except re2.error as error:
        raise Refused(error.args[0].decode(errors="replace")[:200]) from None
    return search


def _any_listed(entries: Sequence[str], names: Sequence[str]) -> bool:
    if is_expression(entries):
        return any(map(searcher(entries[0]), names))
    return not set(names).isdisjoint(entries)
