"""What docs/packages.md promises."""

import contextlib
import io
import os
from types import SimpleNamespace

import openpyxl
import pytest

from harness.cells import run, value_of
from harness.images import copy_runtime, images_of, replace_file
from harness.network import Authority
from harness.packages import compiled_wheel, package_index, wheel
from harness.server import running_server

pytestmark = pytest.mark.plain_only

VENV = "/opt/venv/"
RUNTIME = "/opt/hutch/runtime/"

LEDGER = """
import sys, native, openpyxl

def doubled_total(path):
    return native.twice(sum(cell.value for cell in openpyxl.load_workbook(path).active['B'][1:]))

def main():
    print(doubled_total(sys.argv[1]))
"""

# To the interpreter, a link to the runtime's package is another copy, compiled modules and all.
LINK = """
import os, sysconfig
os.symlink('/opt/hutch/runtime/site-packages/{0}', sysconfig.get_path('purelib') + '/{0}')
"""

# Each assertion crosses from one library's compiled code into another's.
ANALYSIS = """
import io, pickle, dateutil.tz, numpy as np, pandas as pd, pyarrow as pa, matplotlib.pyplot as plt
from PIL import Image

df = pd.DataFrame({'k': ['a', 'b', None], 'x': np.arange(3.0), 'p': pd.period_range('2020', periods=3, freq='M')})
assert df.groupby('k').x.sum().tolist() == [0, 1]
assert pd.read_parquet(io.BytesIO(df.to_parquet())).equals(df)
assert pickle.loads(pickle.dumps(df)).equals(df)
assert pd.Timestamp('2020-07-01', tz=dateutil.tz.gettz('Europe/Paris')).tz_convert('UTC').hour == 22
assert pa.array([pd.Timestamp(1001)], pa.timestamp('ns'))[0].value == 1001
assert pa.array([1, pd.NA], from_pandas=True).null_count == 1
assert isinstance(pa.array([1.0]).to_numpy(), np.ndarray)
Image.fromarray(np.zeros((2, 2), 'u1')).show()
df.plot(y='x', ax=plt.figure(layout='constrained').gca())
df
"""


def stdout(execution):
    return "".join(execution.logs.stdout)


def stderr(execution):
    return "".join(execution.logs.stderr)


def upload(sandbox, *wheels):
    """Returns pip's arguments for installing them."""
    for each in wheels:
        sandbox.files.write(each.filename, each.content)
    return "install --quiet --no-index --no-deps --no-warn-conflicts " + " ".join(each.filename for each in wheels)


def version(sandbox, package):
    """The version that a cell gets, with nothing said about it."""
    execution = run(sandbox, f"import {package}; {package}.__version__")
    assert stderr(execution) == ""
    return execution.text


def crash(sandbox):
    assert sandbox.run_code("import os; os._exit(1)").error.name == "KernelCrash"
    run(sandbox, "pass")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("pki"))
    wheels = [
        compiled_wheel(tmp_path_factory.mktemp("native")),
        wheel("ledger", "1", {"ledger.py": LEDGER}, requires=["native", "openpyxl"], scripts=["ledger = ledger:main"]),
        wheel("pandas", "99"),
    ]
    with package_index(tmp_path_factory.mktemp("index"), wheels, authority.server_context("index.test")) as origin:
        options = ["--service", f"index.test:443={origin.address}", "--pip-index", "https://index.test/simple"]
        yield SimpleNamespace(authority=authority, requests=origin.requests, options=options)


