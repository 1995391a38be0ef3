"""What a snapshot or a fork carries, and what it names instead. Making one must leave the source as it was."""

import contextlib
import json
import os
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import SandboxException

from harness.archives import archiver_killed, rewritten, store_instead
from harness.boundary import LIMITS, ways
from harness.cells import LOADED_AFRESH, PRELUDE, run, value_of
from harness.client import next_event
from harness.packages import wheel
from harness.restarts import archives_of
from harness.waiting import wait_until

# Everything about a tree that a copy must keep. It opens each folder, so modes are read before they are changed.
SURVEY = """
import hashlib, stat
def survey(root):
    found, inodes = {}, {}
    def visit(path):
        status = os.lstat(path)
        facts = [oct(status.st_mode), status.st_mtime_ns, inodes.setdefault(status.st_ino, path)]
        if stat.S_ISLNK(status.st_mode):
            facts.append(os.readlink(path))
        else:
            os.chmod(path, 0o700)
            facts.append({name: os.getxattr(path, name) for name in os.listxattr(path)})
        if stat.S_ISREG(status.st_mode):
            with open(path, 'rb') as file:
                facts += [status.st_size, status.st_blocks, hashlib.sha256(file.read(8 << 20)).hexdigest()]
        found[path] = facts
        for name in sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else ():
            visit(path + b'/' + name)
    visit(root)
    return found
"""

AWKWARD_TREE = r"""
os.makedirs('/data/closed/inner'); os.chdir('/data'); os.mkdir('empty')
for name in ['a b', 'new\nline', '"q\\', '-x', '\u65e5\u672c', 'e\u0301', '\u00e9', '\udcff\udcfe', 'n' * 255, '._a']:
    write(name, ascii(name))
    os.symlink(name, 'link to ' + name[:99])
    os.link(name, 'closed/inner/' + name)
    with open('empty/../sparse ' + name[:99], 'wb') as file:
        file.seek(1 << 20); file.write(b'middle'); file.truncate(3 << 20)
write('nothing', '')
with open('random', 'wb') as file:
    file.write(os.urandom(1_500_000))
with open('hole', 'wb') as file:
    file.truncate(1 << 40)
with open('tail', 'wb') as file:
    file.seek(5 << 20); file.write(b'end')
os.symlink('/no/such/' + 'x' * 300, 'dangling'); os.link('dangling', 'dangling too', follow_symlinks=False)
os.symlink('/usr', 'outside'); os.mkfifo('fifo')
for path in ['secret', 'closed/secret', 'closed/inner/secret']:
    write(path, path)
os.link('closed/secret', 'zz'); os.link('secret', 'closed/zz')
for path in ['secret', 'closed']:
    for name in ['user.plain', 'user.a=b %\u00e9']:
        outcome(lambda: os.setxattr(path, name, b'\0\xff\n'))  # Before Linux 6.6, tmpfs has none.
os.utime('random', ns=(1, 1_234_567_890_123_456_789)); os.utime('closed', (0, 0))
os.utime('dangling', (5, 5), follow_symlinks=False)
os.chmod('nothing', 0o4751); os.chmod('empty', 0o1555)
for path in ['secret', 'closed/secret', 'closed/inner', 'closed']:
    os.chmod(path, 0)
"""


@pytest.fixture
def fork():
    """Forks a sandbox. The copy ends with the test."""
    with contextlib.ExitStack() as cleanup:

        def fork(sandbox):
            [copy] = sandbox.fork()
            assert not isinstance(copy, Exception), copy
            return cleanup.enter_context(copy)

        yield fork


def note_of(sandbox, **options):
    """Nothing if it says only that libraries were loaded afresh."""
    note = "".join(sandbox.run_code("true=1", **options).logs.stderr)
    return "" if note == f"[hutch] Before this cell: {LOADED_AFRESH}\n" else note


@contextlib.contextmanager
def running_cell(server, sandbox, code):
    """A cell that has run `code`, and goes on once the block ends."""
    wait = "print('waiting', flush=True)\nimport os, time\nwhile not os.path.exists('/tmp/go'): time.sleep(0.01)"
    with server.interpreter(sandbox).execute(f"{code}\n{wait}") as events:
        next_event(events, "stdout")
        yield
        sandbox.files.write("/tmp/go", "")
        assert "error" not in [event["type"] for event in events]


