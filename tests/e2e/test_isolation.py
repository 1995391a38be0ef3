"""What code in a sandbox cannot reach. Each refusal stands beside a twin that succeeds."""

import os
import socket

import pytest

from harness.cells import outcomes, run, value_of

NAMESPACES = ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"]

SYSCALL = """
seccomp = ctypes.CDLL('libseccomp.so.2')
def syscall(name, *arguments):
    number = seccomp.seccomp_syscall_resolve_name(name.encode())
    assert number >= 0, name
    return checked(libc.syscall(number, *map(ctypes.c_long, arguments)))
"""


def test_every_namespace_is_the_sandboxs_own(create_sandbox):
    ask = f"{{os.readlink('/proc/self/ns/' + name) for name in {NAMESPACES}}}"
    first, second = value_of(create_sandbox(), ask), value_of(create_sandbox(), ask)
    host = {os.readlink(f"/proc/self/ns/{name}") for name in NAMESPACES}

    assert len(first | second | host) == 3 * len(NAMESPACES)


@pytest.mark.parametrize("process", ["self", "1"])
def test_no_process_has_privileges_or_can_gain_them(sandbox, process):
    lines = value_of(sandbox, f"read('/proc/{process}/status')").splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}

    for capabilities in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
        assert int(status[capabilities][0], 16) == 0
    assert status["Uid"] == status["Gid"] == ["1000"] * 4
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])


