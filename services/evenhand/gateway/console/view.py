"""One look at the console. Its URL holds the partition, the moment and the filters, and links carry them on."""

import time
from typing import Any, Final
from urllib.parse import urlencode

from fastapi import Request

from evenhand.audit import Audit
from evenhand.audit import questions as q
from evenhand.audit.answers import Freshness, Page, PreemptionRow
from evenhand.gateway.access import audit_of, tenant_of
from evenhand.gateway.backend import backend_of
from evenhand.model.commands import Sender
from evenhand.model.errors import Refused
from evenhand.present.times import format_time, is_time_of_day, parse_time, victim_in

_PAGE_ROWS: Final = 50
_STALE_SECONDS: Final = 15.0  # Older than this, a page that says "live" would mislead.


class View:
    """It can be made from any request, so that the page about an error has one too. `open` fills in the time."""

    def __init__(self, request: Request, caller: Sender | None = None) -> None:
        self._request = request
        self.backend = backend_of(request)
        self.caller = caller
        self.tenant = tenant_of(request) if caller else None
        self.path: str = request.scope["path"]
        self.parameters = {name: value for name, value in request.query_params.items() if value}
        self.partition = self.parameters.get("partition") or next(iter(self.backend.partitions))
        self.at: int | None = None
        self.typed_at = ""
        self.before: PreemptionRow | None = None  # the preemption that the view stands just before
        self.freshness: Freshness | None = None
        self.notes: tuple[str, ...] = ()  # those of the listing that it pages through

    @property
    def audit(self) -> Audit:
        return audit_of(self._request, self.backend.partition(self.partition))

    @property
    def moment(self) -> int:
        """What the page is about: a time that history has not reached yet shows the newest."""
        newest = self.freshness.as_of_nano if self.freshness else 0
        return newest if self.at is None else min(self.at, newest)

    @property
    def live(self) -> bool:
        return "at" not in self.parameters

    @property
    def filtered(self) -> bool:
        return bool(self.parameters.keys() - {"partition", "at", "resource", "ended", "members", "order"})

    @property
    def stale(self) -> bool:
        return self.live and self.freshness is not None and self.freshness.lag > _STALE_SECONDS

    def open(self) -> None:
        """Also writes `2h ago` as the moment that it means, which is the same for whoever gets the link."""
        typed, shown = self.parameters.pop("at", "now"), self.parameters.pop("shown", None)
        self.freshness = self.audit.answer(q.Lag())
        if typed.strip().lower() == "now":
            return
        self.typed_at = typed  # If it is refused, it stays in its box, and out of the links.
        if (victim := victim_in(typed)) is not None:
            found = self.audit.answer(q.Preemptions(victim=victim)).rows
            if not found:
                raise Refused(f"history has no preemption of the allocationID {victim}", "unknown")
            self.before, self.at, self.typed_at = found[0], found[0].timestamp_nano, f"before:{victim}"
        else:
            now = time.time_ns()
            # A page leaves out the date of its own day, so a time that was copied from it is on that day.
            at = parse_time(typed, parse_time(shown, now) if shown and is_time_of_day(typed) else now)
            if at < self.freshness.first_nano:
                cause = "history was pruned, and begins" if self.freshness.pruned else "history begins"
                raise Refused(f"{cause} at {format_time(self.freshness.first_nano)}; choose a later time")
            self.at, self.typed_at = at, format_time(at)
        self.parameters["at"] = self.typed_at

    def question(self, kind: type[q.Asked], *names: str, **fixed: object) -> q.Asked:
        """About this view's moment, with the parameters in `names` taken from its URL."""
        fields: dict[str, object] = {name: self.parameters[name] for name in names if name in self.parameters}
        if "since" in fields:  # `2h ago` counts from the view's moment, so a paused view keeps its rows for ever.
            fields["since"] = parse_time(self.parameters["since"], self.moment)
        fields["at" if "at" in kind.__struct_fields__ else "until"] = self.parameters.get("at")
        return q.from_parameters(kind, fields | fixed)

    def ask(self, kind: type[q.Question[q.Result]], *names: str, **fixed: object) -> q.Result:
        return self.audit.answer(self.question(kind, *names, **fixed))

    def page(self, kind: type[q.Listing[Any]], *names: str, limit: int = _PAGE_ROWS, **fixed: object) -> Any:
        """The page of the one listing that this view pages through."""
        page = self.ask(kind, "cursor", *names, limit=limit, **fixed)
        self.notes = page.notes
        return page

    def link(self, path: str, **parameters: str | int | None) -> str:
        """To another page at the same moment. An integer is a moment."""
        return url_of(path, {**parameters, **self.kept, **parameters})

    def changed(self, path: str | None = None, **parameters: str | int | None) -> str:
        """To the start of this page, with the same filters but for these."""
        return url_of(path or self.path, {**self.parameters, "cursor": None, **parameters})

    def next_page(self, page: Page[Any]) -> str:
        """Later pages are about the moment of the first, so they say so, and so do their links and exports."""
        return self.changed(cursor=page.next, at=self.parameters.get("at", page.until_nano))

    @property
    def kept(self) -> dict[str, str]:
        return {name: self.parameters[name] for name in ("partition", "at") if name in self.parameters}


def url_of(path: str, parameters: dict[str, str | int | None]) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    texts = {name: format_time(value) if isinstance(value, int) else value for name, value in given.items()}
    return f"{path}?{urlencode(texts, safe=':')}" if texts else path
