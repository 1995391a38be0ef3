"""Volumes and their content, through the SDKs and with no sandbox of the client's."""

import asyncio
import hashlib
import io
import os
import re
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from e2b import (
    AsyncVolume,
    AuthenticationException,
    Sandbox,
    Volume,
    VolumeException,
    VolumeNotFoundException,
    VolumePathNotFoundException,
)

from harness.accounts import needs_root
from harness.paths import ROOT
from harness.volumes import MIB, content_client, content_url, create_volume

pytestmark = [needs_root, pytest.mark.one_server]


@pytest.mark.sanitized
def test_a_volumes_whole_life():
    name = uuid.uuid4().hex
    volume = Volume.create(name)
    assert (volume.volume_id, name) in [(info.volume_id, info.name) for info in Volume.list()]
    assert Volume.get_info(volume.volume_id).token == volume.token
    assert volume.list("/") == []

    volume.write_file("a", "kept")
    assert Volume.connect(volume.volume_id).read_file("/a") == "kept"
    for taken_or_bad in (name, "", "a b", "a/b", "é", "x" * 129):
        with pytest.raises(VolumeException, match=r"400.*(already exists|name must be)"):
            Volume.create(taken_or_bad)

    assert [Volume.destroy(volume.volume_id), Volume.destroy(volume.volume_id)] == [True, False]
    with pytest.raises(VolumeNotFoundException):
        Volume.connect(volume.volume_id)
    with pytest.raises(AuthenticationException, match="deleted"):
        volume.read_file("/a")
    again = Volume.create(name)
    assert again.list("/") == []
    assert Volume.destroy(again.volume_id)


@pytest.mark.sanitized
def test_files_and_folders(volume):
    entry = volume.write_file("/new/né +&.txt", "tëxt")
    assert (entry.name, entry.path, entry.type, entry.size) == ("né +&.txt", "/new/né +&.txt", "file", 5)
    assert (entry.uid, entry.gid, entry.mode, entry.target) == (1000, 1000, 0o644, None)
    assert abs((datetime.now(UTC) - entry.mtime).total_seconds()) < 600
    assert volume.get_info(entry.path) == entry
    assert volume.get_info("/new").uid == 1000
    assert volume.read_file(entry.path) == "tëxt"

    entry = volume.write_file("/secret", io.BytesIO(b"\0\xff"), uid=0, gid=7, mode=0o400)
    assert (entry.uid, entry.gid, entry.mode) == (0, 7, 0o400)
    assert volume.read_file("/secret", format="bytes") == b"\0\xff"
    entry = volume.write_file("/secret", b"")
    assert (entry.uid, entry.gid, entry.mode, entry.size) == (0, 7, 0o400, 0)
    assert list(volume.read_file("/secret", format="stream")) == []
    entry = volume.update_metadata("/secret", uid=5, mode=0o2750)
    assert (entry.uid, entry.gid, entry.mode) == (5, 7, 0o2750)

    entry = volume.make_dir("/a/b/c", uid=3, mode=0o700, force=True)
    assert (entry.type, entry.uid, entry.gid, entry.mode) == ("directory", 3, 1000, 0o700)
    assert volume.make_dir("/a/b/c", force=True) == entry
    assert volume.make_dir("proc").path == "/proc"
    assert volume.list("/proc") == []
    assert [entry.path for entry in volume.list("/")] == ["/a", "/new", "/proc", "/secret"]
    assert [entry.path for entry in volume.list("/a", depth=2)] == ["/a/b", "/a/b/c"]

    volume.remove("/a")
    assert [volume.exists(path) for path in ("/a", "/new", "/secret/below")] == [False, True, False]


@pytest.mark.sanitized
def test_each_refusal_names_its_cause(server, volume):
    volume.write_file("/file", "old")
    volume.make_dir("/folder")
    for call in (volume.read_file, volume.list, volume.get_info, volume.remove, volume.update_metadata):
        with pytest.raises(VolumePathNotFoundException):
            call("/missing")
    with pytest.raises(VolumePathNotFoundException):
        volume.make_dir("/missing/folder")

    for attempt, cause in [
        (lambda: volume.write_file("/file", "new", force=False), "409.*force is false"),
        (lambda: volume.write_file("/folder", "new"), "400.*is a directory"),
        (lambda: volume.write_file("/file/below", "new"), "400.*Not a directory"),
        (lambda: volume.write_file("/" + "x" * 300, "new"), "400.*too long"),
        (lambda: volume.write_file("/file", "new", uid=65536), "400.*uid must be"),
        (lambda: volume.update_metadata("/file", mode=0o10000), "400.*mode must be"),
        (lambda: volume.update_metadata("/file", gid=-1), "400.*gid must be"),
        (lambda: volume.read_file("/folder"), "400.*is a directory"),
        (lambda: volume.read_file(""), "400.*path is required"),
        (lambda: volume.make_dir("/folder"), "409.*exists"),
        (lambda: volume.make_dir("/file", force=True), "409.*exists"),
        (lambda: volume.list("/file"), "400.*not a directory"),
        (lambda: volume.list("/", depth=0), "400.*depth must be"),
        (lambda: volume.remove("/folder/.."), "400.*root cannot be removed"),
    ]:
        with pytest.raises(VolumeException, match=cause):
            attempt()
    client = content_client(server, volume)
    for path in ("/%ff", "/file%00more"):
        assert client.request("DELETE", content_url(volume, "path", path)).status == 400
    assert client.get(content_url(volume, "file", "/missing")).json()["code"] == "404"
    assert volume.read_file("/file") == "old"


