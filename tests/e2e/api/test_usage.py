"""What each key has used, against known amounts. Every bound on a time comes from the test's own clock."""

import time

import pytest
from e2b_code_interpreter import Sandbox

from harness.accounts import needs_root
from harness.boundary import ways
from harness.builds import Builder, base
from harness.cells import run
from harness.keys import Tenant, keys
from harness.network import tcp_server
from harness.restarts import connect, database_of
from harness.volumes import MIB, content_client, content_url, create_volume
from harness.waiting import wait_until

BURN_SECONDS = 0.2
BURN = f"import time; end = time.process_time() + {BURN_SECONDS}\nwhile time.process_time() < end: pass"
ROUNDING = 0.002
QUESTION, ANSWER = 1000, 300_000
TALK = f"""
import socket
def ask():
    talk.sendall(bytes({QUESTION}))
    assert len(talk.recv({ANSWER}, socket.MSG_WAITALL)) == {ANSWER}
talk = socket.create_connection(('answers.test', 5000))
"""


def usage_of(control):
    return control.get("/hutch/v1/key").json()["usage"]


def counts_of(control):
    """Without what reading them changes."""
    return {name: value for name, value in usage_of(control).items() if not name.startswith(("api", "since"))}


def answer(connection):
    while len(connection.makefile("rb").read(QUESTION)) == QUESTION:
        connection.sendall(bytes(ANSWER))


def await_questions(control, count):
    wait_until(lambda: usage_of(control)["networkReceivedBytes"] >= count * ANSWER, "the traffic is counted")
    usage = usage_of(control)
    assert (usage["networkSentBytes"], usage["networkReceivedBytes"]) == (count * QUESTION, count * ANSWER)


def test_a_brief_sandbox_is_charged_from_its_creation_to_its_end(tenant):
    user, other = tenant("brief"), tenant("other")
    before = time.monotonic()
    sandbox = user.create_sandbox()
    created = time.monotonic()
    run(sandbox, BURN)
    used = time.monotonic()
    sandbox.kill()
    after = time.monotonic()

    usage = counts_of(user.control)
    assert usage["sandboxesCreated"] == 1
    assert used - created - ROUNDING <= usage["sandboxSeconds"] <= after - before + ROUNDING
    assert BURN_SECONDS * 0.9 <= usage["cpuSeconds"] < BURN_SECONDS + 2
    assert usage["memoryByteSeconds"] > 0
    assert counts_of(user.control) | {"storageByteSeconds": 0} == usage | {"storageByteSeconds": 0}
    assert not any(counts_of(other.control).values())


def test_forks_are_charged_from_their_own_start(tenant):
    user = tenant("forker")
    sandbox = user.create_sandbox()
    before = time.monotonic()
    first = usage_of(user.control)
    assert user.control.post(f"/sandboxes/{sandbox.sandbox_id}/fork", json={"count": 2}).status == 201
    time.sleep(0.15)
    second = usage_of(user.control)

    assert second["sandboxesCreated"] == 3
    # Each reading may be a tenth of a second old.
    assert 3 * 0.05 <= second["sandboxSeconds"] - first["sandboxSeconds"] <= 3 * (time.monotonic() - before + 0.1)


@ways("weak")
def test_without_a_cgroup_the_sandboxs_own_reports_count(bounded, confined):
    before = usage_of(bounded.control)
    # In a program of its own: without a cgroup, what a kernel shares with its standby is hard to measure.
    holder = confined.commands.run(
        "python3 -c 'held = b\"x\" * (64 << 20); print(flush=True); input()'", background=True, stdin=True
    )
    next(iter(holder))
    run(confined, BURN)

    def is_counted():
        confined.get_metrics()  # This takes a sample.
        cpu, memory = (usage_of(bounded.control)[name] - before[name] for name in ("cpuSeconds", "memoryByteSeconds"))
        return cpu >= BURN_SECONDS * 0.9 and memory > 32 * MIB * BURN_SECONDS

    wait_until(is_counted, "CPU time and memory are counted")


def test_memory_counts_while_a_sandbox_runs_and_storage_while_it_is_paused(tenant):
    user = tenant("pauser")
    sandbox = user.create_sandbox()
    run(sandbox, "held = b'x' * (100 << 20)")
    time.sleep(0.15)  # A reading serves for a tenth of a second.
    first = usage_of(user.control)
    time.sleep(0.15)
    second = usage_of(user.control)
    seconds, byte_seconds = (second[name] - first[name] for name in ("sandboxSeconds", "memoryByteSeconds"))
    assert 95 * MIB < byte_seconds / seconds < 600 * MIB  # With the standby and its copies.

    run(sandbox, "del held")
    sandbox.pause()
    before = time.monotonic()
    first = user.control.get("/hutch/v1/key").json()
    time.sleep(0.15)
    second = usage_of(user.control)
    elapsed, size = time.monotonic() - before, first["current"]["storageBytes"]
    for name in ("sandboxSeconds", "memoryByteSeconds"):
        assert second[name] == first["usage"][name]
    assert 0 < size * 0.149 <= second["storageByteSeconds"] - first["usage"]["storageByteSeconds"] <= size * elapsed

    before = time.monotonic()
    connect(user, sandbox).kill()
    assert (
        0 < usage_of(user.control)["sandboxSeconds"] - second["sandboxSeconds"] <= time.monotonic() - before + ROUNDING
    )


