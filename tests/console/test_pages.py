"""The console over plain HTTP."""

import csv
import html
import json
import re
from collections import defaultdict
from typing import get_args
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from evenhand.audit.answers import Reason
from evenhand.gateway.console.pages import PAGES
from evenhand.present.labels import REASONS
from tests.console.histories import FORMULA, JUST_BEFORE, PREEMPTED_AT
from tests.support.waiting import TIMEOUT


@pytest.fixture(scope="module")
def http(url):
    with httpx.Client(base_url=url, timeout=TIMEOUT, follow_redirects=True) as client:
        yield client


def text_of(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text.partition("<body>")[2])).split())


def links_of(response, attributes=""):
    return [html.unescape(found) for found in re.findall(f'<a [^>]*?{attributes}href="(/[^"#]*)', response.text)]


@pytest.mark.parametrize("start", ["partition=busy", "partition=busy&at=1970-01-01T00:02:10Z"])
def test_links_reach_every_page_and_each_has_the_time_control_and_the_policy(http, start):
    visited, coming = defaultdict(set), [f"/?{start}", f"/find?{start}"]
    while coming:
        address = coming.pop()
        path = urlsplit(address).path
        if path not in PAGES or "partition=busy" not in address or address in visited[path] or len(visited[path]) > 2:
            continue
        visited[path].add(address)
        response = http.get(address)
        assert response.status_code == 200, address
        assert 'aria-label="Time to show"' in response.text
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]
        assert not re.search(r"<style|\sstyle=|<script(?![^>]* src=)", response.text), address
        moment = parse_qs(start).get("at")
        coming += [link for link in links_of(response) if parse_qs(urlsplit(link).query).get("at") == moment]
    assert visited.keys() == PAGES.keys()


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("/", "73% 4 of 5.5 cores"),
        ("/", "0 B of 4 GiB"),
        ("/", "Why asks wait All waiting No node suits it 1"),
        (f"/?at={JUST_BEFORE}", "No node has room 1"),
        (f"/queues?at={PREEMPTED_AT}", "b 4 cores 1 guaranteed 3 borrowed 2 being preempted"),
        ("/queues?resource=memory", "Queue memory Running"),
        ("/queue?queue=ROOT.B", "max: none -> 8 cores (configured by olga)"),
        ("/app?app=owner", "Why huge waits"),
        ("/app?app=borrower", "new Preempted 2 cores n1 ran 40s stopping 5s"),
        ("/ask?key=k", "waited 35s"),
        (f"/ask?key=new&at={JUST_BEFORE}", "State Running"),
        (f"/ask?key=new&at={PREEMPTED_AT}", "State Being preempted"),
        ("/nodes", "spare Ready 0 of 1.5 cores"),
        (f"/nodes?at={PREEMPTED_AT}", "n1 Ready 4 of 4 cores 2 k"),
        (f"/node?node=n1&at={PREEMPTED_AT}", "Claimed for k"),
        ("/nodes?partition=wide&state=UNSCHEDULABLE", "Reserved for n007 Unschedulable"),
        ("/preemptions", "root.a root.b 1 victim 40s 0.02 core-hours"),
        ("/find?name=N1", "did you mean 'n1'?"),
        ("/find?name=spa", "spare Ready"),
        ("/find?name=bob", "borrower Running root.b bob"),
        ("/", "the projector is stopped or behind"),
        ("/?at=2200-01-01", "History has not reached 2200-01-01"),
        ("/?partition=idle", "The cluster has no capacity. Register a node"),
        ("/queue?partition=idle&queue=root.a", "Choose a longer one"),
        ("/nodes?partition=idle", "No node matches. Clear a filter"),
        ("/asks?user=bob&state=WAITING", "No ask matches."),
        (f"/preemptions?at={JUST_BEFORE}", "No preemption matches."),
    ],
)
def test_a_page_says(http, address, expected):
    assert expected in text_of(http.get(address))


@pytest.mark.parametrize(
    ("address", "status", "expected"),
    [
        ("/queue?queue=root.c", 404, "did you mean"),
        ("/ask?key=k&at=1970-01-01T00:00:05Z", 404, "There was no ask 'k' yet at that time."),
        ("/?partition=new", 404, "Run evenhand status"),
        ("/?partition=other", 404, "serves no partition 'other'"),
        ("/events.csv?app=nobody", 404, "History has no application 'nobody'"),
        ("/static/routes.py", 404, "no file 'routes.py'"),
        ("/?at=teatime", 400, "'teatime' is not a time; write"),
        ("/events?at=1969-01-01", 400, "History begins at 1970-01-01T00:00:00Z; choose a later time."),
        ("/events?cursor=x", 400, "start again"),
        ("/asks?state=BORED", 400, "'BORED'"),
        ("/queue?queue=root&span=ages", 400, "choose one of 15m"),
        ("/ask", 400, "`key`"),
        ("/ask?key=%00", 400, "`key`"),
    ],
)
def test_a_mistake_gets_a_page_that_names_it(http, address, status, expected):
    assert expected in text_of(http.get(address), status)


def test_a_form_leads_to_an_address_that_shows_the_same_later(http):
    response = http.get("/events?app=owner&user=&at=2h+ago")
    assert response.url.params.keys() == {"app", "at"}
    assert re.fullmatch(r"\d{4}-.*Z", response.url.params["at"])
    assert "data-live" not in response.text and "data-live" in http.get("/events?at=now").text


@pytest.mark.parametrize(
    ("address", "name", "count"),
    [("/nodes?", "node=n", 120), ("/nodes?name=n0&", "node=n", 100), ("/app?app=many&", "key=k", 130)],
)
def test_pages_of_a_long_list_hold_each_row_once(http, address, name, count):
    found, following = [], [f"{address}partition=wide"]
    while following:
        response = http.get(following[0])
        rows = re.findall(f'<th scope="row"><a href="[^"]*{name}([0-9]+)', response.text)
        assert len(rows) <= 50
        found, following = found + rows, links_of(response, 'rel="next" ')
    assert sorted(map(int, found)) == list(range(count))


@pytest.mark.parametrize("route", ["events", "preemptions"])
def test_an_export_has_all_that_the_api_finds(http, route):
    filters = {"queue": "root.org", "since": "1970-01-01T00:00:30Z"}
    until = "1970-01-01T00:04:00Z"
    expected = http.get(f"/api/v1/partitions/busy/{route}", params=filters | {"until": until, "limit": 10_000}).json()
    filters |= {"partition": "busy", "at": until}
    assert len(expected["rows"]) > 1
    assert list(map(json.loads, http.get(f"/{route}.jsonl", params=filters).iter_lines())) == expected["rows"]
    rows = csv.DictReader(http.get(f"/{route}.csv", params=filters).iter_lines())
    assert [json.loads(row["resource"]) for row in rows] == [row["resource"] for row in expected["rows"]]


def test_a_name_in_a_spreadsheet_is_no_formula(http):
    rows = csv.DictReader(http.get("/preemptions.csv?partition=markup").iter_lines())
    assert [row["preemptor.applicationID"] for row in rows] == [f"'{FORMULA}"]


def test_every_reason_has_words():
    assert REASONS.keys() == set(get_args(Reason))
