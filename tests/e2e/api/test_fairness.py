"""With no option set for it, one key cannot take all of the sandboxes or the store from the others."""

import shutil
import subprocess

import pytest
from e2b_code_interpreter import Sandbox

from harness.accounts import needs_root
from harness.cells import run
from harness.keys import Tenant, keys
from harness.paths import HUTCHD
from harness.restarts import archives_of, connect, disks_of, log_of, state_of, with_small_disk
from harness.waiting import wait_until


def post_until_refused(client, path):
    """The bodies of the replies that succeeded, and the refusal."""
    made = []
    while (reply := client.post(path, json={})).status < 300:
        made.append(reply.json())
        assert len(made) < 100
    return made, reply


def holding(owner, megabytes, **options):
    sandbox = owner.create_sandbox(**options)
    run(sandbox, f"import os; mark = 7; open('filling', 'wb').write(os.urandom({megabytes} << 20))")
    return sandbox


def fill_store(owner):
    sandbox = holding(owner, 0)
    made, refusal = post_until_refused(owner.control, f"/sandboxes/{sandbox.sandbox_id}/snapshots")
    refusal.assert_error(507, "--store-mb")
    sandbox.kill()
    return [snapshot["snapshotID"] for snapshot in made], refusal


def reconnect(server, tenant, sandbox):
    return Sandbox.connect(sandbox.sandbox_id, **server.sdk_options | {"api_key": tenant.key})


def test_a_key_that_creates_until_refused_leaves_places_for_the_others(start_server):
    server = start_server("--max-sandboxes", 10, "--pool-size", 1)
    other = Tenant(server, "other")
    theirs, frozen = other.create_sandbox(), server.create_sandbox()
    theirs.pause(mode="filesystem")
    frozen.pause()

    made, refusal = post_until_refused(server.control, "/sandboxes")

    assert len(made) == 8
    refusal.assert_error(429, "kept for other keys")
    server.control.post(f"/sandboxes/{frozen.sandbox_id}/connect").assert_error(429, "kept for other keys")
    assert theirs.connect().run_code("1 + 1").text == "2"
    assert other.create_sandbox().run_code("1 + 1").text == "2"

    keys(server.state_dir, "revoke", "other")
    assert frozen.connect().is_running()


def test_a_key_that_keeps_pausing_does_not_push_anothers_paused_sandbox_out_of_memory(start_server):
    server = start_server("--max-sandboxes", 3, "--pool-size", 1)
    theirs = Tenant(server, "other").create_sandbox()
    run(theirs, "import subprocess; child = subprocess.Popen(['sleep', '600'])")
    theirs.pause()

    for _ in range(4):
        server.create_sandbox().pause()

    assert theirs.connect().run_code("child.poll() is None").text == "True"


def test_a_key_that_is_alone_but_for_the_metrics_key_gets_every_place(start_server):
    server = start_server("--max-sandboxes", 5, "--pool-size", 1, "--metrics-key", "scraper")
    Tenant(server, "scraper")

    made, refusal = post_until_refused(server.control, "/sandboxes")

    assert len(made) == 5
    refusal.assert_error(429, "at its limit of 5 sandboxes")


def test_a_key_that_fills_the_store_costs_the_others_nothing(site):
    first = site.start("--store-mb", 10)
    other = Tenant(first, "other")
    running, paused = holding(other, 0), holding(other, 0, lifecycle={"on_timeout": "pause"})
    snapshots, refusal = fill_store(first)
    refusal.assert_error(507, "kept for other keys")
    paused.set_timeout(0)
    wait_until(lambda: paused.get_info().state == "paused", "its timeout pauses it")
    large = holding(first, 12)
    first.stop()

    second = site.start("--store-mb", 10)

    assert sum(path.stat().st_blocks * 512 for path in archives_of(second) | disks_of(second)) > 10 << 20
    for sandbox in (running, paused):
        back = reconnect(second, other, sandbox)
        assert back.run_code("mark").text == "7"
        assert back.pause()
    assert connect(second, large).files.get_info("filling").size == 12 << 20
    assert len(second.control.get("/snapshots").json()) == len(snapshots)
    assert Sandbox.delete_snapshot(snapshots[0], **second.sdk_options)


def test_a_key_that_comes_after_the_store_was_filled_has_its_share(start_server):
    server = start_server("--store-mb", 5, "--pool-size", 1)
    snapshots, refusal = fill_store(server)
    refusal.assert_error(507, "the store's quota")

    newcomers, _ = fill_store(Tenant(server, "newcomer"))

    assert len(newcomers) == len(snapshots) // 5


@needs_root
@pytest.mark.boundary
def test_a_disk_that_is_smaller_than_the_quota_is_shared_too(site):
    server = site.start(launcher=with_small_disk(site.state_dir, 16))
    beside = ["nsenter", "--mount", f"--target={server.process.pid}", HUTCHD]
    other = subprocess.check_output([*beside, "keys", "create", "other", "--state-dir", site.state_dir], text=True)
    theirs, ours = Sandbox.create(**server.sdk_options | {"api_key": other.strip()}), holding(server, 1)

    _, refusal = post_until_refused(server.control, f"/sandboxes/{ours.sandbox_id}/snapshots")

    refusal.assert_error(507, "all that its disk holds")
    assert theirs.pause()


def test_a_sandbox_is_not_called_paused_until_it_is_on_disk(site):
    first = site.start("--store-mb", 3)
    used, left = (holding(first, 0, lifecycle={"on_timeout": "pause"}) for _ in range(2))
    snapshots, _ = fill_store(first)
    first.expect_error("cannot pause yet")
    for sandbox in (used, left):
        sandbox.set_timeout(0)
        wait_until(lambda sandbox=sandbox: "--store-mb" in log_of(first, sandbox), "its pause has failed")
        assert state_of(first, sandbox) == "running"

    never = {"Hutch-Resume": "never"}
    first.interpreter(left).get("/hutch/v1/executions", headers=never).assert_error(409, "waiting to be paused")
    first.envd(left).post("/files?path=note", body=b"", headers=never).assert_error(409, "waiting to be paused")
    first.control.post(f"/v2/sandboxes/{left.sandbox_id}/connect", json={}, headers=never).assert_error(409)
    assert used.run_code("mark").text == "7"
    for snapshot in snapshots:
        Sandbox.delete_snapshot(snapshot, **first.sdk_options)
    wait_until(lambda: state_of(first, left) == "paused", "it pauses once there is room")
    assert state_of(first, used) == "running"
    first.kill()

    assert connect(site.start(), left).run_code("mark").text == "7"


def test_only_a_revocation_deletes_what_a_key_stored(site, tmp_path):
    first = site.start()
    owner = Tenant(first, "owner")
    sandbox = holding(owner, 0)
    sandbox.create_snapshot()
    first.stop()
    stored, file = archives_of(first), site.state_dir / "data/keys.json"
    shutil.move(file, tmp_path / "backup")

    second = site.start()
    Tenant(second, "another").listed()
    assert second.interpreter(sandbox).post("/execute", json={"code": "1"}).status == 502
    second.stop()
    third = site.start()
    assert archives_of(third) == stored
    keys(site.state_dir, "import", tmp_path / "backup")
    assert reconnect(third, owner, sandbox).run_code("mark").text == "7"
    third.stop()

    file.unlink()
    fourth = site.start()
    keys(site.state_dir, "revoke", fourth.log().split("hutchd keys revoke ")[1].split()[0])
    wait_until(lambda: not archives_of(fourth), "the missing key's archives are removed")
