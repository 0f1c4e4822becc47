"""The OpenAPI description, its page, and requests made up from it."""

import re
import subprocess
import sys
from pathlib import Path

import schemathesis

from tests.gateway.support import API

# Made-up names would seldom get past a 404.
KNOWN_NAMES = """
[parameters]
"path.partition" = "default"
"query.partition" = "default"

[[operations]]
include-operation-id = ["audit_why", "audit_app", "audit_node", "audit_queue", "audit_history"]
parameters = { key = "train-big", app = "train", node = "n1", queue = "root.a" }
"""


def test_the_description_is_valid_and_has_every_command(dev):
    document = dev.http.get("/openapi.json").json()
    schemathesis.openapi.from_dict(document).validate()
    assert document["components"]["schemas"]["Ask"]["required"] == [
        "kind",
        "applicationID",
        "allocationKey",
        "resource",
    ]
    assert API.replace("default", "{partition}") + "/why" in document["paths"]


def test_its_page_loads_nothing_from_another_host(dev):
    page = dev.http.get("/docs").text
    files = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert "://" not in page and len(files) == 3
    assert [dev.http.get(file).status_code for file in files] == [200] * 3


def test_schemathesis_finds_no_server_error(dev, tmp_path):
    """Streams are left out, since they never end: `test_streams` gives them bad parameters."""
    (tmp_path / "schemathesis.toml").write_text(KNOWN_NAMES)
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"), "run", f"{dev.url}/openapi.json", "--checks", checks,
        "--header", f"Authorization: Bearer {dev.tokens['operator']}", "--phases", "examples,fuzzing",
        "--exclude-operation-id-regex", "^stream_", "--max-examples", "10", "--seed", "1", "--max-redirects", "0",
        "--generation-database", "none", "--suppress-health-check", "all", "--request-timeout", "60",
    ]  # fmt: skip
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr
    assert int(re.search(r"Tested: (\d+)", run.stdout)[1]) > 45