class TestFiles:
    def test_a_tree_is_the_same_in_every_detail(self, sandbox, fork):
        run(sandbox, PRELUDE + AWKWARD_TREE + "del file, libc")
        with ThreadPoolExecutor() as pool:
            copies = list(pool.map(fork, [sandbox, sandbox]))
        assert note_of(copies[0]) == ""
        original = value_of(sandbox, "survey(b'/data')", SURVEY)
        assert original[b"/data/closed"][0] == "0o40000"
        assert original[b"/data/hole"][4:6] == [1 << 40, 0]
        for copy in copies:
            assert value_of(copy, "survey(b'/data')", SURVEY) == original

    def test_a_tree_deeper_than_a_path_or_the_descriptors_reach(self, sandbox, fork):
        def descend(name, depth, step=""):
            return f"os.chdir('/tmp')\nfor _ in range({depth}):\n    {step}os.chdir({name!r})\n"

        deep, too_deep = ("dddd", 1100), ("t" * 200, 100)
        run(sandbox, PRELUDE + descend(*too_deep, f"os.mkdir({too_deep[0]!r}); "))
        run(sandbox, descend(*deep, "os.mkdir('dddd'); ") + "write('end'); os.link('end', '/tmp/z'); os.chdir('/')")
        copy = fork(sandbox)
        assert "Paths too long to be carried: /tmp/ttt" in note_of(copy)
        assert value_of(copy, "read('end'), os.path.samefile('end', '/tmp/z')", descend(*deep)) == ("x", True)

    def test_what_a_fresh_sandbox_without_a_disk_has_stays_changed_or_removed(self, start_server, fork):
        sandbox = start_server("--mode", "reduced").create_sandbox()
        sandbox.commands.run(
            "rm /opt/venv/bin/python3; echo '# mine' >> /opt/venv/pip.conf; rm -r /var/tmp /mnt; echo hi > /mnt; "
            "mv /opt/venv/var /opt/venv/moved; echo shared > /dev/shm/note"
        )
        listing = "find / -xdev -printf '%p %y %m %l\\n' | sort; cat /mnt /opt/venv/pip.conf /dev/shm/note"
        expected = sandbox.commands.run(listing).stdout
        assert fork(fork(sandbox)).commands.run(listing).stdout == expected

    @pytest.mark.boundary
    def test_metadata_is_carried_and_a_socket_is_named(self, sandbox, fork):
        sandbox.files.write("report.csv", "a,b", metadata={"owner": "finance"})
        run(sandbox, "import socket; socket.socket(socket.AF_UNIX).bind('/tmp/service')")
        copy = fork(sandbox)
        assert copy.files.get_info("report.csv").metadata == {"owner": "finance"}
        assert "Sockets that were not carried: /tmp/service." in note_of(copy)
        assert not copy.files.exists("/tmp/service")

    def test_a_long_list_of_what_was_not_carried_is_cut_and_counted(self, sandbox, fork):
        run(sandbox, "import socket\nfor n in range(300): socket.socket(socket.AF_UNIX).bind(f'/tmp/{n:03}')")
        for _ in range(10):
            sandbox.commands.run("exec sleep 400", background=True, timeout=0).disconnect()
        note = note_of(fork(sandbox))
        assert f" and {300 - note.count('/tmp/')} more." in note
        assert (note.count("exec sleep 400"), "Nor were 2 more." in note) == (8, True)

    def test_installed_packages_are_in_place_before_the_variables(self, sandbox, fork):
        source = "__version__ = '99'\nclass Table: pass"
        for package in [wheel("pandas", "99", {"pandas/__init__.py": source}), wheel("ledger", "1")]:
            sandbox.files.write(package.filename, package.content)
        sandbox.commands.run("pip install --no-index --no-deps *.whl")
        run(sandbox, "import ledger, pandas; table = pandas.Table()")
        copy = fork(sandbox)
        assert note_of(copy) == ""
        assert value_of(copy, "pandas.__version__, ledger.__version__, type(table) is pandas.Table") == (
            "99",
            "1",
            True,
        )

    def test_the_archive_is_as_documented(self, server, sandbox):
        before = archives_of(server)
        run(sandbox, "x = 1; import os; os.remove('/opt/venv/pip.conf'); open('mine', 'w').close()")
        snapshot = sandbox.create_snapshot()
        [path] = archives_of(server) - before
        with tarfile.open(path) as archive:
            manifest = json.load(archive.extractfile("hutch.json"))
            files = [member.name for member in archive if not member.isdir()]
        assert type(sandbox).delete_snapshot(snapshot.snapshot_id)
        assert sorted(files[2:4]) == ["files/home/user/mine", "removed/opt/venv/pip.conf"]
        assert files[:2] + files[4:] == ["hutch.json", "history/000000", "variables/0/000000", "report.json"]
        assert (manifest["format"], manifest["files"]) == (3, True)
        assert manifest["contexts"] == [
            {"id": "python", "language": "python", "cwd": "/home/user", "lastCell": 1},
            {"id": "javascript", "language": "javascript", "cwd": "/home/user", "lastCell": 0},
        ]


