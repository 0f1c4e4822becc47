"""Reports by period, above the guarantee, of waits and of configurations; and filters by tag."""

import json
import math
from collections import Counter, defaultdict
from datetime import datetime

import pytest
import tzlocal

from evenhand.audit import questions as q
from evenhand.model.errors import Refused
from evenhand.model.messages import Allocation, EventRecord
from evenhand.model.quantities import SECOND
from tests.audit.scripts import app, ask, configure, node, queue, release, takeover

HOUR, DAY = 3600, 86_400


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


@pytest.fixture
def winter(history):
    """One core runs from noon on 1974-12-30 to noon on 1975-03-29, in UTC. New York's clocks change on 02-23."""
    start, end = at("1974-12-30T12:00Z"), at("1975-03-29T12:00Z")
    script = [configure(queue("a"), at=start), node("n1", 4), app("x", "a"), ask("x", "k", 1, runFor=end - start)]
    return history.play(script, until=end + DAY)


def hours_by(run, by, **more):
    return {row.group[by]: round(row.hours, 6) for row in run.rows(q.Usage(by=by, **more))}


def test_usage_by_day_week_and_month(winter):
    assert hours_by(winter, "month") == {"1974-12": 36, "1975-01": 744, "1975-02": 672, "1975-03": 684}
    weeks, days = hours_by(winter, "week"), hours_by(winter, "day")
    assert list(weeks.items())[:2] == [("1975-W01", 156), ("1975-W02", 168)] and weeks["1975-W13"] == 132
    assert Counter(days.values()) == {24: 88, 12: 2} and list(days) == sorted(days)
    local = hours_by(winter, "day", zone="America/New_York")
    assert [local[day] for day in ("1974-12-30", "1975-02-23", "1975-03-29")] == [17, 23, 8]
    assert hours_by(winter, "day", zone="+05:30") == hours_by(winter, "day", zone="Asia/Kolkata") != days
    assert sum(local.values()) == sum(weeks.values()) == hours_by(winter, "queue")["root.a"]


def test_a_month_is_whole_and_a_bare_date_at_the_end_gets_a_note(winter):
    assert hours_by(winter, "month", month="1975-01") == {"1975-01": 744}
    assert hours_by(winter, "queue", month=" 1974/12 ", zone="America/New_York") == {"root.a": 41}
    assert hours_by(winter, "queue", month="last") == {}
    short = winter.answer(q.Usage(since="1975-01-01", until="1975-01-31"))
    assert short.rows[0].hours == 720 and "leaves that day out" in short.notes[0]
    assert "leaves that month out" in winter.answer(q.Events(until="1975-02")).notes[0]
    assert winter.answer(q.Usage(until="1975-01-31 00:00")).notes == ()
    assert "leaves that day out" in winter.audit.whatif(None, until="1974-12-31").assumptions[0]


def test_the_command_line_goes_by_the_local_zone(winter, cli, zone, monkeypatch):
    def total(*flags):
        return [json.loads(line)["hours"] for line in cli(winter, "usage", "--json", *flags).out.splitlines()]

    zone("America/New_York")
    monkeypatch.setattr(tzlocal, "get_localzone_name", lambda: "America/New_York")  # It keeps its first answer.
    assert total("--month", "1974-12") == total("--by", "month")[:1] == total("--until", "1975-01-01") == [41]
    assert total("--month", "1974-12", "--zone", "UTC") == total("--until", "1975-01-01", "--zone", "utc") == [36]
    for command in ("usage", "waits", "events", "preemptions", "export"):
        assert cli(winter, command, "--until", "1975-01-31").err.count("leaves that day out") == 1
    assert "leaves" not in cli(winter, "usage", "--until", "1975-01-31 23:59").err
    zone("XYZ-3")
    assert "--zone" in cli(winter, "usage", "--by", "day", status=1).err


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (q.Usage(month="12/2026"), "is not a month; write 2026-12"),
        (q.Usage(month="2026-13"), "is not a month"),
        (q.Excesses(month="2999-01"), "between the years"),
        (q.Waits(month="2026-12", since="2026-12-05"), "either a month"),
        (q.Usage(by="day", zone="Mars/Olympus"), "no time zone"),
        (q.Usage(by="day", zone="../zone"), "no time zone"),
        (q.Usage(by="size"), "usage cannot be grouped by 'size'"),
        (q.Usage(by="tag:"), "cannot be grouped"),
        (q.Waits(by="node:model"), "waits cannot be grouped"),
        (q.Asks(tag=("=red",)), "has no name"),
    ],
)
def test_a_bad_report_is_refused_with_its_cause(busy, question, cause):
    with pytest.raises(Refused, match=cause):
        busy.answer(question)


