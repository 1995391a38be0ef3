"""Between cells a kernel copies the pages that it is likely to write, and shares again those that it left unchanged."""

import contextlib
import time
from pathlib import Path

import pytest

from harness.accounts import limited_memory, needs_root
from harness.cells import fork_context, run, value_of
from harness.processes import children, status_field
from harness.restarts import connect, processes_in
from harness.server import running_server
from harness.waiting import wait_until

# The sanitizer writes a shadow of every page, and keeps its own heap.
pytestmark = pytest.mark.plain_only

MB = 64
# One page in each 64 MB is left out on purpose, and the interpreter has a few megabytes of its own.
MOST, LITTLE = MB * 0.9, MB * 0.25
SETUP = f"""
import ctypes, mmap, os, resource, time

def make(advice=mmap.MADV_NORMAL):
    area = mmap.mmap(-1, {MB} << 20, flags=mmap.MAP_PRIVATE)
    area.madvise(advice)
    stamp(area, 1)
    return area

def stamp(area, value):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    area[::4096] = bytes([value]) * (len(area) // 4096)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
"""


def megabytes(pid, field):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


class Watched:
    """A sandbox whose first kernel and standbys are seen from the host, since a cell would disturb them."""

    def __init__(self, server):
        self.sandbox = server.create_sandbox()
        self.init = processes_in(server, self.sandbox)[0]
        self.context_count = 1
        run(self.sandbox, SETUP)
        self.kernel = next(pid for pid in children(self.init) if status_field(pid, "Name") == "hutch-template")
        self.settle()

    def named(self, name):
        found = set()
        for pid in children(self.init):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if status_field(pid, "Name") == name:
                    found.add(pid)
        return found

    def is_asleep(self):
        def state():
            return [status_field(self.kernel, field) for field in ("State", "voluntary_ctxt_switches")]

        before = state()
        time.sleep(0.1)
        return before == state() and before[0] == "S"

    def run(self, code):
        """Returns once the cell's checkpoint has been taken, and the kernel has done all that it will do ahead."""
        text = run(self.sandbox, code).text
        self.settle()
        return text

    def settle(self):
        # A checkpoint is due 20 ms after a cell. Once init has answered later than that, it has asked for it.
        time.sleep(0.03)
        self.sandbox.files.exists("/")
        wait_until(lambda: self.is_asleep() and len(self.named("hutch-standby")) == self.context_count, "it is idle")

    def held_mb(self):
        """What standbys alone hold: the old pages, of which the kernel has made copies."""
        total = 0
        for pid in self.named("hutch-standby"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, StopIteration):
                total += megabytes(pid, "Private_Dirty")
        return total

    def wait_for_copies(self):
        wait_until(lambda: self.held_mb() > MOST, "the pages have been copied")
        self.settle()


@pytest.fixture
def watched(server):
    watched = Watched(server)
    yield watched
    watched.sandbox.kill()


@pytest.mark.parametrize("advice", ["MADV_NORMAL", "MADV_HUGEPAGE", "MADV_NOHUGEPAGE"])
def test_a_cell_that_writes_what_the_last_one_did_hardly_faults_and_can_still_be_undone(watched, advice):
    watched.run(f"area = make(mmap.{advice})")
    for value in (2, 3):
        watched.wait_for_copies()
        assert int(watched.run(f"stamp(area, {value})")) < 100

    watched.wait_for_copies()
    assert watched.sandbox.run_code("stamp(area, 4); os.abort()").error.name == "KernelCrash"
    assert value_of(watched.sandbox, "set(area[::4096]), set(area[1::4096])") == ({3}, {0})


def test_threads_that_only_wait_do_not_stop_the_copying(watched):
    watched.run("""
        import concurrent.futures
        pool = concurrent.futures.ThreadPoolExecutor()
        area = pool.submit(make).result()
    """)
    watched.run("stamp(area, 2)")
    watched.wait_for_copies()
    assert int(watched.run("stamp(area, 3)")) < 100

    watched.wait_for_copies()
    assert watched.sandbox.run_code("stamp(area, 4); os.abort()").error.name == "KernelCrash"
    assert value_of(watched.sandbox, "pool.submit(lambda: set(area[::4096])).result()") == {3}


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=work).start()",
        "threading.Thread(target=lambda: (work(), threading.Event().wait())).start()",
        "threading.Thread(target=lambda: (select.select([fifo], [], []), loop.call_soon_threadsafe(work))).start()",
        "loop.add_reader(fifo, lambda: (loop.remove_reader(fifo), work()))",
    ],
)
def test_what_is_done_in_the_background_after_the_copying_outlasts_a_crash(watched, start):
    watched.run(f"""
        import asyncio, select, threading
        os.mkfifo('fifo')
        area, fifo, loop = make(), os.open('fifo', os.O_RDWR), asyncio.get_running_loop()
        def work():
            global loop_was_running
            os.read(fifo, 1)
            loop_was_running = loop.is_running()
            stamp(area, 7)
            open('done', 'w').close()
        {start}
    """)
    watched.run("stamp(area, 2)")
    watched.wait_for_copies()

    watched.sandbox.commands.run("echo > fifo")
    wait_until(lambda: watched.sandbox.files.exists("done"), "the work is done")

    assert watched.sandbox.run_code("stamp(area, 8); os.abort()").error.name == "KernelCrash"
    assert value_of(watched.sandbox, "set(area[::4096]), loop_was_running") == ({7}, True)


