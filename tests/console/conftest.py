import re

import pytest

from tests.console import histories
from tests.support.processes import EVENHAND, Process
from tests.support.waiting import wait_for


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    """Of a gateway without tokens. No scheduler has written to its log, and the partition `new` has no history."""
    home = tmp_path_factory.mktemp("console")
    db = f"sqlite:///{home}/history.db"
    histories.record(db)
    partitions = [f"--partition={name}" for name in [*histories.SCRIPTS, "new"]]
    command = [*EVENHAND, "gateway", "--bus", f"sqlite:///{home}/log.db", "--db", db, "--port", "0", *partitions]
    process = Process(command, home / "gateway.log")
    try:
        wait_for(lambda: "Serving on" in process.output or process.poll() is not None)
        assert process.poll() is None, process.output
        yield re.search(r"Serving on (\S+)", process.output)[1]
        assert "Traceback" not in process.output, process.output
    finally:
        process.kill()
        process.wait()