class TestContexts:
    def test_envs_are_carried_under_the_callers_and_the_new_id(self, create_sandbox):
        sandbox = create_sandbox(envs={"KEPT": "old", "REPLACED": "old"})
        run(sandbox, "x = 1")
        snapshot = sandbox.create_snapshot()
        copy = create_sandbox(template=snapshot.snapshot_id, envs={"REPLACED": "new"})
        expected = ["old", "new", copy.sandbox_id]
        assert copy.commands.run("echo $KEPT $REPLACED $E2B_SANDBOX_ID").stdout.split() == expected
        assert value_of(copy, "[os.environ[name] for name in ('KEPT', 'REPLACED', 'E2B_SANDBOX_ID')]") == expected
        assert type(sandbox).delete_snapshot(snapshot.snapshot_id)

    def test_each_keeps_its_id_folder_count_and_variables(self, sandbox, fork):
        other, unused = sandbox.create_code_context(cwd="/tmp"), sandbox.create_code_context(cwd="/var")
        shell = sandbox.create_code_context(language="bash", cwd="/mnt")
        run(sandbox, "x = 'default'")
        for context, code in [(other, "x = 'other'"), (other, "lost = (i for i in x)"), (shell, "x=1")]:
            sandbox.run_code(code, context=context)

        # Twice over, as what nobody has been told yet must still be told.
        copy = fork(fork(sandbox))
        assert list(map(vars, copy.list_code_contexts())) == list(map(vars, sandbox.list_code_contexts()))
        first = copy.run_code("x")
        assert (first.text, first.execution_count, first.logs.stderr) == ("default", 2, [])
        second = copy.run_code("import os; x, os.getcwd()", context=other)
        assert (second.text, second.execution_count) == ("('other', '/tmp')", 3)
        assert "".join(second.logs.stderr).count("lost was not carried") == 1
        assert note_of(copy, context=other) == ""
        assert copy.run_code("import os; os.getcwd()", context=unused).text == "/var"
        third = copy.run_code("echo $PWD $x", context=shell)
        assert (third.logs.stdout, third.execution_count) == (["/mnt 1\n"], 2)
        assert third.logs.stderr == []

    def test_loaded_variables_survive_a_crash_of_the_first_cell(self, sandbox, fork):
        run(sandbox, "x = 7")
        copy = fork(sandbox)
        assert copy.run_code("import os; os.abort()").error.name == "KernelCrash"
        assert value_of(copy, "x") == 7

    def test_a_kernel_that_dies_as_it_is_copied_still_has_its_variables_saved(self, sandbox, fork):
        source = """
        #include <pthread.h>
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        static pid_t kernel;
        static void before_fork(void) {
            if (rename("die", "died") == 0) kill(kernel, SIGKILL), usleep(50000), _exit(0);
            if (access("died", F_OK) == 0) usleep(300000); /* Its successor is slow to give a checkpoint. */
        }
        void arm(void) { kernel = getpid(); pthread_atfork(before_fork, NULL, NULL); }
        """
        sandbox.files.write("dies.c", source)
        sandbox.commands.run("cc -shared -o dies.so dies.c")
        run(sandbox, "import ctypes; ctypes.CDLL('./dies.so').arm(); x = 7")
        fork(sandbox)  # No checkpoint is due after this.
        sandbox.files.write("die", "")
        copy = fork(sandbox)
        assert copy.files.exists("died")
        assert value_of(copy, "x") == 7

    def test_running_work_goes_on_and_is_named(self, server, sandbox, fork):
        command = sandbox.commands.run("cat", background=True, stdin=True)
        run(sandbox, "x = 'before'")
        with running_cell(server, sandbox, "x = 'during'"):
            copy = fork(sandbox)
        note = note_of(copy)
        assert "A command that was running was not carried: cat" in note
        assert "as they were after cell 1, as a cell was running" in note
        assert (value_of(copy, "x"), copy.commands.list()) == ("before", [])
        assert (value_of(sandbox, "x"), [each.pid for each in sandbox.commands.list()]) == ("during", [command.pid])

    def test_background_work_of_cells_goes_on_and_is_named(self, sandbox, fork):
        code = """
        import asyncio, subprocess, threading
        done = threading.Event()
        threading.Thread(target=done.wait, name='watcher').start()
        child, task = subprocess.Popen(['sleep', '60']), asyncio.create_task(asyncio.sleep(60))
        """
        run(sandbox, code)
        note = note_of(fork(sandbox))
        for kind, name in [("Threads", "watcher"), ("Child processes", "sleep"), ("Tasks", "sleep")]:
            assert f"{kind} that were not carried: {name}." in note
        assert value_of(sandbox, "threading.active_count(), child.poll(), task.done()") == (2, None, False)

    def test_the_standby_that_was_copied_still_takes_over(self, server, sandbox, fork):
        run(sandbox, "x = 'before'")
        code = "x = 'during'; print(flush=True)\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"
        with server.interpreter(sandbox).execute(code + "\nos.abort()") as events:
            next_event(events, "stdout")
            fork(sandbox)
            sandbox.files.write("go", "")
            assert next_event(events, "error")["name"] == "KernelCrash"
        assert value_of(sandbox, "x") == "before"

    def test_without_recovery_only_an_idle_context_has_its_variables_saved(self, server, create_sandbox, fork):
        sandbox = create_sandbox(metadata={"hutch.recovery": "off"})
        run(sandbox, "x = 1")
        assert value_of(fork(sandbox), "x") == 1
        with running_cell(server, sandbox, "open('made', 'w').close()"):
            copy = fork(sandbox)
        assert "were not saved: a cell was running, and hutch.recovery is off" in note_of(copy)
        assert value_of(copy, "'x' in globals(), os.listdir()") == (False, ["made"])

    def test_a_load_that_crashes_leaves_the_files_and_a_usable_context(self, sandbox, fork):
        run(sandbox, "import os\nclass Bomb:\n    def __reduce__(self): return os.abort, ()\nbomb = Bomb()")
        sandbox.files.write("kept", "yes")
        copy = fork(sandbox)
        assert "bomb was not carried: loading it crashed the interpreter" in note_of(copy)
        assert value_of(copy, "read('kept')") == "yes"

    def test_a_context_that_dies_while_another_is_saved_still_has_its_variables_carried(self, create_sandbox, fork):
        sandbox = create_sandbox(metadata={"hutch.recovery": "off"})
        other = sandbox.create_code_context()
        pid = sandbox.run_code("import os; x = 1; os.getpid()", context=other).text
        killer = f"""
        import os, time
        class Killer:
            def __reduce__(self):
                if os.path.exists('/proc/{pid}'): os.kill({pid}, 9)
                while os.path.exists('/proc/{pid}'): time.sleep(0.01)
                return int, ()
        killer = Killer()
        """
        run(sandbox, killer)
        assert fork(sandbox).run_code("x", context=other).text == "1"

    @pytest.mark.one_server
    def test_an_archiver_that_is_killed_fails_that_snapshot_only(self, server, sandbox, fork):
        run(sandbox, "x = 1")
        before = archives_of(server)
        with archiver_killed(server, sandbox), pytest.raises(SandboxException, match="hutch-archive was killed"):
            sandbox.create_snapshot()
        wait_until(lambda: archives_of(server) <= before, "the unfinished archive is removed")
        run(sandbox, "del staller")
        assert value_of(fork(sandbox), "x") == 1

    def test_saving_does_not_write_what_the_source_has_buffered(self, sandbox, fork):
        run(sandbox, "log = open('log', 'a'); log.write('once')")
        fork(sandbox)
        assert value_of(sandbox, "read('log')", "log.close()") == "once"


