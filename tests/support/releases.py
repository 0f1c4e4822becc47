"""Earlier releases of Evenhand, installed from the repository's history. They share this one's dependencies."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

COMMITS = {"0.1.0": "db763ab0fe78758c9134b54b0c0a0e6cb0ed74c2"}
_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Installed:
    """A Python process that has `env` in its environment imports this release."""

    source: Path
    env: dict[str, str]


def install(version, home):
    commit, source, site = COMMITS[version], home / "source", home / "site"
    archive = subprocess.run(["git", "archive", commit], cwd=_ROOT, capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"This test installs release {version} from commit {commit[:7]}, which this checkout lacks. In a shallow "
            f"clone, run `git fetch --unshallow`. Git says: {archive.stderr.decode().strip()}",
            pytrace=False,
        )
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, source], check=True)
    installed = Installed(source, {"PYTHONPATH": str(site)})
    where = [sys.executable, "-c", "import evenhand; print(evenhand.__file__)"]
    assert subprocess.check_output(where, env=installed.env, text=True).startswith(str(site))
    return installed
