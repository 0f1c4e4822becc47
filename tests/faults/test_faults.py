"""Each kind of fault once, on real processes under load. `under_load` judges the run when it ends."""

import pytest

from evenhand.local.kafka import LocalKafka
from evenhand.local.postgres import LocalPostgres
from tests.faults.rig import QUICK_FAILOVER, under_load

pytestmark = pytest.mark.timeout(600)


async def test_services_that_are_killed_paused_or_doubled(tmp_path, kafka_url, postgres_url):
    async with under_load(tmp_path, f"{kafka_url}&{QUICK_FAILOVER}", postgres_url) as rig:
        await rig.kill_leader()
        await rig.kill_projector()
        await rig.pause_leader()
        await rig.two_projectors()


async def test_servers_that_are_lost_or_restarted(tmp_path):
    with LocalKafka(tmp_path / "kafka", brokers=3) as kafka, LocalPostgres(tmp_path / "postgres") as postgres:
        bus_url = f"{kafka.url}?{QUICK_FAILOVER}"
        async with under_load(tmp_path, bus_url, postgres.url, kafka=kafka, postgres=postgres) as rig:
            await rig.restart_postgres()
            await rig.lose_broker()
            await rig.restart_kafka()


async def test_a_full_disk_under_sqlite(tmp_path, sqlite_url):
    async with under_load(tmp_path, sqlite_url, f"sqlite:///{tmp_path}/history.db") as rig:
        await rig.fill_disk()
