"""The runtime's packages: the list in the manual, and what having them may not cost."""

import re

import pytest

from harness.cells import run, value_of
from harness.packages import wheel
from harness.paths import ROOT

pytestmark = pytest.mark.plain_only

WANTED = set(re.findall(r"^[a-z][\w-]*", (ROOT / "runtime/requirements.in").read_text(), re.MULTILINE))
FOR_THE_KERNEL = {"cloudpickle", "ipython", "jupyter-client", "matplotlib-inline"}

# pandas loads pytz if it is there, to recognise its time zones.
PRELOADED = FOR_THE_KERNEL - {"jupyter-client"} | {
    *("cycler", "fonttools", "kiwisolver", "matplotlib", "numpy", "packaging", "pandas", "pillow", "pyarrow"),
    *("pygments", "pyparsing", "python-dateutil", "pytz", "traitlets", "openpyxl", "et-xmlfile", "defusedxml"),
}

PROJECTS = """
import importlib.metadata
projects = {
    module: names[0].lower().replace('_', '-')
    for module, names in importlib.metadata.packages_distributions().items()
    if module.isidentifier() and not module.startswith('_')
}
"""


def test_the_manual_lists_the_packages():
    prompt = re.search(r"```text\n(.*?)```", (ROOT / "docs/packages.md").read_text(), re.DOTALL)[1]
    lines = re.findall(r"^- [^:]+: (.*)", re.sub(r" \(.*?\)", "", prompt), re.MULTILINE)
    assert {name.lower() for line in lines for name in line.split(", ")} == WANTED - FOR_THE_KERNEL


def test_every_package_imports_in_silence(sandbox):
    modules = value_of(
        sandbox, f"{{name: project for name, project in projects.items() if project in {WANTED}}}", PROJECTS
    )
    assert set(modules.values()) == WANTED
    del modules["adbc_driver_duckdb"]  # DuckDB's plug-in for a package that is not there.
    logs = run(sandbox, f"import {', '.join(modules)}").logs
    assert (logs.stdout, logs.stderr) == ([], [])


def test_no_package_is_preloaded_just_because_it_is_there(sandbox):
    run(sandbox, "import sys; loaded = list(sys.modules)")
    assert value_of(sandbox, "{projects[name] for name in loaded if name in projects}", PROJECTS) == PRELOADED


@pytest.mark.parametrize("pip", ["%pip", "!pip3", "!python -m pip"])
def test_pip_install_user_installs_for_the_sandbox(sandbox, pip):
    greeter = wheel("greeter", "1", {"greeter.py": "def main(): print('hello')"}, scripts=["greet = greeter:main"])
    sandbox.files.write(greeter.filename, greeter.content)
    logs = run(sandbox, f"{pip} install --user --quiet --no-index {greeter.filename}\nimport greeter\n!greet").logs
    assert ("".join(logs.stdout).split(), logs.stderr) == (["hello"], [])


def test_other_programs_keep_their_user_option(sandbox):
    sandbox.files.write("tool.py", "import sys; print(*sys.argv[1:])")
    assert sandbox.commands.run("python -m tool pip install --user").stdout == "pip install --user\n"
