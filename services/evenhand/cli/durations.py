"""Flags that take a duration."""

from typing import Any

import typer

from evenhand.model.errors import Refused
from evenhand.present.times import parse_duration


def duration_option(*names: str, least: float = 0, **settings: Any) -> Any:
    """A `typer.Option` for a float of seconds, which may be typed as `90`, `5m` or `01:30:00`."""

    def parse(given: str | float) -> float:
        try:
            seconds = parse_duration(given)
        except Refused as refusal:
            raise typer.BadParameter(str(refusal)) from None
        if seconds < least:
            raise typer.BadParameter(f"it must be at least {least:g}s")
        return seconds

    return typer.Option(*names, parser=parse, metavar="DURATION", **settings)
