"""The names, tags and limits of keys' templates, and how long they last."""

import asyncio
import re

import pytest
from e2b import AsyncTemplate, BuildException, SandboxException, Template, TemplateException

from harness.accounts import needs_root
from harness.builds import Builder, base
from harness.keys import Tenant, keys
from harness.restarts import REDUCED, connect, database_of, disks_of
from harness.server import running_server
from harness.waiting import wait_until

pytestmark = needs_root

TIGHT = ["--pool-size", 0, "--key-builds", 1, "--max-ready-seconds", 1, "--key-store-mb", 20, "--disk-mb", 100]
TIGHT += ["--memory-mb", 512]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server"), TIGHT, preload=False) as server:
        yield server


@pytest.fixture
def builder(served, request):
    """A key of the test's own. Revoking it must leave no disk and no layer."""
    name = request.node.originalname[-30:].strip("_")
    yield Builder(Tenant(served, name, "--max-sandboxes", 2))
    keys(served.state_dir, "revoke", name)
    wait_until(lambda: not disks_of(served), "the key's disks have gone")


def saying(word):
    return base().run_cmd(f"echo {word} >word")


@pytest.mark.sanitized
def test_tags_choose_among_builds(builder):
    options = builder.options
    first = builder.build(saying("one"), "team/app", tags=["default", "V1"])
    second = builder.build(saying("two"), "team/app:v2")
    names = ["team/app", "team/app:v1", "Team/App:v2", f"{first.template_id}:v2", f"team/app:{first.build_id}"]
    assert [builder.output(name, "cat word").strip() for name in names] == ["one", "one", "two", "two", "one"]

    assert Template.assign_tags("team/app:v2", ["default", "stable"], **options).build_id == second.build_id
    Template.remove_tags("team/app", ["v2"], **options)
    tags = {tag.tag: tag.build_id for tag in Template.get_tags("team/app", **options)}
    assert tags == {"v1": first.build_id, "default": second.build_id, "stable": second.build_id}
    info = Template.get_info("team/app", **options)
    assert (info.names, info.build_count, info.spawn_count) == (["team/app"], 2, 5)
    assert info.default_build.build_id == second.build_id
    pages = Template.list_builds("team/app", limit=1, **options)
    assert [pages.next_items()[0].build_id for _ in range(2)] == [second.build_id, first.build_id]
    assert [build.tags for build in Template.list_builds("team/app", tags=["v1"], **options).next_items()] == [["v1"]]
    assert Template.list_builds("team/app", statuses=["error"], **options).next_items() == []
    assert Template.get_build_status(first, **options).status.value == "ready"
    assert [each.names[0] for each in Template.list(**options).next_items()] == ["code-interpreter-v1", "team/app"]
    with pytest.raises(SandboxException, match="no ready build with the tag or id 'v2'"):
        builder.create("team/app:v2")
    with pytest.raises(TemplateException, match="without one"):
        Template.delete("team/app:v1", **options)

    assert [Template.exists("team/app", **options), Template.delete("team/app", **options)] == [True, True]
    assert [Template.exists("team/app", **options), Template.delete("team/app", **options)] == [False, False]


def test_the_asynchronous_sdk_builds_too(builder, tmp_path):
    (tmp_path / "word").write_text("copied")
    recipe = AsyncTemplate(file_context_path=tmp_path).from_template("base").copy("word", ".")

    assert builder.output(asyncio.run(AsyncTemplate.build(recipe, "mine", **builder.options)), "cat word") == "copied"


def test_another_key_learns_nothing(builder, served, tmp_path):
    (tmp_path / "private").write_text("private")
    recipe = base(file_context_path=tmp_path).copy("private", ".")
    mine, other = builder.build(recipe, "mine"), Builder(served)

    for name in ("mine", mine.template_id):
        for path in ("aliases/{}", "{}", "{}/tags", "{}/builds", "{}/files/ab", f"{{}}/builds/{mine.build_id}/status"):
            other.control.get(f"/templates/{path.format(name)}").assert_error(404)
        other.control.request("DELETE", f"/templates/{name}").assert_error(404)
        other.control.post("/sandboxes", json={"templateID": name}).assert_error(404)
        with pytest.raises(BuildException, match="was not found"):
            other.start(Template().from_template(name), "thief")
    assert mine.template_id not in str(other.control.get("/templates").json())
    theirs = other.build(recipe, "mine")
    assert (other.cached(), theirs.template_id == mine.template_id) == ([False], False)
    assert [Template.delete(name, **other.options) for name in ("mine", "thief")] == [True, True]
    publishing = builder.control.request("PATCH", "/v2/templates/mine", json={"public": True})
    publishing.assert_error(501, "a template belongs to its API key")