def test_periods_above_the_guarantee(history):
    script = [
        configure(queue("a", guaranteed=2), queue("b")),
        *(node("n1", 16), app("x", "a"), app("y", "b"), ask("y", "unpromised", 4), ask("x", "within", 2)),
        ask("x", "one", 1, at=HOUR, runFor=2 * HOUR),
        ask("x", "two", 2, at=2 * HOUR, runFor=2 * HOUR),
        configure(queue("a", guaranteed=0.5), queue("b"), at=6 * HOUR),
    ]
    run = history.play(script, until=8 * HOUR)

    def periods(**window):
        found = run.rows(q.Excesses(**window))
        return [(row.queue, row.duration / HOUR, row.guaranteed, row.most_used, row.hours_above) for row in found]

    assert periods() == [("root.a", 3, 2, 5, 6), ("root.a", 2, 0.5, 2, 3)]
    assert periods(since=3 * HOUR * SECOND, until=5 * HOUR * SECOND) == [("root.a", 1, 2, 4, 2)]
    assert run.rows(q.Usage(queue="root.a"))[0].borrowed == pytest.approx(9)


@pytest.mark.parametrize(("since", "until"), [(0, 300), (77.77, 211.3)])
def test_waits_equal_those_worked_out_from_the_messages(busy, since, until):
    since, until = round(since * SECOND), round(until * SECOND)
    asked, waits = {}, defaultdict(list)
    for message in (message for outcome in busy.outcomes for message in outcome.messages):
        match message:
            case EventRecord(event_change_type="ADD", event_change_detail="APP_REQUEST"):
                asked[message.reference_id] = message.timestamp_nano
            case Allocation() if since <= message.timestamp_nano <= until:
                waits[message.queue].append((message.timestamp_nano - asked[message.allocation_key]) / SECOND)
    found = {row.group["queue"]: row for row in busy.rows(q.Waits(by="queue", since=since, until=until))}
    assert {path for path, row in found.items() if row.started} == waits.keys()
    for path, own in waits.items():
        ranks = [sorted(own)[math.ceil(len(own) * share) - 1] for share in (0.5, 0.9, 0.99, 1)]
        row = found[path]
        assert (row.started, [row.p50, row.p90, row.p99, row.longest]) == (len(own), ranks)
        assert row.mean == pytest.approx(sum(own) / len(own))
    waiting = Counter(row.queue for row in busy.rows(q.Asks(at=until, state="WAITING")))
    assert waiting == {path: row.still_waiting for path, row in found.items() if row.still_waiting} != {}


def test_waits_by_size_and_month(history):
    sizes = {"half": 0.5, "three": 3, "four": 4, "gpu": {"vcore": 1, "gpu": 3}, "withdrawn": 50, "left": 64}
    script = [app("x"), *(ask("x", key, size) for key, size in sizes.items()), release("x", "withdrawn", at=5)]
    script += [node("n1", {"vcore": 16, "gpu": 4}, at=31 * DAY), ask("x", "adopted", 1, nodeID="n1", at=32 * DAY)]
    run = history.play(script, until=33 * DAY)

    def counts(**fields):
        found = run.rows(q.Waits(**fields))
        return [(*row.group.values(), row.started, row.withdrawn, row.still_waiting) for row in found]

    assert counts(by="size") == [
        ("up to 4 gpu", 1, 0, 0), ("up to 1 core", 1, 0, 0), ("up to 4 cores", 2, 0, 0), ("up to 64 cores", 0, 1, 1)
    ]  # fmt: skip
    assert counts(by="size:gpu") == [("up to 4 gpu", 1, 0, 0), (None, 3, 1, 1)]
    # The four start at the first instant of February.
    assert counts(by="month") == [("1970-01", 0, 1, 0), ("1970-02", 4, 0, 1)]
    assert [counts(by="month", month=month) for month in ("1970-01", "1970-02", "1970-03")] == [
        [("1970-01", 0, 1, 5)], [("1970-02", 4, 0, 1)], []
    ]  # fmt: skip
    [row] = run.rows(q.Waits(by="app"))
    assert (row.p50, row.oldest) == (31 * DAY, 33 * DAY)


