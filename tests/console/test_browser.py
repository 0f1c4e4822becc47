"""The console in real Chromium. Every test also fails on a breach of the policy, or a request to another host."""

import re
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.histories import MARKUP, REVERSING
from tests.gateway.support import app, ask, node, running_dev
from tests.support.waiting import TIMEOUT

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
WATCH = "addEventListener('securitypolicyviolation', (event) => breach(event.violatedDirective))"

expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert program, "Chromium is not on the PATH: run scripts/setup --test"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--no-first-run", *OFFLINE])


@pytest.fixture
def page(browser):
    faults, hosts = [], set()
    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT * 1000)
        context.expose_function("breach", lambda directive: faults.append(directive))
        context.add_init_script(WATCH)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        yield page
    assert faults == []
    assert hosts == {"127.0.0.1"}


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def row(page, name):
    return page.get_by_role("row").filter(has=link(page, name))


def parameters(page):
    return {name: value for name, (value,) in parse_qs(urlsplit(page.url).query).items()}


def test_a_preemption_leads_to_its_victim_its_preemptor_and_the_moment_before(page, url):
    page.goto(url)
    link(card(page, "Recent preemptions"), "new").click()
    expect(page.locator("h1")).to_have_text("new")
    why = card(page, "Why it was preempted")
    expect(why).to_contain_text("root.b used 4 cores against a guarantee of 1 core")
    expect(why).to_contain_text(re.compile(r"Work lost\s*40s"))

    link(why, "k").click()
    expect(page.locator("h1")).to_have_text("k")
    expect(card(page, "Timeline")).to_contain_text("Waiting: victims are leaving")
    expect(link(card(page, "Its victims"), "new")).to_have_attribute("href", re.compile(r"^/ask\?key=new#"))

    link(page, "The moment before").click()
    expect(page.get_by_role("region", name="Time")).to_contain_text("Just before new was preempted")
    assert parameters(page) == {"at": "before:3"}
    expect(row(page, "root.b")).to_contain_text("4 cores 1 guaranteed 3 borrowed")
    expect(row(page, "root.b")).not_to_contain_text("being preempted")
    expect(row(page, "root.a")).to_contain_text("0 cores 2 guaranteed")

    link(page, "Overview").click()
    expect(card(page, "Recent preemptions")).to_contain_text("Nothing has been preempted.")
    link(page, "Back to live").click()
    expect(link(card(page, "Recent preemptions"), "new")).to_be_visible()