@pytest.fixture(scope="module")
def online(index, tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server"), index.options) as server:
        yield server


@pytest.fixture
def connect(index, online):
    """Makes sandboxes whose pip trusts the index."""
    with contextlib.ExitStack() as cleanup:

        def create():
            sandbox = cleanup.enter_context(online.create_sandbox(envs={"PIP_CERT": "/tmp/ca.pem"}))
            sandbox.files.write("/tmp/ca.pem", index.authority.pem)
            return sandbox

        yield create
    online.check_log()


class TestInstalling:
    @pytest.mark.parametrize("way", ["!pip", "%pip", "command"])
    def test_the_next_import_finds_a_compiled_wheel_and_a_new_version(self, connect, way):
        sandbox = connect()
        assert sandbox.run_code("import native").error.name == "ModuleNotFoundError"
        if way == "command":
            done = sandbox.commands.run("pip install native pandas==99")
            output, complaints = done.stdout, done.stderr
        else:
            execution = run(sandbox, f"{way} install native pandas==99")
            output, complaints = stdout(execution), stderr(execution)
        assert output.splitlines()[-1] == "Successfully installed native-1 pandas-99"
        assert complaints == ""
        assert value_of(sandbox, "native.twice(21)", "import native") == 42
        assert version(sandbox, "pandas") == "99"

    def test_a_spreadsheet_is_analysed_with_a_library_that_only_this_sandbox_has(self, connect, index):
        sandbox, neighbour = connect(), connect()
        workbook, content = openpyxl.Workbook(), io.BytesIO()
        for row in [("region", "amount"), ("north", 120), ("south", 75)]:
            workbook.active.append(row)
        workbook.save(content)
        sandbox.files.write("sales.xlsx", content.getvalue())
        index.requests.clear()

        analysis = run(sandbox, "%pip install --quiet ledger\nimport ledger\nledger.doubled_total('sales.xlsx')")

        assert (analysis.text, stdout(analysis), stderr(analysis)) == ("390", "", "")
        assert sandbox.commands.run("ledger sales.xlsx").stdout == "390\n"
        # Neither openpyxl, which the runtime has, nor pip's own newest version was asked for.
        assert {path.split("/")[2] for _, path in index.requests} == {"ledger", "native"}
        assert value_of(sandbox, "os.listdir()") == ["sales.xlsx"], "pip left a cache"
        assert not os.path.exists(value_of(sandbox, "ledger.__file__")), "the host has it"
        for other in (neighbour, connect()):
            assert other.run_code("import ledger").error.name == "ModuleNotFoundError"

    def test_an_index_with_an_unknown_authority_is_refused(self, online):
        with online.create_sandbox() as sandbox:
            execution = run(sandbox, "!pip install --retries 0 native")
            assert "CERTIFICATE_VERIFY_FAILED" in stdout(execution) + stderr(execution)
            assert sandbox.run_code("import native").error.name == "ModuleNotFoundError"

    def test_the_images_authorities_are_trusted(self, index, start_server, tmp_path):
        runtime = copy_runtime(tmp_path)
        replace_file(images_of(runtime) / "current/root/etc/ssl/certs/ca-certificates.crt", index.authority.pem)
        sandbox = start_server(*index.options, "--runtime", runtime, preload=True).create_sandbox()
        assert value_of(sandbox, "requests.get('https://index.test/simple/').status_code", "import requests") == 200
        assert run(sandbox, "!pip install --quiet native\nimport native\nnative.twice(2)").text == "4"


class TestPreloadedPackages:
    def test_one_that_no_cell_imported_is_replaced(self, sandbox, create_sandbox):
        run(sandbox, "import numpy; kept = numpy.arange(3)")
        assert stderr(run(sandbox, "!pip " + upload(sandbox, wheel("pandas", "99")))) == ""
        assert version(sandbox, "pandas") == "99"
        assert value_of(sandbox, "isinstance(kept, numpy.ndarray)", "import numpy")
        assert version(create_sandbox(), "pandas") != "99"

    def test_one_cell_can_install_and_import(self, sandbox):
        arguments = upload(sandbox, wheel("numpy", "99"), wheel("PIL", "98"))
        code = f"""
            import importlib, subprocess
            def fetch():
                subprocess.run('pip {arguments}', shell=True, check=True)
                from numpy import __version__
                return __version__, importlib.import_module('PIL').__version__
            fetch()
        """
        execution = run(sandbox, code)
        assert (execution.text, stderr(execution)) == ("('99', '98')", "")

    @pytest.mark.parametrize("package", ["numpy", "dateutil", "PIL", "kiwisolver", "fontTools"])
    def test_what_was_built_on_it_is_loaded_again_and_works(self, sandbox, package):
        run(sandbox, LINK.format(package))
        execution = run(sandbox, ANALYSIS)
        assert stderr(execution) == ""
        image, table, figure = execution.results
        assert image.png
        assert "<table" in table.html
        assert figure.png
        assert value_of(sandbox, f"{package}.__file__", f"import {package}").startswith(VENV)

    def test_one_in_use_is_noted_once_and_a_fresh_kernel_has_the_new_one(self, create_sandbox):
        sandbox = create_sandbox(metadata={"hutch.recovery": "off"})
        run(sandbox, "import pandas")
        old = version(sandbox, "dateutil")
        notice = stderr(run(sandbox, "!pip " + upload(sandbox, wheel("dateutil", "99"))))
        assert notice.startswith(f"dateutil has changed on disk, but this interpreter keeps version {old}")
        assert version(sandbox, "dateutil") == old
        crash(sandbox)
        assert version(sandbox, "dateutil") == "99"

    def test_use_through_another_package_counts(self, sandbox):
        sandbox.files.write("helper.py", "from matplotlib.pyplot import plot")
        run(sandbox, "import helper")
        assert stderr(run(sandbox, LINK.format("numpy"))).startswith("numpy has changed on disk")
        assert value_of(sandbox, "numpy.__file__", "import numpy").startswith(RUNTIME)

    def test_a_second_upgrade_and_an_uninstall_are_noted(self, create_sandbox):
        sandbox = create_sandbox(metadata={"hutch.recovery": "off"})
        run(sandbox, "!pip " + upload(sandbox, wheel("pandas", "98")))
        assert version(sandbox, "pandas") == "98"
        for arguments in (upload(sandbox, wheel("pandas", "99")), "uninstall --quiet --yes pandas"):
            assert "keeps version 98" in stderr(run(sandbox, f"!pip {arguments}"))
        crash(sandbox)
        assert value_of(sandbox, "pandas.__file__", "import pandas").startswith(RUNTIME)

    def test_one_that_ipython_uses_is_replaced(self, sandbox):
        run(sandbox, LINK.format("pygments") + "len?")
        assert value_of(sandbox, "pygments.__file__", "import pygments").startswith(VENV)
        assert "def dumps(" in stdout(run(sandbox, "import json\njson.dumps??"))

    def test_the_kernel_keeps_what_it_runs_on_and_says_so(self, sandbox):
        assert "the kernel itself runs on it" in stderr(run(sandbox, "!pip " + upload(sandbox, wheel("IPython", "99"))))
        assert version(sandbox, "IPython") != "99"
        assert stdout(run(sandbox, "!python -c 'import IPython; print(IPython.__version__)'")) == "99\n"

    def test_compiled_code_that_is_not_known_to_load_twice_is_kept(self, sandbox):
        # The default template preloads no such package.
        run(sandbox, "import sys; sys.modules['hutch_kernel.packages.extensions'].RELOADABLE -= {'pyarrow'}")
        execution = run(sandbox, LINK.format("dateutil") + "import dateutil, pandas; dateutil.__file__")
        assert execution.text.startswith(RUNTIME)
        assert stderr(execution).count("the compiled code of pyarrow cannot safely be loaded twice. Restart the") == 1
        sandbox.restart_code_context("python")
        assert value_of(sandbox, "dateutil.__file__", "import dateutil, pandas").startswith(VENV)

    def test_openpyxl_is_preloaded_and_does_not_keep_lxml_from_being_replaced(self, sandbox):
        assert value_of(sandbox, "'openpyxl' in sys.modules, 'lxml' in sys.modules", "import sys") == (True, False)
        run(sandbox, "import openpyxl\n!pip " + upload(sandbox, wheel("lxml", "99")))
        assert version(sandbox, "lxml") == "99"

    def test_a_file_of_the_same_name_comes_first(self, sandbox):
        sandbox.files.write("packaging.py", "__version__ = 'mine'")
        sandbox.files.write("vendor/pandas/__init__.py", "__version__ = 'vendored'")
        sandbox.files.write("numpy/notes.txt", "A mere folder is no package.")
        run(sandbox, "import sys; sys.path.insert(0, 'vendor')")
        assert version(sandbox, "packaging") == "mine"
        assert version(sandbox, "pandas") == "vendored"
        assert value_of(sandbox, "numpy.__file__", "import numpy").startswith(RUNTIME)

    def test_without_a_change_nothing_is_loaded_again(self, sandbox):
        setup = "before = dict(sys.modules)\nimport pandas, matplotlib.pyplot"
        assert value_of(sandbox, "[name for name in before if sys.modules[name] is not before[name]]", setup) == []


class TestImports:
    def test_a_new_path_file_takes_effect(self, sandbox):
        sandbox.files.write("project/xlrd.py", "__version__ = 'editable'")
        run(sandbox, "!pip " + upload(sandbox, wheel("editable", "1", {"editable.pth": "/home/user/project\n"})))
        assert version(sandbox, "xlrd") == "editable"

    def test_warnings_and_tracebacks_show_only_the_importer(self, sandbox):
        sandbox.files.write("dated.py", "import warnings; warnings.warn('dated', stacklevel=2)")
        assert stderr(run(sandbox, "import dated")).startswith("<cell 1>:1: UserWarning: dated")
        code = "import traceback\ntry:\n    import absent\nexcept ImportError:\n    traceback.print_exc()"
        assert stderr(run(sandbox, code)).count("File ") == 1
