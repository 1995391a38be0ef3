"""What code in a sandbox cannot reach. Each refusal stands beside a twin that succeeds."""

import os
import socket
from pathlib import Path

import pytest

from harness.boundary import ways
from harness.cells import outcomes, run, value_of
from harness.waiting import wait_until

pytestmark = pytest.mark.boundary

NAMESPACES = ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"]

SYSCALL = """
seccomp = ctypes.CDLL('libseccomp.so.2')
def syscall(name, *arguments):
    number = seccomp.seccomp_syscall_resolve_name(name.encode())
    assert number >= 0, name
    return checked(libc.syscall(number, *map(ctypes.c_long, arguments)))
"""


@ways()
def test_every_namespace_is_the_sandboxs_own(bounded):
    ask = f"{{os.readlink('/proc/self/ns/' + name) for name in {NAMESPACES}}}"
    first, second = value_of(bounded.create_sandbox(), ask), value_of(bounded.create_sandbox(), ask)
    host = {os.readlink(f"/proc/self/ns/{name}") for name in NAMESPACES}

    assert len(first | second | host) == 3 * len(NAMESPACES)


@pytest.mark.parametrize("process", ["self", "1"])
@ways()
def test_no_process_has_privileges_in_force_or_can_gain_them(bounded, confined, process):
    lines = value_of(confined, f"read('/proc/{process}/status')").splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}

    # Init can act as root. With a writable mount, that is without CAP_SETFCAP.
    can_act_as_root = bounded.is_full and process == "1"
    held = {name: int(status[f"Cap{name}"][0], 16) for name in ("Inh", "Prm", "Bnd", "Amb")}
    assert held == {"Inh": 0, "Amb": 0} | ({"Prm": 0x805FB, "Bnd": 0x5FB} if can_act_as_root else {"Prm": 0, "Bnd": 0})
    assert status["Uid"] == ["1000", "1000", "0" if can_act_as_root else "1000", "1000"]
    assert status["Gid"] == ["1000"] * 4
    effective = f"int(read('/proc/{process}/status').split('CapEff:')[1].split()[0], 16)"
    wait_until(lambda: value_of(confined, effective) == 0, "it rests with none")  # init may be measuring the others
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])


@pytest.mark.plain_only
@ways()
def test_library_data_that_sandboxes_share_is_changed_only_for_the_writer(bounded):
    find = """
import zlib
span = next(line.split()[0] for line in open('/proc/self/maps') if ' r--p ' in line and 'memfd:template' in line)
start, end = (int(address, 16) for address in span.split('-'))
checksum = lambda: zlib.crc32(ctypes.string_at(start, end - start))
"""
    writer, bystander = bounded.create_sandbox(), bounded.create_sandbox()
    original = value_of(bystander, "checksum()", find)

    flip_a_bit = """
checked(libc.mprotect(ctypes.c_void_p(start), end - start, 3))
ctypes.c_ubyte.from_address(end - 1).value ^= 1
"""
    assert value_of(writer, "checksum()", find + flip_a_bit) != original
    assert outcomes(writer, "open(f'/proc/self/map_files/{start:x}-{end:x}', 'r+b')") == ["EPERM"]
    assert value_of(bystander, "checksum()") == value_of(bounded.create_sandbox(), "checksum()", find) == original


@ways()
def test_host_files_are_out_of_sight(bounded, confined):
    canary = bounded.account.make_folder() / "canary"
    bounded.account.write(canary, "host")
    hidden = [canary, bounded.state_dir, __file__, "/dev/kmsg", "/dev/loop-control", "/dev/loop0"]
    hidden += ["/.view", "/sys/fs/cgroup/cgroup.procs", "/sys/fs/cgroup/memory/tasks", "/sys/kernel"]

    assert value_of(confined, f"[path for path in {list(map(str, hidden))} if os.path.lexists(path)]") == []
    assert value_of(confined, "os.listdir('/home'), os.path.exists('/usr/bin/python3')") == (["user"], True)
    # No program can set a file's time of change, so it tells a file from its copies.
    namesakes = ["/usr", "/usr/bin/env", "/usr/lib/os-release", "/etc", "/etc/passwd", "/etc/shadow"]
    changed = value_of(confined, f"[os.stat(path).st_ctime_ns for path in {namesakes}]")
    assert not set(changed) & {os.stat(path).st_ctime_ns for path in namesakes}


