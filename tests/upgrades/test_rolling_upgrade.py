"""The upgrade steps of the manual, under load, beside the real release 0.1. `under_load` judges the whole run."""

import asyncio
import os
import sys
from itertools import groupby

import pytest

from evenhand.journal import last_entry, take_snapshot
from evenhand.model.messages import Release
from evenhand.model.topics import WORKLOAD
from evenhand.wire import avro
from tests.faults.load import Borrowing
from tests.faults.rig import QUICK_FAILOVER, under_load
from tests.scheduler.world import read_entries, recovered
from tests.support.invariants import only
from tests.support.processes import evenhand

pytestmark = pytest.mark.timeout(600)

TAKE_SNAPSHOT = """
import asyncio, os
from evenhand.bus import open_bus
from evenhand.journal import Replica, take_snapshot

async def main():
    async with open_bus(os.environ["EVENHAND_BUS"]) as bus:
        async with await Replica.open(bus.log("default")) as replica:
            print(replica.position.number)
        await take_snapshot(bus.log("default"))

asyncio.run(main())
"""


async def snapshot_by(release, services):
    """Returns the entry of the snapshot that it started from."""
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-c", TAKE_SNAPSHOT, env=os.environ | services.env | release.env, stdout=asyncio.subprocess.PIPE
    )
    printed, _ = await child.communicate()
    assert child.returncode == 0
    return int(printed)


async def replace_leader(rig, *flags, release=None):
    """Returns its replacement. The standby takes over, and commands of long ago are sent again."""
    await rig.services.stop("scheduler", await rig.services.leader())
    await rig.services.leader()
    started = await rig.services.start("scheduler", *flags, release=release)
    await rig.services.log.append(WORKLOAD, [avro.encode(command) for command in rig.load.sent[::20]])
    await rig.progress()
    return started


async def test_an_upgrade_a_rollback_and_raising_the_write_version(first_release, tmp_path, kafka_url, postgres_url):
    bus_url = f"{kafka_url}&{QUICK_FAILOVER}"
    async with under_load(tmp_path, bus_url, postgres_url, release=first_release, work=Borrowing) as rig:
        services, log = rig.services, rig.services.log
        assert await snapshot_by(first_release, services) == 0
        assert (await recovered(log)).snapshot_offset is not None

        upgraded = await replace_leader(rig)
        await replace_leader(rig, release=first_release)
        assert await services.leader() is upgraded
        before = (await last_entry(log)).number
        await take_snapshot(log)
        assert await snapshot_by(first_release, services) >= before

        await replace_leader(rig)  # Release 0.1 leads again, on what this one wrote.
        await services.stop("projector", *services.running["projector"])
        assert (await asyncio.to_thread(evenhand, "migrate", env=services.env)).returncode == 0
        await services.start("projector")
        await replace_leader(rig, "--write-version", 2)
        assert (await last_entry(log)).version == 1
        await replace_leader(rig)
        assert (await last_entry(log)).version == 2
        await rig.kill_leader()  # Its successor has no flag.

        refused = await asyncio.to_thread(evenhand, "scheduler", env=services.env | first_release.env)
        assert refused.returncode == 1
        assert "written by a newer version" in refused.stderr
        assert [version for version, _ in groupby(entry.version for entry in await read_entries(log))] == [1, 2]

    names_its_user = groupby(bool(release.user) for release in only(Release, rig.messages))
    assert [named for named, _ in names_its_user] == [False, True, False, True]
