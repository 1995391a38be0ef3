"""What docs/security.md says that a template's code can reach, outside any sandbox."""

import contextlib
from pathlib import Path

import pytest

from harness.accounts import needs_root, ordinary_account, own_account
from harness.cells import value_of
from harness.server import running_server

pytestmark = pytest.mark.boundary

SCRIPT = """
import ctypes, errno, os, socket
def outcome(attempt):
    try:
        attempt()
    except OSError as error:
        return errno.errorcode[error.errno]
    return 'ok'
def call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)
MS_REMOUNT, MS_BIND, MS_NOSUID, MS_NODEV = 32, 4096, 2, 4
writable = ctypes.c_ulong(MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV)
server = os.getppid()
seen = {
    'a TCP socket': outcome(lambda: socket.socket().close()),
    'a packet socket': outcome(lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW).close()),
    'a call that is not listed': outcome(lambda: call('process_vm_readv', os.getpid(), None, 0, None, 0, 0)),
    'interfaces': [name for _, name in socket.if_nameindex() if name == 'lo' or name.startswith(('eth', 'en'))],
    'remounting': outcome(lambda: call('mount', None, b'/data', None, writable, None)),
    'writing': outcome(lambda: open('/data/new', 'w').close()),
    "the server's root": outcome(lambda: os.listdir(f'/proc/{server}/root')),
    "the server's variables": outcome(lambda: open(f'/proc/{server}/environ').close()),
    'a signal to the server': outcome(lambda: os.kill(server, 0)),
}
"""


@pytest.mark.parametrize(
    "make_account",
    [
        pytest.param(own_account, id="own"),
        pytest.param(lambda: ordinary_account(subordinate_ids=False, cgroup=True), id="rootless", marks=needs_root),
    ],
)
def test_it_loads_under_the_filter_and_cannot_make_a_mount_writable(make_account):
    with make_account() as account:
        folder, data = account.make_folder(), account.make_folder()
        account.write(folder / "a.py", SCRIPT)
        account.write(folder / "hutchd.conf", f"[template base]\nstartup-script = a.py\nmount = {data}:/data")
        options = ["--config", folder / "hutchd.conf", "--max-sandboxes=2", "--pool-size=0"]
        with running_server(folder, options, launcher=account.launcher, preload=False) as server:
            assert value_of(server.create_sandbox(), "seen") == {
                "a TCP socket": "ok",
                "a packet socket": "ENOSYS",
                "a call that is not listed": "ENOSYS",
                "interfaces": ["lo"],
                "remounting": "EPERM",
                "writing": "EROFS",
                "the server's root": "EACCES",
                "the server's variables": "EACCES",
                "a signal to the server": "ok",
            }


@needs_root
@pytest.mark.one_server
def test_no_path_leads_out_of_the_cgroups_that_it_is_handed(server, sandbox):
    """The server opens each sandbox's folder from these descriptors."""
    tops = []
    for folder in Path(f"/proc/{server.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if any(entry.name.startswith("sandbox-") and entry.is_dir() for entry in folder.iterdir()):
                tops.append((folder / "..").samefile(folder))
    assert tops
    assert all(tops)
