"""Commands and queries as such, bad requests, and a gateway without tokens."""

import asyncio

import httpx
import pytest

from evenhand.bus import open_bus
from evenhand.gateway import bounds, service, serving, tokens
from evenhand.history import Database, DatabaseUnavailable
from evenhand.history.migrate import migrate
from evenhand.local.stack import prepare
from evenhand.model.commands import Sender
from evenhand.model.errors import EvenhandError, Refused
from evenhand.model.topics import COMMAND_TOPICS
from evenhand.operations.server import Address, is_loopback
from tests.gateway.support import API, app, ask, bearer, make_token, node
from tests.support.waiting import eventually, wait_for

COMMANDS = f"{API}/commands"


def test_a_list_takes_effect_in_order_and_goes_on_after_a_rejection(dev):
    replies = dev.send([ask("late", "k", {"x": 1}), app("late"), node("late", x=1), ask("late", "k", {"x": 1})])
    assert [reply["code"] for reply in replies] == ["unknown", "", "", ""]
    assert replies[3]["allocationID"] > 0 and dev.send([]) == []


def test_durations_times_and_names_may_be_typed_as_people_do_and_a_slip_is_warned_of(dev):
    _, reply = dev.send(
        [app("typed", completingTimeout="5m"), ask("typed", "typed-1", {"cpu": 1}, timeLimit="01:30:00")]
    )
    assert "no node has the resource type 'cpu'" in reply["warnings"][0]
    wait_for(lambda: "typed-1" in str(dev.get(f"{API}/asks")))
    (row,) = dev.get(f"{API}/asks", queue=" b ", app="typed ", at="tomorrow")["rows"]
    assert row["timeLimit"] == 5400


def test_a_query_is_paged(dev):
    whole, rows, cursor = dev.get(f"{API}/events", app="train")["rows"], [], {}
    while cursor is not None:
        page = dev.get(f"{API}/events", app="train", limit=2, **cursor)
        rows += page["rows"]
        cursor = page["next"] and {"cursor": page["next"]}
    assert rows == whole and len(whole) > 4


HUGE_ASK = b'{"kind":"Ask","applicationID":"a","allocationKey":"k","resource":{"x":1},"tags":{%s}}' % b",".join(
    b'"%d":"%s"' % (number, b"x" * 16_000) for number in range(70)
)
BAD_BODIES = {
    "empty": (b"", 400, "not valid JSON"),
    "no object": (b"7", 400, "one JSON object"),
    "not UTF-8": (b'{"kind": "\xff"}', 400, "not UTF-8"),
    "not UTF-8 in a list": (b'[{"kind": "\xff"}]', 400, "UTF-8"),
    "cut off": (b'[{"kind": "Ask"', 400, "not valid JSON"),
    "nested": (b"[" * 100_000, 400, "not valid JSON"),
    "misspelt": (b'{"kind": "Hearbeat"}', 400, "did you mean Heartbeat?"),
    "surrogate": (b'{"kind": "Heartbeat", "nodeID": "\\ud800"}', 400, "lone surrogate"),
    "second is bad": (b'[{"kind": "Heartbeat", "nodeID": "n"}, {"kind": "Heartbeat"}]', 400, "command 2 of the list"),
    "long ID": (b'{"kind": "Heartbeat", "nodeID": "n", "commandID": "%s"}' % (b"x" * 481), 400, "limit of 480"),
    "too many": (b"[%s]" % b",".join([b"{}"] * 10_001), 413, "10,001 commands"),
    "large command": (HUGE_ASK, 413, "1,000,000 bytes"),
    "large body, of no stated length": (iter([b" " * 1_000_000] * 5), 413, "4,000,000 bytes"),
}


