"""This client with the services of release 0.1, which cannot be asked how things stand."""

import pytest

from evenhand.bus.discovery import read_env
from evenhand.client import Client, Refused
from tests.client.cluster import QUEUES, claim, node, running
from tests.support.waiting import TIMEOUT, eventually


async def test_what_it_could_do_before_still_works(first_release, spawn, tmp_path):
    (tmp_path / "queues.yaml").write_text(QUEUES)
    spawn("dev", "--data", tmp_path, "--queues", tmp_path / "queues.yaml", "--port", 0, env=first_release.env)
    found = await eventually(lambda: read_env(tmp_path / "env"))
    for name, way in (("bus", found["EVENHAND_BUS"]), ("url", found["EVENHAND_URL"])):
        async with Client(**{name: way}, timeout=TIMEOUT) as client, Client(**{name: way}, timeout=TIMEOUT) as again:
            await client.send(node(name))
            ask = await running(client, name)
            await again.submit(name, exist_ok=True)
            assert await (await again.ask(name, name, {"vcore": 1}, resume=True)).allocated(0) == ask.allocation
            with pytest.raises(Refused, match=r"newer than 0\.1"):
                await again.attach(name)
            await client.send(*claim(f"{name}-claim"))
            again._crew.start(again.on_preemption(lambda _: None))
            assert (await ask.ended(TIMEOUT)).termination_type == "PREEMPTED_BY_SCHEDULER"
            await client.remove(f"{name}-claim")
            gang = await client.gang(f"{name}-gang", {f"{name}-member": {"vcore": 1}}, timeout=TIMEOUT)
            assert gang.gang_key is None
            await client.send({"kind": "RemoveNode", "nodeID": name})