def test_a_gang_waits_once_and_time_kept_back_does_not_count(history):
    def change(key, **fields):
        return {"kind": "UpdateAsk", "applicationID": "x", "allocationKey": key, **fields}

    members = [{"allocationKey": f"m{rank}", "resource": {"vcore": 3}} for rank in range(3)]
    script = [
        *(node("n1", 9), app("x"), ask("x", "first", 9, runFor=10)),
        {"kind": "AskGang", "applicationID": "x", "gangKey": "g", "members": members, "runFor": 20, "at": 2},
        *(ask("x", "later", 2, after=["first"]), ask("x", "held", 1, held=True), ask("x", "kept", 4, held=True)),
        *(change("held", held=False, at=25), change("later", held=True, at=40)),
    ]
    run = history.play(script)
    found = [(row.group["size"], row.started, row.longest, row.still_waiting) for row in run.rows(q.Waits())]
    assert found == [("up to 1 core", 1, 5, 0), ("up to 2 cores", 1, 20, 0), ("up to 16 cores", 2, 8, 0)]
    [row] = run.rows(q.Waits(by="app", until=15 * SECOND))
    assert (row.started, row.still_waiting, row.oldest) == (2, 1, 5)


def test_filters_by_tag(history):
    odd = 'a "b".c[0] $'
    script = takeover(asking={"tags": {"cost": "blue", odd: "x=y"}})
    script[2] |= {"tags": {"cost": "red"}}
    script[3] |= {"tags": {"cost": "green"}}
    run = history.play(script)

    def keys(*tags):
        return [row.allocation_key for row in run.rows(q.Asks(tag=tags, ended=True))]

    assert [keys(f"cost={colour}") for colour in ("green", "red", "blue", "")] == [["old"], ["new"], ["k"], []]
    assert (keys("cost"), keys(odd), keys(f"{odd}=x=y", "cost=blue"), keys(odd, "cost=red")) == (
        ["old", "new", "k"], ["k"], ["k"], []
    )  # fmt: skip
    assert [row.application_id for row in run.rows(q.Apps(tag="cost"))] == ["borrower"]
    for kind in (q.Usage, q.Waits):
        red = [row for row in run.rows(kind(by="tag:cost")) if row.group == {"tag:cost": "red"}]
        assert run.rows(kind(by="tag:cost", tag=("cost=red",))) == red != []
    for kind in (q.Preemptions, q.Takings):
        assert [len(run.rows(kind(tag=(f"cost={colour}",)))) for colour in ("red", "blue", "green")] == [1, 1, 0]
    of_old, of_new, of_application = map(run.rows, (q.Events(key="old"), q.Events(key="new"), q.Events(app="borrower")))
    assert run.rows(q.Events(tag=("cost=green",))) == of_old != []
    red = [event for event in of_application if event not in of_old]
    assert run.rows(q.Events(tag=("cost=red",))) == run.rows(q.Events(tag=("cost=red",), queue="root.b")) == red
    assert run.rows(q.Events(tag=("cost=red",), key="new")) == of_new != red


def test_the_log_of_configurations(history, cli, zone):
    script = [
        configure(queue("a", guaranteed=2), at=0, actor="ada"),
        configure(queue("a", guaranteed=4), queue("b"), at=60, actor="bob") | {"message": "More for a\nand a new b"},
        configure(queue("b"), at=120),
    ]
    run = history.play(script, until=200)
    whole = run.rows(q.Configurations(changes=True))
    one_by_one, cursor = [], None
    for _ in whole:
        page = run.answer(q.Configurations(changes=True, limit=1, cursor=cursor))
        one_by_one, cursor = [*one_by_one, *page.rows], page.next
    assert one_by_one == whole and cursor is None
    assert run.rows(q.Configurations())[0].changes is None
    zone("UTC")
    assert cli(run, "config", "log", "--since", "1970-01-01 00:00:30", "--until", "1970-01-01 00:01").out == (
        "1970-01-01 00:01:00.000 UTC by bob\n  More for a\n  and a new b\n"
        "~ root.a\n    guaranteed.vcore: 2 -> 4\n+ root.b\n\n"
    )
    newest = cli(run, "config", "log", "--json", "--limit", "1")
    assert json.loads(newest.out)["changes"] == [{"queue": "root.a", "change": "removed", "settings": []}]
    assert "There are more" in newest.err
