"""A workload goes through `play` while the only scheduler and the only projector are each killed once."""

import json
import random

import msgspec
import pytest

from evenhand.model.messages import Allocation, Release
from evenhand.model.topics import DECISIONS
from evenhand.wire.json import encode
from tests.faults.judge import judge
from tests.faults.load import SET_UP, new_ask
from tests.faults.rig import QUICK_FAILOVER, running_services
from tests.support.invariants import only
from tests.support.streams import stored

ASKS = 160


def workload():
    """The borrower fills the cluster before the owner's first ask."""
    chance = random.Random(2)
    yield from map(encode, SET_UP)
    for number in range(ASKS):
        team = "owner" if number >= 40 and number % 2 else "borrower"
        times = {"at": max(number // 10 - 3, 0) / 4, "runFor": 1.5 if number < 40 else chance.uniform(0.1, 0.5)}
        yield encode(msgspec.json.decode(encode(new_ask(team, number, chance))) | times)


@pytest.fixture(params=["sqlite", "kafka"])
def urls(request, tmp_path):
    fixture = request.getfixturevalue
    if request.param == "sqlite":
        return fixture("sqlite_url"), f"sqlite:///{tmp_path}/history.db"
    return f"{fixture('kafka_url')}&{QUICK_FAILOVER}", fixture("postgres_url")


async def test_a_played_workload_outlives_a_kill_of_each_service(tmp_path, urls, spawn):
    file = tmp_path / "workload.jsonl"
    file.write_bytes(b"\n".join(workload()))
    async with running_services(tmp_path, *urls, schedulers=1) as services:

        async def under_way():
            return len(await stored(services.log, DECISIONS)) >= 30

        player = spawn("play", file, "--json", env=services.env)
        await services.until(under_way)
        await services.history_caught_up()
        for kind in ("projector", "scheduler"):
            services.kill(kind, services.running[kind][0])
        assert player.poll() is None
        for kind in ("projector", "scheduler"):
            await services.start(kind)
        await services.until(lambda: player.poll() is not None)
        _, messages = await judge(services)

    preempted = sum(release.phase == "REQUESTED" for release in only(Release, messages))
    assert json.loads(player.output) == {
        "sent": len(SET_UP) + ASKS,
        "rejected": 0,
        "allocated": ASKS,
        "preempted": preempted,
    }
    assert (player.returncode, len(only(Allocation, messages))) == (0, ASKS)
    assert preempted
