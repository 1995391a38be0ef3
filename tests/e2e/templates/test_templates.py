"""What docs/configuration.md promises."""

import os
import signal
from pathlib import Path

import pytest

from harness.accounts import needs_root, ordinary_account
from harness.cells import PRELUDE, outcomes, run, value_of
from harness.network import web_server
from harness.processes import ProcessSet, descendants
from harness.server import refused_start, running_server
from harness.templates import refusal, write_files
from harness.waiting import wait_until

SALES_SCRIPT = """
import ctypes, mmap, os, random, numpy as np, pandas as pd
ctypes.CDLL(None).printf(b"loading")
pd.read_csv('/data/sales.csv').to_parquet('/tmp/sales.parquet')
sales = pd.read_parquet('/tmp/sales.parquet')
big = pd.DataFrame({'x': np.ones(25_000_000)}, copy=False)
region, loaded_as = os.environ['REGION'], os.urandom(8).hex()
rng, dice = np.random.default_rng(), random.Random()
legacy, wrapped = np.random.RandomState(1), np.random.RandomState(np.random.PCG64())
kept = {'drawn': [np.random.default_rng(), np.random.RandomState(), random.Random()], 'seeded': random.Random(1)}
kept['replayed'] = np.random.default_rng(np.random.SeedSequence().entropy)
try:
    open('/out/from-script', 'w').close()
except OSError as error:
    refusal = error.strerror
scrap = [str(number) for number in range(500_000)]
scrap[:] = [None] * len(scrap)
areas = [mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE) for _ in range(64)]
for area in areas:
    area[0] = 1
"""

# At start-up a mount is mapped once for each uid, which is slow for the default thousand.
CONFIG = """
max-sandboxes = 16
memory-mb = 300
disk-mb = 77
pool-size = 0
mount = common:/common
allow-domain = a.test
allow-domain = b.test
service = a.test:80={origin}
service = b.test:80={origin}
service = c.test:80={origin}

[template sales]
startup-script = sales.py
preload = sqlite3, tomllib
mount = data:/data
mount = out:/out:rw
env = REGION=north = up
memory-mb = 128
allow-domain = b.test
allow-domain = c.test

[template offline]
network = none

[template slow]
startup-script = slow.py
"""


def listing(server):
    return {template["templateID"]: template for template in server.control.get("/templates").json()}


