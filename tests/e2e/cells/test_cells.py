"""What docs/cells.md promises beyond Jupyter's behaviour, which test_cell_corpus.py covers."""

import base64

import pytest
from e2b import FileNotFoundException

from harness.client import next_event
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized


def succeed(sandbox, code, **options):
    run = sandbox.run_code(code, **options)
    assert run.error is None, run.error.traceback
    return run


def stdout(run):
    return "".join(run.logs.stdout)


def stderr(run):
    return "".join(run.logs.stderr)


def interrupt(server, sandbox, code):
    """Runs code, and disconnects once it has printed something."""
    with server.interpreter(sandbox).execute(code) as events:
        next_event(events, "stdout")


class TestNewSandbox:
    def test_the_templates_warm_up_leaves_no_trace(self, sandbox):
        run = succeed(sandbox, "print([name for name in dir() if name[0] != '_'], len(In), Out, repr(_ + _i))")
        assert stdout(run) == "['In', 'Out', 'exit', 'get_ipython', 'open', 'quit'] 2 {} ''\n"
        assert run.execution_count == 1
        code = """
            import os, sys, threading, matplotlib.pyplot as plt
            os.listdir(), plt.get_fignums(), hasattr(sys, 'last_value'), threading.active_count()
        """
        assert succeed(sandbox, code).text == "([], [], False, 1)"

    def test_random_values_differ_between_sandboxes_but_seeds_reproduce(self, create_sandbox):
        code = """
            import multiprocessing, random, tempfile, numpy as np
            fresh = [np.random.rand(), random.random(), tempfile.mktemp()]
            fresh.append(multiprocessing.current_process().authkey.hex())
            np.random.seed(1); random.seed(1)
            [*fresh, np.random.rand(), random.random()]
        """
        rows = [succeed(create_sandbox(), code).results[0].json for _ in range(5)]
        assert [len(set(column)) for column in zip(*rows, strict=True)] == [5, 5, 5, 5, 1, 1]

    def test_the_time_zone_follows_tz(self, create_sandbox):
        sandbox = create_sandbox(envs={"TZ": "JST-9"})
        code = "import time; time.localtime(0).tm_hour"
        assert succeed(sandbox, code).text == "9"
        assert succeed(sandbox, code, envs={"TZ": "CET-1"}).text == "1"
        assert succeed(sandbox, code).text == "9"

    def test_imports_follow_pythonpath(self, create_sandbox):
        sandbox = create_sandbox(envs={"PYTHONPATH": "/tmp/first:/tmp/second:"})
        for path in ("first/mine.py", "second/mine.py", "second/openpyxl.py"):
            sandbox.files.write(f"/tmp/{path}", "")
        code = "import mine, openpyxl; mine.__file__ + ' ' + openpyxl.__file__"
        assert succeed(sandbox, code).text == "/tmp/first/mine.py /tmp/second/openpyxl.py"
        assert succeed(sandbox.fork()[0], "import sys; sys.path.count('/tmp/first')").text == "1"


