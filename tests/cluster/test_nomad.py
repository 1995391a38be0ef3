"""What happens to a cluster's keys and sandboxes when Nomad changes, restarts or loses its nodes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b.exceptions import NotFoundException
from e2b_code_interpreter import Sandbox

from cluster.nomad import NAMES
from harness.client import Client
from harness.proxy import node_of
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def proxy(nomad):
    # Nomad takes a node that stops during a deployment for a failure of the job.
    wait_until(nomad.is_deployed, "the job is deployed")
    nomad.proxy.wait_until_serving(NAMES)
    nomad.proxy.kill_sandboxes()
    yield nomad.proxy
    nomad.proxy.check_log()


@pytest.fixture
def sandboxes(proxy):
    """One on each node, by the node's name, with its own id in a variable."""
    made = {node_of(sandbox): sandbox for sandbox in [proxy.create_sandbox(timeout=900) for _ in range(9)]}
    assert made.keys() == set(NAMES)
    for sandbox_id in listed(proxy) - {sandbox.sandbox_id for sandbox in made.values()}:
        Sandbox.kill(sandbox_id, **proxy.sdk_options)
    for sandbox in made.values():
        sandbox.run_code(f"me = {sandbox.sandbox_id!r}")
    return made


def listed(proxy):
    return {each["sandboxID"] for each in proxy.control.get("/v2/sandboxes").json()}


def is_whole(sandbox):
    return sandbox.run_code("me").text == sandbox.sandbox_id


def status_of(machine):
    try:
        return Client((machine.address, 7480), {}).get("/hutch/v1/ready").json()["status"]
    except OSError:
        return "away"


@pytest.fixture
def steady_user(proxy):
    """Creates, uses and kills sandboxes throughout the test, none of which may fail."""
    stop = threading.Event()

    def work():
        rounds = 0
        while not stop.wait(0.2):
            with proxy.create_sandbox() as sandbox:
                assert sandbox.run_code("6 * 7").text == "42"
            rounds += 1
        return rounds

    with ThreadPoolExecutor() as pool:
        rounds = pool.submit(work)
        yield
        stop.set()
        assert rounds.result() > 0


def test_a_key_is_made_and_revoked_on_every_node(nomad, proxy):
    def statuses(key):
        clients = [Client((machine.address, 7480), {"X-API-Key": key}) for machine in nomad.machines.values()]
        return {client.get("/sandboxes").status for client in clients}

    key = nomad.change_keys("create", "alice")
    wait_until(lambda: statuses(key) == {200}, "every node knows the key")
    assert Sandbox.create(**proxy.sdk_options | {"api_key": key}).run_code("1").text == "1"
    nomad.change_keys("revoke", "alice")
    wait_until(lambda: statuses(key) == {401}, "no node knows the key")
    assert statuses(proxy.api_key) == {200}


@pytest.mark.usefixtures("steady_user")
def test_a_machine_that_is_drained_for_an_upgrade_loses_nothing(nomad, proxy, sandboxes):
    machine, sandbox = nomad.machines["n1"], sandboxes["n1"]
    snapshot = sandbox.create_snapshot()
    nomad("node", "drain", "-enable", "-yes", "-detach", nomad.node_id("n1"))
    wait_until(lambda: status_of(machine) == "draining", "the node drains")
    assert sandbox.run_code("import time; time.sleep(3); me").text == sandbox.sandbox_id
    assert {node_of(each) for each in sandbox_ids_of_new_ones(proxy)} == {"n2", "n3"}
    sandbox.pause()
    wait_until(lambda: "n1" not in nomad.running_allocations(), "the node has stopped")

    nomad("node", "drain", "-disable", "-yes", nomad.node_id("n1"))
    proxy.wait_until_serving(NAMES)
    assert all(is_whole(each.connect()) for each in sandboxes.values())
    assert proxy.create_sandbox(template=snapshot.snapshot_id).run_code("me").text == sandbox.sandbox_id


def sandbox_ids_of_new_ones(proxy):
    for _ in range(6):
        with proxy.create_sandbox() as sandbox:
            yield sandbox.sandbox_id


@pytest.mark.usefixtures("steady_user")
def test_a_new_version_of_the_job_drains_one_node_at_a_time(nomad, proxy, sandboxes):
    def draining():
        return [name for name, machine in nomad.machines.items() if status_of(machine) == "draining"]

    nomad.run_job(memory_mb=4000)
    waiting = set(NAMES)
    while waiting:
        wait_until(draining, "the next node drains")
        time.sleep(2)
        [name] = draining()
        waiting.remove(name)
        assert all(is_whole(sandbox) for sandbox in sandboxes.values())
        sandboxes[name].pause()
        wait_until(lambda: not draining(), "the node stops")
        # The proxy holds this until the node is back.
        assert is_whole(sandboxes[name].connect(timeout=900))
    wait_until(nomad.is_deployed, "the new version is deployed")
    assert {each["JobVersion"] for each in nomad.running_allocations().values()} == {1}


def test_nomad_restarts_a_server_that_crashes(nomad, proxy, sandboxes):
    sandboxes["n2"].pause()
    allocation = nomad.running_allocations()["n2"]
    nomad("alloc", "signal", "-s", "SIGKILL", allocation["ID"], "hutchd")
    wait_until(lambda: nomad.running_allocations()["n2"]["TaskStates"]["hutchd"]["Restarts"], "Nomad restarts it")
    wait_until(lambda: status_of(nomad.machines["n2"]) == "ready", "it is back")
    proxy.wait_until_serving(NAMES)
    assert all(is_whole(sandbox.connect()) for sandbox in sandboxes.values())


def test_nothing_has_dialled_out(nomad):
    machines = [nomad.server, *nomad.machines.values()]
    assert {machine.name: machine.packets_without_a_route() for machine in machines} == {m.name: 0 for m in machines}


def test_a_lost_machine_costs_only_its_own_sandboxes(nomad, proxy, sandboxes):
    lost = sandboxes.pop("n3")
    lost.files.write("uploaded", "before the cut")
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(lost.run_code, "open('begun', 'w').close(); import time; time.sleep(900)", timeout=0)
        wait_until(lambda: lost.files.exists("begun"), "the cell runs")
        nomad.machines["n3"].cut_power()
        at_once = pool.submit(lost.get_info)
        time.sleep(3)

        # While the node is only silent, and once it is known to be down.
        for _ in range(2):
            info, listing = pool.submit(lost.get_info), pool.submit(listed, proxy)
            new_ones = pool.submit(list, sandbox_ids_of_new_ones(proxy))
            assert all(is_whole(sandbox) for sandbox in sandboxes.values())
            assert isinstance(info.exception(PATIENCE_SECONDS), NotFoundException)
            assert listing.result(PATIENCE_SECONDS) >= {sandbox.sandbox_id for sandbox in sandboxes.values()}
            assert {node_of(each) for each in new_ones.result(PATIENCE_SECONDS)} <= {"n1", "n2"}
            assert "sandbox" in str(cell.exception(PATIENCE_SECONDS))
        assert isinstance(at_once.exception(PATIENCE_SECONDS), NotFoundException)
    assert not lost.is_running()
    with pytest.raises(Exception, match="not found"):
        lost.run_code("me")

    nomad.boot("n3")
    proxy.wait_until_serving(NAMES)
    assert listed(proxy) == {sandbox.sandbox_id for sandbox in (lost, *sandboxes.values())}
    assert lost.files.read("uploaded") == "before the cut"
