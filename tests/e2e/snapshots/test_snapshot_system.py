"""Changes to a sandbox's system: how a snapshot carries them, and where they go when they cannot be repeated."""

import gzip
import io
import json
import tarfile

import pytest

from harness.accounts import needs_root
from harness.archives import store_instead, take_snapshot, with_checksum
from harness.cells import run, value_of
from harness.packages import wheel
from harness.paths import ROOT
from harness.restarts import REDUCED, connect, kill_everything
from harness.variables import fork

pytestmark = needs_root

FULL, ROOT_OFF = (), ("--root", "off")
FORMAT_2 = gzip.decompress((ROOT / "tests/fixtures/archive-2/archive.gz").read_bytes())

CHANGES = r"""
set -e; cd /usr/share
echo changed >> /etc/debian_version; chown 7:8 /etc/issue; chmod 600 /etc/issue.net
install -o 42 -g 43 -m 6711 /bin/true /usr/local/bin/setuid; ln /usr/local/bin/setuid /srv/twin
ln /etc/host.conf /etc/host.twin; ln -s nowhere /etc/dangling; chown -h 9:9 /etc/dangling
install -d -o 65535 -g 65535 -m 0 /srv/closed; echo secret > /srv/closed/file; chmod 0 /srv/closed/file
rm /usr/bin/tac; rm -r base-passwd
rm -r common-licenses; mkdir common-licenses; echo new > common-licenses/GPL-3
mv base-files renamed; echo more > renamed/more; rm renamed/motd
mv zoneinfo/Europe zoneinfo/x; mv zoneinfo/Asia zoneinfo/Europe; mv zoneinfo/x zoneinfo/Asia
rm -r zoneinfo/Indian; echo file > zoneinfo/Indian; rm /usr/bin/nl; mkdir /usr/bin/nl; touch /usr/bin/nl/inside
"""
LISTING = r"""
cd /usr/share; places='/etc /srv /usr/bin /usr/local/bin base-* common-licenses renamed zoneinfo'
find $places ! -type d -printf '%p %y %m %U:%G %s %T@ %l\n' -o -printf '%p %m %U:%G %T@\n' | sort
find /srv /etc/debian_version common-licenses renamed zoneinfo/{Asia,Europe} -type f | sort | xargs cksum
stat -c %h /srv/twin /etc/host.twin
"""


def shell(sandbox, command, user="user"):
    return sandbox.commands.run(command, user=user).stdout.splitlines()


def note_of(sandbox):
    return "".join(run(sandbox, "pass").logs.stderr)


def contents_of(path):
    with tarfile.open(path) as archive:
        return json.load(archive.extractfile("hutch.json")), [item.name for item in archive if not item.isdir()]


def image_of(archive):
    return contents_of(archive)[0]["image"].encode()


@pytest.fixture
def restore(site):
    """Starts a server with these options, and a sandbox from this archive, or from what make(image) returns."""

    def restore(make, options):
        server = site.start(*options)
        with server.create_sandbox() as sandbox:
            snapshot, path = take_snapshot(server, sandbox)
        data = make(image_of(path)) if callable(make) else make
        server.stop()
        store_instead(site, path, data)
        return site.start(*options).create_sandbox(template=snapshot)

    return restore


def test_a_copy_has_the_same_system_and_its_archive_has_only_the_changes(server, sandbox):
    shell(sandbox, CHANGES, "root")
    expected = shell(sandbox, LISTING, "root")
    assert any(line.startswith("/usr/local/bin/setuid f 6711 42:43") for line in expected)
    with fork(sandbox) as copy, fork(copy) as second:
        assert shell(second, LISTING, "root") == expected
        snapshot, path = take_snapshot(server, second)
    names = [name for name in contents_of(path)[1] if "/usr/bin" in name or "/etc/" in name]
    assert type(sandbox).delete_snapshot(snapshot)
    assert sorted(names) == [
        *(f"files/etc/{name}" for name in ("dangling", "debian_version", "host.conf", "host.twin", "issue")),
        *("files/etc/issue.net", "files/usr/bin/nl/inside", "removed/usr/bin/nl", "removed/usr/bin/tac"),
    ]


def test_reading_closed_files_leaves_them_untouched(sandbox):
    shell(sandbox, "mkdir closed; touch closed/file; chmod 0 closed/file closed")
    times = "stat -c '%z %x' /home/user/closed /home/user/closed/file"
    before = shell(sandbox, times, "root")
    fork(sandbox).kill()
    assert shell(sandbox, times, "root") == before


