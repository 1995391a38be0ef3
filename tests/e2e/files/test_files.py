"""Uploads and downloads: every byte arrives, and a failed upload changes nothing."""

import functools
import gzip
import hashlib
import io
import random
import zlib
from http.client import IncompleteRead

import pytest
from e2b import (
    AuthenticationException,
    FileNotFoundException,
    InvalidArgumentException,
    NotEnoughSpaceException,
    SandboxException,
)

from harness.client import read_reply
from harness.processes import peak_memory_bytes
from harness.waiting import wait_until

MIB = 1 << 20
OCTET_STREAM = {"Content-Type": "application/octet-stream"}
GZIP = OCTET_STREAM | {"Content-Encoding": "gzip"}
MULTIPART = {"Content-Type": "multipart/form-data; boundary=frontier"}
PART_HEAD = b'--frontier\r\nContent-Disposition: form-data; name="file"; filename="data.bin"\r\n\r\n'
LAST_BOUNDARY = b"\r\n--frontier--\r\n"

SDK_UPLOADS = {
    "multipart": lambda files, data: files.write("data.bin", data),
    "multipart-streamed": lambda files, data: files.write("data.bin", io.BytesIO(data), use_octet_stream=False),
    "octet-stream": lambda files, data: files.write("data.bin", data, use_octet_stream=True),
    "chunked": lambda files, data: files.write("data.bin", io.BytesIO(data)),
    "gzip": lambda files, data: files.write("data.bin", data, gzip=True),
    "gzip-chunked": lambda files, data: files.write("data.bin", io.BytesIO(data), gzip=True),
}
COMPRESSED = gzip.compress(random.Random(0).randbytes(MIB))
BROKEN_UPLOADS = {
    "not-gzip": (GZIP, b"plain text"),
    "truncated-gzip": (GZIP, COMPRESSED[:-1000]),
    "wrong-gzip-checksum": (GZIP, COMPRESSED[:-8] + bytes(4) + COMPRESSED[-4:]),
    "truncated-multipart": (MULTIPART, PART_HEAD + bytes(MIB)),
    "no-boundary": ({"Content-Type": "multipart/form-data"}, PART_HEAD + b"new" + LAST_BOUNDARY),
    "no-parts": (MULTIPART, b"--frontier--\r\n"),
}


def digest_inside(sandbox, path):
    return sandbox.run_code(f"import hashlib; hashlib.file_digest(open({path!r}, 'rb'), 'sha256').hexdigest()").text


def home_listing(sandbox):
    return sandbox.run_code("import os; sorted(os.listdir('/home/user'))").text


@pytest.mark.parametrize("kind", SDK_UPLOADS)
def test_every_byte_arrives_and_comes_back(sandbox, kind):
    # Largest first, so that each upload must also truncate the one before.
    for size in (5 * MIB + 1, 65536, 1, 0):
        content = random.Random(size).randbytes(size)

        info = SDK_UPLOADS[kind](sandbox.files, content)

        assert (info.name, info.path) == ("data.bin", "/home/user/data.bin")
        assert digest_inside(sandbox, "data.bin") == hashlib.sha256(content).hexdigest()
        assert sandbox.files.read("data.bin", format="bytes") == content


def test_several_files_in_one_request(sandbox):
    files = {"a.txt": "first", "empty.txt": "", "deep/er/données 1.txt": "é😀\r\n", "/tmp/b.txt": "last"}

    written = sandbox.files.write_files([{"path": path, "data": data} for path, data in files.items()])

    assert [info.path for info in written] == [path if path[0] == "/" else f"/home/user/{path}" for path in files]
    assert {path: sandbox.files.read(path) for path in files} == files


def test_as_many_files_as_one_request_may_hold(sandbox):
    files = [{"path": f"many/{number % 10}/{number}", "data": str(number)} for number in range(10_001)]

    assert len(sandbox.files.write_files(files[:-1])) == 10_000

    assert sorted(map(int, sandbox.commands.run("awk 1 many/*/*").stdout.split())) == list(range(10_000))
    with pytest.raises(SandboxException, match="10000 files"):
        sandbox.files.write_files(files)


def test_files_before_one_that_fails_stay_and_those_after_it_are_not_written(sandbox):
    sandbox.files.make_dir("folder")

    with pytest.raises(InvalidArgumentException, match="folder"):
        sandbox.files.write_files([{"path": path, "data": path} for path in ("a", "b", "folder", "c")])

    assert [entry.name for entry in sandbox.files.list(".") if entry.name[0] != "."] == ["a", "b", "folder"]
    assert sandbox.files.read("b") == "b"


@pytest.mark.parametrize("chunk_bytes", [1, 7, 4096])
def test_multipart_content_may_resemble_its_boundary(server, sandbox, chunk_bytes):
    content = b"\r\n--frontie\r\r\n-\r\n--\n--frontier\r\n--frontieR\r\n"
    body = PART_HEAD + content + LAST_BOUNDARY
    chunks = (body[start : start + chunk_bytes] for start in range(0, len(body), chunk_bytes))

    reply = server.envd(sandbox).post("/files", body=chunks, headers=MULTIPART)

    assert reply.json() == [{"name": "data.bin", "path": "/home/user/data.bin", "type": "file"}]
    assert sandbox.files.read("data.bin", format="bytes") == content


@pytest.mark.parametrize(
    ("path", "absolute"),
    [
        ("~/note.txt", "/home/user/note.txt"),
        ("./new/folders/note.txt", "/home/user/new/folders/note.txt"),
        ("/mnt/data/note.txt", "/mnt/data/note.txt"),
        ('a b+c&d=%20 "é".txt', '/home/user/a b+c&d=%20 "é".txt'),
    ],
)
def test_paths_mean_the_same_to_the_file_routes_and_to_cells(sandbox, path, absolute):
    assert sandbox.files.write(path, "uploaded").path == absolute

    assert sandbox.run_code(f"with open({absolute!r}, 'a') as file: file.write(', appended')").error is None

    assert sandbox.files.read(path) == "uploaded, appended"


