"""Tokens, and what stands behind the console."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest

from evenhand.gateway import serving, tokens
from evenhand.gateway.backend import Partition
from evenhand.gateway.console.exports import EXPORTS
from evenhand.gateway.console.pages import PAGES
from evenhand.history import Database
from evenhand.history.migrate import migrate
from evenhand.local.stack import Stack, services
from evenhand.operations.server import Address
from evenhand.simulation import simulate
from tests.audit.scripts import lines, takeover
from tests.gateway.support import API, QUEUES, app, ask, make_token, node
from tests.history.support import execute, fill
from tests.support.waiting import TIMEOUT, eventually


@pytest.fixture
def database(tmp_path):
    with Database(f"sqlite:///{tmp_path}/history.db") as database:
        migrate(database)
        fill(database, simulate(lines(takeover(), "default")))
        yield database


@asynccontextmanager
async def client_of(home):
    gateway = serving(f"sqlite:///{home}/log.db", f"sqlite:///{home}/history.db", ["default"], Address(port=0))
    async with gateway as url, httpx.AsyncClient(base_url=url, timeout=TIMEOUT) as client:
        yield client


@pytest.fixture
def token(database, tmp_path):
    return make_token(f"sqlite:///{tmp_path}/history.db", "rita", "reader", name="rita's")


async def test_without_a_token_nothing_shows_but_the_form(token, tmp_path):
    async with client_of(tmp_path) as http:
        for path in [*PAGES, *EXPORTS]:
            response = await http.get(path)
            assert (response.status_code, "<h1>Sign in</h1>" in response.text) == (401, True), path
        assert (await http.get("/static/console.css")).headers["content-type"].startswith("text/css")
        wrong = await http.post("/sign-in", data={"token": "evh_wrong", "next": "/nodes"})
        assert wrong.status_code == 401 and "unknown or has been revoked" in wrong.text and not http.cookies


async def test_signing_in_leads_back_to_the_view_and_lasts_until_the_token_is_revoked(token, database, tmp_path):
    async with client_of(tmp_path) as http:
        response = await http.post("/sign-in", data={"token": f" {token}\n", "next": "/ask?key=k"})
        assert (response.status_code, response.headers["location"]) == (303, "/ask?key=k")
        assert {"httponly", "samesite=strict"} <= set(response.headers["set-cookie"].lower().split("; "))
        shown = await http.get("/ask?key=k")
        assert "rita" in shown.text and "Its victims" in shown.text and token not in shown.text

        async def refused():
            return (await http.get("/")).status_code == 401

        await asyncio.to_thread(tokens.revoke, database, "rita's")
        await eventually(refused)


async def test_signing_in_leads_only_to_a_page_of_the_console(token, tmp_path):
    async with client_of(tmp_path) as http:
        for target in ("//elsewhere.invalid/", "https://elsewhere.invalid/", "/\\elsewhere.invalid", "/\r\nX: y", ""):
            response = await http.post("/sign-in", data={"token": token, "next": target})
            assert response.headers["location"] == "/"


async def test_a_history_that_cannot_be_read_is_explained_and_tried_again(database, tmp_path):
    async with client_of(tmp_path) as http:
        execute(database, "DROP TABLE watermarks")
        response = await http.get("/queues")
    assert response.status_code == 503
    assert all(part in response.text for part in ("History cannot be read", "evenhand status", "data-live"))


async def test_the_overview_does_without_a_log_that_hangs(database, tmp_path, monkeypatch):
    monkeypatch.setattr(Partition, "leader", lambda _: asyncio.Event().wait())
    async with client_of(tmp_path) as http:
        response = await http.get("/")
    assert "the log cannot be read" in response.text and "4 of 4 cores" in response.text


async def test_the_pages_work_on_kafka_and_postgresql(kafka_url, postgres_url):
    stack = services(Stack(kafka_url, postgres_url), QUEUES, port=0)
    async with stack as url, httpx.AsyncClient(base_url=url, timeout=TIMEOUT, follow_redirects=True) as http:

        async def shown():
            return "1.5 of 4 cores" in (await http.get("/")).text

        await http.post(f"{API}/commands", json=[node("n1", vcore=4), app("train"), ask("train", "k", {"vcore": 1.5})])
        await eventually(shown)
        assert (await http.get(f"{API}/status")).json()["leadership"]["leader"] in (await http.get("/")).text
        for path in [*PAGES, *EXPORTS]:
            response = await http.get(f"{path}?queue=root.b&app=train&key=k&node=n1&name=n")
            assert response.status_code == 200, path