# How an archive is changed, and what the refusal then names.
DAMAGE = {
    "newer": (rewritten(b'"format":3', b'"format":4'), "format 4"),
    "cut in the report": (lambda data: data[: data.rindex(b'"notes"')], "damaged"),
    "cut in the variables": (lambda data: data[: data.index(b"hutch-variables") + 9000], "damaged"),
    "cut in a file": (lambda data: data[: data.index(b"mine\n") + 2], "its bytes cannot be read"),
    "cut in the manifest": (lambda data: data[: data.index(b'"format"')], "damaged"),
    "no tar file": (lambda data: b"?" * 2000, "damaged"),
    "no JSON": (rewritten(b'"format":3', b'"format"=3'), "hutch.json is not a JSON object"),
    "no envs": (rewritten(b'"envs"', b'"envy"'), "it has no envs"),
    "no cwd": (rewritten(b'"cwd"', b'"cwb"'), "a context is malformed"),
}


def test_a_server_that_differs_from_the_one_that_saved(site, tmp_path):
    first = site.start()
    snapshots, paths = {}, {}
    with first.create_sandbox() as sandbox:
        sandbox.commands.run("mkdir /data; echo mine | tee /data/table kept; chmod 4750 kept")
        run(sandbox, "text = 'x' * 500_000")
        for name in ["shadowed", *DAMAGE, "large"]:
            if name == "large":
                sandbox.commands.run("head -c 3M /dev/zero > large")
            before = archives_of(first)
            snapshots[name] = sandbox.create_snapshot().snapshot_id
            [paths[name]] = archives_of(first) - before
    first.stop()

    for name, (change, _) in DAMAGE.items():
        store_instead(site, paths[name], change(paths[name].read_bytes()))

    (share := tmp_path / "share").mkdir()
    (share / "table").write_text("the host's")
    second = site.start("--disk-mb", 2, "--mount", f"{share}:/data:rw")
    causes = {name: cause for name, (_, cause) in DAMAGE.items()} | {"large": "--disk-mb"}
    for name, cause in causes.items():
        second.expect_error(cause)
        with pytest.raises(Exception, match=cause):
            second.create_sandbox(template=snapshots[name])
    with second.create_sandbox(template=snapshots["shadowed"]) as copy:
        assert "a mount or another file is in the way: /data/table." in note_of(copy)
        assert copy.files.read("kept") == "mine\n"
        # Only a sandbox with root can set that bit beside a writable mount.
        assert copy.commands.run("stat -c %a kept").stdout == ("4750\n" if os.geteuid() == 0 else "750\n")
    assert (share / "table").read_text() == "the host's"


