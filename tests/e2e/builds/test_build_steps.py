"""What each step of a template's build does, and what its sandboxes get."""

import io
import json
import tarfile

import pytest
from e2b import BuildException, PtySize, SandboxException, Template, wait_for_file, wait_for_port

from harness.accounts import needs_root
from harness.apt import apt_mirror, deb
from harness.builds import Builder, base
from harness.mirror import server_with_index
from harness.packages import wheel
from harness.restarts import log_of

pytestmark = needs_root

WHEELS = [wheel("alpha", "1"), wheel("alpha", "2"), wheel("openpyxl", "99")]
LISTEN = "python -S -c 'import socket, time; s = socket.create_server((\"\", 8123)); time.sleep(600)'"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with apt_mirror(tmp_path_factory.mktemp("mirror"), [deb("greeter")]) as mirror:
        options = [*mirror.options, "--pool-size", 0, "--cpus", 2, "--memory-mb", 1024, "--no-usual-preload"]
        with server_with_index(tmp_path_factory, WHEELS, *options, settings="preload = openpyxl\n") as server:
            yield server


@pytest.fixture
def builder(served):
    yield Builder(served)
    served.kill_sandboxes()


def test_packages_are_there_and_the_user_can_change_them(builder, tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/package.json").write_text('{"name": "tool", "version": "1.0.0", "bin": {"tool": "tool.js"}}')
    (tmp_path / "tool/tool.js").write_text("#!/usr/bin/env node\nconsole.log('tool')")
    recipe = (
        base(file_context_path=tmp_path)
        .copy("tool", "/tmp/tool")
        .run_cmd("cd /tmp/tool; tar czf ../tool.tgz ../tool; git init -q; git add .")
        .run_cmd("git -C /tmp/tool -c user.name=a -c user.email=a@b.test commit -qm first")
        .git_clone("file:///tmp/tool", "clone")
        .npm_install("/tmp/tool.tgz", g=True)
        .apt_install("greeter")
        .pip_install(["alpha==1", "openpyxl==99"])
    )
    sandbox = builder.create(builder.build(recipe))

    assert sandbox.commands.run("greeter; tool; ls clone").stdout.split() == [
        "greeter",
        "1",
        "tool",
        "package.json",
        "tool.js",
    ]
    # The second is also among what the server preloads.
    assert sandbox.run_code("import alpha, openpyxl; alpha.__version__ + openpyxl.__version__").text == "199"
    assert sandbox.commands.run("find /opt/venv -xdev ! -user user").stdout == ""
    upgrade = "pip install -q alpha==2 && python -c 'import alpha; print(alpha.__version__)'"
    assert sandbox.commands.run(upgrade).stdout == "2\n"


@pytest.mark.sanitized
def test_copying_follows_docker(builder, tmp_path):
    for name in ("app/main.py", "app/lib/é-e\u0301.txt", "app/skipped.log", "one.txt", "two.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
        (tmp_path / name).chmod(0o640)
    (tmp_path / "app/lib").chmod(0o750)
    (tmp_path / "app/link").symlink_to("main.py")
    (tmp_path / "big").write_bytes(bytes(range(256)) * 12000)
    recipe = (
        base(file_context_path=tmp_path, file_ignore_patterns=["**/*.log"])
        .set_workdir("/w")
        .copy("app", "merged")
        .copy("one.txt", "merged")
        .copy("one.txt", "renamed", user="root", mode=0o600)
        .copy("one.txt", "/w/made/deep/", user="12:34")
        .copy("*.txt", "globbed")
        .copy("t*.txt", "only")
        .copy("big", "/big", gzip=False)
    )
    sandbox = builder.create(builder.build(recipe))

    assert sandbox.commands.run("find . -mindepth 1 -printf '%P %U:%G %m %l\n' | sort").stdout.split(" \n") == [
        "globbed 1000:1000 755",
        "globbed/one.txt 1000:1000 640",
        "globbed/two.txt 1000:1000 640",
        "made 12:34 755",
        "made/deep 12:34 755",
        "made/deep/one.txt 12:34 640",
        "merged 1000:1000 755",
        "merged/lib 1000:1000 750",
        "merged/lib/é-e\u0301.txt 1000:1000 640",
        "merged/link 1000:1000 777 main.py\nmerged/main.py 1000:1000 640",
        "merged/one.txt 1000:1000 640",
        "only 1000:1000 640",
        "renamed 0:0 600",
        "",
    ]
    assert sandbox.files.read("/big", format="bytes") == (tmp_path / "big").read_bytes()
    assert sandbox.commands.run("ls -A /tmp").stdout == ""


@pytest.mark.sanitized
def test_a_dockerfile_sets_the_defaults_of_sandboxes_and_their_copies(builder):
    dockerfile = """
        FROM e2bdev/code-interpreter:latest
        ARG PLACE=/srv
        ENV APP=$PLACE/app PATH=/srv/bin:$PATH REGION=north
        ENV CHOICE=${ABSENT:-$REGION}${REGION:+!} KEPT=$(id) PYTHONPATH=$APP/data:$PYTHONPATH
        RUN id -un >/srv/builder && (sleep 600 &)
        USER worker
        WORKDIR $APP
        WORKDIR data
        RUN rmdir $PWD
        RUN touch own.py
    """
    info = builder.build(Template().from_dockerfile(dockerfile), "Defaults")
    sandbox = builder.create("defaults", envs={"REGION": "south"})
    look = 'echo $(cat /srv/builder; id -un; pwd; ls) $HOME ${PATH%%:/opt*} $REGION $CHOICE "$KEPT"'
    expected = "root worker /srv/app/data own.py /home/worker /srv/bin south north! $(id)\n"

    assert sandbox.commands.run(look).stdout == expected
    assert (sandbox.get_info().template_id, sandbox.get_info().name) == (info.template_id, "defaults")
    assert sandbox.commands.run("id -un; pwd", user="root", cwd="/tmp").stdout == "root\n/tmp\n"
    assert sandbox.run_code("import os, own; os.environ['APP']").text == "/srv/app"
    sandbox.files.write("upload", "found", user="user")
    assert sandbox.run_code("os.getcwd() + ' ' + open('upload').read()").text == "/home/user found"
    assert sandbox.files.get_info(sandbox.files.write("note", "").path).owner == "worker"
    assert [entry.path for entry in sandbox.files.list("")] == ["/srv/app/data/own.py"]
    terminal, screen = sandbox.pty.create(PtySize(24, 80)), bytearray()
    sandbox.pty.send_stdin(terminal.pid, b"echo $(id -un)@$PWD; exit\n")
    terminal.wait(on_pty=screen.extend)
    assert b"worker@/srv/app/data" in screen

    snapshot = sandbox.create_snapshot()
    assert Template.delete("defaults", **builder.options)
    [fork] = sandbox.fork()
    assert [each.commands.run(look).stdout for each in (fork, builder.create(snapshot.snapshot_id))] == [expected] * 2


@pytest.mark.sanitized
def test_variables_are_expanded_as_in_docker(builder):
    expected = {
        "${V%.*} ${V%%.*} ${V#*.} ${V##*.} ${V#x}": "1.2 1 2.3 3 1.2.3",
        "${V/./_} ${V//./$V} ${V/2*} ${P//\\//-}": "1_2.3 11.2.321.2.33 1. -a-b",
        "${NO-a} ${EMPTY-b} ${EMPTY:-c} ${NO+d} ${EMPTY+e} ${EMPTY:+f} ${V:?}": "a  c  e  1.2.3",
        "\\$V ${e2b.secrets.name} 5$ ${V": "$V ${e2b.secrets.name} 5$ ${V",
    }
    first = base().set_envs({"V": "1.2.3", "P": "/a/b", "EMPTY": ""})
    info = builder.build(first.set_envs({f"A{index}": text for index, text in enumerate(expected)}))

    assert builder.output(info, "printenv A0 A1 A2 A3").splitlines() == list(expected.values())
    assert "has no value" in builder.failure(base().set_envs({"A": "${NO:?}"}))["message"]


def test_steps_are_cached_by_all_that_came_before(builder, tmp_path):
    def build(region="north", **options):
        recipe = base(file_context_path=tmp_path).run_cmd("date +%N >stamp").set_envs({"REGION": region})
        recipe = recipe.copy("input", "input")
        recipe = recipe.skip_cache() if options.pop("last_is_forced", False) else recipe
        builder.build(recipe.run_cmd("echo $REGION >>input"), "cached", **options)
        return builder.cached(), builder.output("cached", "cat stamp input").split()

    (tmp_path / "input").write_text("a\n")
    cached, (stamp, *rest) = build()
    assert (cached, rest) == ([False] * 4, ["a", "north"])
    assert build() == ([True] * 4, [stamp, "a", "north"])
    assert build(last_is_forced=True)[0] == [True, True, True, False]
    (tmp_path / "input").write_text("b\n")
    assert build() == ([True, True, False, False], [stamp, "b", "north"])
    assert build("south") == ([True, False, False, False], [stamp, "b", "south"])
    cached, (other_stamp, *_) = build("south", skip_cache=True)
    assert (cached, other_stamp == stamp) == ([False] * 4, False)


def test_a_step_done_again_replaces_what_a_newer_build_took_from_the_cache(builder):
    def recipe():
        return base().run_cmd("cat /proc/sys/kernel/random/uuid >stamp")

    builder.build(recipe())
    asked = builder.control.post("/v3/templates", json={"name": "forced"}).json()
    stale = builder.output(builder.build(recipe()), "cat stamp")
    forced = builder.send_steps(asked, json.loads(Template.to_json(recipe())) | {"force": True})
    assert builder.wait(forced)["status"] == "ready"

    assert builder.output(builder.build(recipe()), "cat stamp") == builder.output(forced, "cat stamp") != stale


@pytest.mark.sanitized
def test_a_failure_names_its_step_and_keeps_the_earlier_ones(builder):
    good = base().run_cmd("printf '\\033[31mred\\033[0m\\n\\377\\n'; touch good")
    seen = []
    with pytest.raises(BuildException, match=r"RUN seq .* failed: exit status 3.* Its last line was: 20000"):
        Template.build(good.run_cmd("seq 20000; exit 3"), "failing", on_build_logs=seen.append, **builder.options)

    log = [entry.message for entry in seen]
    assert {"red", "\ufffd", "1", "19999"} <= set(log)
    assert "15000" not in log
    assert any("lines are left out" in line for line in log)
    with pytest.raises(SandboxException, match=r"no ready build .* Its last build failed"):
        builder.create("failing")
    again = base().run_cmd("printf '\\033[31mred\\033[0m\\n\\377\\n'; touch good").run_cmd("true", user="nobody-here")
    reason = builder.failure(again, "failing")
    assert (reason["step"], builder.cached()) == ("2", [True, False])
    assert "there is no user 'nobody-here'" in reason["message"]
    closed = builder.failure(base().set_workdir("/root").run_cmd("touch astray"))
    assert "enter the working directory /root: Permission denied" in closed["message"]


@pytest.mark.sanitized
@pytest.mark.parametrize(("content", "complaint"), [(b"rubbish" * 99, "not a sound tar"), ("../up", "is outside")])
def test_a_bad_upload_fails_only_its_build(builder, served, content, complaint):
    if isinstance(content, str):
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            archive.addfile(tarfile.TarInfo(content))
        content = packed.getvalue()
    asked = builder.control.post("/v3/templates", json={"name": "uploading"}).json()
    own = f"/templates/{asked['templateID']}"
    url = builder.control.get(f"{own}/files/ab").json()["url"].removeprefix(served.url)
    served.anonymous.request("PUT", url[:-1], body=content).assert_error(401, "wrong, or has expired")
    assert served.anonymous.request("PUT", url, body=content).status == 200
    assert builder.control.get(f"{own}/files/ab").json()["present"]

    steps = [{"type": "COPY", "args": ["app", "/app"], "filesHash": "ab"}]
    info = builder.send_steps(asked, {"fromTemplate": "base", "steps": steps})
    assert complaint in builder.wait(info)["reason"]["message"]

    assert builder.control.get(f"{own}/files/ab").json()["present"]
    builder.build(base(), "uploading")
    assert not builder.control.get(f"{own}/files/ab").json()["present"]


@pytest.mark.sanitized
def test_the_start_command_runs_in_each_sandbox_that_has_no_processes(builder):
    start = f"sleep 0.1; echo $REGION >>started; exec {LISTEN}"
    parent = builder.build(base().set_workdir("/srv/app").set_start_cmd(start, wait_for_port(8123)))
    child = builder.build(Template().from_template(parent.name).run_cmd("touch more"))
    sandbox = builder.create(child, envs={"REGION": "north"})

    def starts(each):
        return each.commands.run("ss -Htln sport = :8123 | wc -l; cat started").stdout.split()

    assert starts(sandbox) == ["1", "north"]
    assert [process.tag for process in sandbox.commands.list()] == ["start"]
    sandbox.pause()
    assert starts(sandbox.connect()) == ["1", "north"]
    assert starts(sandbox.fork()[0]) == ["1", "north", "north"]
    sandbox.pause(keep_memory=False)
    assert starts(sandbox.connect()) == ["1", "north", "north"]


def test_a_failing_start_command_fails_a_build_or_a_create_but_never_a_resume(builder, served):
    reason = builder.failure(base().set_start_cmd("echo no database >&2; exit 4", "false"))
    assert reason["step"] == "finalize"
    assert "start command failed: exit status 4. The last output was: no database" in reason["message"]

    start = '[ -z "$BREAK" -a ! -e broken ] && touch /tmp/$$ && mv /tmp/$$ ready'
    info = builder.build(base().set_start_cmd(start, wait_for_file("ready")))
    with pytest.raises(SandboxException, match="start command failed: exit status 1"):
        builder.create(info, envs={"BREAK": "1"})
    assert served.control.get("/v2/sandboxes").json() == []

    sandbox = builder.create(info)
    sandbox.commands.run("mv ready broken")
    sandbox.pause(keep_memory=False)
    assert sandbox.connect().files.exists("broken")
    assert "start command failed" in log_of(served, sandbox)


def test_a_dockerfiles_command_is_awaited_until_it_listens(builder):
    info = builder.build(Template().from_dockerfile(f"FROM e2bdev/base\nCMD sleep 0.3 && {LISTEN}"))
    sandbox = builder.create(info)

    assert sandbox.commands.run("ss -Htln sport = :8123 | wc -l").stdout == "1\n"
    assert "sleep 20" not in sandbox.commands.run("ps -eo args").stdout


def test_a_size_is_granted_within_the_operators(builder):
    sandbox = builder.create(builder.build(base(), cpu_count=1, memory_mb=512))
    assert (sandbox.get_info().cpu_count, sandbox.get_info().memory_mb) == (1, 512)
    sizes = "nproc; grep -c ^processor /proc/cpuinfo; free -m | awk '/Mem/ {print $2}'; cat /sys/fs/cgroup/memory.max"
    assert sandbox.commands.run(sizes).stdout.split() == ["1", "1", "512", str(512 << 20)]
    assert sandbox.run_code("kept = b'x' * (600 << 20)").error.name == "MemoryError"

    assert builder.create(builder.build(base(), cpu_count=64)).get_info().cpu_count == 2
    assert "cpuCount is cut to the 2 that the server allows (--cpus)" in builder.log
    with pytest.raises(BuildException, match=r"memoryMB is over the 1024 .*--memory-mb"):
        builder.start(base(), memory_mb=2048)