@pytest.mark.sanitized
def test_bad_names_and_requests_are_refused(builder):
    builder.build(base(), "taken")
    with builder.create("base") as sandbox:
        sandbox.create_snapshot(name="Snap:v1")
        with pytest.raises(SandboxException, match="one of this key's templates"):
            sandbox.create_snapshot(name="Taken:v1")
    for body, status, complaint in [
        ({"name": "Base:v1"}, 400, "one of the server's templates"),
        ({"name": "office"}, 400, "one of the server's templates"),
        ({"name": "snap"}, 409, "one of this key's snapshots"),
        ({"name": "tags"}, 400, "a word of the API's paths"),
        *(({"name": name}, 400, "a template's name must be") for name in ("", "a b", "a/b/c", "/a", "a" * 129)),
        ({"name": "a:"}, 400, "a tag must be"),
        ({"name": "a", "tags": ["0" * 8 + "-0000" * 3 + "-" + "0" * 12]}, 400, "must not be a UUID"),
        ({"name": "a", "memoryMB": 64}, 400, "at least 128"),
        ({"name": "a", "minFreeDiskMb": 101}, 400, "--disk-mb"),
    ]:
        builder.control.post("/v3/templates", json=body).assert_error(status, complaint)
    for body, complaint in [
        ({"fromTemplate": None}, "either fromImage or fromTemplate"),
        ({"steps": [{"type": "FROM", "args": ["a"]}]}, "step 1: type must be"),
        ({"steps": [{"type": "ENV", "args": ["A", "b", "C"]}]}, "ENV lacks an argument"),
        ({"steps": [{"type": "RUN", "args": [1]}]}, "args must be strings"),
        ({"steps": [{"type": "COPY", "args": ["a", "b"]}]}, "needs a filesHash"),
        ({"steps": [{"type": "RUN", "args": ["true"]}] * 257}, "at most 256"),
    ]:
        path = "/v2/templates/a/builds/" + builder.control.post("/v3/templates", json={"name": "a"}).json()["buildID"]
        builder.control.post(path, json={"fromTemplate": "base"} | body).assert_error(400, complaint)
        builder.control.post(path, json={"fromTemplate": "base"}).assert_error(409, complaint)
    builder.control.request("DELETE", "/templates/base").assert_error(403, "only its operator")
    assert Template.get_info("base", **builder.options).template_id == "code-interpreter-v1"


@pytest.mark.sanitized
def test_a_build_counts_against_its_keys_quotas(builder, served, tmp_path):
    endless = builder.start_endless()
    assert builder.caller.listed() == []
    with pytest.raises(Exception, match="limit of 1 builds at once"):
        builder.start(base())
    with builder.create("base"):
        builder.control.post("/sandboxes", json={}).assert_error(429, "quota of 2 sandboxes")
    assert Template.delete(endless.name, **builder.options)
    wait_until(lambda: not disks_of(served), "the build's disks have gone")

    assert "--key-store-mb" in builder.failure(base().run_cmd("head -c 21M /dev/urandom >big"), "big")["message"]
    url = builder.control.get("/templates/big/files/ab").json()["url"].removeprefix(served.url)
    served.anonymous.request("PUT", url, body=bytes(21 << 20)).assert_error(507, "--key-store-mb")
    served.anonymous.request("PUT", url, body=iter([b"a"])).assert_error(400, "Content-Length")
    assert "within 1 s (--max-ready-seconds)" in builder.failure(base().set_ready_cmd("sleep 600"))["message"]
    builder.start_endless()  # For the revocation to end.


@pytest.mark.sanitized
def test_a_step_waits_for_a_place(builder):
    with builder.create("base"):
        with builder.create("base"):
            info = builder.start(saying("late"))
            waiting = r"Waiting for a sandbox: .* quota of 2 sandboxes"
            wait_until(lambda: builder.status(info) and re.search(waiting, str(builder.log)), "the step waits")
        assert builder.wait(info)["status"] == "ready"