class TestOutput:
    def test_python_descriptors_and_children_stay_in_order(self, sandbox):
        code = "import ctypes, os\nprint(1)\nos.write(1, b'2\\n')\nos.system('echo 3')\n!echo 4\nprint(5)\n"
        assert stdout(succeed(sandbox, code + "ctypes.CDLL(None).printf(b'6');")) == "1\n2\n3\n4\n5\n6"

    def test_a_writer_that_holds_the_gil_is_drained(self, sandbox):
        run = succeed(sandbox, "import ctypes; ctypes.PyDLL(None).write(2, b'e' * 2**20, 2**20)")
        assert stderr(run) == "e" * 2**20

    def test_a_printed_line_is_one_chunk(self, sandbox):
        assert succeed(sandbox, "print('a', 'b', 1)").logs.stdout == ["a b 1\n"]

    @pytest.mark.parametrize(
        ("code", "expected"),
        [
            ("print('a\\ud800b')", "a\ufffdb\n"),
            ("os.write(1, bytes([255, 0, 254]))", "\ufffd\0\ufffd"),
            ("os.write(1, ('q' + '語' * 40000).encode())", "q" + "語" * 40000),
            ("sys.stdout.buffer.write(b'x')", "x"),
            ("sys.stdout.reconfigure(line_buffering=False); print('x', end='')", "x"),
        ],
        ids=["surrogate", "bad-bytes", "long-utf8", "buffer", "reconfigure"],
    )
    def test_stdout_arrives(self, sandbox, code, expected):
        assert stdout(succeed(sandbox, f"import os, sys\n{code}")) == expected

    def test_a_closed_stream_is_reopened_for_the_next_cell(self, sandbox):
        succeed(sandbox, "import sys; sys.stdout.close(); sys.stderr.detach();")
        run = succeed(sandbox, "print('out'); print('err', file=sys.stderr)")
        assert (stdout(run), stderr(run)) == ("out\n", "err\n")

    def test_output_between_cells_never_blocks_and_its_end_reaches_the_next(self, sandbox):
        code = """
            import os, threading, time
            def chatter():
                while not os.path.exists('go'):
                    time.sleep(0.01)
                print('late' * 100_000)
                display('shown')
                os.system('printf failed >&2')
                open('done', 'w').close()
            threading.Thread(target=chatter).start()
        """
        succeed(sandbox, code)
        sandbox.files.write("go", "")
        wait_for_file(sandbox, "done")
        run = succeed(sandbox, "print('next')")
        assert (stdout(run), run.results) == ("next\n", [])
        note, *lines = stderr(run).splitlines()
        assert note == f"[hutch] Printed since the last cell, after {400_015 - 8192} bytes that were not kept:"
        assert all(line.startswith("| ") for line in lines)
        assert ["'shown'" in stderr(run), "failed" in stderr(run), "latelate" in stderr(run)] == [True] * 3
        assert stderr(succeed(sandbox, "1")) == ""

    def test_a_forked_childs_display_is_printed(self, sandbox):
        code = "import multiprocessing as m; p = m.get_context('fork').Process(target=display, args=[[7]]); p.start()"
        assert stdout(succeed(sandbox, code + "; p.join()")) == "[7]\n"

    def test_a_shell_command_runs_on_pipes_and_notes_its_status(self, sandbox):
        run = succeed(sandbox, "!test -t 1 || echo piped; echo oops >&2; exit 3")
        assert (stdout(run), stderr(run)) == ("piped\n", "oops\nThe command ended with exit status 3\n")
        assert succeed(sandbox, "_exit_code").text == "3"

    def test_a_breakpoint_is_skipped_with_a_note(self, sandbox):
        run = succeed(sandbox, "breakpoint(); print('after')")
        assert stdout(run) == "after\n"
        assert "breakpoint() was skipped" in stderr(run)

    def test_help_goes_to_stdout(self, sandbox):
        help_text = stdout(succeed(sandbox, "len?"))
        assert "Return the number of items" in help_text
        assert "\x1b" not in help_text