def test_a_broken_system_is_carried_too(sandbox):
    sandbox.files.write("kept", "yes")
    libc = shell(sandbox, "realpath /usr/lib/*/libc.so.6")[0]
    shell(sandbox, f"mv /opt /moved; rm -r /usr/lib/locale /usr/lib/*/gconv; rm {libc}", "root")
    with fork(sandbox) as copy:
        assert (copy.files.read("kept"), copy.files.exists(libc)) == ("yes", False)


def test_with_root_off_the_users_changes_come_back_exactly(start_server):
    sandbox = start_server(*ROOT_OFF).create_sandbox()
    shell(
        sandbox,
        "mkdir /var/app /top; echo a > /var/app/a; echo b > b; rm /opt/venv/pip.conf; mv /opt/venv/var /top; "
        "echo c > /opt/venv/bin/c; rm /opt/venv/bin/python3; chmod 0 /opt/venv/bin",
    )
    copy = fork(sandbox)
    listing = "stat -c %a /opt/venv/bin; chmod 755 /opt/venv/bin; find /var/app /top /opt/venv ~ -printf '%p %m %u\\n'"
    assert sorted(shell(copy, listing)) == sorted(shell(sandbox, listing))
    assert not copy.files.exists("/previous-system")


def test_what_root_left_on_a_disk_is_named_once_root_is_off(site):
    server = site.start()
    sandbox = server.create_sandbox()
    shell(sandbox, "echo a > /etc/open; install -m 600 /etc/open /srv/closed; rm /usr/bin/tac", "root")
    server.stop()
    copy = fork(connect(site.start(*ROOT_OFF), sandbox))
    note = note_of(copy)
    assert "as only root can read them: /srv/closed." in note
    assert "kept in /previous-system: /etc/open." in note
    assert "were not repeated: /usr/bin/tac." in note
    assert copy.files.read("/previous-system/etc/open") == "a\n"


def test_packages_of_another_python_go_on_working_unless_they_were_compiled_for_it(sandbox):
    old = "/opt/venv/lib/python3.9/site-packages"
    native = wheel("native", "2.0", {"native/__init__.py": "", "native/core.cpython-39-x86_64-linux-gnu.so": ""})
    for package in (wheel("plain", "1.0"), native):
        sandbox.files.write("package.whl", package.content)
        shell(sandbox, f"mkdir -p {old}; unzip package.whl -d {old}")
    run(sandbox, f"import sys; sys.path.append({old!r}); import plain; sys.path.pop()")

    copy = fork(sandbox)

    assert "compiled for python3.9, and this sandbox now has python3." in (note := note_of(copy))
    assert ": native==2.0. Install them again" in note
    assert value_of(copy, "plain.__version__") == "1.0"
    assert shell(copy, "python -m pip list --local --format freeze") == ["plain==1.0"]
    copy.files.write(native.filename, wheel("native", "2.0").content)
    shell(copy, f"python -m pip install --no-index {native.filename}")
    assert "compiled for" not in note_of(fork(copy))


def test_packages_of_another_python_are_found_where_no_cell_has_run(site):
    server = site.start("--pool-size", 0)
    sandbox = server.create_sandbox()
    sandbox.files.write("/opt/venv/lib/python3.9/site-packages/plain.py", "WORD = 'found'")
    copy = fork(sandbox)
    assert value_of(copy, "plain.WORD", "import plain") == "found"

    kill_everything(server)

    assert value_of(connect(site.start("--pool-size", 0), sandbox), "plain.WORD", "import plain") == "found"


def format_2_on(image):
    return with_checksum(FORMAT_2[:-4].replace(b"0" * 31 + b"2", image))


def check_users_part(copy):
    assert value_of(copy, "numbers, os.environ['ROLE']") == ([1, 2.5], "fixture")
    assert value_of(copy, "tiny.NAME") == "tiny"
    assert shell(copy, "cat mine /var/tmp/kept /var/app/data /srv/table; stat -c '%U %a' /var/app") == [
        *("mine", "kept", "data", "table", "user 755"),
    ]
    assert not copy.files.exists("/opt/venv/pip.conf")


def test_format_2_comes_back_exactly_on_its_own_image(restore):
    """See tests/fixtures/archive-2/README.md."""
    copy = restore(format_2_on, FULL)
    assert "previous-system" not in note_of(copy)
    check_users_part(copy)
    facts = "tool; stat -c '%u:%g %a %h' /usr/local/bin/tool /srv/table; tail -1 /etc/debian_version; cat /root/note"
    assert shell(copy, facts, "root") == ["tool runs", "42:43 4755 2", "42:43 644 1", "changed", "note"]
    assert shell(copy, "ls /previous-system; test -e /usr/bin/tac || echo gone") == ["older", "gone"]