def test_only_a_volumes_own_token_and_key_reach_it(server, volumes, volume, tenant):
    stranger = tenant("volume-stranger")
    volume.write_file("/a", "private")
    url = content_url(volume, "file", "/a")

    assert content_client(server, volume).get(url).body == b"private"
    for client in (server.anonymous, server.control, content_client(server, volumes.create())):
        assert client.get(url).status == 401
    assert server.control.with_headers({"X-API-Key": volume.token}).get("/volumes").status == 401
    assert Volume.list(**stranger.sdk_options) == []
    stranger.control.get(f"/volumes/{volume.volume_id}").assert_error(404, "not found")
    assert not Volume.destroy(volume.volume_id, **stranger.sdk_options)
    with pytest.raises(Exception, match="no volume named"):
        stranger.create_sandbox(volume_mounts={"/data": volume})
    namesake = create_volume(stranger, volume.name)
    assert namesake.list("/") == []
    assert stranger.listed() == Sandbox.list(**stranger.sdk_options).next_items() == []
    assert Volume.destroy(namesake.volume_id, **stranger.sdk_options)


@pytest.mark.sanitized
def test_links_stay_within_the_volume(volumes, volume):
    sandbox = volumes.mount({"/data": volume})
    sandbox.commands.run(
        "cd /data; echo inside > real; mkdir folder; mkfifo pipe; ln -s ../real folder/near; ln -s /real absolute;"
        "ln -s /etc/passwd system; ln -s ../../../etc/passwd above; ln -s ../.. top; ln -s loop loop"
    )

    for path in ("/folder/near", "/absolute", "/top/real", "/../../real"):
        assert volume.read_file(path) == "inside\n"
    for path in ("/system", "/above", "/top/etc/passwd", "/../etc/passwd", "~/.bashrc", "/proc/self/maps"):
        with pytest.raises(VolumePathNotFoundException):
            volume.read_file(path)
    assert volume.list("/top") != []
    assert [entry.name for entry in volume.list("/top")] == [entry.name for entry in volume.list("/")]
    link = volume.get_info("/system")
    assert (link.type, link.target, volume.get_info("/pipe").type) == ("symlink", "/etc/passwd", "unknown")
    for path, cause in [("/pipe", "not a regular file"), ("/loop", "Too many levels")]:
        with pytest.raises(VolumeException, match=cause):
            volume.read_file(path)

    volume.write_file("/above", "written")
    assert sandbox.files.read("/data/etc/passwd") == "written"
    volume.remove("/top")
    assert volume.exists("/real")


def test_an_upload_replaces_a_file_whole_or_not_at_all(server, volume):
    volume.write_file("/file", "old")
    client = content_client(server, volume)

    with client.begin("PUT", content_url(volume, "file", "/file"), f"Content-Length: {64 * MIB}") as upload:
        upload.sendall(bytes(32 * MIB))  # More than the sockets hold, so the sandbox has begun.
        assert volume.read_file("/file") == "old"

    assert [(entry.name, entry.size) for entry in volume.list("/")] == [("file", 3)]


def test_a_large_file_is_streamed_both_ways(server, volume):
    pieces = [os.urandom(MIB) for _ in range(4)] * 16
    client, url = content_client(server, volume), content_url(volume, "file", "/large")

    assert client.request("PUT", url, body=iter(pieces)).json()["size"] == 64 * MIB

    digest = hashlib.sha256()
    for piece in volume.read_file("/large", format="stream"):
        digest.update(piece)
    assert digest.digest() == hashlib.sha256(b"".join(pieces)).digest()
    assert client.get(url, headers={"Range": f"bytes={MIB}-{MIB + 9}"}).body == pieces[1][:10]


@pytest.mark.sanitized
def test_many_first_calls_at_once(volume):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda number: volume.write_file(f"/shared/{number}", str(number)), range(32)))

    assert sorted(int(volume.read_file(entry.path)) for entry in volume.list("/shared")) == list(range(32))


def test_the_async_sdk():
    async def use():
        volume = await AsyncVolume.create(uuid.uuid4().hex)
        assert volume.name in [info.name for info in await AsyncVolume.list()]
        volume = await AsyncVolume.connect(volume.volume_id)
        await volume.make_dir("/folder")
        await volume.write_file("/folder/a", io.BytesIO(b"bytes"))
        assert (await volume.update_metadata("/folder/a", mode=0o600)) == await volume.get_info("/folder/a")
        assert b"".join([piece async for piece in await volume.read_file("/folder/a", format="stream")]) == b"bytes"
        await volume.remove("/folder/a")
        assert (await volume.list("/folder"), await volume.exists("/folder/a")) == ([], False)
        assert await AsyncVolume.destroy(volume.volume_id)

    asyncio.run(use())


@pytest.mark.plain_only
def test_the_javascript_sdk(server):
    env = server.env | {"PATH": os.environ["PATH"]}
    result = subprocess.run(["node", ROOT / "tests/js/volumes.js"], capture_output=True, text=True, env=env)

    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"pass [1-9]", result.stdout)