class TestErrors:
    def test_a_traceback_is_plain_and_short(self, sandbox):
        succeed(sandbox, "import pandas as pd\ndef load():\n    return pd.read_csv('missing.csv')")
        traceback = sandbox.run_code("\n\nload()").error.traceback
        assert traceback.startswith(
            "Traceback (most recent call last):\n"
            '  File "<cell 2>", line 3, in <module>\n'
            "    load()\n"
            '  File "<cell 1>", line 3, in load\n'
            "    return pd.read_csv('missing.csv')\n"
        )
        assert traceback.endswith("FileNotFoundError: [Errno 2] No such file or directory: 'missing.csv'\n")
        assert traceback.count("/pandas/") == 2
        assert "library frames omitted" in traceback
        assert not any(noise in traceback for noise in ("\x1b", "hutch_kernel", "IPython"))

    def test_a_syntax_error_shows_only_its_line(self, sandbox):
        traceback = sandbox.run_code("x = 1\nreturn x").error.traceback
        assert traceback.splitlines()[:2] == ['  File "<cell 1>", line 2', "    return x"]

    def test_runaway_recursion_is_folded(self, sandbox):
        error = sandbox.run_code("def ping(): pong()\ndef pong(): ping()\nping()").error
        assert error.name == "RecursionError"
        assert error.traceback.count("File ") == 50

    def test_a_task_group_is_one_error_with_its_members(self, server, sandbox):
        code = """
            import asyncio
            async def fail(): raise KeyError('inner' * 2)
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
        """
        with server.interpreter(sandbox).execute(code) as events:
            (error,) = (event for event in events if event["type"] == "error")
        assert error["name"] == "ExceptionGroup"
        assert "KeyError: 'innerinner'" in error["traceback"]

    def test_an_unknown_magic_is_one_error(self, server, sandbox):
        events = server.interpreter(sandbox).post("/execute", json={"code": "%nosuchmagic"}).events()
        assert [event["name"] for event in events if event["type"] == "error"] == ["UsageError"]

    def test_a_long_value_arrives_whole(self, sandbox):
        error = sandbox.run_code("class Done(BaseException): pass\nraise Done('a\\n' * 200_000)").error
        assert (error.name, error.value) == ("Done", "a\n" * 200_000)
        assert succeed(sandbox, "Done.__name__").text == "Done"

    def test_a_value_too_long_for_an_event_keeps_both_ends(self, sandbox):
        error = sandbox.run_code("import _hutch\nraise ValueError('<' + 'a' * _hutch.EVENT_MAX_BYTES + '>')").error
        assert (error.name, error.value[0], error.value[-1]) == ("ValueError", "<", ">")
        assert "cut to fit" in error.value

    @pytest.mark.parametrize(
        ("code", "name", "value"),
        [
            ("exit()", "SystemExit", ""),
            ("quit(2)", "SystemExit", "2"),
            ("import sys; sys.exit(0)", "SystemExit", "0"),
            ("raise ValueError('a' + chr(0xD900) + chr(0))", "ValueError", "a\ufffd\0"),
            ("raise KeyError(chr(0xD900))", "KeyError", r"'\ud900'"),
            ("class Odd(Exception): __str__ = None\nraise Odd", "Odd", "<exception str() failed>"),
        ],
    )
    def test_the_kernel_survives(self, sandbox, code, name, value):
        succeed(sandbox, "kept = 7")
        run = sandbox.run_code(code)
        assert (run.error.name, run.error.value, stderr(run)) == (name, value, "")
        assert succeed(sandbox, "kept").text == "7"

    def test_standard_input_is_empty(self, sandbox):
        code = """
            import getpass, io, os, sys
            for ask in (input, getpass.getpass):
                try:
                    ask('city? ')
                except EOFError:
                    print('refused')
            !read x; echo $?
            print(os.system('cat'), repr(sys.stdin.read()))
            sys.stdin = io.StringIO('Oslo')
            input()
        """
        run = succeed(sandbox, code)
        assert (stdout(run), run.text) == ("refused\nrefused\n1\n0 ''\n", "Oslo")

    def test_a_figure_that_cannot_be_drawn_is_an_error_once(self, sandbox):
        run = sandbox.run_code(r"import matplotlib.pyplot as plt; plt.title(r'$\nosuch$');")
        assert (run.error.name, stdout(run), stderr(run)) == ("ValueError", "", "")
        assert succeed(sandbox, "pass").results == []

    def test_the_error_that_ends_a_cell_outranks_an_earlier_one(self, sandbox):
        run = sandbox.run_code("class Bad:\n    def __repr__(self): return {}['repr']\ndisplay(Bad())\n1 / 0")
        assert run.error.name == "ZeroDivisionError"
        assert "KeyError: 'repr'" in stderr(run)


