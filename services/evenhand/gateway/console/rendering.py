"""Templates and static files, and the headers that every page has."""

import hashlib
from functools import cache
from importlib.resources import files
from typing import Any, Final, get_args

import jinja2
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from evenhand.audit import answers, questions
from evenhand.audit.tenancy.redaction import HIDDEN
from evenhand.gateway.console import gauges, stories
from evenhand.gateway.console.pages import SPANS
from evenhand.gateway.console.view import View
from evenhand.model.messages import ChangeDetail
from evenhand.model.quantities import SECOND, Resource, nanos
from evenhand.present import amounts, labels
from evenhand.present.text import harmless
from evenhand.present.times import clock, format_time, spoken_duration
from evenhand.present.words import counted, sentence

STATIC_TYPES: Final = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
}


def render(template: str, view: View, status: int = 200, **context: Any) -> HTMLResponse:
    return HTMLResponse(_templates().get_template(f"{template}.html").render(view=view, **context), status, HEADERS)


@cache
def static_file(name: str) -> bytes:
    return (files(__package__) / "static" / name).read_bytes()


@cache
def _static_url(name: str) -> str:
    """It changes with the file, so a browser may keep that for ever."""
    return f"/static/{name}?v={hashlib.sha256(static_file(name)).hexdigest()[:12]}"


def _shown(value: object) -> object:
    """Escaping leaves the characters that hide or reorder the text around them."""
    if isinstance(value, Markup):
        return value
    return harmless(str(value)) if isinstance(value, str | Resource) else value


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "label": labels.label,
        "tone": labels.tone,
        "sentence": sentence,
        "amount": amounts.amount,
        "brief": amounts.brief,
        "clock": clock,
        "counted": counted,
        "iso": format_time,
        "duration": spoken_duration,
        "seconds": lambda seconds: spoken_duration(nanos(seconds)),
        "number": "{:,}".format,
        "share": lambda percent: "<1%" if 0 < percent < 1 else f"{percent:.0f}%",
    }
    templates.globals |= {
        "zip": zip,
        "gauges": gauges,
        "labels": labels,
        "stories": stories,
        "spoken_hours": amounts.spoken_hours,
        "static": _static_url,
        "HIDDEN": HIDDEN,
        "SECOND": SECOND,
        "SPANS": SPANS,
        "APP_STATES": get_args(answers.AppStatus),
        "ASK_STATES": get_args(questions.AskFilter),
        "NODE_STATES": get_args(answers.LiveNodeStatus),
        "DETAILS": sorted(get_args(ChangeDetail)),
    }
    return templates
