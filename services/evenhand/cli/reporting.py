"""What `usage` and `waits` share: a window that may be a month, and the zone of days, weeks and months."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import typer

from evenhand.cli.auditing import moment
from evenhand.model.errors import EvenhandError
from evenhand.present.periods import PERIODS, zone_named

if TYPE_CHECKING:
    from evenhand.audit.questions import Usage, Waits

Month = Annotated[
    str | None,
    typer.Option("--month", metavar="YYYY-MM", help="That whole month, or `last` or `this`, instead of a window."),
]
Zone = Annotated[
    str | None,
    typer.Option(
        "--zone", metavar="ZONE", help="Where days begin, such as UTC or Europe/Berlin.", show_default="the local one"
    ),
]


def window(since: str | None, until: str | None, month: str | None, zone: str | None, by: str = "") -> dict[str, Any]:
    """The fields of a `Report`."""
    typed_in = None if zone is None else zone_named(zone)
    if zone is None and (month is not None or any(part.strip() in PERIODS for part in by.split(","))):
        zone = _local_zone()
    return {"since": moment(since, typed_in), "until": moment(until, typed_in), "month": month, "zone": zone}


def titles(question: "Usage | Waits") -> list[str]:
    from evenhand.audit.queries.grouping import dimensions

    return [name if ":" in name else name.upper() for name in dimensions(question)]


def _local_zone() -> str:
    """By name, since the question may be answered on another machine."""
    import tzlocal

    now = datetime.now().astimezone()
    try:
        name = tzlocal.get_localzone_name() or "UTC"
        if now.astimezone(ZoneInfo(name)).utcoffset() == now.utcoffset():
            return name
    except (KeyError, ValueError):
        pass
    raise EvenhandError("The local time zone has no known name. Give one with --zone, such as UTC or Europe/Berlin.")