class TestResults:
    @pytest.mark.parametrize(
        ("code", "text"),
        [("'a'", "a"), ("''", ""), ('"it\'s"', "it's"), ("'a\\nb'", "a\\nb"), ("b'a'", "b'a'"), ("['a']", "['a']")],
    )
    def test_text_loses_its_outer_quotes(self, sandbox, code, text):
        assert succeed(sandbox, code).results[0].text == text

    def test_a_long_list_is_not_shortened(self, sandbox):
        (result,) = succeed(sandbox, "list(range(5000))").results
        assert result.text.endswith("4998,\n 4999]")
        assert result.json == list(range(5000))

    def test_containers_become_strict_json(self, sandbox):
        code = """
            import decimal, numpy as np, pandas as pd
            {
                'floats': [float('nan'), -np.inf, np.float32(0.5)],
                'exact': [2**63 - 1, 2**63, decimal.Decimal('1.10')],
                'times': [pd.NaT, pd.Timestamp('2024-02-29'), np.datetime64('2024-02-29T12:00', 'ns')],
                (1, 2): np.eye(2, dtype=int), None: (True,), 'a\\0': chr(0xD800),
            }
        """
        run = succeed(sandbox, code)
        assert run.results[0].json == {
            "floats": [None, None, 0.5],
            "exact": [2**63 - 1, str(2**63), "1.10"],
            "times": [None, "2024-02-29T00:00:00", "2024-02-29T12:00:00"],
            "(1, 2)": [[1, 0], [0, 1]],
            "null": [True],
            "a\ufffd": "\ufffd",
        }
        assert stderr(run) == ""

    @pytest.mark.parametrize(
        "code", ["[len]", "{1: 'a', '1': 'b'}", "a = []; a.append(a); a", "import numpy; [numpy.zeros(10**6 + 1)]"]
    )
    def test_a_container_with_no_json_form_has_only_text(self, sandbox, code):
        run = succeed(sandbox, code)
        assert (list(run.results[0].formats()), stderr(run)) == (["text"], "")

    def test_formatting_does_not_run_a_containers_own_iterator(self, sandbox):
        code = """
            import collections
            class Queue(list):
                def __iter__(self):
                    while self: yield self.pop()
                def __repr__(self): return 'Queue'
            queue = Queue([1, 2])
            display(queue, collections.Counter('aa'), [collections.namedtuple('Point', 'x')(1)], [len(queue)])
            [len(queue)]
        """
        assert [result.json for result in succeed(sandbox, code).results] == [None, {"a": 2}, [[1]], [2], [2]]

    @pytest.mark.parametrize("body", ["1 / 0", "'{}'", "{1: object()}", "42"])
    def test_a_bad_format_is_the_only_one_dropped(self, sandbox, body):
        code = f"class Odd:\n    def _repr_json_(self): return {body}\n    def _repr_html_(self): return '<p>'\nOdd()"
        run = succeed(sandbox, code)
        assert list(run.results[0].formats()) == ["text", "html"]
        assert "application/json" in stderr(run)

    @pytest.mark.parametrize("body", ["1 / 0", "42", "b'<p>'"])
    def test_bad_html_is_dropped_too(self, sandbox, body):
        run = succeed(sandbox, f"class Odd:\n    def _repr_html_(self): return {body}\nOdd()")
        assert list(run.results[0].formats()) == ["text"]
        assert "text/html" in stderr(run)

    def test_a_format_too_large_for_an_event_is_dropped(self, sandbox):
        run = succeed(sandbox, "import _hutch, IPython\nIPython.display.HTML('a' * _hutch.EVENT_MAX_BYTES)")
        assert list(run.results[0].formats()) == ["text"]
        assert "text/html form of a result was dropped" in stderr(run)

    def test_binary_and_unknown_formats(self, sandbox):
        code = "display({'application/pdf': b'%PDF', 'image/gif': b'GIF', 'application/x+json': {'a': 1}}, raw=True)"
        (result,) = succeed(sandbox, code).results
        assert base64.b64decode(result.pdf) == b"%PDF"
        assert result.extra == {"image/gif": base64.b64encode(b"GIF").decode(), "application/x+json": {"a": 1}}

    def test_only_a_displays_last_update_is_sent(self, sandbox):
        run = succeed(sandbox, "handle = display(0, display_id=True)\nfor step in range(1, 4): handle.update(step)")
        assert [result.text for result in run.results] == ["0", "3"]

    def test_a_large_dataframe_is_abridged_as_in_a_notebook(self, sandbox):
        code = "import pandas as pd; pd.DataFrame({'n': range(5_000_000)})"
        (result,) = succeed(sandbox, code).results
        assert "[5000000 rows x 1 columns]" in result.text
        assert result.data is None
        assert succeed(sandbox, "pd.options.display.max_columns").text == "20"

    @pytest.mark.parametrize(
        "code",
        [
            "import matplotlib.pyplot as plt; plt.barh(['n', 's'], [4, 9], xerr=[1, 2]); plt.show()",
            "from PIL import Image; Image.new('RGB', (2, 2)).show()",
        ],
    )
    def test_show_gives_a_png(self, sandbox, code):
        run = succeed(sandbox, code)
        (result,) = run.results
        assert base64.b64decode(result.png, validate=True).startswith(b"\x89PNG")
        assert (result.is_main_result, stderr(run)) == (False, "")


