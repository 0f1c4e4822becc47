"""What is shipped: the wheel and the compose file."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from evenhand import __version__
from evenhand.cli import main
from tests.support.processes import evenhand

ROOT = Path(__file__).parents[2]


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_a_wheel_works_outside_the_checkout(tmp_path):
    output_of(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    [wheel], site = tmp_path.glob("*.whl"), tmp_path / "site"
    assert wheel.name.startswith(f"evenhand-{__version__}-")
    output_of(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--target", site, wheel)
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}
    assert output_of(sys.executable, "-c", "import evenhand; print(evenhand.__file__)", **outside).startswith(str(site))
    console = Path("evenhand/gateway/console")
    for folder in (console / "templates", console / "static"):
        assert sorted(os.listdir(site / folder)) == sorted(os.listdir(ROOT / "services" / folder))

    migrated = evenhand("migrate", "--db", "sqlite:///history.db", **outside)
    assert migrated.returncode == 0 and (tmp_path / "history.db").exists(), migrated.stderr
    demo = evenhand("demo", **outside)
    assert demo.returncode == 0 and "preempt" in demo.stdout.lower(), demo.stderr


@pytest.fixture(scope="module")
def services():
    program = shutil.which("docker-compose") or shutil.which("docker-compose", path=Path(sys.executable).parent)
    return yaml.safe_load(output_of(*([program] if program else ["docker", "compose"]), "config", cwd=ROOT))["services"]


def test_compose_publishes_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert ports and all("127.0.0.1" in json.dumps(port) for port in ports)


def test_compose_checks_the_health_of_all_that_stays_up(services):
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]


def test_compose_runs_commands_and_flags_that_exist(services):
    commands = [service["command"] for service in services.values() if "build" in service]
    assert sorted(command[0] for command in commands) == [
        "feed",
        "gateway",
        "migrate",
        "projector",
        "scheduler",
        "scheduler",
    ]
    assert [main([*command, "--help"]) for command in commands] == [0] * len(commands)
