"""How the tests get their programs and servers on machines other than this one."""

import os
import subprocess
import sys
from pathlib import Path

from evenhand.local import postgres
from evenhand.local.jars import KAFKA_VERSION
from tests.support.containers import KAFKA_IMAGE

ROOT = Path(__file__).parents[2]


def test_the_programs_of_homebrews_kegs_are_found(tmp_path, monkeypatch):
    for name in ("bin/brew", "opt/openjdk/bin/java", "opt/openjdk/bin/javac", "opt/postgresql@17/bin/initdb"):
        (program := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f"#!/bin/sh\necho '{tmp_path}'\n")
        program.chmod(0o755)
    (links := tmp_path / "venv bin").mkdir()
    monkeypatch.setenv("PATH", os.pathsep.join([str(links), str(tmp_path / "bin"), os.environ["PATH"]]))
    subprocess.run([ROOT / "scripts" / "link-kegs", links], check=True)
    assert sorted(link.name for link in links.iterdir()) == ["initdb", "java", "javac"]
    assert postgres.programs() == (tmp_path / "opt/postgresql@17/bin").resolve()


def test_the_containers_use_nothing_deprecated_and_the_kafka_of_the_other_tests():
    subprocess.run(
        [sys.executable, "-W", "error::DeprecationWarning", "-c", "import tests.support.containers"],
        cwd=ROOT,
        check=True,
    )
    assert KAFKA_IMAGE.endswith(f"kafka:{KAFKA_VERSION}") and KAFKA_IMAGE in (ROOT / "docker-compose.yml").read_text()
