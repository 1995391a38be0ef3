"""What docs/packages.md promises."""

import pytest

from harness.cells import run, value_of
from harness.packages import wheel

VENV = "/opt/venv/"
RUNTIME = "/opt/hutch/runtime/"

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