@pytest.mark.parametrize("options", [FULL, ROOT_OFF, REDUCED], ids=["another image", "root off", "reduced"])
def test_format_2_elsewhere_keeps_the_systems_changes_apart_and_names_them(restore, options):
    copy = restore(format_2_on if options == ROOT_OFF else FORMAT_2, options)
    note = note_of(copy)
    check_users_part(copy)
    assert "kept in /previous-system: " in note
    assert "Debian packages that had been installed, and are missing now: tool." in note
    assert "Removals from the saved system that were not repeated: /usr/bin/tac." in note
    assert ("now belong to the user" in note) == (options != FULL)

    system = "type -p tool tac; grep -c changed /etc/debian_version; ls /var/lib/dpkg/info/tool.list; true"
    assert shell(copy, system) == ["/usr/bin/tac", "0"]
    aside = "cd /previous-system; usr/local/bin/tool; stat -c %h usr/local/bin/tool; tail -1 etc/debian_version"
    assert shell(copy, aside + "; ls previous-system") == ["tool runs", "2", "changed", "older"]
    path = "/previous-system/root/note" if options == ROOT_OFF else "/root/note"
    assert shell(copy, f"cat {path}", "root" if options == FULL else "user") == ["note"]


def format_1(removed, files):
    """As the first release wrote it: all is the user's, and a folder follows what it holds."""
    context = {"id": "python", "language": "python", "cwd": "/home/user", "lastCell": 0}
    manifest = {"format": 1, "envs": {}, "removed": removed, "contexts": [context]}
    entries = {"hutch.json": json.dumps(manifest)} | {f"files/{path}": text for path, text in files.items()}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, text in (entries | {"files/": None, "report.json": '{"notes":[]}'}).items():
            entry = tarfile.TarInfo(name)
            entry.uid, entry.gid, entry.mode, entry.size = 1000, 1000, 0o755, len(text or "")
            entry.type = tarfile.DIRTYPE if text is None else tarfile.REGTYPE
            archive.addfile(entry, io.BytesIO((text or "").encode()))
    return with_checksum(data.getvalue())


@pytest.mark.parametrize("options", [FULL, REDUCED], ids=["full", "reduced"])
def test_format_1_opens_whole_and_leaves_the_system_its_own(restore, options):
    paths = ["top", "mnt", "run/shm/a", "run/b", "var/tmp/c", "var/log/d", "var/lib/app/e", "opt/venv/f", "root/g"]
    folders = dict.fromkeys(["var/log", "var/lib/app", "var/lib", "var", "home", "root"])
    # The first sandboxes had no /mnt/data, so they name only /mnt as replaced.
    files = {path: f"{path}\n" for path in [*paths, "var/lib/dpkg/status"]} | folders
    copy = restore(format_1(["opt/venv/pip.conf", "mnt"], files), options)
    assert shell(copy, f"cd /; cat {' '.join(paths)} /dev/shm/a") == [*paths, "run/shm/a"]
    assert set(shell(copy, f"cd /; stat -c %U {' '.join(paths)} var/lib/app")) == {"user"}
    assert shell(copy, "touch /var/log/new /root/new /var/lib/new /new; echo writable") == ["writable"]
    assert not copy.files.exists("/opt/venv/pip.conf")
    assert shell(copy, "cat /previous-system/var/lib/dpkg/status; dpkg-query -f '${Package}' -W dpkg") == [
        *("var/lib/dpkg/status", "dpkg"),
    ]
    assert "kept in /previous-system: /var/lib/dpkg/status." in note_of(copy)
    if options == FULL:
        assert shell(copy, "stat -c '%U %a' / /var /var/log") == ["root 1775"] * 3


def test_a_snapshot_of_the_reduced_mode_starts_in_the_full_one(site):
    metadata = {f"key-{number:03}": "v" for number in range(300)}  # More than ext4 has attributes for.
    reduced = site.start(*REDUCED)
    with reduced.create_sandbox() as sandbox:
        shell(sandbox, "mkdir /var/app; echo a > /var/app/a; rm /opt/venv/pip.conf; rm -r /mnt/data /var/tmp")
        sandbox.files.write("report.csv", "a,b", metadata=metadata)
        run(sandbox, "x = 1")
        snapshot = sandbox.create_snapshot().snapshot_id
    reduced.stop()
    copy = site.start().create_sandbox(template=snapshot)
    assert "previous-system" not in note_of(copy)
    assert value_of(copy, "x, read('/var/app/a')") == (1, "a\n")
    assert copy.files.get_info("report.csv").metadata == metadata
    assert not any(map(copy.files.exists, ["/opt/venv/pip.conf", "/mnt/data", "/var/tmp"]))
    assert shell(copy, "stat -c %U / /var /var/app; id -u", "root") == ["root", "root", "user", "0"]
