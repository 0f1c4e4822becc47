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

from evenhand.audit.answers import Reason, Rule
from evenhand.gateway.console.pages import PAGES
from evenhand.present.labels import REASONS, RULES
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
        (f"/queues?at={PREEMPTED_AT}", "b 4 cores 1 guaranteed 3 borrowed 2 fair share 2 being preempted"),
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
        ("/preemptions", "root.a Guarantee root.b 1 victim 40s 0.02 core-hours"),
        ("/find?name=N1", "The node n1"),
        ("/find?name=spa", "Names that contain this The node spare"),
        ("/find?name=ORRO", "The application borrower"),
        ("/find?name=borower", "Did you mean The application borrower Type"),
        ("/find?name=+b+", "Queue root.b"),
        ("/find?name=owner", "Why huge waits"),
        ("/ask?key=owner", "Why huge waits"),
        ("/asks?queue=+B&user=bob+", "old Running"),
        ("/?partition=gpus", "root.a 7 gpu 7 borrowed 44%"),
        ("/queues?partition=gpus&at=1970-01-01T00:00:21Z", "2 cores 4 guaranteed 1 asked to stop"),
        ("/queues?partition=long&at=1970-01-01T00:00:20Z", "w 4 cores 4 borrowed"),
        ("/queues?at=before:3", "Just before new was preempted 1970-01-01 00:00:40 UTC"),
        ("/ask?key=new&at=before:3", "State Running"),
        ("/?at=00:00:20&shown=1970-01-01T00:00:50Z", "As it was 1970-01-01 00:00:20 UTC"),
        ("/find?name=bob", "borrower Running root.b bob"),
        ("/", "the projector is stopped or behind"),
        ("/?at=2200-01-01", "History has not reached 2200-01-01"),
        ("/?partition=idle", "The cluster has no capacity. Make a machine a node"),
        ("/queue?partition=idle&queue=root.a", "Choose a longer one"),
        ("/nodes?name=none", "No node matches. Clear a filter"),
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
        ("/?at=before:1", 404, "no preemption of the allocationID 1"),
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


def test_an_export_of_preemptions_names_both_users(http):
    (row,) = csv.DictReader(http.get("/preemptions.csv?user=alice").iter_lines())
    assert (row["user"], row["preemptorUser"]) == ("bob", "alice")


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("/?", "Rules Evenhand's"),
        ("/asks?", "train gang of 2 attempt 2 Waiting No node has room 8 gpu"),
        ("/asks?members=true&", "train-1 attempt 2 of the gang train Waiting"),
        ("/asks?gang=train&ended=true&", "train-0 attempt 1 of the gang train Preempted 4 gpu n1 gpu 0, 1, 2, 3"),
        ("/ask?key=train&", "Gang train Its events Attempt 2"),
        ("/ask?key=train&", "Expected start 00:10:45, in 9m 5s Place in line 1 of 1 Its plan keeps room on n1 , n2"),
        ("/ask?key=train&", "2 members Those of all attempts"),
        ("/ask?key=train&", "Rule Guarantee For the queue root.a Work lost 40s The whole gang: 0.09 gpu-hours"),
        ("/ask?key=train-1&", "Gang train , as rank 1 Attempt 2 of at most 3 Time limit 1h"),
        ("/ask?key=claim&", "Devices gpu 0, 1 Time limit 10m, until 00:10:45"),
        ("/ask?key=report&", "Waits for: train"),
        ("/app?app=lab&", "Why train waits"),
        ("/find?name=trai&", "The ask train-1 The ask train Times"),
        ("/queues?", "0 gpu 6 fair share"),
        ("/queue?queue=b&", "Past usage 2% of the cluster"),
        ("/queue?queue=b&", "bob root.b 2% 100%"),
        ("/nodes?", "n3 Draining new disks"),
        ("/nodes?", "n4 Taints: old Quarantined"),
        ("/node?node=n1&", "#0 100% #1 100% #2 free #3 free Planned for train"),
        ("/node?node=n3&", "by olga. It takes only jobs that end by 00:01:50"),
        ("/node?node=n4&", "In quarantine until 00:11:07"),
        ("/preemptions?", "root.a Guarantee root.b 2 victims in 1 job"),
    ],
)
def test_evenhands_own_rules_show(http, address, expected):
    assert expected in text_of(http.get(f"{address}partition=jobs&at=1970-01-01T00:01:40Z"))


