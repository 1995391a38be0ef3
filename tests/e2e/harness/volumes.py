"""Volumes, through the official SDK and plain HTTP."""

import contextlib
import re
import subprocess
import uuid
from pathlib import Path

from e2b import Volume

from harness.processes import descendants

MIB = 1 << 20


def create_volume(holder, name=None):
    """For a server or a tenant."""
    return Volume.create(name or uuid.uuid4().hex, **holder.sdk_options)


def point_content_at(server, monkeypatch):
    """The SDK takes this address only from the environment, or with each call."""
    monkeypatch.setenv("E2B_VOLUME_API_URL", server.url)


def content_client(server, volume):
    return server.anonymous.with_headers({"Authorization": f"Bearer {volume.token}"})


def content_url(volume, route, path):
    return f"/volumecontent/{volume.volume_id}/{route}?path={path}"


def loop_devices_on(file):
    listing = subprocess.run(["losetup", "--associated", file], capture_output=True, text=True, check=True)
    return listing.stdout.splitlines()


def utility_inits(server):
    """The host's pids of the sandboxes that serve volumes' content."""
    found = []
    for pid in descendants(server.process.pid):
        with contextlib.suppress(OSError):
            mounts, status = (Path(f"/proc/{pid}/{name}").read_text() for name in ("mountinfo", "status"))
            if " /volume " in mounts and re.search(r"^NSpid:.*\t1$", status, re.MULTILINE):
                found.append(pid)
    return found


class Volumes:
    """Makes volumes, and sandboxes that mount them, which all end with the test."""

    def __init__(self, server, cleanup):
        self._server, self._cleanup = server, cleanup

    def create(self):
        volume = create_volume(self._server)
        self._cleanup.callback(Volume.destroy, volume.volume_id, **self._server.sdk_options)
        return volume

    def mount(self, mounts, **options):
        return self._cleanup.enter_context(self._server.create_sandbox(volume_mounts=mounts, **options))