class TestAsyncio:
    @pytest.mark.parametrize(
        "code",
        [
            "asyncio.run(asyncio.sleep(0, 5))",
            "await asyncio.sleep(0)\nasyncio.run(asyncio.sleep(0, 5))",
            "asyncio.new_event_loop().run_until_complete(asyncio.sleep(0, 5))",
            "loop = asyncio.get_event_loop()\nn = loop.run_until_complete(asyncio.sleep(0, 5))\nloop.close()\nn",
        ],
    )
    def test_script_style_code_works_beside_await(self, sandbox, code):
        assert succeed(sandbox, f"import asyncio\n{code}").text == "5"
        assert succeed(sandbox, "await asyncio.sleep(0, 6)").text == "6"

    def test_tasks_run_between_cells_and_cannot_end_the_kernel(self, sandbox):
        code = """
            import asyncio
            async def work():
                await asyncio.sleep(0.05)
                open('done', 'w').close()
                raise SystemExit
            task = asyncio.create_task(work())
        """
        succeed(sandbox, code)
        wait_for_file(sandbox, "done")
        assert succeed(sandbox, "task.exception()").text == "SystemExit()"

    def test_context_variables_outlast_a_cell_that_awaits(self, sandbox):
        succeed(sandbox, "import asyncio, decimal\nawait asyncio.sleep(0)\ndecimal.setcontext(decimal.Context(2))")
        assert succeed(sandbox, "str(decimal.Decimal(1) / 3)").text == "0.33"


class TestSignals:
    @pytest.mark.parametrize(
        "wait", ["await asyncio.sleep(999)", "while True: await asyncio.sleep(0)", "asyncio.run(asyncio.sleep(999))"]
    )
    def test_an_interrupt_unwinds_asynchronous_code(self, server, sandbox, wait):
        interrupt(server, sandbox, f"import asyncio\ntry:\n    print('in')\n    {wait}\nfinally:\n    unwound = True")
        assert succeed(sandbox, "await asyncio.sleep(0, unwound)").text == "True"

    def test_an_interrupted_cells_figures_are_discarded(self, server, sandbox):
        code = """
            import time, matplotlib.pyplot as plt
            drawn = []
            plt.figure().canvas.mpl_connect('draw_event', drawn.append)
            plt.plot([1]); print('in'); time.sleep(999)
        """
        interrupt(server, sandbox, code)
        assert [result.text for result in succeed(sandbox, "len(drawn)").results] == ["0"]

    def test_a_cells_sigint_handler_ends_with_it(self, server, sandbox):
        succeed(sandbox, "import signal, time\nkept = signal.signal(signal.SIGINT, signal.SIG_DFL) and 7")
        interrupt(server, sandbox, "print('in'); time.sleep(999)")
        assert succeed(sandbox, "kept").text == "7"

    def test_signals_between_cells_harm_nothing(self, sandbox):
        code = """
            import os, signal, subprocess
            def time_out(*_):
                open('done', 'w').close()
                raise TimeoutError
            signal.signal(signal.SIGALRM, time_out)
            script = 'until test -e go; do sleep 0.01; done; kill -INT $PPID; kill -ALRM $PPID'
            sender = subprocess.Popen(script, shell=True)
        """
        succeed(sandbox, code)
        sandbox.files.write("go", "")
        wait_for_file(sandbox, "done")
        assert succeed(sandbox, "sender.wait()").text == "0"

    def test_a_handler_that_raises_straight_after_a_checkpoint_harms_nothing(self, sandbox):
        code = """
            import os, signal
            def time_out(_, frame):
                # Signals wait during a checkpoint, so one is due before the kernel is back in its own Python.
                if frame is None or (frame.f_back is None and frame.f_lineno == frame.f_code.co_firstlineno):
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    raise TimeoutError
            signal.signal(signal.SIGALRM, time_out)
            signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
            os.getpid()
        """
        pid = succeed(sandbox, code).text
        assert [succeed(sandbox, "os.getpid()").text for _ in range(3)] == [pid] * 3


