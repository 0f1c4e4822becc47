"""The manual is whole: its links lead somewhere, and it names what the code has."""

import re
import runpy
from pathlib import Path
from typing import get_args

import pytest

from evenhand.model.messages import ChangeDetail

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    headings = re.findall("^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_every_event_that_the_engine_sends_is_explained():
    source, page = (ROOT / "services/evenhand/engine/messages.py").read_text(), (ROOT / "docs/events.md").read_text()
    sent = [detail for detail in get_args(ChangeDetail) if f'"{detail}"' in source]
    assert len(sent) > 30
    assert [detail for detail in sent if f"`{detail}`" not in page] == []


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in manual] == []


def test_the_reference_of_the_command_line_is_current():
    written = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))["reference"]()
    assert (ROOT / "docs" / "cli.md").read_text() == written, "Run scripts/reference."
    assert re.findall(r"^\| (.*) \|  \|$", written, re.M) == [], "These flags have no help."
