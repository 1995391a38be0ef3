"""The examples in the README and the manual run, and print what the page says.

A page's `python` blocks run in order as one program, in an empty directory, after the env file has been sourced.
So do the `sh` blocks that use the hutch command, on the pages in SHELL_PAGES. The test defines nothing for them.

- `print(...)  # text` states what that line prints.
- An `output` block states all that the block before it prints. In both, `...` stands for any text.
- `<!-- not run: REASON -->` on the line before a block leaves it out.
- A page that installs a package gets a server with an index, which has only `humanize`.
"""

import dataclasses
import json
import os
import re
import sys
import textwrap

import pytest

from harness.accounts import needs_root
from harness.keys import Tenant
from harness.mirror import repackaged, server_with_index
from harness.paths import HUTCHD, ROOT
from harness.spreadsheet import run_as_newcomer

pytestmark = [pytest.mark.plain_only, pytest.mark.one_server]

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHELL_PAGES = [ROOT / "docs/clients.md", ROOT / "docs/tutorials.md"]
BLOCK = re.compile(r"(?ms)^(?P<skip> *<!-- not run[^\n]*\n)? *```(?P<language>\w*)\n(?P<code>.*?)^ *```$")
FULL_MODE_ONLY = re.compile(r'\b(Volume|Template\.build|sudo|apt-get)\b|user="root"')
END_OF_BLOCK = "\x1e"


@dataclasses.dataclass
class Example:
    line: int
    code: str
    output: str | None


def examples(page, language):
    text = page.read_text()
    blocks = list(BLOCK.finditer(text))
    return [
        Example(
            line=text.count("\n", 0, block.start("code")) + 1,
            code=textwrap.dedent(block["code"]),
            output=after["code"] if after and after["language"] == "output" else None,
        )
        for block, after in zip(blocks, [*blocks[1:], None], strict=False)
        if block["language"] == language and not block["skip"]
    ]


def python_pages():
    for page in PAGES:
        if code := "".join(block.code for block in examples(page, "python")):
            yield pytest.param(page, id=page.stem, marks=[needs_root] if FULL_MODE_ONLY.search(code) else [])


def check_output(page, line, printed, promised):
    printed, promised = (re.sub(r"(?m) +$", "", textwrap.dedent(text)).strip() for text in (printed, promised))
    pattern = ".*".join(map(re.escape, promised.split("...")))
    assert re.fullmatch(pattern, printed, re.DOTALL), f"{page.name}:{line} printed:\n{printed}\nand not:\n{promised}"


@pytest.fixture(scope="module")
def server_for_installs(tmp_path_factory):
    with server_with_index(tmp_path_factory, [repackaged("humanize")]) as server:
        yield server, Tenant(server, "reader")


@pytest.fixture
def run(request, server, tenant, tmp_path):
    """Runs a command as a reader would, with a key whose end takes along whatever the examples leave."""

    def run(blocks, *command):
        installs = any(re.search(r"pip install|requirements=", block.code) for block in blocks)
        target, reader = request.getfixturevalue("server_for_installs") if installs else (server, tenant("reader"))
        variables = [
            f"E2B_API_KEY={reader.key}",
            f"PATH={HUTCHD.parent}:{os.environ['PATH']}",
            f"PYTHONPATH={ROOT / 'client-sdk/python'}",
        ]
        return run_as_newcomer(target.env_file, tmp_path, ["env", *variables, *command])

    return run


@pytest.mark.parametrize("page", list(python_pages()))
def test_python_examples(run, page):
    blocks = examples(page, "python")
    program = [sys.executable, ROOT / "tests/e2e/programs/run_examples.py", page]
    printed = json.loads(run(blocks, *program, json.dumps({block.line: block.code for block in blocks})))

    for block in blocks:
        if block.output is not None:
            check_output(page, block.line, printed["blocks"][str(block.line)], block.output)
        for line, code in enumerate(block.code.splitlines(), block.line):
            if promise := re.fullmatch(r" *print\(.*\)  # (.*)", code):
                check_output(page, line, "".join(printed["lines"].get(str(line), [])), promise[1])


@pytest.mark.parametrize("page", SHELL_PAGES, ids=lambda page: page.stem)
def test_examples_of_the_hutch_command(run, page):
    blocks = [block for block in examples(page, "sh") if re.search(r"(?m)(^|\$\()hutch ", block.code)]
    assert blocks
    script = "".join(f"{block.code}printf '{END_OF_BLOCK}'\n" for block in blocks)
    printed = run(blocks, "bash", "-ec", f"exec </dev/null\n{script}").split(END_OF_BLOCK)[:-1]

    for block, output in zip(blocks, printed, strict=True):
        if block.output is not None:
            check_output(page, block.line, output, block.output)


def test_a_block_that_is_left_out_says_why():
    markers = [(page.name, each) for page in PAGES for each in re.findall(r"<!-- *not run.*\n.*", page.read_text())]
    assert [each for each in markers if not re.fullmatch(r"<!-- not run: \w.* -->\n *```\w+", each[1])] == []