@ways()
def test_the_user_cannot_change_the_system_and_can_change_the_rest(bounded, confined):
    system = ["/usr/x", "/etc/x", "/etc/passwd"]
    protected = ["/dev/x", "/opt/hutch/runtime/x", "/opt/hutch/kernel/x"]
    writable = ["x", "/tmp/x", "/dev/shm/x", "/dev/null", "/x"]

    refusal = "EACCES" if bounded.is_full else "EROFS"
    assert outcomes(confined, *(f"write({path!r})" for path in system)) == [refusal] * len(system)
    assert outcomes(confined, *(f"write({path!r})" for path in protected)) == ["EROFS"] * len(protected)
    assert outcomes(confined, *(f"write({path!r})" for path in writable)) == ["ok"] * len(writable)
    assert outcomes(confined, "os.makedirs('/data/new')", "os.mkdir('/mnt/outputs')") == ["ok", "ok"]
    assert outcomes(confined, "os.utime('/dev/null')", "os.utime('/x')") == ["EROFS", "ok"]


@ways()
def test_no_mount_honours_setuid_and_only_our_own_are_writable(confined):
    mounts = value_of(confined, "[line.split()[4:6] for line in open('/proc/self/mountinfo')]")

    assert [path for path, options in mounts if "nosuid" not in options] == []
    writable = {path for path, options in mounts if options.startswith("rw")}
    assert writable - {"/out"} == {"/", "/proc", "/dev/pts", "/dev/shm"}


@ways()
def test_sandboxes_share_no_files_sockets_or_memory(bounded):
    first, second = bounded.create_sandbox(), bounded.create_sandbox()
    value_of(
        first,
        "checked(libc.mq_open(b'/mine', os.O_CREAT, 0o600, None))",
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
        "checked(libc.mq_open(b'/mine', 0))",
    ]

    assert outcomes(first, *reach) == ["ok"] * len(reach)
    assert outcomes(second, *reach) == ["ENOENT", "ENOENT", "ECONNREFUSED", "ECONNREFUSED", "ENOENT"]


@ways()
def test_the_hosts_processes_are_out_of_sight(bounded, confined):
    names = "{read(f'/proc/{pid}/comm').strip() for pid in os.listdir('/proc') if pid.isdigit()}"

    assert value_of(confined, names) == {"hutch-template"}
    assert outcomes(confined, f"os.kill({bounded.pid}, 0)", "os.kill(os.getpid(), 0)") == ["ESRCH", "ok"]


def test_the_hosts_environment_stays_outside(start_server):
    server = start_server(preload=True, environ={"HOST_SECRET": "from-the-host"})
    sandbox = server.create_sandbox(envs={"GIVEN": "on-purpose"})

    seen = value_of(sandbox, "read('/proc/self/environ') + subprocess.getoutput('env')")

    assert "on-purpose" in seen
    assert "from-the-host" not in seen


@ways()
def test_files_of_proc_that_describe_the_host_are_empty(confined):
    names = ("cmdline", "keys", "key-users", "kallsyms", "sched_debug")
    hidden = [path for name in names if os.path.exists(path := f"/proc/{name}")]
    assert Path("/proc/cmdline").read_text()

    assert value_of(confined, f"[read(path) for path in {hidden}]") == [""] * len(hidden)
    assert value_of(confined, "read('/proc/version')") == Path("/proc/version").read_text()


@ways()
def test_the_hosts_loopback_is_out_of_reach(confined):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        connect = f"socket.create_connection({address})"

        assert outcomes(confined, connect) == ["ECONNREFUSED"]
        assert outcomes(confined, connect, setup=f"own = socket.create_server({address})") == ["ok"]
    assert "eth0" not in value_of(confined, "[name for _, name in socket.if_nameindex()]")
    assert value_of(confined, "read('/proc/net/route').splitlines()[1:]") == []


@ways()
def test_a_kernel_holds_no_descriptor_of_the_host(confined):
    targets = "[os.readlink(entry) for entry in os.scandir('/proc/self/fd')]"

    kinds = {target.split(":")[0] for target in value_of(confined, targets) if not target.startswith("/proc/")}

    assert {"/dev/null", "pipe", "socket"} <= kinds <= {"/dev/null", "pipe", "socket", "anon_inode"}


@ways()
def test_the_program_that_a_kernel_runs_cannot_be_changed_through_proc(confined):
    changes = ["os.chmod(path, os.stat(path).st_mode)", "os.utime(path)", "os.chown(path, -1, -1)"]

    assert outcomes(confined, *changes, setup="path = '/proc/self/exe'") == ["EROFS"] * len(changes)
    assert outcomes(confined, *changes, setup="path = 'own'; write(path)") == ["ok"] * len(changes)


@ways()
def test_dangerous_system_calls_fail_with_an_errno(confined):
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

    observed = outcomes(confined, *(f"syscall({call})" for call in expected), setup=SYSCALL)

    assert dict(zip(expected, observed, strict=True)) == expected


