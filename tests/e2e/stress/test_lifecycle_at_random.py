"""Clients that cross, at random, between stops and crashes, checked against a model of what each was promised.

For a longer run, set LIFECYCLE_ROUNDS and LIFECYCLE_SEED.
"""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import pytest

from harness.accounts import needs_root
from harness.restarts import archives_of, disks_of
from harness.server import INTERPRETER_PORT
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized

ROUNDS = int(os.environ.get("LIFECYCLE_ROUNDS", 2))
SEED = int(os.environ.get("LIFECYCLE_SEED", 1))
CLIENTS, STEPS, POPULATION, PLACES, STORE_MB = 4, 10, 3, 5, 16
STORE_WITH_DISKS_MB = 48
NO_ROOM, NOT_RUNNING = 429, 502


@dataclass
class Box:
    access: dict
    stamps: set  # What its variable may hold, and without a disk its file too.
    newest_stamp: str  # What a disk holds, whatever happened.
    older_stamps: set = field(default_factory=set)  # What a crash may bring back, since its last sure pause.
    survives_crash: bool = False
    is_recorded: bool = False  # It has a disk, and has answered an upload.
    may_end: bool = False
    is_killed: bool = False

    @property
    def path(self):
        return f"/sandboxes/{self.access['sandboxID']}"


class Model:
    def __init__(self, server, has_disks):
        self.server, self.has_disks, self.boxes, self.snapshots = server, has_disks, [], {}

    def call(self, rng, box, method, route, body, allowed):
        """Returns the reply, or None if the client left without one, as it does now and then."""
        target, was_killed = box.path + route, box.is_killed
        if rng.random() < 0.25:
            text = json.dumps(body)
            with self.server.control.begin(method, target, f"Content-Length: {len(text)}") as connection:
                connection.sendall(text.encode())
                time.sleep(rng.choice([0, 0.002, 0.02, 0.1]))
            return None
        reply = self.server.control.request(method, target, json=body)
        allowed = {404} if was_killed else {*allowed, NO_ROOM, *([404] if box.may_end else [])}
        assert reply.status in allowed, (method, target, reply.body)
        return reply

    def execute(self, box, code):
        headers = {
            "E2b-Sandbox-Id": box.access["sandboxID"],
            "E2b-Sandbox-Port": INTERPRETER_PORT,
            "E2B-Traffic-Access-Token": box.access["trafficAccessToken"],
        }
        return self.server.anonymous.with_headers(headers).post("/execute", json={"code": code})

    def check_stamp(self, box):
        reply = self.execute(box, "globals().get('stamp', 'lost') + ' ' + open('stamp').read()")
        assert reply.status == 200, reply.body
        results = [event["text"] for event in reply.events() if event["type"] == "result"]
        allowed = [[f"{stamp} {box.newest_stamp if self.has_disks else stamp}"] for stamp in box.stamps]
        assert results in allowed, reply.body

    def pause(self, rng, box):
        reply = self.call(rng, box, "POST", "/pause", {}, [204, 409])
        if reply and reply.status == 204:
            box.survives_crash, box.older_stamps = True, set()

    def connect(self, rng, box):
        self.call(rng, box, "POST", "/connect", {"timeout": 600}, [200, 201])

    def use(self, rng, box):
        headers = {"E2b-Sandbox-Id": box.access["sandboxID"], "X-Access-Token": box.access["envdAccessToken"]}
        client = self.server.anonymous.with_headers(headers)
        with ThreadPoolExecutor(1) as pool:
            upload = pool.submit(client.post, "/files?path=upload", body=bytes(100_000))
            # A pause that overtakes it freezes it too, and the other clients may never resume the sandbox.
            while wait([upload], timeout=2).not_done:
                self.server.control.post(f"{box.path}/connect", json={"timeout": 600})
        reply = upload.result()
        assert reply.status in {200, NO_ROOM, NOT_RUNNING} | ({404} if box.may_end else set()), reply.body
        box.is_recorded |= self.has_disks and reply.status == 200

    def change_rules(self, rng, box):
        self.call(rng, box, "PUT", "/network", {"allow_internet_access": False}, [204, 409, 404])

    def expire(self, rng, box):
        box.may_end |= not box.access["pauses"]
        self.call(rng, box, "POST", "/timeout", {"timeout": 0}, [204, 404])

    def kill(self, rng, box):
        box.may_end = True
        box.is_killed |= bool(self.call(rng, box, "DELETE", "", {}, [204]))

    def fork(self, rng, box):
        reply = self.call(rng, box, "POST", "/fork", {"count": 2, "timeout": 600}, [201, 409])
        for result in reply.json() if reply and reply.status == 201 else []:
            if "sandbox" in result:
                access = result["sandbox"] | {"pauses": box.access["pauses"]}
                self.boxes.append(Box(access, box.stamps, box.newest_stamp))
            else:
                assert result["error"]["code"] == NO_ROOM, result

    def snapshot(self, rng, box):
        name = f"{box.access['sandboxID']}:{min(box.stamps)}"
        reply = self.call(rng, box, "POST", "/snapshots", {"name": name}, [201, 409])
        if reply and reply.status == 201:
            self.snapshots[name] = box.stamps, box.newest_stamp

    def act(self, seed):
        rng = random.Random(seed)
        actions = [self.pause, self.connect, self.use] * 3
        actions += [self.change_rules, self.expire, self.kill, self.fork, self.snapshot]
        for _ in range(STEPS):
            rng.choice(actions)(rng, rng.choice(self.boxes))

    def create(self, stamps, newest_stamp, pauses, **fields):
        fields |= {"timeout": 600, "autoPause": pauses, "autoResume": {"enabled": pauses}}
        reply = self.server.control.post("/sandboxes", json=fields)
        assert reply.status == 201, reply.body
        return Box(reply.json() | {"pauses": pauses}, stamps, newest_stamp)

    def resume(self, box):
        assert self.server.control.post(f"{box.path}/connect", json={"timeout": 600}).status in (200, 201)

    def check_and_thin_out(self, crashed):
        """Leaves a few sandboxes, and no snapshots."""
        control = self.server.control
        listed = {f"/sandboxes/{item['sandboxID']}" for item in control.get("/v2/sandboxes").json()}
        for box in self.boxes:
            assert not (box.is_killed and box.path in listed)
            assert box.path in listed or box.may_end or (crashed and not (box.survives_crash or box.is_recorded))
        self.boxes = [box for box in self.boxes if box.path in listed and not box.may_end][-POPULATION:]
        for path in listed - {box.path for box in self.boxes}:
            control.request("DELETE", path)
        for box in self.boxes:
            if crashed:
                box.stamps = box.stamps | box.older_stamps
            if crashed and self.has_disks and not box.survives_crash:
                box.stamps = box.stamps | {"lost"}
            self.resume(box)
            self.check_stamp(box)
        for name, stamps in self.snapshots.items():
            copy = self.create(*stamps, False, templateID=name)
            self.check_stamp(copy)
            control.request("DELETE", copy.path)
        for item in control.get("/snapshots").json():
            assert control.request("DELETE", f"/templates/{item['snapshotID']}").status == 204
        self.snapshots = {}

    def stamp(self, rng):
        while len(self.boxes) < POPULATION:
            self.boxes.append(self.create(set(), "", rng.random() < 0.5))
        for box in self.boxes:
            stamp = f"s{rng.getrandbits(32):x}"
            assert self.execute(box, f"stamp = '{stamp}'; open('stamp', 'w').write(stamp)").status == 200
            box.older_stamps, box.stamps = box.older_stamps | box.stamps, {stamp}
            box.newest_stamp = stamp


