"""/mnt/data, and the list of files that closes a cell."""

import pytest

from harness.accounts import needs_root
from harness.boundary import ways

HELPERS = """
import os, shutil, subprocess
def write(path, mode='w'):
    os.makedirs(os.path.dirname(path) or '.', exist_ok=True)
    with open(path, mode) as file: file.write('x')
"""


def files_of(server, sandbox, code, context=None):
    """The sorted list, and whether it claims to be complete."""
    body = {"code": HELPERS + code, "context_id": context and context.id}
    events = server.interpreter(sandbox).post("/execute", json=body).events()
    assert not [event for event in events if event["type"] == "error"]
    return sorted(events[-1]["files"]), events[-1]["files_complete"]


def test_the_data_folder_is_there_for_cells_commands_files_and_copies(server, sandbox):
    code = "import pandas; pandas.DataFrame({'a': [1]}).to_csv('/mnt/data/out.csv', index=False)"
    assert files_of(server, sandbox, code) == (["/mnt/data/out.csv"], True)
    sandbox.files.write("/mnt/data/in.txt", "in")

    copy = server.create_sandbox(template=sandbox.create_snapshot().snapshot_id)

    assert copy.commands.run("cd /mnt/data && touch new && cat out.csv in.txt").stdout == "a\n1\nin"
    assert files_of(server, copy, "pass") == ([], True)


def test_results_are_listed_wherever_and_however_they_are_written(server, sandbox):
    old = ["/tmp/log", "/tmp/draft", "/tmp/stage/deep/a", "/tmp/source", "/tmp/same", ".cache/ready"]
    files_of(server, sandbox, f"for path in {old}: write(path)")
    new = ["/mnt/outputs/a", "/tmp/a", "/var/tmp/a", "/a", "/opt/app/a", "/home/user/.out/.a", "/home/user/.git.txt"]
    code = f"""
for path in {new}: write(path)
write('/tmp/log', 'a')
os.rename('/tmp/draft', '/mnt/data/renamed')
os.rename('/tmp/stage', '/mnt/data/moved')
os.rename('.cache/ready', 'ready')
os.utime(shutil.copy2('/tmp/source', '/mnt/data/old'), (0, 0))
was = os.stat('/tmp/same'); write('/tmp/same'); os.utime('/tmp/same', ns=(was.st_atime_ns, was.st_mtime_ns))
subprocess.run('echo > /mnt/data/child', shell=True)
os.mkdir('/work'); os.chdir('/work'); write('here')
write('/tmp/gone'); os.remove('/tmp/gone'); os.symlink('/mnt', '/tmp/link')
"""
    changed = ["/tmp/log", "/tmp/same", "/work/here", "/home/user/ready"]
    changed += [f"/mnt/data/{name}" for name in ("renamed", "moved/deep/a", "old", "child")]

    assert files_of(server, sandbox, code) == (sorted(new + changed), True)


def test_packages_and_caches_are_no_results_unless_a_context_works_there(server, sandbox):
    folders = ["/opt/venv", ".local/lib/python3/site-packages", "/tmp/node_modules", "__pycache__", ".cache", "a/.git"]
    code = f"for folder in {[*folders, '/dev/shm']}: write(folder + '/a')\nimport matplotlib.pyplot as p; p.plot([1])"
    assert files_of(server, sandbox, code) == ([], True)
    sandbox.commands.run("ln -s .cache link")
    context = sandbox.create_code_context(cwd="/home/user/link")
    assert files_of(server, sandbox, "write('b')", context) == (["/home/user/.cache/b"], True)


def test_a_change_through_a_mapping_is_listed(server, sandbox):
    files_of(server, sandbox, "import numpy as np, multiprocessing; write('/tmp/a')")
    change = "m = np.memmap('/tmp/a', mode='r+'); m[0] += 1"
    assert files_of(server, sandbox, f"{change}; del m") == (["/tmp/a"], True)
    harmless = "r, c = (np.memmap('/tmp/a', mode=mode) for mode in 'rc'); c[0] += 1; lock = multiprocessing.Lock()"
    assert files_of(server, sandbox, harmless) == ([], True)

    assert files_of(server, sandbox, change) == (["/tmp/a"], True)
    assert files_of(server, sandbox, "m[0] += 1; del m") == (["/tmp/a"], True)
    assert files_of(server, sandbox, "assert open('/tmp/a').read() == chr(ord('x') + 3)") == ([], True)


MAPPER = """
import mmap, sys
with open(sys.argv[1], 'r+b') as file:
    mapping = mmap.mmap(file.fileno(), 0)
for _ in sys.stdin:
    mapping[0] += 1
    print(flush=True)
"""


def assert_another_programs_mapping_is_followed(server, sandbox, path, prefix=()):
    """It reads before it writes, which leaves no trace on a tmpfs. On a disk, its second write leaves none."""
    command = [*prefix, "python", "-Ic", MAPPER, path]
    files_of(server, sandbox, f"write({path!r})")
    assert files_of(server, sandbox, "pass") == ([], True)
    assert files_of(server, sandbox, f"subprocess.run({command}, input=b'once')") == ([path], True)
    assert files_of(server, sandbox, "pass") == ([], True)

    change = "child.stdin.write(b'\\n'); child.stdout.readline()"
    start = f"child = subprocess.Popen({command}, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)"
    for code in f"{start}; {change}", change, change, f"{change}; child.communicate()":
        assert files_of(server, sandbox, code) == ([path], True)
    assert files_of(server, sandbox, f"assert open({path!r}).read() == chr(ord('x') + 5)") == ([], True)


