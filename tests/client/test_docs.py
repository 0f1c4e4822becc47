"""Every Python snippet of the README and of the client's page runs as it is written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from evenhand.client import Client
from tests.client.cluster import claim, node, running
from tests.support.processes import Process
from tests.support.waiting import TIMEOUT, eventually

ROOT = Path(__file__).parents[2]
SNIPPETS = {
    f"{page}:{number}": code
    for page in ("README.md", "docs/client.md")
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S), 1)
    if "evenhand.client" in code or "evenhand_cluster" in code
}


def snippets(*words):
    """Parametrizes a test with the snippets that use one of the words."""
    chosen = {name: code for name, code in SNIPPETS.items() if any(word in code for word in words)}
    assert chosen
    COVERED.update(chosen)
    return pytest.mark.parametrize("code", chosen.values(), ids=list(chosen))


COVERED = set()


@pytest.fixture
def start(url, tmp_path):
    processes = []

    def start(code):
        environment = {"EVENHAND_BUS": url, "PYTHONUNBUFFERED": "1"}
        processes.append(Process([sys.executable, "-c", code], tmp_path / "output", environment, cwd=tmp_path))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        print(process.output)


@snippets("ask.allocated(timeout=60)", ".gang(")
async def test_producers(url, start, code):
    async with Client(url) as client:
        await client.send(node("big-node", gpu=16, vcore=64, memory="1Ti"))
    process = start(code)
    assert process.wait(TIMEOUT) == 0
    assert "big-node" in process.output


@snippets(".on_preemption(")
async def test_consumers(url, start, code):
    process = start(code)
    async with Client(url) as client:
        await client.send(node("node-1"))
        victim = await running(client, "train")
        await client.send(*claim("urgent"))
        await victim.ended(TIMEOUT)
    assert "urgent" in process.output


@snippets(".work(")
async def test_workers(url, start, code):
    start(code)
    async with Client(url) as client:
        failing = await running(client, "failing", tags={"command": "false"})
        assert (await failing.ended(TIMEOUT)).exit_code == 1
        endless = await running(client, "endless", tags={"command": "sleep 60"})
        await endless.release(graceful=True)
        await endless.ended(TIMEOUT / 2)


@snippets(".follow(")
async def test_followers(start, code):
    process = start(code)
    await eventually(lambda: "NODE" in process.output)


@snippets("evenhand_cluster")
def test_the_fixture_is_found_by_a_users_pytest(code, tmp_path):
    (tmp_path / "test_mine.py").write_text(code)
    command = [sys.executable, "-m", "pytest", "-q"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT)
    assert "1 passed" in result.stdout, result.stdout + result.stderr


def test_no_snippet_is_left_out():
    assert set(SNIPPETS) == COVERED


def test_the_plugin_loads_nothing_heavy():
    code = "import sys, pytest; before = set(sys.modules); import evenhand.testing; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) == {"evenhand", "evenhand.testing"}