def test_the_size_that_the_cli_asks_for_unbidden_is_cut(builder):
    info = builder.build(base(), cpu_count=2, memory_mb=1024)

    assert "memoryMB is cut to the 512 that the server allows (--memory-mb)" in builder.log
    assert Template.get_info(info.name, **builder.options).default_build.memory_mb == 512


def test_only_tagged_builds_and_the_last_other_keep_their_layers(builder, served):
    builds = [builder.build(saying(word), "often") for word in ("one", "two", "three")]

    wait_until(lambda: len(disks_of(served)) == 2, "the oldest layer has gone")
    assert builder.output(f"often:{builds[1].build_id}", "cat word") == "two\n"
    with pytest.raises(SandboxException, match="were dropped, as it had no tag"):
        builder.create(f"often:{builds[0].build_id}")


def test_a_build_that_cannot_be_recorded_leaves_the_tags_alone(builder, served):
    builder.build(saying("kept"), "steady")
    asked = builder.control.post("/v3/templates", json={"name": "steady"}).json()
    path = f"/templates/steady/builds/{asked['buildID']}"
    served.expect_error("a record could not be written")
    with database_of(served) as database:
        database.execute("BEGIN EXCLUSIVE")
        builder.control.post(f"/v2{path}", json={"fromTemplate": "base"})
        wait_until(lambda: builder.control.get(f"{path}/status").json()["status"] == "error", "the build has failed")

    assert builder.output("steady", "cat word") == "kept\n"


def test_a_dockerfiles_command_need_not_listen(builder):
    recipe = Template().from_dockerfile("FROM e2bdev/base\nCMD sleep 0.3 && touch done")

    # On a busy machine the command may take longer than the second for which this server waits.
    wait_until(lambda: builder.output(builder.build(recipe, "brief"), "ls") == "done\n", "a create awaits its end")


@pytest.mark.sanitized
def test_templates_outlast_the_server_and_builds_end_with_it(site, tmp_path_factory):
    server = site.start("--pool-size", 0)
    recipe = saying("kept").set_workdir("/tmp").set_start_cmd("echo >>starts; touch /dev/shm/up", "test -e /dev/shm/up")
    Builder(server).build(recipe, "lasting")
    layers = disks_of(server)
    sandbox = Builder(server).create("lasting")
    changed = ["--pool-size", 0, "--key-build-seconds", 1, "--mount", f"{tmp_path_factory.mktemp('shared')}:/data"]

    for event, cause, starts in [("replace", "was replaced", 1), ("crash", "crashed", 1), ("stop", "was stopped", 2)]:
        endless = Builder(server).start_endless()
        Template.assign_tags("lasting", event, **server.sdk_options)  # Its answer shows that the log is stored too.
        getattr(server, event)()
        server = site.start(*changed) if event == "stop" else server
        builder = Builder(server)
        status = builder.status(endless)
        assert (status["status"], status["reason"]["message"]) == (
            "error",
            f"the build was interrupted, because the server {cause}",
        )
        assert "[1/2] RUN touch first" in builder.log
        assert builder.output("lasting", "pwd; cat ~/word") == "/tmp\nkept\n"
        assert connect(server, sandbox).commands.run("wc -l <starts").stdout == f"{starts}\n"
        # The cache lasts too, unless a step would now see something else.
        builder.wait(builder.start(saying("kept"), "again"))
        assert (builder.cached(), Template.delete("again", **builder.options)) == ([event != "stop"], True)
    assert "over 1 s (--key-build-seconds)" in builder.failure(base().run_cmd("sleep 600"))["message"]

    server.kill_sandboxes()
    wait_until(lambda: len(disks_of(server)) == 1 and disks_of(server) <= layers, "only the template's layer is left")
    for each in Template.list(**builder.options).next_items()[1:]:
        Template.delete(each.template_id, **builder.options)
    with database_of(site) as database:
        assert database.execute("SELECT id FROM templates UNION SELECT id FROM builds").fetchall() == []


@pytest.mark.parametrize(("options", "reason"), [(REDUCED, "needs the full mode"), (("--node", "a"), "a cluster")])
def test_a_server_that_cannot_build_says_why(start_server, options, reason):
    with pytest.raises(BuildException, match=f"501.*{reason}"):
        Builder(start_server(*options, "--pool-size", 0)).start(base())