def test_an_eviction_names_its_drain_and_no_quota(http):
    assert "copy root.b · bob Maintenance of n3 Drain" in text_of(http.get("/preemptions?partition=jobs"))
    assert "Why it was evicted" in text_of(http.get("/ask?key=copy&partition=jobs"))


@pytest.mark.parametrize("path", ["/", "/queues", "/apps", "/asks"])
def test_an_empty_cluster_names_the_command_to_run_next(http, path):
    assert "evenhand worker node-1 --partition idle" in text_of(http.get(f"{path}?partition=idle"))
    work = "evenhand ask hello vcore=1 --partition unused --queue root.a"
    assert work in text_of(http.get(f"{path}?partition=unused"))
    assert "evenhand ask" not in text_of(http.get(path))


def test_a_relative_since_counts_from_the_moment_shown_on_the_page_and_in_its_export(http):
    view = "partition=busy&detail=APP_ALLOC&since=20s+ago&at=1970-01-01T00:02:10Z"
    exported = [json.loads(line)["timestampNano"] / 1e9 for line in http.get(f"/events.jsonl?{view}").iter_lines()]
    assert exported and min(exported) >= 110 and max(exported) <= 130
    assert http.get(f"/events?{view}").text.count("<b>APP_ALLOC</b>") == len(exported)


def test_the_second_page_of_a_live_list_keeps_its_moment_in_its_links_and_its_export(http):
    (following,) = links_of(http.get("/events?partition=busy"), 'rel="next" ')
    query = parse_qs(urlsplit(following).query)
    for address in (following, f"/events?partition=busy&cursor={query['cursor'][0]}"):
        second = http.get(address)
        asks = [link for link in links_of(second) if link.startswith("/ask?")]
        assert {parse_qs(urlsplit(link).query)["at"][0] for link in asks} == set(query["at"])
        assert f'<input type="hidden" name="at" value="{query["at"][0]}">' in second.text.partition('id="filters"')[2]


def test_a_count_links_to_as_many_rows_as_it_counts(http):
    table = http.get("/queue?partition=busy&queue=root.org&span=all").text
    counts = re.findall(r'data-label="Preempted"><a href="([^"]*)">([0-9]+)', table)
    assert len(counts) > 1
    for link, count in counts:
        assert http.get(html.unescape(link)).text.count("The moment before") == int(count)
    running = re.search(r'data-label="Running"><a href="([^"]*)">2<', http.get(f"/queues?at={PREEMPTED_AT}").text)
    assert http.get(html.unescape(running[1])).text.count('<th scope="row">') == 2


@pytest.mark.parametrize("path", ["/events", "/events.csv"])
def test_a_refused_name_stays_in_its_form_and_its_suggestion_is_a_link(http, path):
    refused = http.get(f"{path}?app=ownr&user=alice")
    assert refused.status_code == 404
    assert 'name="app" value="ownr"' in refused.text and 'name="user" value="alice"' in refused.text
    assert "/events?app=owner&user=alice" in links_of(refused)


def test_a_refused_time_stays_in_its_box_and_out_of_the_links(http):
    refused = http.get("/asks?at=teatime&user=bob")
    assert 'id="at" value="teatime"' in refused.text and "data-live" not in refused.text
    assert not [link for link in links_of(refused) if "teatime" in link]
    assert 'name="since" value="2 moons"' in http.get("/events?since=2+moons").text


def test_an_unknown_address_is_a_page_for_a_browser_and_json_for_a_program(http):
    browser = {"Accept": "text/html,*/*;q=0.8"}
    assert "no page /Queues/. Did you mean /queues ?" in text_of(http.get("/Queues/", headers=browser), 404)
    assert http.get("/Queues/").json()["code"] == http.get("/api/v1/none", headers=browser).json()["code"] == "unknown"
    assert "Overview" in text_of(http.get("/sign-in"))


def test_every_reason_has_words():
    assert (REASONS.keys(), RULES.keys()) == (set(get_args(Reason)), set(get_args(Rule)))
