"""The README's example runs, and the manual's pages hold together."""

import re
import sys

import pytest

from harness.paths import ROOT
from harness.spreadsheet import run_as_newcomer

pytestmark = pytest.mark.plain_only

README = (ROOT / "README.md").read_text()
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "notebooks/README.md"]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readmes_example_prints_what_it_says(server, tmp_path):
    [example] = re.findall(r"(?s)```python\n(.*?)```", README)
    [promised] = re.findall(r"(?m)^print\(.*  # (.*)", example)
    assert run_as_newcomer(server.env_file, tmp_path, [sys.executable, "-c", example]) == promised + "\n"


def test_the_contents_list_every_page():
    listed = re.findall(r"(?m)^- \[.*?\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text())
    assert sorted([*listed, "README.md"]) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`]*`", "", prose(page))):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
