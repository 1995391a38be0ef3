"""The life of the Debian package, on one machine that runs systemd and has no checkout. The tests are in order."""

import contextlib
import json
import shutil
import subprocess

import pytest

from harness.paths import ROOT
from harness.waiting import wait_until
from machines import APT_INSTALL, UID_RANGE, Machine, Root, output_of

CONFIG = "/etc/hutch/hutchd.conf"
ENV_FILE = "/var/lib/hutch/env"
# The runtime has six, so the template's build downloads nothing.
SETTINGS = f"""
mode = full
uid-range = {UID_RANGE}
mount = /srv/reports:/reports:rw

[template extra]
requirement = six
"""
# systemd shares this machine's kernel, so it boots none of the usual units, and as it starts it can neither tune
# anything nor find controllers to mount.
BOOT = """
rm -rf /lib/systemd/system/*.target.wants /etc/systemd/system/*.target.wants
mount --bind --read-only /proc/sys /proc/sys
mount --bind /dev/null /proc/cgroups
exec env container=test setpriv --bounding-set=-sys_module,-sys_rawio,-sys_time /lib/systemd/systemd
"""
# The machine's /dev is its own, so Linux does not add a node for each new loop device.
ADD_LOOP_DEVICES = "mknod /dev/loop-control c 10 237; for n in $(seq 0 1023); do mknod /dev/loop$n b 7 $n; done"
ONE_SHOT = """
[Service]
Type=oneshot
Restart=no
StandardOutput=file:/run/doctor.json
StandardError=journal
"""


@pytest.fixture(scope="module")
def package():
    return ROOT / subprocess.check_output([ROOT / "scripts/package"], text=True).strip()


@pytest.fixture(scope="module")
def machine(tmp_path_factory, package):
    root = Root(tmp_path_factory.mktemp("machine") / "root")
    root.run(f"apt-get -qq update; {APT_INSTALL} systemd")
    shutil.copy(package, root / "/srv/hutch.deb")
    with contextlib.ExitStack() as cleanup:
        machine = Machine(root, ["sh", "-ec", BOOT], cleanup)
        machine.wait_for("/run/systemd/private")
        machine.run("systemctl start multi-user.target systemd-journald; umount --lazy /proc/sys /proc/cgroups")
        machine.run(ADD_LOOP_DEVICES)
        yield machine
        print(machine.run("journalctl --no-pager --unit hutch"))


def unit(machine, name):
    return machine.run(f"systemctl show --value --property {name} hutch").strip()


def serving_pid(machine):
    supervisor = unit(machine, "MainPID")
    children = machine.run(f"cat /proc/{supervisor}/task/{supervisor}/children").split()
    return [pid for pid in children if machine.run(f"cat /proc/{pid}/comm || true") == "hutchd\n"][-1]


def start_a_process(machine, sandbox):
    machine.run(f"hutch exec -s {sandbox} 'setsid sleep 3600 >/dev/null 2>&1 </dev/null &'")


def has_the_process(machine, sandbox):
    return "sleep\n" in machine.run(f"hutch exec -s {sandbox} 'cat /proc/*/comm; true'")


def keep_a_variable(machine, template="base"):
    sandbox = machine.run(f"hutch create --template {template}").strip()
    machine.run(f"hutch run --no-save --sandbox {sandbox} --code 'x = 6'")
    return sandbox


def has_the_variable(machine, sandbox):
    return machine.run(f"hutch run --quiet --no-save --sandbox {sandbox} --code 'x * 7'") == "42\n"


def next_release(package, folder):
    """The same package with a higher version, and a runtime that has to be built again."""
    tree = folder / "tree"
    output_of("dpkg-deb", "--raw-extract", package, tree)
    control = tree / "DEBIAN/control"
    control.write_text(control.read_text().replace("\nVersion: ", "\nVersion: 1:"))
    with (tree / "usr/share/hutch/runtime/requirements.lock").open("a") as lock:
        lock.write("# Changed.\n")
    (tree / "usr/lib/hutch/runtime.stamp").write_text(output_of(tree / "usr/bin/hutch-build-runtime", "--digest"))
    output_of("dpkg-deb", "--build", "-Znone", tree, folder / "next.deb")
    return folder / "next.deb"


def test_lintian_finds_nothing(package):
    output_of("lintian", "--allow-root", "--fail-on=error,warning", package)


def test_installing_makes_the_account_and_starts_nothing(machine):
    said = machine.run(f"{APT_INSTALL} /srv/hutch.deb", online=True)

    assert "hutch-build-runtime && systemctl enable --now hutch" in said
    assert machine.run("getent passwd hutch").endswith("/nologin\n")
    assert (unit(machine, "UnitFileState"), unit(machine, "ActiveState")) == ("disabled", "inactive")
    assert machine.run("systemd-analyze verify --man=no hutch.service") == ""
    assert "Run: /usr/bin/hutch-build-runtime\n" in machine.run("hutchd", status=1)


@pytest.mark.parametrize("program", ["hutchd", "hutch"])
def test_a_program_has_the_packages_version(machine, program):
    version = machine.run("dpkg-query --show --showformat '${Version}' hutch").partition("+")[0]

    assert machine.run(f"{program} --version") == f"{program} {version}\n"


@pytest.mark.parametrize(
    "page", ["hutch.1", "hutchd.conf.5", "hutchd.8", "hutch-build-runtime.8", "hutch-build-image.8"]
)
def test_a_manual_page_renders_without_warnings(machine, page):
    path = machine / f"/usr/share/man/man{page[-1]}/{page}.gz"
    man = subprocess.run(["man", "--warnings=w", "--local-file", path], capture_output=True, text=True, check=True)

    assert man.stderr == ""
    assert f"NAME {page[:-2]} - " in " ".join(man.stdout.split())