def template_pids(server, argument):
    """Inits have the same command line, but a pid namespace of their own."""
    pid = server.pid
    children = [Path("/proc", child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return [
        int(child.name)
        for child in children
        if argument in (child / "cmdline").read_text() and f"NSpid:\t{child.name}\n" in (child / "status").read_text()
    ]


@pytest.fixture(scope="class")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    with web_server(folder / "common") as origin:
        files = {
            "hutchd.conf": CONFIG.format(origin=origin.address),
            "sales.py": SALES_SCRIPT,
            "slow.py": "import time; time.sleep(3600)",
            "data/sales.csv": "amount\n120\n30\n",
            "common/note": "for all",
            "out/kept": "",
        }
        config = write_files(folder, files)
        (folder / "data/sales.csv").chmod(0o600)
        with running_server(tmp_path_factory.mktemp("server"), ["--config", config]) as server:
            yield server


class TestServing:
    @pytest.fixture
    def sales(self, served):
        with served.create_sandbox(template="sales") as sandbox:
            yield sandbox

    def test_the_scripts_variables_are_there_and_it_ran_once(self, served, sales):
        assert value_of(sales, "int(sales.amount.sum()), region") == (150, "north = up")
        run(sales, "sales.loc[0, 'amount'] = 0")
        other = served.create_sandbox(template="sales")
        assert value_of(other, "int(sales.amount.sum()), loaded_as") == (150, value_of(sales, "loaded_as"))

    def test_memory_that_the_script_mapped_where_objects_had_been_is_ordinary_memory(self, sales):
        """Allocators count on zeros after MADV_DONTNEED, and realloc on mremap."""
        discard = "for area in areas: area.madvise(mmap.MADV_DONTNEED)"
        assert value_of(sales, "{area[0] for area in areas}", discard) == {0}
        grow = "ends = set()\nfor area in areas: area.resize(256 << 20); ends.add(area[-1]); area.close()"
        assert value_of(sales, "ends", grow) == {0}

    def test_a_new_version_of_a_package_does_not_cost_a_context_the_scripts_variables(self, sales):
        install = "write(sysconfig.get_path('purelib') + f'/{name}.py', '__version__ = 99')"
        notice = run(sales, f"{PRELUDE}import sysconfig\nfor name in 'pandas', 'kiwisolver': {install}").logs.stderr
        assert "the template's start-up script uses it. Only a new Python process" in "".join(notice)
        sales.restart_code_context("python")
        assert value_of(sales, "int(sales.amount.sum()), kiwisolver.__version__", "import kiwisolver") == (150, 99)

    @needs_root
    def test_each_context_is_told_once_that_it_keeps_a_replaced_library(self, sales):
        assert run(sales, "import zlib").logs.stderr == []
        # As an upgrade does it: the name that programs load comes to lead to another file.
        upgrade = "cd /usr/lib/*-linux-gnu && cp libz.so.1 libz.so.1.99 && ln -sf libz.so.1.99 libz.so.1"
        sales.commands.run(upgrade, user="root")
        for _ in range(2):
            notice = "".join(run(sales, "1").logs.stderr)
            assert notice.startswith("The system has another libz.so.1, but this interpreter keeps the old code")
            assert run(sales, "2").logs.stderr == []
            sales.restart_code_context("python")

    def test_what_it_printed_from_c_reaches_no_cell(self, sales):
        assert run(sales, "print('first')").logs.stdout == ["first\n"]

    def test_the_main_thread_has_its_own_id_and_not_the_templates(self, sales):
        same = "threading.main_thread().native_id == os.getpid()"
        assert value_of(sales, same, "import threading")
        assert sales.run_code("os._exit(1)").error.name == "KernelCrash"
        assert value_of(sales, same)

    def test_its_memory_is_not_charged_until_it_is_written(self, sales):
        assert value_of(sales, "float(big.x.values.sum())", "import time; time.sleep(0.2)") == 25e6
        assert sales.run_code("copy = big.copy(); time.sleep(20)").error.name == "MemoryError"

    def test_a_restarted_kernel_has_the_variables(self, sales):
        assert sales.run_code("import os; os._exit(1)").error.name == "KernelCrash"
        run(sales, "del big")
        sales.restart_code_context(sales.list_code_contexts()[0])
        assert value_of(sales, "len(big)") == 25_000_000

    def test_arrow_works_after_the_script_used_its_threads(self, sales):
        assert value_of(sales, "len(pd.read_parquet('copy'))", "sales.to_parquet('copy')") == 2

    def test_generators_are_reseeded(self, served, sales):
        draws = "random.random(), np.random.random(), rng.random(), dice.random()"
        draws += ", *(each.random() for each in kept['drawn'])"
        assert len({*value_of(sales, draws), *value_of(served.create_sandbox(template="sales"), draws)}) == 14
        assert value_of(sales, "kept['seeded'].random() == random.Random(1).random()")
        replayed = "kept['replayed'].random()"
        assert value_of(sales, replayed) == value_of(served.create_sandbox(template="sales"), replayed)

    def test_reseeded_generators_are_seeded_afresh_in_a_copy_too(self, sales):
        draws = "legacy.random(), wrapped.random(), rng.random()"
        [copy] = sales.fork()
        with copy:
            assert len({*value_of(copy, draws), *value_of(sales, draws)}) == 6

    def test_preloads_envs_and_mounts_are_the_templates_alone(self, served, sales):
        facts = "'tomllib' in sys.modules, os.environ.get('REGION'), os.path.exists('/data'), read('/common/note')"
        assert value_of(sales, facts) == (True, "north = up", True, "for all")
        assert value_of(served.create_sandbox(), facts) == (False, None, False, "for all")
        assert sales.commands.run("echo $REGION $E2B_TEMPLATE_ID").stdout == "north = up sales\n"
        own = served.create_sandbox(template="sales", envs={"REGION": "south"})
        assert value_of(own, "os.environ['REGION']") == "south"

    def test_the_script_only_reads_a_writable_mount(self, sales):
        assert value_of(sales, "refusal") == "Read-only file system"
        assert outcomes(sales, "write('/out/new')", "write('/data/new')") == ["ok", "EROFS"]

    def test_each_sandbox_is_described_by_its_own_template(self, served, sales):
        info = served.control.get(f"/sandboxes/{sales.sandbox_id}").json()
        assert (info["templateID"], info["memoryMB"], info["diskSizeMB"]) == ("sales", 128, 77)
        assert info["sandboxID"] in [
            each["sandboxID"] for each in served.control.get("/sandboxes?template=sales").json()
        ]
        policy = served.control.get(f"/hutch/v1/sandboxes/{sales.sandbox_id}/policy").json()
        assert {mount["path"] for mount in policy["mounts"]} == {"/data", "/out", "/common"}
        assert (policy["limits"]["memoryMB"], policy["network"]["templateAllowDomains"]) == (128, ["b.test", "c.test"])
        assert "128 MB memory, 77 MB disk" in served.log().partition("Template    sales")[2]

    @pytest.mark.parametrize(("template", "reached"), [("base", "ab"), ("sales", "b"), ("offline", "")])
    def test_a_name_must_pass_both_ceilings(self, served, template, reached):
        attempts = [f"socket.create_connection(('{name}.test', 80))" for name in "abc"]
        setup = "def reaches(attempt):\n    try: return bool(attempt())\n    except OSError: return False"
        sandbox = served.create_sandbox(template=template)
        seen = [value_of(sandbox, f"reaches(lambda: {attempt})", setup) for attempt in attempts]
        assert seen == [name in reached for name in "abc"]

    def test_templates_are_listed_and_a_slow_one_holds_up_nothing(self, served, sales):
        templates = listing(served)
        assert templates["code-interpreter-v1"]["aliases"] == ["code-interpreter-v1", "base"]
        assert (templates["sales"]["buildStatus"], templates["sales"]["memoryMB"]) == ("ready", 128)
        assert templates["slow"]["buildStatus"] == "building"
        assert "this server has base, code-interpreter-v1, sales, offline, slow" in refusal(served, "sale")

    @pytest.mark.one_server
    def test_one_that_dies_is_restarted(self, served, sales):
        served.expect_error("the template 'sales' failed: it ended with signal SIGKILL")
        (pid,) = template_pids(served, "tomllib")
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: "starting it again" in served.log(), "the death is noticed")
        assert value_of(served.create_sandbox(template="sales"), "loaded_as") != value_of(sales, "loaded_as")


# Each template's settings, its script, and what its failure must say.
FAULTS = {
    "raises": ("", "x = 1\n\nx / 0", "the start-up script, line 3: ZeroDivisionError"),
    "thread": (
        "",
        "import threading, time\nthreading.Thread(target=time.sleep, args=[99], name='poll').start()",
        "poll",
    ),
    "file": ("", "file = open('/etc/hostname')", "left files open, which a sandbox cannot inherit: /etc/hostname"),
    "shared": ("", "import mmap; board = mmap.mmap(-1, 4096)", "left shared memory"),
    "protected": ("", "import mmap; board = mmap.mmap(-1, 4096, prot=mmap.PROT_READ)", "left shared memory"),
    "preload": ("preload = absent", None, "preload absent: ModuleNotFoundError"),
    "late": ("max-startup-seconds = 1", "import time; time.sleep(99)", "no answer in 1 s (max-startup-seconds)"),
    "no-script": ("startup-script = absent.py", None, "absent.py: No such file"),
    "no-mount": ("mount = absent:/data", None, "absent: No such file"),
    "state": ("mount = state:/data", None, "overlaps the state directory"),
    "home": ("mount = open:/home/user", "pass", "would load what it left there, by way of /home/user"),
    "path": ("mount = open:/data:rw\nenv = PYTHONPATH=/a:/data/lib", "pass", "by way of PYTHONPATH"),
    "scripts": ("mount = open:/data:rw\nstartup-script = open/a.py", None, "would let code change the start-up script"),
}


def test_a_template_that_cannot_start_says_why_and_the_rest_serve(start_server, tmp_path):
    files = {f"scripts/{name}.py": script for name, (_, script, _) in FAULTS.items() if script}
    sections = [
        f"[template {name}]\n{settings}\n" + (f"startup-script = scripts/{name}.py\n" if script else "")
        for name, (settings, script, _) in FAULTS.items()
    ]
    config = write_files(tmp_path, files | {"hutchd.conf": "".join(sections), "state/unused": "", "open/a.py": ""})
    server = start_server("--config", config, "--pool-size", 0, state_dir=tmp_path / "state")
    server.expect_error("the template '[a-z-]+' failed")

    wait_until(lambda: all("error" in listing(server)[name] for name in FAULTS), "every template has failed")
    for name, (_, _, cause) in FAULTS.items():
        assert any(f"'{name}' failed" in line and cause in line for line in server.log().splitlines())
        assert cause in listing(server)[name]["error"]
    for name in ("raises", "state"):
        assert FAULTS[name][2] in refusal(server, name)
    assert server.create_sandbox().run_code("1 + 1").text == "2"


FROM_PID_50 = 'for _ in $(seq 50); do /bin/true; done; exec "$@"'
DRAW_AS_THE_TEMPLATES_PID = """
def draw():
    reader, writer = os.pipe()
    while True:
        if (pid := os.fork()) == 0:
            os.write(writer, ssl.RAND_bytes(16) if os.getpid() == template_pid else b'')
            os._exit(0)
        os.wait()
        if pid >= template_pid:
            os.close(writer)
            return os.read(reader, 16)
"""


@needs_root
def test_openssl_draws_afresh_in_a_process_with_the_templates_pid():
    """OpenSSL notices a fork only by the pid, and in a container the template's is as low as a sandbox's."""
    with ordinary_account(subordinate_ids=True, cgroup=False) as account:
        folder = account.make_folder()
        account.write(folder / "a.py", "import os, ssl; ssl.create_default_context(); template_pid = os.getpid()")
        account.write(folder / "hutchd.conf", "[template base]\nstartup-script = a.py")
        in_container = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", FROM_PID_50, "sh"]
        options = ["--config", folder / "hutchd.conf", "--allow-weak-limits"]
        with (
            running_server(folder, options, launcher=in_container + account.launcher, preload=False) as server,
            ProcessSet(descendants(server.process.pid)),  # unshare passes no signal on.
        ):
            first, second = (value_of(server.create_sandbox(), "draw()", DRAW_AS_THE_TEMPLATES_PID) for _ in range(2))
            server.kill()
    assert len(first) == 16
    assert first != second


def test_the_default_templates_failure_stops_the_server(tmp_path):
    config = write_files(tmp_path, {"hutchd.conf": "[template base]\nstartup-script = a.py", "a.py": "\nx = ("})
    assert "the start-up script, line 2: SyntaxError" in refused_start(tmp_path / "state", "--config", config)