@pytest.mark.parametrize("mode", [pytest.param("full", marks=needs_root), "reduced"])
def test_whatever_crosses_each_promise_is_kept_and_nothing_leaks(site, mode):
    rng = random.Random(SEED)
    store_mb, slack_bytes = (STORE_WITH_DISKS_MB, 4 << 20) if mode == "full" else (STORE_MB, 400_000)
    options = ["--mode", mode, "--max-sandboxes", PLACES, "--store-mb", store_mb]
    model = Model(site.start(*options), has_disks=mode == "full")
    for ending in (["crash", "stop", "nothing"] * ROUNDS)[:ROUNDS]:
        model.stamp(rng)
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(model.act, [rng.random() for _ in range(CLIENTS)]))
        if ending == "crash":
            model.server.kill()
        if ending != "nothing":
            model.server.stop()
            model.server = site.start(*options)
        model.check_and_thin_out(crashed=ending == "crash")

    server = model.server
    for box in model.boxes:
        server.control.request("DELETE", box.path)
    wait_until(lambda: not archives_of(server) and len(disks_of(server)) <= 1, "only the pool has a disk")
    sandboxes = [server.create_sandbox() for _ in range(PLACES)]
    sandboxes[0].files.write("filling", rng.randbytes((store_mb << 20) - slack_bytes))
    assert sandboxes[0].pause()
    for sandbox in sandboxes:
        sandbox.kill()