def test_host_files_are_out_of_sight(server, sandbox, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("host")
    hidden = [canary, server.state_dir, __file__, "/root", "/etc/shadow", "/etc/ssh", "/sys/fs/cgroup", "/dev/kmsg"]

    assert value_of(sandbox, f"[path for path in {list(map(str, hidden))} if os.path.lexists(path)]") == []
    assert value_of(sandbox, "os.listdir('/home'), os.path.exists('/usr/bin/python3')") == (["user"], True)
    assert value_of(sandbox, "[line.split(':')[0] for line in open('/etc/passwd')]") == ["root", "user", "nobody"]


def test_the_system_is_read_only_and_the_rest_writable(sandbox):
    protected = ["/usr/x", "/etc/x", "/etc/passwd", "/dev/x", "/opt/hutch/runtime/x", "/opt/hutch/kernel/x"]
    writable = ["x", "/tmp/x", "/dev/shm/x", "/dev/null", "/x"]

    assert outcomes(sandbox, *(f"write({path!r})" for path in protected)) == ["EROFS"] * len(protected)
    assert outcomes(sandbox, *(f"write({path!r})" for path in writable)) == ["ok"] * len(writable)
    assert outcomes(sandbox, "os.mkdir('/data')", "os.mkdir('/mnt/data')") == ["ok", "ok"]
    assert outcomes(sandbox, "os.utime('/dev/null')", "os.utime('/x')") == ["EROFS", "ok"]


def test_no_mount_honours_setuid_and_only_our_own_are_writable(sandbox):
    mounts = value_of(sandbox, "[line.split()[4:6] for line in open('/proc/self/mountinfo')]")

    assert [path for path, options in mounts if "nosuid" not in options] == []
    assert {path for path, options in mounts if options.startswith("rw")} == {"/", "/proc", "/dev/pts", "/dev/shm"}


def test_sandboxes_share_no_files_sockets_or_memory(create_sandbox):
    first, second = create_sandbox(), create_sandbox()
    value_of(
        first,
        "checked(libc.shmget(4242, 4096, 0o1600))",
        """
        write('/tmp/mine'), write('/dev/shm/mine')
        listeners = socket.create_server(('127.0.0.1', 4242)), socket.socket(socket.AF_UNIX)
        listeners[1].bind('\\0mine'), listeners[1].listen()
        """,
    )
    reach = [
        "read('/tmp/mine')",
        "read('/dev/shm/mine')",
        "socket.create_connection(('127.0.0.1', 4242))",
        "socket.socket(socket.AF_UNIX).connect('\\0mine')",
        "checked(libc.shmget(4242, 0, 0))",
    ]

    assert outcomes(first, *reach) == ["ok"] * len(reach)
    assert outcomes(second, *reach) == ["ENOENT", "ENOENT", "ECONNREFUSED", "ECONNREFUSED", "ENOENT"]


def test_the_hosts_processes_are_out_of_sight(server, sandbox):
    names = "{read(f'/proc/{pid}/comm').strip() for pid in os.listdir('/proc') if pid.isdigit()}"

    assert value_of(sandbox, names) == {"hutch-template"}
    assert outcomes(sandbox, f"os.kill({server.process.pid}, 0)", "os.kill(os.getpid(), 0)") == ["ESRCH", "ok"]


def test_the_hosts_environment_stays_outside(start_server):
    server = start_server(environ={"HOST_SECRET": "from-the-host"})
    sandbox = server.create_sandbox(envs={"GIVEN": "on-purpose"})

    seen = value_of(sandbox, "read('/proc/self/environ') + subprocess.getoutput('env')")

    assert "on-purpose" in seen
    assert "from-the-host" not in seen
    assert server.api_key not in seen


def test_the_hosts_loopback_is_out_of_reach(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        connect = f"socket.create_connection({address})"

        assert outcomes(sandbox, connect) == ["ECONNREFUSED"]
        assert outcomes(sandbox, connect, setup=f"own = socket.create_server({address})") == ["ok"]
    assert "eth0" not in value_of(sandbox, "[name for _, name in socket.if_nameindex()]")
    assert value_of(sandbox, "read('/proc/net/route').splitlines()[1:]") == []


def test_a_kernel_holds_no_descriptor_of_the_host(sandbox):
    targets = "[os.readlink(entry) for entry in os.scandir('/proc/self/fd')]"

    kinds = {target.split(":")[0] for target in value_of(sandbox, targets) if not target.startswith("/proc/")}

    assert {"/dev/null", "pipe", "socket"} <= kinds <= {"/dev/null", "pipe", "socket", "anon_inode"}


def test_dangerous_system_calls_fail_with_an_errno(sandbox):
    # Linux itself would answer each of these differently, with these arguments.
    refused = {
        "'unshare', 0": "EPERM",
        "'setns', -1, 0": "EPERM",
        "'mount', 0, 0, 0, 0, 0": "EPERM",
        "'chroot', 0": "EPERM",
        "'ptrace', 16, 99999, 0, 0": "EPERM",
        "'clone', 0x10000200, 0, 0, 0, 0": "ENOSYS",
        "'clone3', 0, 0": "ENOSYS",
        "'bpf', 0, 0, 0": "ENOSYS",
        "'io_uring_setup', 0, 0": "ENOSYS",
        "'keyctl', 0, 0, 0": "ENOSYS",
        "'perf_event_open', 0, 0, 0, 0, 0": "ENOSYS",
        "'process_vm_readv', 0, 0, 0, 0, 0, 0": "ENOSYS",
        "'userfaultfd', 1": "ENOSYS",
        f"'socket', {socket.AF_PACKET}, {socket.SOCK_RAW}, 0": "ENOSYS",
        f"'socket', {socket.AF_VSOCK}, {socket.SOCK_STREAM}, 0": "ENOSYS",
        "'ioctl', -1, 0x5412, 0": "EPERM",
        "'ioctl', -1, 0x100005412, 0": "EPERM",
    }
    permitted = {"'getpid'": "ok", f"'socket', {socket.AF_INET}, 1, 0": "ok", "'ioctl', -1, 0x541B, 0": "EBADF"}
    expected = refused | permitted

    observed = outcomes(sandbox, *(f"syscall({call})" for call in expected), setup=SYSCALL)

    assert dict(zip(expected, observed, strict=True)) == expected


@pytest.mark.parametrize(
    ("action", "refusal"),
    [
        ("open(f'/proc/{pid}/mem', 'r+b')", "EACCES"),
        ("os.readlink(f'/proc/{pid}/fd/1')", "EACCES"),
        ("resource.prlimit(pid, resource.RLIMIT_NOFILE, (20, 20))", "EPERM"),
        ("os.setpriority(os.PRIO_PROCESS, pid, 19)", "EPERM"),
        ("os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))", "EPERM"),
    ],
)
def test_init_cannot_be_tampered_with(sandbox, action, refusal):
    setup = f"import resource; child = subprocess.Popen(['sleep', '60']); tamper = lambda pid: {action}"

    assert outcomes(sandbox, "tamper(1)", "tamper(child.pid)", setup=setup) == [refusal, "ok"]


def test_init_heeds_no_signal(sandbox):
    run(sandbox, "import os; kept = 1\nfor number in range(1, 65): os.kill(1, number)")

    assert sandbox.run_code("kept").text == "1"


def test_the_file_api_reaches_no_further_than_the_code(server, sandbox, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("host")
    run(sandbox, f"import os; os.symlink({str(canary)!r}, 'out'); os.symlink('/proc/1/mem', 'mem'); os.mkfifo('fifo')")
    envd = server.envd(sandbox)

    for path, status in [("out", 404), (f"../../..{canary}", 404), ("mem", 403), ("fifo", 400), ("/dev/zero", 400)]:
        envd.get(f"/files?path={path}").assert_error(status)
    assert envd.get("/files?path=/proc/1/fd/4").status in (400, 404)
    envd.post("/files?path=/usr/x", body=b"x").assert_error(403, "read-only")
    assert envd.post("/files?path=mem", body=b"x").status >= 400
    sandbox.files.write("out", "sandbox")

    assert (sandbox.files.read("out"), canary.read_text()) == ("sandbox", "host")


@pytest.mark.parametrize("junk", ["b'\\xff' * 64", "bytes(8)", "b'\\x0f\\0\\0\\0\\4\\0\\0\\0abcd' * 2"])
def test_a_kernel_that_breaks_the_protocol_is_replaced(create_sandbox, junk):
    offender, neighbour = create_sandbox(), create_sandbox()
    run(neighbour, "kept = 1")

    error = offender.run_code(f"import os, time; os.write(3, {junk}); time.sleep(60)").error

    assert error.name == "KernelCrash"
    assert "malformed" in error.value
    assert (offender.run_code("2").text, neighbour.run_code("kept").text) == ("2", "1")
