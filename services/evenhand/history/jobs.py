"""The rows of gangs, dependencies and plans."""

from collections.abc import Iterable, Mapping

from evenhand.history import rows
from evenhand.history.book import Book
from evenhand.model import facts


class Jobs:
    def __init__(
        self,
        book: Book,
        live_asks: Mapping[str, rows.Ask],
        gangs: Iterable[rows.Gang],
        dependencies: Iterable[rows.Dependency],
        plans: Iterable[rows.Plan],
    ) -> None:
        self._book, self._asks = book, live_asks
        self._gangs = {row.gang_key: row for row in gangs}
        self._plans = {row.allocation_id: row for row in plans}
        self._dependencies: dict[int, dict[str, rows.Dependency]] = {}
        for row in dependencies:
            self._dependencies.setdefault(row.allocation_id, {})[row.after_key] = row

    def add_gang(self, fact: facts.GangAdded) -> None:
        shape = fact.size, fact.same_attribute, fact.one_per_node
        row = rows.Gang(*self._book.span(), fact.job_id, fact.gang_key, fact.application_id, *shape, fact.actor)
        self._gangs[fact.gang_key] = self._book.add(row)

    def end_gang(self, fact: facts.GangEnded) -> None:
        self._book.close(self._gangs.pop(fact.gang_key))

    def wait_for(self, ask: rows.Ask, keys: Iterable[str]) -> None:
        book, number = self._book, ask.allocation_id
        self._dependencies[number] = {key: book.add(rows.Dependency(*book.span(), number, key)) for key in keys}

    def meet_dependency(self, fact: facts.DependencyMet) -> None:
        self._book.close(self._dependencies[self._asks[fact.allocation_key].allocation_id].pop(fact.after_key))

    def set_plan(self, fact: facts.Planned) -> None:
        self.end_plan(fact)
        number = self._asks[fact.allocation_key].allocation_id
        row = rows.Plan(*self._book.span(), number, fact.starts, fact.since, fact.moved, fact.seniority, fact.nodes)
        self._plans[number] = self._book.add(row)

    def end_plan(self, fact: facts.Planned | facts.PlanEnded | facts.Reserved | facts.Allocated) -> None:
        if self._plans:
            self._book.close(self._plans.pop(self._asks[fact.allocation_key].allocation_id, None))

    def end_ask(self, ask: rows.Ask) -> None:
        if self._plans:
            self._book.close(self._plans.pop(ask.allocation_id, None))
        if self._dependencies:
            for row in self._dependencies.pop(ask.allocation_id, {}).values():
                self._book.close(row)
