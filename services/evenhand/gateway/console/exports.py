"""All that a search finds, as a file. It is sent page by page, so its size costs no memory."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Final, get_args

from fastapi.responses import StreamingResponse

from evenhand.audit import questions as q
from evenhand.audit.answers import Page
from evenhand.gateway.console.pages import PREEMPTION_FILTERS, SEARCH_FILTERS
from evenhand.gateway.console.rendering import HEADERS
from evenhand.gateway.console.view import View
from evenhand.present import flat
from evenhand.present.text import csv_cell
from evenhand.wire import json

EXPORTS: Final[dict[str, type[q.Search[Any]]]] = {
    f"/{q.ROUTES[kind]}.{suffix}": kind for kind in (q.Events, q.Preemptions) for suffix in ("csv", "jsonl")
}


def export(view: View) -> StreamingResponse:
    kind = EXPORTS[view.path]
    view.open()
    filters = (*SEARCH_FILTERS, "detail") if kind is q.Events else PREEMPTION_FILTERS
    pages = view.audit.pages(view.question(kind, *filters))
    pages = chain([next(pages)], pages)  # A refusal must come before the headers.
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{view.path[1:]}"'}
    if view.path.endswith(".csv"):
        return StreamingResponse(_csv(get_args(q.answer_type(kind))[0], pages), 200, headers, "text/csv")
    return StreamingResponse((json.encode_lines(page.rows) for page in pages), 200, headers, "application/x-ndjson")


def _csv(row_type: Any, pages: Iterable[Page[Any]]) -> Iterator[str]:
    yield _lines([flat.columns(row_type)])
    for page in pages:
        yield _lines(map(flat.cells, page.rows))


def _lines(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(csv_cell, row) for row in rows)
    return text.getvalue()