def test_markup_in_a_name_stays_text(page, url):
    page.set_viewport_size({"width": 390, "height": 800})
    named = {"/ask": "key", "/app": "app", "/node": "node", "/events": "key", "/queue": "queue", "/find": "name"}
    addresses = [(path, {"ended": "true"}) for path in ("/", "/queues", "/apps", "/asks", "/nodes", "/preemptions")]
    addresses += [(path, {name: MARKUP}) for path, name in named.items()]
    addresses += [("/queue", {"queue": "root.a"})]
    addresses += [("/ask", {"key": f"{kind} {MARKUP}"}) for kind in ("gang", "member", "victim")]
    for path, given in addresses:
        page.goto(f"{url}{path}?{urlencode(given | {'partition': 'markup'})}")
        assert "<script>alert(1)</script>{{7*7}}&amp;" in page.locator("main").inner_text(), path
        assert page.locator("main img, body script, [onerror]").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == 390, f"{path} scrolls sideways"

    link(card(page, "Why it was preempted"), MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    assert page.title() == f"{MARKUP} · Evenhand"


def test_the_time_control_works_by_keyboard_and_keeps_the_page(page, url):
    page.goto(f"{url}/ask?{urlencode({'partition': 'markup', 'key': REVERSING})}")
    expect(page.locator("h1")).to_have_text(r"right\u202eleft")
    page.get_by_label("Time to show").fill("1970-01-01 00:00:20")
    page.keyboard.press("Enter")
    expect(page.locator("time")).to_have_text("1970-01-01 00:00:20 UTC")
    assert parameters(page) == {"partition": "markup", "key": REVERSING, "at": "1970-01-01T00:00:20Z"}

    link(page, "10s earlier").press("Enter")
    expect(page.locator("time")).to_have_text("1970-01-01 00:00:10 UTC")
    expect(link(page, "10s earlier")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("time")).to_have_text("1970-01-01 00:00:00 UTC")
    expect(link(page, "10s earlier")).to_be_focused()
    page.get_by_role("slider").press("End")
    page.keyboard.press("Enter")
    expect(link(page, "Pause")).to_be_visible()
    assert "at" not in parameters(page)


def test_the_keyboard_skips_to_the_content_and_finds_a_name(page, url):
    page.goto(url)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("spare\n")
    expect(page.locator("h1")).to_have_text("spare")


def test_a_chart_marks_preemptions_and_changes_and_its_marks_are_links(page, url):
    page.goto(f"{url}/queue?queue=root.b")
    chart = page.get_by_role("img", name="Usage and demand of vcore")
    expect(chart.locator("a title")).to_have_text(
        ["1970-01-01 00:00:00: created", re.compile("00:01:00: max: none -> 8 cores"), "1970-01-01 00:00:40: 1 victim"]
    )
    chart.locator("a", has_text="1 victim").locator("circle").click()
    expect(link(card(page, "Victims, newest first"), "new")).to_be_visible()


def test_a_filtered_search_is_exported(page, url):
    page.goto(f"{url}/events")
    page.get_by_label("Detail").select_option("ALLOC_PREEMPT")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    assert parameters(page) == {"detail": "ALLOC_PREEMPT"}
    page.get_by_label("Detail").select_option("APP_ALLOC")
    page.get_by_label("Ask", exact=True).fill("new")  # Typed, but not sent.
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    _, event = Path(download.value.path()).read_text().splitlines()
    assert "borrower,new" in event and "APP_ALLOC" in event


def test_filtering_nodes_keeps_the_chosen_resource(page, url):
    page.goto(f"{url}/nodes?resource=memory")
    page.get_by_label("ID contains").fill("spa")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert parameters(page) == {"resource": "memory", "name": "spa"}


@pytest.mark.parametrize("width", [360, 844], ids=["upright", "sideways"])
def test_long_names_push_nothing_off_the_screen_of_a_phone(page, url, width):
    page.set_viewport_size({"width": width, "height": 400})
    wide = "w" * 60
    named = [f"queue?queue=b{wide}&", f"app?app=owner{wide}&", f"ask?key=k{wide}&", f"node?node=n{wide}&"]
    lists = [f"{path}?" for path in ("", "queues", "apps", "asks", "nodes", "preemptions", "events")]
    for address in [*lists, *named, "find?name=ww&"]:
        page.goto(f"{url}/{address}partition=long&at=1970-01-01T00:00:42Z")
        expect(page.get_by_role("main")).to_contain_text(wide)
        boxes = page.locator("html, .scroll, .card")
        assert boxes.evaluate_all("all => all.filter(box => box.scrollWidth > box.clientWidth).length") == 0, address


def test_after_signing_in_the_overview_follows_a_live_cluster(page, tmp_path):
    with running_dev(tmp_path) as dev:
        page.goto(f"{dev.url}/healthz")
        page.goto(f"{dev.url}/ask?key=train-0")
        page.get_by_label("Token").fill("mistyped")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("unknown or has been revoked")
        page.get_by_label("Token").fill(dev.tokens["reader"])
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("train-0")
        page.go_back()
        assert page.url == f"{dev.url}/healthz"

        page.goto("about:blank")  # As from a link in a chat, for which the browser withholds the cookie.
        page.set_content(f'<a href="{dev.url}/">shared</a>')
        link(page, "shared").click()
        expect(card(page, "vcore")).to_contain_text("1.5 of 4 cores")
        expect(page.get_by_role("main")).to_contain_text(
            dev.get("/api/v1/partitions/default/status")["leadership"]["leader"]
        )

        page.get_by_role("searchbox").fill("half typed")
        dev.given(node("n2", vcore=8))
        expect(card(page, "vcore")).to_contain_text("1.5 of 12 cores")
        expect(page.get_by_role("searchbox")).to_have_value("half typed")
        expect(page.get_by_role("searchbox")).to_be_focused()

        dev.given(node("n3", gpu=1))
        expect(card(page, "gpu")).to_be_visible()
        page.goto(f"{dev.url}/node?node=n3")
        link(page, "All events").focus()  # A new section will come before it.
        dev.given(
            app("late"),
            ask("late", "fits", {"gpu": 1}, requiredNode="n3"),
            ask("late", "reserves", {"gpu": 1}, requiredNode="n3"),
        )
        expect(page.get_by_role("heading", name="Reserved for")).to_be_visible()
        expect(link(page, "All events")).to_be_focused()

        page.context.set_offline(True)
        expect(page.get_by_role("region", name="Time")).to_contain_text("Offline")
        expect(page.locator(".time.live")).to_have_count(0)
        expect(page.get_by_role("alert")).to_contain_text("The gateway does not answer")
        page.context.set_offline(False)
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator(".time.live")).to_contain_text("Live")

        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        assert page.context.cookies() == []
