"""Templates that start from an image in a registry."""

import contextlib
import os
import sys
import tarfile

import pytest
from e2b import BuildException, PtySize, Template

from harness import mcp_client
from harness.accounts import needs_root
from harness.builds import Builder
from harness.cells import run, value_of
from harness.network import Authority
from harness.packages import wheel
from harness.registry import (
    DOCKER,
    LOGIN,
    PASSWORD,
    USERNAME,
    busybox_layer,
    entry,
    folder,
    hub,
    layer,
    link,
    running_registry,
)
from harness.restarts import connect, layers_of
from harness.server import running_server
from harness.volumes import create_volume

pytestmark = needs_root
SOURCES = ["http://open.test:5000/team", "http://private.test:5000/team", "strict.test:5000"]
SOURCES += ["hub.test", "straying.test", "impostor.test"]
OTHER_SITE = "usr/local/lib/python3.99/site-packages"
SITE = f"usr/local/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
UNUSABLE = ["lib64/ld-linux-x86-64.so.2", "lib/ld-linux-aarch64.so.1", "usr/lib/libc.so.6", "usr/bin/python3"]

# Like an image of node or python, but whatever loads its libraries or runs its Python fails.
APPLICATION = layer(
    *(entry(path, b"unusable", mode=0o755) for path in UNUSABLE),
    entry(f"{SITE}/of_the_image.py", b"WORD = 'seen'"),
    entry(f"{OTHER_SITE}/the_project-1.5.dist-info/RECORD", b"its_module.py,,\n"),
    entry(f"{OTHER_SITE}/added-1.5.dist-info/RECORD", b"added/__init__.py,,\n"),
    entry(f"{OTHER_SITE}/added-1.5.dist-info/REQUESTED"),
    entry("opt/tools/greet", b"#!/bin/sh\necho $GREETING from $(whoami)\n", mode=0o755),
    entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\nweb:x:33:44::/:/bin/sh\n"),
    entry("etc/profile", b"PATH=/bin\nfor script in /etc/profile.d/*.sh; do . $script; done\n"),
    link("etc/resolv.conf", "/run/resolver/missing"),
    link("home", "/../../data/homes"),
    folder("data", uid=33, gid=44, mode=0o2751),
    entry("data/owned", b"x", uid=33, gid=44, mode=0o4751),
    entry("data/same", type=tarfile.LNKTYPE, linkname="data/owned"),
    entry("data/device", type=tarfile.CHRTYPE),
    entry("bin/.wh.vi"),
)


def needs_static_programs(test):
    """In other builds than the plain one, the programs for steps and archives need libraries that these images lack."""
    return pytest.mark.static_programs(pytest.mark.plain_only(test))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    directory = tmp_path_factory.mktemp("registries")
    tls = Authority(directory).server_context("hub.test", "straying.test", "tokens.test", "files.test", "files.barred")
    config = directory / "hutchd.conf"
    config.write_text("[template base]\nmount = root.crt:/trusted/root.crt\nenv = SSL_CERT_FILE=/trusted/root.crt\n")
    options = ["--config", config, "--pool-size", 0, "--allow-domain", "*.test"]
    with (
        running_registry(directory, "open") as registry,
        running_registry(directory, "private", is_private=True) as private,
        hub(registry, tls, "tokens.test", "files.test") as public,
        hub(registry, tls, "tokens.test", "files.barred") as straying,
    ):
        services = {"open.test:5000": registry, "strict.test:5000": registry, "private.test:5000": private}
        services |= {f"{name}.test:443": public for name in ("hub", "tokens", "files", "impostor")}
        services |= {"straying.test:443": straying, "files.barred:443": straying}
        for name, service in services.items():
            options += ["--service", f"{name}={service.address}"]
        for source in SOURCES:
            options += ["--allow-registry", source]
        with running_server(tmp_path_factory.mktemp("server"), options, preload=False) as server:
            server.registry, server.logins = registry, public.logins
            server.bare_digest = registry.push("team/bare", [layer(entry("only", b"this"))])
            yield server


