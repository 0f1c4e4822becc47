"""The feed across `prune` and `restore`."""

import asyncio

from evenhand.audit.replay.rebuild import rebuild
from evenhand.bus import open_bus
from evenhand.cli import main
from evenhand.history import Database
from evenhand.history.migrate import migrate
from tests.archive.support import prune_before
from tests.feed.support import feeding, steps
from tests.history import runs
from tests.history.support import publish


def by_id(found, after=0):
    return {step["id"]: step for step in found if step["timestampNano"] > after}


async def test_a_pruned_or_restored_log_gives_the_same_steps(tmp_path):
    outcomes = runs.random_run(0, count=150)
    before, db_url = outcomes[60].time, f"sqlite:///{tmp_path}/history.db"
    url, restored = (f"sqlite:///{tmp_path}/{name}.db" for name in ("log", "restored"))
    migrate(db_url)
    async with open_bus(url) as bus:
        await publish(bus, outcomes)
        async with feeding(url):
            whole = await steps(url)
        with Database(db_url) as database:
            await rebuild(bus.log("default"), database, "default")
            await prune_before(bus.log("default"), database, before)
    async with feeding(url) as status:
        assert by_id(await steps(url)) == by_id(whole, before) != by_id(whole) and not status.records

    folder = str(tmp_path / "backup")
    assert await asyncio.to_thread(main, ["backup", folder, "--bus", url, "--db", db_url]) == 0
    assert await asyncio.to_thread(main, ["restore", folder, "--bus", restored, "--db", f"{db_url}.new"]) == 0
    async with feeding(restored):
        assert by_id(await steps(restored)) == by_id(whole, before)
