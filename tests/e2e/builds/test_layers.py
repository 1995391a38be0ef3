"""Sandboxes whose root is a stack of layers: what they see, what they share, and how long the layers last."""

import contextlib
import shutil
from pathlib import Path

import pytest
from e2b import SandboxException

from harness.accounts import needs_root
from harness.builds import Builder, base
from harness.cells import run, value_of
from harness.restarts import archives_of, connect, database_of, disks_of, kill_everything, layers_of, with_images
from harness.server import running_server
from harness.waiting import wait_until

pytestmark = needs_root

IS_COLD = "'--cold-kernel' in read('/proc/self/cmdline')"
# With these the list of layers is longer than any one option of a mount may be.
FILLERS = 9
STEPS = [
    "mkdir -p /t/emptied; cd /t; touch emptied/old gone; head -c 4M /dev/urandom >big",
    *(f"mkdir /t/{name}; echo {name} >/t/{name}/file" for name in "ab"),
    "cd /t; rm -r gone emptied /etc/issue; mkdir emptied; touch emptied/new",
    "mv /usr/share/common-licenses /t/moved; chown 33:44 /t/big",
    "mv /t/moved /t/licenses; rm /t/licenses/GPL-3",
    *(f"echo {number} >>/t/count" for number in range(FILLERS)),
]
SURVEY = "find /t /etc/issue* /usr/share/common-* -printf '%p %y %m %U %G\\n' | sort; cat /t/*/file /t/count; true"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server"), ["--pool-size", 0], preload=False) as server:
        yield server


@pytest.fixture(scope="module")
def tall(served):
    recipe = base()
    for step in STEPS:
        recipe = recipe.run_cmd(step, user="root")
    before = layers_of(served)
    built = Builder(served).build(recipe)
    served.tall_layers = layers_of(served) - before
    return built


def as_root(sandbox, command):
    return sandbox.commands.run(command, user="root").stdout


def loop_devices_of(disk):
    """Whether each is read-only."""
    found = []
    for device in Path("/sys/block").glob("loop*"):
        with contextlib.suppress(OSError):
            if disk.name in (device / "loop/backing_file").read_text():
                found.append((device / "ro").read_text() == "1\n")
    return found


@pytest.mark.sanitized
def test_sandboxes_share_the_layers_and_cannot_change_them(served, tall):
    stamps = {layer: layer.stat().st_mtime_ns for layer in served.tall_layers}
    with Builder(served).create(tall) as first, Builder(served).create(tall) as second:
        seen = as_root(first, SURVEY).splitlines()
        assert {"/t/big f 644 33 44", "/t/emptied/new f 644 0 0", "/t/licenses/GPL-2 f 644 0 0"} <= set(seen)
        hidden = ("/t/gone", "/t/emptied/old", "/t/moved", "/t/licenses/GPL-3", "/etc/issue ", "/usr/share/common-")
        assert [line for line in seen if line.startswith(hidden)] == []
        assert seen[-FILLERS:] == [str(number) for number in range(FILLERS)]
        assert [loop_devices_of(layer) for layer in stamps] == [[True]] * len(STEPS)
        assert not value_of(first, IS_COLD)

        as_root(first, "echo mine >/t/a/file; rm -r /t/licenses; sync")
        assert as_root(second, SURVEY).splitlines() == seen
    assert {layer: layer.stat().st_mtime_ns for layer in stamps} == stamps


@pytest.mark.sanitized
def test_a_snapshot_has_all_of_its_own_changes_and_none_of_the_layers(served, tall):
    with Builder(served).create(tall) as sandbox:
        # The two files were made alike in different layers, and so have the same inode number there.
        as_root(sandbox, "cd /t; mv a c; mv b a; mv c b; rm count licenses/BSD; touch gone /etc/issue; mv emptied e")
        before = archives_of(served)
        snapshot = sandbox.create_snapshot()
        [archive] = archives_of(served) - before
        assert archive.stat().st_size < 100_000
        with served.create_sandbox(template=snapshot.snapshot_id) as copy:
            assert as_root(copy, SURVEY) == as_root(sandbox, SURVEY)
            assert as_root(copy, "cat /t/a/file /t/b/file") == "b\na\n"


def test_a_kernel_starts_cold_only_if_the_build_replaced_what_is_preloaded(served):
    site = "$(python -c 'import sysconfig; print(sysconfig.get_path(\"purelib\"))')"
    builder, recipe = Builder(served), base().run_cmd(f"echo \"__version__ = '99'\" >{site}/pygments.py")
    with builder.create(builder.build(recipe)) as sandbox:
        assert value_of(sandbox, f"{IS_COLD}, pygments.__version__", "import pygments") == (False, "99")
    with builder.create(builder.build(recipe.run_cmd("sudo touch /usr/lib/*/libc.so.6"))) as sandbox:
        assert sandbox.commands.run("pgrep -cf 'cold[-]kernel' || true").stdout == "0\n"
        assert value_of(sandbox, IS_COLD)


def saying(word):
    return base().run_cmd("touch first").run_cmd(f"echo {word} >word")


@pytest.mark.sanitized
def test_layers_outlast_their_template_and_the_server_and_go_with_their_last_user(site):
    server = site.start("--pool-size", 0)
    built = Builder(server).build(saying("kept"))
    layers, sandbox = layers_of(server), Builder(server).create(built)
    run(sandbox, "variable = 5")
    assert server.control.request("DELETE", f"/templates/{built.template_id}").status == 204
    server.replace()
    server.crash()
    snapshot = sandbox.create_snapshot().snapshot_id
    server.stop()

    stray = shutil.copy(site.state_dir / "data/keys.json", site.state_dir / "data/disks/disk-00000000000000aa")
    with database_of(site) as database:
        database.execute("INSERT INTO layers SELECT owner, ?, id, image FROM layers LIMIT 1", [Path(stray).name])
    server = site.start("--pool-size", 0)
    wait_until(lambda: not Path(stray).exists(), "a layer that nothing holds has gone")
    assert value_of(connect(server, sandbox), "variable, read('word')") == (5, "kept\n")
    kill_everything(server)

    server = site.start("--pool-size", 0)
    sandbox = connect(server, sandbox)
    [fork] = sandbox.fork()
    sandbox.kill()
    copy = server.create_sandbox(template=snapshot)
    assert server.control.request("DELETE", f"/templates/{snapshot}").status == 204
    assert fork.files.read("word") == copy.files.read("word") == "kept\n"
    fork.kill()
    assert layers_of(server) == layers
    assert len(layers) == 2
    copy.kill()
    wait_until(lambda: not disks_of(server), "the layers have gone")


@pytest.mark.sanitized
def test_a_stack_stays_on_its_image(site, tmp_path):
    old, new = "a" * 32, "b" * 32
    server = site.start("--pool-size", 0, launcher=with_images(tmp_path, old))
    built = Builder(server).build(saying("kept"))
    server.stop()

    server = site.start("--pool-size", 0, launcher=with_images(tmp_path, new, old, older_release="another\n"))
    with Builder(server).create(built) as sandbox:
        assert value_of(sandbox, f"read('word'), {IS_COLD}") == ("kept\n", True)
        assert sandbox.commands.run("sudo which python").stdout == "/opt/venv/bin/python\n"
    server.stop()

    server = site.start("--pool-size", 0, launcher=with_images(tmp_path, new))
    server.expect_error(f"the image {old} is missing")
    with pytest.raises(SandboxException, match=f"the image {old} is missing"):
        Builder(server).create(built)