@pytest.fixture(scope="module")
def application(served):
    envs = ["PATH=/opt/tools:/usr/local/bin:/usr/bin:/bin", "GREETING=hello", "PYTHONHOME=/usr/local", "HOME=/root"]
    served.registry.push(
        "team/app", [busybox_layer(), APPLICATION], DOCKER, Env=[*envs, "LD_PRELOAD=/usr/lib/libc.so.6"]
    )
    step = "greet >built; sudo mv /bin/ed /bin/editor"
    recipe = Template().from_image("open.test:5000/team/app").run_cmd(step)
    return Builder(served).build(recipe.run_cmd("touch /opt/hutch-venv/installed", user="root"))


@pytest.fixture
def inside(served, application):
    with Builder(served).create(application) as sandbox:
        yield sandbox


def contents_of(sparse_file):
    """Every block that was written, whether or not a file still has it."""
    pieces, end = [], 0
    with sparse_file.open("rb", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            start = file.seek(end, os.SEEK_DATA)
            end = file.seek(start, os.SEEK_HOLE)
            pieces.append(os.pread(file.fileno(), end - start, start))
    return b"".join(pieces)


def output(sandbox, command, **options):
    return sandbox.commands.run(command, **options).stdout.splitlines()


@needs_static_programs
def test_commands_files_and_terminals_work_with_only_busybox(served, inside):
    assert output(inside, "cat ~/built; greet; sudo -E greet") == ["hello from user"] * 2 + ["hello from root"]
    assert output(inside, "echo $HOME $LD_PRELOAD") == ["/home/user /usr/lib/libc.so.6"]
    assert output(inside, "stat -c %U /opt/hutch-venv/installed; grep ^user: /etc/passwd | cut -d: -f2") == [
        "user",
        "*",
    ]
    assert output(inside, "greet", user="web") == ["hello from web"]
    assert output(inside, "id -u node; ls /bin/vi /bin/ed /bin/editor || true") == ["1000", "/bin/editor"]
    assert output(inside, "stat -c '%a %u %g %F' /data /data/same /data/device") == [
        "2751 33 44 directory",
        "4751 33 44 regular file",
        "644 0 0 regular empty file",
    ]
    assert output(inside, "test /data/owned -ef /data/same && wget -qO- http://open.test:5000/v2/") == ["{}"]

    inside.files.write("note.txt", "a needle")
    assert inside.files.read("/data/homes/user/note.txt") == "a needle"
    with mcp_client.over_http(served, sandbox=inside) as tools:
        assert "a needle" in tools.text("grep", pattern=r"n\w+le", path="note.txt")

    shown = []
    terminal = inside.pty.create(PtySize(rows=11, cols=77))
    inside.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=shown.append)
    assert b"11 77" in b"".join(shown)


@needs_static_programs
def test_cells_run_our_python_and_copies_keep_their_work(served, inside):
    assert output(inside, "ps | grep -c 'cold[-]kernel' || true") == ["0"]
    assert value_of(inside, "of_the_image.WORD", "import of_the_image, sqlite3, ssl; kept = [1]") == "seen"
    failed = inside.run_code("import its_module")
    assert "`/opt/hutch-venv/bin/pip install the_project==1.5`" in failed.error.traceback
    _, name, content = wheel("added", "1.0")
    inside.files.write(name, content)
    installed = run(inside, f"%pip install -q --no-index --no-compile {name}\nimport added")
    assert "They have added==1.0. To give them added==1.5" in "".join(installed.logs.stderr)
    assert inside.run_code("greet", language="bash").logs.stdout == ["hello from user\n"]
    inside.commands.run("rm /data/owned; mv /opt/tools /tools", user="root")

    with served.create_sandbox(template=inside.create_snapshot().snapshot_id) as copy:
        copy.pause()
        connect(served, copy)
        assert value_of(copy, "kept, added.__name__") == ([1], "added")
        assert output(copy, "/tools/greet; ls -d /opt/tools /data/owned || true") == ["hello from user"]