def test_the_clusters_files_are_installed(machine):
    assert output_of("diff", "--recursive", ROOT / "deploy/cluster", machine / "/usr/share/hutch/cluster") == ""


def test_the_service_does_the_spreadsheet_job(machine, tmp_path):
    (machine / "/srv/reports").mkdir()
    with (machine / CONFIG).open("a") as config:
        config.write(SETTINGS)
    machine.run(f"hutch-build-runtime; hutchd template build --config {CONFIG}", online=True)
    machine.run("systemctl enable --now hutch")

    machine.check_job(ENV_FILE, tmp_path)
    pid = serving_pid(machine)
    assert machine.run(f"stat --format %U /proc/{pid}/") == "hutch\n"
    assert "/system.slice/hutch.service" in machine.run(f"grep -E ':memory:|^0:.*/server' /proc/{pid}/cgroup")


def test_the_boundary_holds_under_the_units_settings(machine):
    service = (machine / "/lib/systemd/system/hutch.service").read_text()
    doctor = service.replace(" --config", " doctor --json --config") + ONE_SHOT
    (machine / "/run/systemd/system/doctor.service").write_text(doctor)
    machine.run("systemctl start doctor || { cat /run/doctor.json; journalctl --unit doctor; false; }")
    report = json.loads((machine / "/run/doctor.json").read_text())

    assert {row["verdict"] for row in report["rows"]} == {"ok"}


def test_a_restart_keeps_running_sandboxes(machine):
    sandbox = keep_a_variable(machine)
    machine.run("systemctl restart hutch")

    assert has_the_variable(machine, sandbox)


def test_a_reload_and_a_crash_keep_sandboxes_running(machine):
    sandbox, first = keep_a_variable(machine), serving_pid(machine)
    start_a_process(machine, sandbox)
    machine.run("systemctl reload hutch")
    assert serving_pid(machine) != first

    machine.run(f"kill -KILL {serving_pid(machine)}")

    assert has_the_variable(machine, sandbox)
    assert has_the_process(machine, sandbox)
    assert unit(machine, "NRestarts") == "0"


def test_a_killed_supervisor_is_started_again(machine):
    sandbox = keep_a_variable(machine)
    machine.run(f"hutch pause {sandbox}; systemctl kill --kill-whom=main --signal=KILL hutch")
    wait_until(lambda: (unit(machine, "NRestarts"), unit(machine, "SubState")) == ("1", "running"), "it is back")

    assert has_the_variable(machine, sandbox)


def test_an_upgrade_builds_the_new_runtime_and_keeps_everything(machine, package, tmp_path):
    sandboxes = [keep_a_variable(machine, template) for template in ["base", "extra"]]
    kept = {path: (machine / path).read_text() for path in [CONFIG, ENV_FILE]}
    supervisor, pid = unit(machine, "MainPID"), serving_pid(machine)
    start_a_process(machine, sandboxes[0])
    shutil.copy(next_release(package, tmp_path), machine / "/srv/next.deb")
    said = machine.run(f"{APT_INSTALL} /srv/next.deb", online=True)

    assert "Building the Python runtime" in said
    assert (unit(machine, "MainPID"), serving_pid(machine) != pid) == (supervisor, True)
    assert all(has_the_variable(machine, sandbox) for sandbox in sandboxes)
    assert has_the_process(machine, sandboxes[0])
    assert machine.run(f"hutch exec -s {sandboxes[0]} -- python -c 'import scipy; print(1)'") == "1\n"
    assert {path: (machine / path).read_text() for path in kept} == kept


@pytest.mark.parametrize(
    "obstacle", ["echo earlier >/usr/lib/hutch/handover.version", f"sed -i '1i max-sandboxes = 1200' {CONFIG}"]
)
def test_an_upgrade_that_cannot_replace_the_server_stops_and_starts_it(machine, obstacle):
    sandbox, supervisor = keep_a_variable(machine), unit(machine, "MainPID")
    machine.run(f"{obstacle}; dpkg --install /srv/next.deb", online=True)

    assert unit(machine, "MainPID") not in ("0", supervisor)
    assert has_the_variable(machine, sandbox)


def test_a_new_image_has_the_added_package_and_a_stored_sandbox_keeps_the_old_one(machine):
    def has_units(sandbox):
        return machine.run(f"hutch exec -s {sandbox} 'command -v units || true'") != ""

    old = keep_a_variable(machine)
    machine.run("systemctl stop hutch; hutch-build-image --packages units", online=True)
    # With no network: the list is remembered, so nothing is out of date.
    machine.run("hutch-build-runtime")
    machine.run(f"hutchd template build --config {CONFIG}", online=True)
    machine.run("systemctl start hutch")

    assert has_the_variable(machine, old)
    assert (has_units(old), has_units(keep_a_variable(machine))) == (False, True)


def test_removing_and_installing_again_keeps_everything(machine):
    sandbox = keep_a_variable(machine)
    machine.run("apt-get -qq remove hutch")
    assert unit(machine, "ActiveState") == "inactive"
    machine.run(f"{APT_INSTALL} /srv/next.deb")

    assert has_the_variable(machine, sandbox)


def test_a_drained_server_stays_stopped(machine):
    machine.run("hutch kill --all; systemctl kill --kill-whom=main --signal=USR1 hutch")
    wait_until(lambda: unit(machine, "ActiveState") == "inactive", "the service has stopped")

    assert unit(machine, "Result") == "success"


def test_purging_leaves_nothing(machine):
    machine.run("apt-get -qq purge hutch")

    assert machine.run("find /etc /usr /var -xdev -name '*hutch*' ! -path '/var/lib/systemd/*'") == ""