@needs_root
def test_a_running_sandboxs_disk_counts_as_storage(tenant):
    user = tenant("writer")
    sandbox = user.create_sandbox()
    sandbox.commands.run("fallocate -l 50M data")
    wait_until(lambda: usage_of(user.control)["storageByteSeconds"] >= 100 * MIB, "its disk is counted")
    assert user.control.get("/hutch/v1/key").json()["current"]["storageBytes"] == 0  # so it was not the store's count


def test_bodies_count_by_the_sandboxs_tokens_too(tenant):
    user = tenant("mover")
    sandbox = user.create_sandbox()
    sandbox.files.write("file", bytes(MIB))
    for _ in range(2):
        sandbox.files.read("file", "bytes")
    usage = usage_of(user.control)
    assert MIB <= usage["apiReceivedBytes"] < MIB + 10_000
    assert 2 * MIB <= usage["apiSentBytes"] < 2 * MIB + 10_000
    assert usage["networkSentBytes"] == usage["networkReceivedBytes"] == 0


@needs_root
def test_builds_and_a_volumes_content_are_charged_to_their_key(server, tenant):
    builder, keeper = tenant("builder"), tenant("keeper")
    Builder(builder).build(base().run_cmd(f"python3 -c '{BURN}'"))
    volume = create_volume(keeper)
    assert (
        content_client(server, volume).request("PUT", content_url(volume, "file", "/a"), body=bytes(MIB)).status == 201
    )

    built, kept = usage_of(builder.control), usage_of(keeper.control)
    assert built["cpuSeconds"] >= BURN_SECONDS * 0.9
    assert built["sandboxSeconds"] >= BURN_SECONDS
    assert kept["apiReceivedBytes"] >= MIB
    wait_until(lambda: usage_of(keeper.control)["sandboxSeconds"] > 0, "the volume's sandbox has been read")
    assert built["sandboxesCreated"] == kept["sandboxesCreated"] == 0


@pytest.mark.sanitized
def test_nothing_is_lost_or_doubled_until_the_key_is_revoked(site):
    def stored(column):
        with database_of(site) as database:
            return [value for (value,) in database.execute(f"SELECT {column} FROM usage")]

    with tcp_server(answer) as origin:
        options = ["--pool-size", 0, f"--service=answers.test:5000={origin.address}"]
        server = site.start(*options)
        user = Tenant(server, "steady")
        before = time.monotonic()
        sandbox = user.create_sandbox()
        created = time.monotonic()
        run(sandbox, f"{BURN}\n{TALK}\nask()")
        # The old server relays this output, and the old egress the next answer.
        command = sandbox.commands.run(f"read; yes | head -c {3 * ANSWER}", stdin=True, background=True)
        early = usage_of(user.control)
        server.replace()
        sandbox.commands.send_stdin(command.pid, "\n")
        command.wait()
        run(sandbox, f"{BURN}\nask()")
        used = time.monotonic()
        sandbox.kill()  # Before egress would next report.
        after = time.monotonic()
        await_questions(user.control, 2)
        wait_until(lambda: usage_of(user.control)["apiSentBytes"] > 4 * ANSWER, "the old server has passed it on")
        usage = usage_of(user.control)
        assert usage["apiSentBytes"] < 8 * ANSWER  # In base64 it is four answers long.
        assert used - created - ROUNDING <= usage["sandboxSeconds"] <= after - before + ROUNDING
        assert 2 * BURN_SECONDS * 0.9 <= usage["cpuSeconds"] < 2 * BURN_SECONDS + 2
        assert (usage["sandboxesCreated"], usage["since"]) == (1, early["since"])

        counts = counts_of(user.control)
        server.stop()
        server = site.start(*options, "--usage-seconds", 1)
        control = server.control.with_headers({"X-API-Key": user.key})
        assert counts_of(control) == counts
        sandbox = Sandbox.create(**server.sdk_options | {"api_key": user.key})
        run(sandbox, f"{TALK}\nask()")
        wait_until(lambda: 3 * ANSWER in stored("network_received_bytes"), "the interval has passed")
        server.crash()
        await_questions(control, 3)
        assert usage_of(control)["sandboxesCreated"] == 2

    keys(server.state_dir, "revoke", "steady")
    assert not any(counts_of(Tenant(server, "steady").control).values())
    server.stop()
    assert not any(stored("sandboxes_created"))