async def test_a_bad_body_is_refused_with_its_cause_and_nothing_is_sent(dev):
    async with open_bus(dev.bus) as bus:
        before = await bus.log("default").ends(COMMAND_TOPICS)
        for name, (body, status, cause) in BAD_BODIES.items():
            response = dev.http.post(COMMANDS, content=body, headers=bearer(dev.tokens["operator"]))
            assert response.status_code == status and cause in response.json()["detail"], (name, response.text)
        assert await bus.log("default").ends(COMMAND_TOPICS) == before


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/v1/partitions/other/queues", 404, "only default"),
        (f"{API}/nothing", 404, "/docs lists the routes"),
        (COMMANDS, 405, "Method Not Allowed"),
        (f"{API}/why", 400, "key"),
        (f"{API}/why?key=train-O", 404, "train-0"),
        (f"{API}/events?limit=10001", 400, "limit"),
        (f"{API}/events?since=soon", 400, "soon"),
        (f"{API}/events?cursor=x", 400, "cursor"),
        (f"{API}/events?app=%00", 400, "app"),
        (f"{API}/events?ap=train", 400, "`ap`"),
        (f"{API}/streams/journal", 400, "topic"),
        (f"{API}/streams/events?position=-1", 400, "position"),
        (f"{API}/streams/events?position=999999", 410, "truncated or replaced"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(dev, path, status, cause):
    response = dev.http.get(path, headers=bearer(dev.tokens["reader"]))
    assert response.status_code == status and cause in response.json()["detail"]


async def test_endless_headers_are_refused(dev):
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(dev.url).port)
    writer.write(b"GET /".ljust(65_537, b"x"))
    assert b"exceed 65,536 bytes" in await reader.read()
    writer.close()


def test_only_a_tokens_hash_is_stored(dev):
    with Database(dev.db) as database, database.read() as connection:
        stored = str(connection.exec_driver_sql("SELECT * FROM tokens").all())
    assert "olga" in stored and not any(secret[4:] in stored for secret in dev.tokens.values())


def test_one_user_cannot_take_all_streams(dev):
    def open_stream(token):
        request = dev.http.build_request("GET", f"{API}/streams/events", headers=bearer(dev.tokens[token]))
        return dev.http.send(request, stream=True)

    streams = [open_stream("rival") for _ in range(bounds.STREAMS_PER_USER_MAX + 1)] + [open_stream("reader")]
    assert [stream.status_code for stream in streams[-3:]] == [200, 429, 200]
    for stream in streams:
        stream.close()
    wait_for(
        lambda: "evenhand_gateway_streams 0.0" in dev.http.get("/metrics", headers=streams[0].request.headers).text
    )


async def test_without_tokens_only_this_machines_own_pages_and_programs_are_served(http):
    async def status(**headers):
        return (await http.post(COMMANDS, json=[], headers=headers)).status_code

    own = str(http.base_url).rstrip("/")
    assert [await status(), await status(origin=own), await status(host="localhost:1")] == [200] * 3
    strangers = [
        {"host": "rebound.invalid"},
        {"host": "127.0.0.1.invalid"},
        {"host": "localhost:1@x.invalid"},
        {"origin": "http://site.invalid"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"x-forwarded-for": "192.0.2.1"},
    ]
    assert [await status(**headers) for headers in strangers] == [403] * len(strangers)
    assert await status(authorization="Bearer evh_wrong") == 401


async def test_the_first_token_closes_the_gateway_and_revoking_the_last_leaves_it_closed(http, stack):
    async def status(secret=None, **headers):
        return (await http.get("/api/v1/whoami", headers=bearer(secret) | headers)).status_code

    secret = make_token(stack.db_url, "olga", "operator", name="only")
    assert [await status(secret), await status(secret, host="gateway.invalid"), await status()] == [200, 200, 401]
    async with http.stream("GET", f"{API}/streams/events", headers=bearer(secret)) as stream:
        with Database(stack.db_url) as database:
            tokens.revoke(database, "only")
        assert b'event: problem\ndata: {"code":"unauthorized"' in await stream.aread()
    assert [await status(secret), await status()] == [401, 401]
    async with serving(stack.bus_url, stack.db_url, ["default"], Address()) as url:
        assert (await http.get(f"{url}/api/v1/whoami")).status_code == 401