@pytest.mark.parametrize(
    ("action", "refusal"),
    [
        ("open(f'/proc/{pid}/mem', 'rb')", "EACCES"),
        ("os.readlink(f'/proc/{pid}/fd/1')", "EACCES"),
        ("resource.prlimit(pid, resource.RLIMIT_NOFILE, (20, 20))", "EPERM"),
        ("os.setpriority(os.PRIO_PROCESS, pid, 19)", "EPERM"),
        ("os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))", "EPERM"),
    ],
)
@ways()
def test_init_cannot_be_tampered_with(confined, action, refusal):
    setup = f"import resource; child = subprocess.Popen(['sleep', '60']); tamper = lambda pid: {action}"

    assert outcomes(confined, "tamper(1)", "tamper(child.pid)", setup=setup) == [refusal, "ok"]


@ways()
def test_inits_memory_cannot_be_written(confined):
    of_init, own = outcomes(confined, "open('/proc/1/mem', 'r+b')", "open('/proc/self/mem', 'r+b')")

    # Linux checks the owner first, and with a single uid that is the user.
    assert (of_init in ("EACCES", "EROFS"), own) == (True, "ok")


@ways()
def test_namespaces_and_host_wide_quotas_cannot_be_taken(bounded):
    greedy, neighbour = bounded.create_sandbox(), bounded.create_sandbox()
    watch = "checked(libc.inotify_init())"

    assert outcomes(greedy, *[watch] * 9) == ["ok"] * 8 + ["EMFILE"]
    assert outcomes(neighbour, watch) == ["ok"]
    assert outcomes(greedy, "write('/proc/sys/user/max_inotify_instances', '99')") == ["EROFS"]
    assert value_of(greedy, "read('/proc/sys/user/max_user_namespaces')") == "0\n"


@pytest.mark.parametrize(("name", "most"), [("SIGPENDING", 512), ("MSGQUEUE", 128 * 1024), ("MEMLOCK", 64 * 1024)])
@ways()
def test_quotas_charged_to_a_user_are_small_and_cannot_be_raised(confined, name, most):
    setup = f"import resource; which = resource.RLIMIT_{name}"
    set_to = "checked(libc.setrlimit(which, (ctypes.c_long * 2)({0}, {0})))".format

    assert value_of(confined, "resource.getrlimit(which)", setup) == (most, most)
    assert outcomes(confined, set_to(most + 1), set_to(most - 1)) == ["EPERM", "ok"]


@ways()
def test_code_cannot_hide_its_sandbox_from_the_oom_killer(confined):
    scores = "[int(read(f'/proc/{process}/oom_score_adj')) for process in (1, 'self')]"
    init_score = max(500, int(Path("/proc/self/oom_score_adj").read_text()))
    of_init = [f"/proc/{folder}/{name}" for folder in ("1", "1/task/1") for name in ("oom_score_adj", "oom_adj")]
    assert value_of(confined, scores) == [init_score, 1000]

    assert set(outcomes(confined, *(f"write({path!r}, '0')" for path in of_init))) <= {"EROFS", "EACCES"}
    assert outcomes(confined, "write('/proc/self/oom_score_adj', '1000')") == ["ok"]
    assert value_of(confined, scores) == [init_score, 1000]


@ways()
def test_init_heeds_no_signal(confined):
    run(confined, "import os; kept = 1\nfor number in range(1, 65): os.kill(1, number)")

    assert confined.run_code("kept").text == "1"


@ways()
def test_the_file_api_reaches_no_further_than_the_code(bounded, confined):
    canary = bounded.account.make_folder() / "canary"
    bounded.account.write(canary, "host")
    run(confined, f"import os; os.symlink({str(canary)!r}, 'out'); os.symlink('/proc/1/mem', 'mem'); os.mkfifo('fifo')")
    envd = bounded.envd(confined)

    for path, status in [("out", 404), (f"../../..{canary}", 404), ("mem", 403), ("fifo", 400), ("/dev/zero", 400)]:
        envd.get(f"/files?path={path}").assert_error(status)
    envd.get("/files?path=/proc/1/fd/4").assert_error(403)
    envd.post("/files?path=/opt/hutch/runtime/x", body=b"x").assert_error(403, "read-only")
    assert envd.post("/files?path=mem", body=b"x").status >= 400
    confined.files.write("out", "sandbox")

    assert (confined.files.read("out"), canary.read_text()) == ("sandbox", "host")


@pytest.mark.parametrize("junk", ["b'\\xff' * 64", "bytes(8)", "b'\\x0f\\0\\0\\0\\4\\0\\0\\0abcd' * 2"])
@ways()
def test_a_kernel_that_breaks_the_protocol_is_replaced(bounded, junk):
    offender, neighbour = bounded.create_sandbox(), bounded.create_sandbox()
    run(neighbour, "kept = 1")

    error = offender.run_code(f"import os, time; os.write(3, {junk}); time.sleep(60)").error

    assert error.name == "KernelCrash"
    assert "malformed" in error.value
    assert (offender.run_code("2").text, neighbour.run_code("kept").text) == ("2", "1")