class TestProcesses:
    def test_argv_holds_nothing_of_the_kernels(self, sandbox):
        assert succeed(sandbox, "import argparse; argparse.ArgumentParser().parse_args()").text == "Namespace()"

    @pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
    def test_a_pool_runs_a_cells_function(self, sandbox, method):
        succeed(sandbox, "import multiprocessing\nFACTOR = 3\ndef scale(n): return n * FACTOR")
        code = f"with multiprocessing.get_context('{method}').Pool(2) as pool: print(pool.map(scale, [1, 2]))"
        assert stdout(succeed(sandbox, code)) == "[3, 6]\n"

    def test_a_forked_child_exits_at_the_cells_end(self, sandbox):
        code = (
            "import os, sys\nif (pid := os.fork()) == 0: sys.exit(3)\nos.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])"
        )
        assert [result.text for result in succeed(sandbox, code).results] == ["3"]

    def test_a_module_in_the_working_directory_can_be_imported(self, sandbox):
        for number in range(5):
            sandbox.files.write(f"module{number}.py", f"value = {number}")
            assert succeed(sandbox, f"import module{number}; module{number}.value").text == str(number)


class TestRuntime:
    def test_every_promised_package_loads_quietly(self, sandbox):
        code = (
            "import bs4, jinja2, matplotlib, nbformat, numpy, openpyxl, pandas, PIL, plotly, pyarrow, requests\n"
            "import scipy.stats, seaborn, sklearn.cluster, sympy, xlrd"
        )
        assert stderr(succeed(sandbox, code)) == ""

    def test_store_keeps_a_variable(self, sandbox):
        assert succeed(sandbox, "kept = 7\n%store kept\ndel kept\n%store -r kept\nkept").text == "7"

    def test_sys_executable_has_pip_and_the_same_packages(self, sandbox):
        code = """
            import subprocess, sys, numpy
            def python(*arguments): return subprocess.check_output([sys.executable, *arguments], text=True).strip()
            python('-m', 'pip', '-V')[:4], python('-c', 'import numpy; print(numpy.__file__)') == numpy.__file__
        """
        assert succeed(sandbox, code).text == "('pip ', True)"

    def test_a_child_python_draws_without_building_a_font_cache(self, sandbox):
        script = """
import logging
logging.basicConfig(level=logging.INFO)  # Matplotlib logs a new cache at this level.
import matplotlib.pyplot as plt
plt.title('text')
plt.savefig('plot.png')
"""
        sandbox.files.write("draw.py", script)
        run = succeed(sandbox, "import os, subprocess, sys\nsubprocess.run([sys.executable, 'draw.py'])\nos.listdir()")
        assert (sorted(run.results[0].json), stderr(run)) == (["draw.py", "plot.png"], "")


def wait_for_file(sandbox, path):
    """Waits without running a cell."""

    def exists():
        try:
            sandbox.files.read(path)
        except FileNotFoundException:
            return False
        return True

    wait_until(exists, f"{path} exists")
