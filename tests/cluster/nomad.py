"""A Nomad server and three machines that run the shipped job, behind the shipped proxy."""

import json
import os
import subprocess

from cluster.machines import NETWORK, Machine, make_bridge
from harness.keys import keys
from harness.paths import HUTCHD
from harness.proxy import SCRIPTS, running_proxy
from harness.server import NO_DNS_SERVER
from harness.waiting import PATIENCE_SECONDS, wait_until

NAMES = ["n1", "n2", "n3"]
SERVER_ADDRESS = f"{NETWORK}.2"
# The machines share a kernel, but cannot see each other's claims to a range.
FIRST_UID, UIDS = 1_500_000_000, 1200 << 16  # A sandbox with root takes 65,536.


class Nomad:
    def __init__(self, directory, cleanup):
        self.directory = directory
        self.local = directory / "local"
        self.local.mkdir()
        make_bridge()

        self.server = self._add_machine("server", 2, cleanup)
        self._boot(self.server, {"server": {"enabled": True, "bootstrap_expect": 1}, "client": {"enabled": False}})
        wait_until(lambda: self("operator", "root", "keyring", "list", check=False).count("active"), "Nomad is ready")
        self.machines = {name: self._add_machine(name, 11 + index, cleanup) for index, name in enumerate(NAMES)}
        for name in NAMES:
            self.boot(name)
        wait_until(lambda: len(self._node_ids()) == len(NAMES), "Nomad has its machines")

        api_key = self.change_keys("create", "tests")
        self.run_job()
        addresses = {name: f"{machine.address}:7480" for name, machine in self.machines.items()}
        self.proxy = cleanup.enter_context(running_proxy(directory, addresses, api_key))
        self.proxy.state_dirs = [machine.folder / "state" for machine in self.machines.values()]
        self.proxy.wait_until_serving(NAMES)

    def _add_machine(self, name, number, cleanup):
        folder = self.directory / name
        folder.mkdir()
        machine = Machine(name, number, folder, self.local)
        cleanup.callback(machine.cut_power)
        return machine

    def _boot(self, machine, settings):
        own = {"name": machine.name, "data_dir": str(self.local / "nomad"), "bind_addr": machine.address}
        (machine.folder / "nomad.json").write_text(json.dumps(own | settings))
        shipped = SCRIPTS / "agent.hcl"
        if machine is self.server:
            shipped = machine.folder / "agent.hcl"
            shipped.write_text((SCRIPTS / "agent.hcl").read_text().replace("enabled = true", "enabled = false", 1))
        machine.boot("nomad", "agent", "-config", shipped, "-config", self.local / "nomad.json")

    def boot(self, name):
        machine = self.machines[name]
        first_uid = FIRST_UID + UIDS * NAMES.index(name)
        (machine.folder / "hutchd.conf").write_text(
            f"state-dir = state\nuid-range = {first_uid}:{UIDS}\ndns-server = {NO_DNS_SERVER}\n"
        )
        client = {"servers": [SERVER_ADDRESS], "network_interface": "eth0", "meta": {"hutch_node": name}}
        self._boot(machine, {"client": client})

    def __call__(self, *arguments, check=True):
        result = subprocess.run(
            ["nomad", *map(str, arguments)],
            env=os.environ | {"NOMAD_ADDR": f"http://{SERVER_ADDRESS}:4646", "NOMAD_CLI_SHOW_HINTS": "0"},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert result.returncode == 0 or not check, result.stdout + result.stderr
        return result.stdout

    def _node_ids(self):
        nodes = json.loads(self("node", "status", "-json", check=False) or "[]")
        return {node["Name"]: node["ID"] for node in nodes if node["Status"] == "ready"}

    def node_id(self, name):
        return self._node_ids()[name]

    def running_allocations(self):
        allocations = json.loads(self("job", "allocs", "-json", "hutch"))
        return {each["NodeName"]: each for each in allocations if each["ClientStatus"] == "running"}

    def is_deployed(self):
        return json.loads(self("job", "deployments", "-latest", "-json", "hutch"))["Status"] == "successful"

    def run_job(self, memory_mb=4096):
        settings = {"memory_mb": memory_mb, "hutchd": HUTCHD, "config": self.local / "hutchd.conf"}
        variables = [f"-var={name}={value}" for name, value in settings.items()]
        self("job", "run", "-detach", *variables, SCRIPTS / "hutch.nomad.hcl")

    def change_keys(self, *arguments):
        """As docs/cluster.md has it."""
        output = keys(self.directory / "keys", *arguments)
        (self.directory / "keys.json").write_text(keys(self.directory / "keys", "export"))
        self("var", "put", "-force", "nomad/jobs/hutch", f"keys=@{self.directory / 'keys.json'}")
        return output