async def test_without_tokens_no_other_address_is_listened_on(stack, monkeypatch):
    monkeypatch.setattr(service, "listening", lambda *_: pytest.fail("It would have listened."))
    migrate(stack.db_url)
    for host in ("0.0.0.0", "::", "", "gateway.invalid"):
        with pytest.raises(EvenhandError, match="only on loopback"):
            async with serving(stack.bus_url, stack.db_url, ["default"], Address(host)):
                pass
    assert all(map(is_loopback, ("localhost", "127.0.0.1", "::1")))


async def test_tokens_can_be_required_before_there_is_one(stack):
    await prepare(stack, ["default"])
    gateway = serving(stack.bus_url, stack.db_url, ["default"], Address(), require_tokens=True)
    async with gateway as url, httpx.AsyncClient(base_url=url) as http:
        assert (await http.get("/api/v1/whoami")).status_code == 401


async def test_commands_go_on_while_the_database_is_away(http, stack, monkeypatch):
    def away(_):
        raise DatabaseUnavailable("it is away")

    async def noticed():
        return "evenhand_gateway_database_up 0.0" in (await http.get("/metrics")).text

    http.headers.update(bearer(make_token(stack.db_url, "olga", "operator")))
    await http.get("/api/v1/whoami")
    monkeypatch.setattr(Database, "read", away)
    await eventually(noticed)
    assert (await http.post(COMMANDS, json=node("n", x=1))).json()["accepted"]
    assert (await http.get("/readyz")).status_code == 200
    assert (await http.get(f"{API}/nodes")).status_code == 503


async def test_a_command_that_nobody_answers_and_a_body_that_never_ends_are_given_up(stack, monkeypatch):
    monkeypatch.setattr(bounds, "REPLY_SECONDS_MAX", 0.2)
    await prepare(stack, ["default"])
    async with serving(stack.bus_url, stack.db_url, ["default"], Address()) as url, httpx.AsyncClient() as http:
        response = await http.post(url + COMMANDS, json=node("n", x=1), timeout=None)
        assert response.status_code == 504 and "No scheduler answered" in response.json()["detail"]

        monkeypatch.setattr(bounds, "BODY_SECONDS_MAX", 0.2)
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
        writer.write(f"POST {COMMANDS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n[".encode())
        assert b" 408 " in await reader.readline()
        writer.close()


def test_tokens_on_each_database(db_url):
    migrate(db_url)
    alice = Sender("alice", "producer", ("vision", "speech"))
    with Database(db_url) as database:
        keyring, secret = tokens.Keyring(database, required=False), tokens.create(database, "laptop", alice)
        keyring.load()
        assert keyring.required and keyring.known(secret) == (alice, None)
        for name, sender, cause in [("laptop", alice, "already"), ("x", Sender("a b", "producer"), "user name")]:
            with pytest.raises(Refused, match=cause):
                tokens.create(database, name, sender)
        tokens.revoke(database, "laptop")
        keyring.load()
        assert keyring.known(secret) is None and tokens.listing(database)[0].revoked_nano


def test_repeated_parameters_add_up_or_are_refused(dev):
    rows = dev.get(f"{API}/usage", by=["queue", "user,day"], zone="Europe/Berlin")["rows"]
    assert {tuple(row["group"]) for row in rows} == {("queue", "user", "day")}
    dev.given(app("tagged", tags={"a": "1", "b": "2"}), app("half-tagged", tags={"b": "2"}))
    wait_for(lambda: len(dev.get(f"{API}/apps", tag="b=2")["rows"]) == 2)
    assert [row["applicationID"] for row in dev.get(f"{API}/apps", tag=["a", "b=2"])["rows"]] == ["tagged"]
    assert "leaves that day out" in dev.get(f"{API}/waits", until="tomorrow")["notes"][0]
    refused = dev.http.get(f"{API}/usage?queue=root.a&queue=root.b", headers=bearer(dev.tokens["reader"]))
    assert (refused.status_code, refused.json()["detail"]) == (400, "'queue' takes one value, and was given 2")