def test_cells_run_our_node(inside):
    inside.files.write("child.mjs", "process.send('from a child')")
    code = """import { fork } from 'child_process'
        const said: string = await new Promise((resolve) => fork('child.mjs').on('message', resolve))
        console.log(said, await (await fetch('http://open.test:5000/v2/')).text())"""

    ran = inside.run_code(code, language="typescript")

    assert (ran.error, ran.logs.stdout) == (None, ["from a child {}\n"])


@needs_static_programs
def test_a_volume_is_shared_with_a_sandbox_of_our_image(served, application):
    mounts = {"/opt/tools": create_volume(served)}
    with (
        served.create_sandbox(volume_mounts=mounts) as ours,
        Builder(served).create(application, volume_mounts=mounts) as foreign,
    ):
        ours.files.write("/opt/tools/note", "shared")
        foreign.pause(keep_memory=False)

        assert output(foreign.connect(), "cd /opt/tools; ls; cp note copy; sync", user="web") == ["note"]
        assert ours.commands.run("cd /opt/tools; stat -c %u copy; cat copy").stdout == "33\nshared"


def test_a_password_opens_a_private_image_and_is_kept_nowhere(served):
    builder, image = Builder(served), "private.test:5000/team/bare"
    assert "authentication required" in builder.failure(Template().from_image(image))["message"]
    assert "authentication required" in builder.failure(Template().from_image(image, USERNAME, "wrong"))["message"]
    before = layers_of(served)
    built = builder.build(Template().from_image(image, USERNAME, PASSWORD))

    [disk] = layers_of(served) - before
    stored = [disk, served.state_dir / "data/store.db"]
    assert b"hutch-stand-in" in contents_of(disk)
    for content in [served.log().encode(), repr(builder.log).encode(), *map(contents_of, stored)]:
        assert PASSWORD.encode() not in content
        assert LOGIN not in content
    # It has no shell of its own, nor any other program.
    shown = builder.output(built, 'echo "$(</only)"; export -p')
    assert shown.startswith("this\n")
    assert "HUTCH_PULL" not in shown


@needs_static_programs
def test_a_public_registrys_tokens_and_redirects_are_followed(served):
    builder = Builder(served)
    built = builder.build(Template().from_image(f"hub.test/team/bare@{served.bare_digest}", USERNAME, PASSWORD))
    assert f"Basic {LOGIN.decode()}" in served.logins
    with builder.create(built) as sandbox:
        sandbox.files.rename("/only", "/moved", user="root")
        with sandbox.fork()[0] as fork:
            assert (fork.files.read("/moved"), fork.files.exists("/only")) == ("this", False)


def test_an_image_that_cannot_be_used_says_why(served):
    served.registry.push("team/other", [layer(entry("file"))], architecture="s390x")
    served.registry.push("team/broken", [b"no tar file" * 100])
    served.registry.push("team/owned", [layer(entry("file", uid=65536))])
    for image, reason in [
        ("open.test:5000/team/other", "the image is for linux/s390x"),
        ("open.test:5000/team/broken", "cannot unpack"),
        ("open.test:5000/team/bare:absent", "manifest unknown"),
        ("open.test:5000/team/owned", "the owner or group of /file is above 65535"),
        ("strict.test:5000/team/bare", "HTTPS"),
        ("impostor.test/team/bare", "certificate is valid for hub.test"),
        ("straying.test/team/bare", "--allow-domain files.barred"),
    ]:
        assert reason in Builder(served).failure(Template().from_image(image))["message"]


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("recipe", "complaint"),
    [
        (Template().from_image("open.test:5000/teams/bare"), "--allow-registry open.test:5000"),
        (Template().from_image("open.test/team/bare"), "--allow-registry open.test"),
        (Template().from_image("open.test:5000/team/../bare"), "the image must be"),
        (Template().from_aws_registry("open.test:5000/team/bare", "id", "key", "region"), "get-login-password"),
    ],
    ids=["folder", "port", "name", "aws"],
)
def test_a_request_is_refused_before_anything_is_pulled(served, recipe, complaint):
    with pytest.raises(BuildException, match=complaint):
        Builder(served).start(recipe)