@ways("own", "single-uid")
def test_a_change_through_another_programs_mapping_is_listed(bounded, confined):
    assert_another_programs_mapping_is_followed(bounded, confined, "/tmp/two\nlines")


@needs_root
def test_a_change_through_roots_mapping_is_listed(server, sandbox):
    assert_another_programs_mapping_is_followed(server, sandbox, "/tmp/a", ["sudo"])


def test_each_kind_of_change_is_listed_after_a_cell_that_made_none(server, sandbox):
    sandbox.commands.run("mkdir -p a/b .cache/one .cache/two; touch a/b/old .cache/two/there; ln -s one .cache/link")
    context = sandbox.create_code_context(cwd="/home/user/.cache/link")
    for code, path in [
        ("write('/home/user/a/b/old')", "/home/user/a/b/old"),
        ("write('/home/user/a/b/new')", "/home/user/a/b/new"),
        ("write('/var/tmp/a')", "/var/tmp/a"),
        ("write('here')", "/home/user/.cache/one/here"),
        ("os.remove('../link'); os.symlink('two', '../link')", "/home/user/.cache/two/there"),
    ]:
        assert files_of(server, sandbox, "import time; time.sleep(0.02)", context) == ([], True)
        assert files_of(server, sandbox, code, context) == ([path], True)


def test_a_folder_that_cannot_be_read_makes_the_list_incomplete(server, sandbox):
    code = "write('/tmp/shut/a'); write('/tmp/beside'); os.chmod('/tmp/shut', 0)"
    assert files_of(server, sandbox, code) == (["/tmp/beside"], False)
    files_of(server, sandbox, "os.chmod('/tmp/shut', 0o700)")
    assert files_of(server, sandbox, "pass") == ([], True)


def test_a_large_tree_makes_the_list_incomplete_but_hides_no_new_file(server, sandbox):
    files, is_complete = files_of(server, sandbox, "for n in range(2500): write(f'set/{n}')")
    assert (len(files), is_complete) == (2500, True)
    new = ["/home/user/out/deep/a", "/home/user/set/new", "/mnt/data/a", "/tmp/a"]
    assert files_of(server, sandbox, f"for path in {new}: write(path)") == (new, False)
    assert files_of(server, sandbox, "write('out/deep/a', 'a')") == (new[:1], False)
    assert files_of(server, sandbox, "pass") == ([], False)


def test_a_large_folder_that_was_emptied_leaves_the_list_complete(server, sandbox):
    sandbox.commands.run("mkdir set; cd set; seq -f %0200g 700 | xargs touch; rm ./*")
    files_of(server, sandbox, "pass")
    assert files_of(server, sandbox, "write('a')") == (["/home/user/a"], True)


@needs_root
def test_the_image_and_other_accounts_folders_are_no_results_but_a_changed_file_of_the_image_is(server, sandbox):
    sandbox.commands.run(
        "touch /root/a; install -d -m 700 -o nobody /srv/own; chown user /var/log/faillog", user="root"
    )
    assert files_of(server, sandbox, "write('/var/log/faillog', 'a')") == (["/var/log/faillog"], True)
    context = sandbox.create_code_context(cwd="/usr/share")
    assert files_of(server, sandbox, "pass", context) == ([], True)


def test_the_list_has_a_bounded_size(server, sandbox):
    files, is_complete = files_of(server, sandbox, "for n in range(400): write(('d' * 250 + '/') * 12 + str(n))")
    assert (10**6 < sum(map(len, files)) <= 2**20, is_complete) == (True, False)


@ways("own", "single-uid")
def test_a_writable_mount_is_covered_and_a_read_only_one_is_not_read(bounded, confined):
    (bounded.inbox / "shut").mkdir(mode=0)
    assert files_of(bounded, confined, "write('/out/listed/a')") == (["/out/listed/a"], True)
    (bounded.inbox / "shut").rmdir()


@pytest.mark.one_server
@pytest.mark.parametrize(
    ("source", "guest", "path"),
    [
        ("", "/mnt", "/mnt/a"),
        ("", "/mnt/data", "/mnt/data/a"),
        ("", "/mnt/data/in", "/mnt/data/in/a"),
        ("a", "/mnt/data", "/mnt/data"),
    ],
)
def test_a_mount_comes_before_the_data_folder(start_server, tmp_path, source, guest, path):
    (tmp_path / "share").mkdir()
    (tmp_path / "share/a").write_text("host")
    mount = f"--mount={tmp_path / 'share' / source}:{guest}:rw"
    server = start_server("--max-sandboxes=2", "--pool-size=0", mount)

    assert files_of(server, server.create_sandbox(), f"write({path!r}, 'a')") == ([path], True)
    assert (tmp_path / "share/a").read_text() == "hostx"