def test_paths_that_are_not_files_are_refused_by_name(sandbox):
    sandbox.run_code("import os; os.mkdir('folder'); os.mkfifo('pipe')")

    with pytest.raises(FileNotFoundException, match=r"missing\.txt"):
        sandbox.files.read("missing.txt")
    with pytest.raises(InvalidArgumentException, match="folder"):
        sandbox.files.read("folder")
    with pytest.raises(InvalidArgumentException, match="folder"):
        sandbox.files.write("folder", "text")
    with pytest.raises(InvalidArgumentException, match="pipe"):
        sandbox.files.read("pipe")


def test_an_unknown_user_is_refused(sandbox):
    sandbox.files.write("note.txt", "hello", user="user")

    with pytest.raises(AuthenticationException, match="stranger"):
        sandbox.files.read("note.txt", user="stranger")


@pytest.mark.parametrize("kind", BROKEN_UPLOADS)
def test_a_malformed_upload_leaves_the_old_file_whole(server, sandbox, kind):
    headers, body = BROKEN_UPLOADS[kind]
    sandbox.files.write("data.bin", "old")
    before = home_listing(sandbox)

    server.envd(sandbox).post("/files?path=data.bin", body=body, headers=headers).assert_error(400)

    assert sandbox.files.read("data.bin") == "old"
    assert home_listing(sandbox) == before


def test_an_abandoned_upload_leaves_the_old_file_whole_and_frees_its_space(server, sandbox):
    sandbox.files.write("data.bin", "old")

    def used_mib():
        return int(sandbox.run_code("import shutil; shutil.disk_usage('.').used >> 20").text)

    before = used_mib()
    envd = server.envd(sandbox).with_headers(OCTET_STREAM)
    with envd.begin("POST", "/files?path=data.bin", f"Content-Length: {16 * MIB}") as connection:
        connection.sendall(bytes(8 * MIB))
        wait_until(lambda: used_mib() > before + 4, "the upload is under way")
        assert sandbox.files.read("data.bin") == "old"

    wait_until(lambda: used_mib() <= before + 1, "the partial upload is discarded")
    assert sandbox.files.read("data.bin") == "old"


def test_a_full_disk_leaves_the_old_file_whole(start_server):
    sandbox = start_server("--disk-mb", 16).create_sandbox()
    for kind in ("multipart", "chunked", "gzip"):
        sandbox.files.write("data.bin", "old")

        with pytest.raises(NotEnoughSpaceException):
            SDK_UPLOADS[kind](sandbox.files, bytes(24 * MIB))

        assert sandbox.files.read("data.bin") == "old"
        SDK_UPLOADS[kind](sandbox.files, bytes(8 * MIB))
        assert sandbox.files.read("data.bin", format="bytes") == bytes(8 * MIB)


def test_a_sandbox_killed_mid_upload_answers_that_it_is_gone(server, sandbox):
    envd = server.envd(sandbox).with_headers(OCTET_STREAM)
    with envd.begin("POST", "/files?path=data.bin", f"Content-Length: {2 * MIB}") as connection:
        connection.sendall(bytes(MIB))
        sandbox.kill()
        connection.sendall(bytes(MIB))

        read_reply(connection).assert_error(502, "was not found")


def test_an_abandoned_download_stalls_nothing(server, sandbox):
    sandbox.run_code(f"open('data.bin', 'wb').write(bytes({32 * MIB}))")

    with server.envd(sandbox).open("GET", "/files?path=data.bin") as response:
        assert response.read(10) == bytes(10)
        assert sandbox.run_code("1 + 1").text == "2"

    assert sandbox.files.read("data.bin", format="bytes") == bytes(32 * MIB)


def test_a_file_that_shrinks_cuts_its_download_short_and_nothing_else(server, sandbox):
    sandbox.run_code(f"open('data.bin', 'wb').write(b'x' * {64 * MIB})")

    with server.envd(sandbox).open("GET", "/files?path=data.bin") as response:
        assert response.read(10) == b"x" * 10
        sandbox.run_code("open('data.bin', 'wb').close()")
        with pytest.raises(IncompleteRead) as cut:
            response.read()

    assert set(cut.value.partial) == {ord("x")}
    assert sandbox.run_code("1 + 1").text == "2"


def test_the_servers_memory_stays_flat_however_large_the_file(start_server):
    # ASan's quarantine of freed memory would pass for growth.
    server = start_server(environ={"ASAN_OPTIONS": "quarantine_size_mb=4"})
    sandbox = server.create_sandbox()
    block = random.Random(0).randbytes(4096) * 256
    peak_before = peak_memory_bytes(server.pid)

    for upload in ("multipart", "gzip"):
        SDK_UPLOADS[upload](sandbox.files, block * 64)
        assert sandbox.files.get_info("data.bin").size == 64 * MIB

    def gibibyte():
        return (number.to_bytes(4) + block[4:] for number in range(1024))

    def checksum(chunks):
        return functools.reduce(lambda crc, chunk: zlib.crc32(chunk, crc), chunks, 0)

    sandbox.files.write("data.bin", gibibyte())
    assert checksum(sandbox.files.read("data.bin", format="stream")) == checksum(gibibyte())
    assert peak_memory_bytes(server.pid) - peak_before < 32 * MIB
    sandbox.kill()  # Or the server would save the gibibyte as it stops.