class TestAtTheLimits:
    @ways("own", "weak")
    def test_a_full_disk_and_nearly_full_memory_are_carried_and_shares_are_not(self, bounded, confined):
        from_other_tests = set(bounded.outbox.iterdir())
        (bounded.outbox / "result").write_text("host")
        fill = f"""
        import numpy
        data = numpy.full({LIMITS["memory-mb"] - 56} << 20, 7, 'uint8')
        def fill():
            with open('/tmp/full', 'wb', buffering=0) as file:
                while True: file.write(b'x' * 4096)
        """
        assert value_of(confined, "outcome(fill)", fill) == "ENOSPC"
        snapshot = confined.create_snapshot()
        (bounded.outbox / "result").unlink()
        copy = bounded.create_sandbox(template=snapshot.snapshot_id)
        state = "len(data), int(data[-1]), os.path.getsize('/tmp/full'), sorted(os.listdir('/out'))"
        assert note_of(confined) == ""
        assert value_of(copy, state) == value_of(confined, state)
        assert set(bounded.outbox.iterdir()) == from_other_tests

    @ways("own")
    def test_text_and_bytes_that_take_most_of_the_memory_come_back(self, confined):
        run(confined, f"small = [1]; text = 'x' * ({LIMITS['memory-mb'] * 3 // 5} << 20); later = [2]")
        [copy] = confined.fork()
        assert note_of(copy) == ""
        assert value_of(copy, "small + later, len(text) >> 20") == ([1, 2], LIMITS["memory-mb"] * 3 // 5)

        run(confined, "del text")
        run(confined, f"pieces = [bytes([i]) * (1 << 20) for i in range({LIMITS['memory-mb'] - 56})]")
        assert note_of(confined.fork()[0]) == ""

    @ways("own")
    def test_a_variable_that_takes_all_memory_to_save_costs_the_source_nothing(self, confined):
        hog = """
        import numpy
        data = numpy.ones(150 << 20, 'uint8')
        class Hog:
            def __reduce__(self):
                held = [b'x' * (1 << 20) for _ in range(2000)]
                return int, ()
        hog = Hog()
        """
        run(confined, hog)
        [copy] = confined.fork()
        assert "hog was not carried" in note_of(copy)
        assert note_of(confined) == ""
        assert value_of(confined, "len(data)") == value_of(copy, "len(data)") == 150 << 20

    @ways("weak")
    def test_at_the_process_limit_with_no_cgroup_the_files_are_still_saved(self, bounded):
        # A standby that came or went would free a place.
        confined = bounded.create_sandbox(metadata={"hutch.recovery": "off"})
        crowd = """
        children = []
        def crowd():
            while True: children.append(subprocess.Popen(['sleep', '60']))
        """
        assert value_of(confined, "outcome(crowd)", crowd) == "EAGAIN"
        confined.files.write("kept", "yes")
        [crowded] = confined.fork()
        assert "The variables were not saved" in note_of(crowded)
        assert crowded.files.read("kept") == "yes"
        run(confined, "for child in children: child.kill(); child.wait()\nx = 1")
        [copy] = confined.fork()
        assert value_of(copy, "x") == 1
