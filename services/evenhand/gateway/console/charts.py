"""A queue's history as SVG. pygal draws it, and the console's style sheet colours it."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Final, NamedTuple
from xml.etree.ElementTree import Element

import pygal
from markupsafe import Markup
from pygal.style import Style

from evenhand.audit.answers import Page, Sample
from evenhand.gateway.console.view import View
from evenhand.model.quantities import SECOND, spoken_amount
from evenhand.present.amounts import unit_of
from evenhand.present.text import harmless
from evenhand.present.times import as_datetime, clock
from evenhand.present.words import counted

_TICKS_MAX: Final = 5
_DAY: Final = 86_400
_TICK_SECONDS: Final = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, _DAY)
_LAYOUT: Final = {
    "width": 560, "height": 230, "margin": 10, "margin_right": 28, "spacing": 8, "show_legend": False,
    "truncate_label": -1, "show_x_guides": False, "disable_xml_declaration": True, "no_prefix": True,
    "css": (), "js": (), "style": Style(label_font_size=14, major_label_font_size=14),
}  # fmt: skip


class Chart(NamedTuple):
    """`remark` names the bounds that are too far above the usage to draw."""

    name: str
    unit: str
    remark: str
    svg: Markup


def draw(view: View, queue: str, history: Page[Sample], name: str) -> Chart:
    samples = history.rows
    start = samples[0].timestamp_nano
    until = max(history.until_nano, start + SECOND)
    times = [(moment - start) / SECOND for moment in (*(sample.timestamp_nano for sample in samples), until)]
    lines: dict[str, list[int | None]] = {
        "used": [sample.used.stored.get(name, 0) for sample in samples],
        "demand": [sample.demand.stored.get(name, 0) for sample in samples],
        "guaranteed": [sample.guaranteed.stored.get(name) for sample in samples],
        "max": [sample.max.stored.get(name) for sample in samples],
    }
    peaks = {line: max(filter(None, amounts), default=0) for line, amounts in lines.items()}
    remark = ""
    if 0 < 4 * max(peaks["used"], peaks["demand"], peaks["guaranteed"]) < peaks["max"]:
        remark, lines["max"] = f"the maximum, {spoken_amount(name, peaks.pop('max'))}, is off the chart", []
    unit, size = unit_of(name, max(peaks.values()))
    ticks = _amount_ticks(max(peaks.values()) / size or 1, whole=size == 1)
    rail = ticks[-1] * 1.1  # The marks stand above the lines.
    chart = pygal.XY(**_LAYOUT, xrange=(0, times[-1]), range=(0, rail))
    chart.x_labels = list(_time_ticks(start, until))
    chart.y_labels = [{"value": tick, "label": f"{tick:,.10g}"} for tick in ticks]
    # The style sheet knows the series by their order.
    for line, amounts in lines.items():
        points = list(_steps(times, amounts, size))
        chart.add(line, points, show_dots=False, fill=line == "used", allow_interruptions=line != "used")
    changes = [(time, sample) for time, sample in zip(times, samples, strict=False) if sample.change]
    uprights = [point for time, _ in changes for point in ((time, 0), (time, rail), (time, None))]
    chart.add("changes", uprights, show_dots=False, allow_interruptions=True)
    chart.add("changes", [_change(view, time, rail, sample) for time, sample in changes], stroke=False, dots_size=5)
    chart.add("preemptions", list(_preemptions(view, queue, times, rail, samples)), stroke=False, dots_size=4)
    chart.add_xml_filter(_bare)
    return Chart(name, unit, remark, Markup(chart.render(is_unicode=True)))


def _steps(times: list[float], amounts: list[int | None], size: int) -> Iterator[tuple[float, float | None]]:
    for (since, until), amount in zip(pairwise(times), amounts, strict=False):
        height = None if amount is None else amount / size
        yield from ((since, height), (until, height))


def _mark(time: float, height: float, text: str, link: str) -> dict[str, Any]:
    """The page lists the same as text, so a mark need not be a stop for the keyboard."""
    return {"value": (time, height), "tooltip": harmless(text), "xlink": {"href": link, "tabindex": "-1"}}


def _change(view: View, time: float, height: float, sample: Sample) -> dict[str, Any]:
    moment = sample.timestamp_nano
    return _mark(time, height, f"{clock(moment)}: {sample.change}", view.changed(at=moment))


def _preemptions(
    view: View, queue: str, times: list[float], height: float, samples: Sequence[Sample]
) -> Iterator[dict[str, Any]]:
    for time, sample, link in zip(times, samples, links_to_victims(view, queue, samples), strict=False):
        if sample.preempted:
            yield _mark(time, height, f"{clock(sample.timestamp_nano)}: {counted(sample.preempted, 'victim')}", link)


def links_to_victims(view: View, queue: str, samples: Sequence[Sample]) -> list[str]:
    """For each sample, the link to exactly the victims that it counts."""
    moments = [sample.timestamp_nano for sample in samples]
    starts = [*moments[:1], *(moment + 1 for moment in moments)]
    return [
        view.link("/preemptions", fromQueue=queue, since=since, **({} if moment == view.at else {"at": moment}))
        for since, moment in zip(starts, moments, strict=False)
    ]


def _amount_ticks(peak: float, whole: bool) -> list[float]:
    power = 10.0 ** math.floor(math.log10(peak / _TICKS_MAX))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * _TICKS_MAX >= peak)
    step = max(step, 1) if whole else step
    return [step * count for count in range(math.ceil(peak / step) + 1)]


def _time_ticks(start: int, until: int) -> Iterator[dict[str, object]]:
    least = (until - start) / SECOND / _TICKS_MAX
    step = next((seconds for seconds in _TICK_SECONDS if seconds >= least), math.ceil(least / _DAY) * _DAY)
    pattern = "%H:%M:%S" if step < 60 else "%H:%M" if step < _DAY / 2 else "%b %d %Hh" if step < _DAY else "%b %d"
    for moment in range(start + -start % (step * SECOND), until + 1, step * SECOND):
        yield {"value": (moment - start) / SECOND, "label": as_datetime(moment).strftime(pattern)}


def _bare(root: Element) -> Element:
    """Without pygal's inline style and script, which the policy forbids, and what only they would use."""
    for parent in list(root.iter()):
        for child in list(parent):
            unused = child.tag in ("defs", "desc") or "tooltip-overlay" in child.get("class", "")
            if unused or (parent is root and child.tag != "g"):
                parent.remove(child)
    del root.attrib["id"]
    return root
