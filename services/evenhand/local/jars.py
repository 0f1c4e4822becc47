"""Jars from Maven's repository, kept in the user's cache."""

import fcntl
import hashlib
import logging
import os
import shutil
from pathlib import Path

from evenhand.local.process import require, run

KAFKA_VERSION = "4.4.0"
_logger = logging.getLogger(__name__)


def kafka_jars() -> Path:
    # Kafka brings no binding for its logging, and without one it fails in silence.
    return resolve(f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36")


def resolve(*artifacts: str) -> Path:
    """A directory with each `group:artifact:version` and all that it needs at run time."""
    cache = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "evenhand"
    home = cache / "jars" / hashlib.sha256(" ".join(artifacts).encode()).hexdigest()[:12]
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "libs").exists():
            _download(home, artifacts)
    return home / "libs"


def _download(home: Path, artifacts: tuple[str, ...]) -> None:
    maven = require("mvn", "Maven and Java 17 or later (Debian: maven default-jdk-headless; Homebrew: maven)")
    _logger.info("Downloading %s into %s. This happens once.", artifacts[0], home)
    dependency = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    (home / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>evenhand</groupId><artifactId>jars</artifactId>"
        f"<version>1</version><dependencies>{''.join(dependency.format(*a.split(':')) for a in artifacts)}"
        "</dependencies></project>\n"
    )
    partial = home / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
    run("Maven", [maven, "--batch-mode", *goal], home / "maven.log", cwd=home)
    partial.rename(home / "libs")