def test_pages_are_copied_for_as_long_as_cells_write_them(watched):
    # Apart, since pages are forgotten a region at a time.
    gap = "mmap.mmap(-1, 128 << 20, prot=0)"
    watched.run(f"busy, above, idle, below = make(), {gap}, make(), {gap}")
    for value in range(12):
        watched.run(f"stamp(busy, {value})")

    watched.wait_for_copies()
    assert int(watched.run("stamp(busy, 1)")) < 100
    assert int(watched.run("stamp(idle, 1)")) > 1000


def test_a_quick_cell_in_between_does_not_make_it_forget(watched):
    for code in ("area = make()", "1", "2", "3"):
        run(watched.sandbox, code)

    watched.settle()
    watched.wait_for_copies()
    assert int(watched.run("stamp(area, 2)")) < 100


def test_the_copies_are_given_back_after_a_rest_and_made_again_after_a_cell(watched):
    watched.run("area = make()")
    watched.wait_for_copies()
    first = watched.named("hutch-standby")

    wait_until(lambda: not watched.named("hutch-standby") & first, "it has rested")
    watched.settle()
    assert watched.held_mb() < 1

    watched.run("pass")
    watched.wait_for_copies()
    assert watched.sandbox.run_code("stamp(area, 2); os.abort()").error.name == "KernelCrash"
    assert value_of(watched.sandbox, "set(area[::4096])") == {1}


def test_the_copies_are_given_back_before_a_pause(server, watched):
    watched.run("area = make()")
    watched.wait_for_copies()
    first = watched.named("hutch-standby")

    watched.sandbox.pause()

    connect(server, watched.sandbox)
    watched.settle()
    assert not watched.named("hutch-standby") & first
    assert watched.held_mb() < LITTLE


@pytest.mark.parametrize("sharer", ["context", "child"])
def test_what_a_fork_shares_stays_shared(server, watched, sharer):
    watched.run("area = make()")
    watched.wait_for_copies()
    if sharer == "context":
        fork_context(server, watched.sandbox)
        watched.context_count = 2
    else:
        run(watched.sandbox, "if os.fork() == 0: time.sleep(600)")

    for _ in range(2):
        watched.run("pass")
        assert megabytes(watched.kernel, "Private_Dirty") < LITTLE


def test_memory_that_was_freed_is_not_filled_again(watched):
    watched.run("area = make(mmap.MADV_NOHUGEPAGE)")
    watched.wait_for_copies()
    before = megabytes(watched.kernel, "Anonymous")

    assert watched.run("area.madvise(mmap.MADV_DONTNEED); sum(area[::4096])") == "0"

    assert megabytes(watched.kernel, "Anonymous") < before - MB + LITTLE


def test_a_file_that_is_mapped_in_its_place_is_not_written(watched):
    watched.run(f"area = make(); file = open('sparse', 'w+b'); file.truncate({MB} << 20)")
    watched.wait_for_copies()

    watched.run("""
        libc = ctypes.CDLL(None)
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(area)))
        libc.mmap(address, ctypes.c_size_t(len(area)), 3, mmap.MAP_SHARED | 0x10, file.fileno(), ctypes.c_long(0))
        assert sum(area[::4096]) == 0
        before = os.stat('sparse')
    """)

    assert value_of(watched.sandbox, "os.stat('sparse') == before")


def test_a_sandbox_at_its_limit_is_not_killed_for_its_copies(start_server):
    watched = Watched(start_server("--memory-mb", MB + 24))
    watched.run("area = make()")
    for value in range(2, 6):
        watched.wait_for_copies()
        execution = run(watched.sandbox, f"stamp(area, {value}); time.sleep(0.1); area[0]")
        assert (execution.text, execution.logs.stderr) == (str(value), [])


@needs_root
def test_the_copies_go_first_when_the_server_has_little_memory_left(tmp_path):
    with (
        limited_memory(1024) as launcher,
        running_server(tmp_path, ["--pool-size", 0, "--min-free-mb", 0], launcher=launcher, preload=False) as server,
    ):
        watched, neighbour = Watched(server), server.create_sandbox()
        watched.run("area = make()")
        watched.wait_for_copies()

        run(neighbour, "held = b'x' * (520 << 20)")
        wait_until(lambda: watched.held_mb() < LITTLE, "they are given back")
        watched.run("stamp(area, 2)")
        assert watched.held_mb() < LITTLE

        neighbour.kill()
        wait_until(lambda: watched.run("stamp(area, 3)") and watched.held_mb() > MOST, "they are made again")


def test_pages_of_the_template_that_a_cell_left_unchanged_are_shared_again(server):
    sandbox = server.create_sandbox()
    # Counting references copies the page of every object, and a few really change.
    touch = """
        import json, os, sys
        modules = [module for module in sys.modules.values() if type(module) is type(sys)]
        for module in modules:
            for value in list(vars(module).values()): pass
        json.decoder.NaN = 'changed'
        print(os.getpid(), next(line for line in open('/proc/self/status') if 'RssAnon' in line).split()[1])
    """
    pid, before_kb = map(int, "".join(run(sandbox, touch).logs.stdout).split())

    def copied_kb():
        return int(sandbox.commands.run(f"grep RssAnon /proc/{pid}/status").stdout.split()[1])

    # If init has measured the sandbox during the cell, it counts as large, and then this takes a long rest.
    wait_until(lambda: copied_kb() < before_kb * 0.6, "the kernel has dropped its copies")
    assert value_of(sandbox, "json.decoder.NaN, json.loads('[1.5]')") == ("changed", [1.5])
    sandbox.kill()
