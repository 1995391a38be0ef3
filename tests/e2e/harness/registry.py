"""A real registry of OCI images on loopback, and small images to put in it."""

import base64
import contextlib
import gzip
import hashlib
import http.server
import io
import json
import os
import re
import subprocess
import tarfile

import httpx

from harness.network import tcp_server
from harness.paths import BUSYBOX, DOCKER_REGISTRY
from harness.waiting import wait_until

USERNAME, PASSWORD = "reader", "open:sesame-7f3a9c"
PASSWORD_HASH = "$2b$04$5uJob5jKwF.oYTBtFxf83.e/paEr3v1zaEoZLYMquhnTLTyyZyBVm"
LOGIN = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode())
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
OCI = {
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "layer": "application/vnd.oci.image.layer.v1.tar+gzip",
}
DOCKER = {
    "list": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "layer": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def entry(name, content=b"", **fields):
    """A member of a layer. The fields are TarInfo's."""
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def folder(name, **fields):
    return entry(name, **{"type": tarfile.DIRTYPE, "mode": 0o755, **fields})


def link(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def layer(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def busybox_layer():
    """A system with /bin/sh, and with no bash, no loader and no libraries."""
    names = subprocess.run([BUSYBOX, "--list"], capture_output=True, text=True, check=True).stdout.split()
    links = [link(f"bin/{name}", "/bin/busybox") for name in names if name != "busybox"]
    return layer(folder("bin"), entry("bin/busybox", BUSYBOX.read_bytes(), mode=0o755), *links)


class Registry:
    def __init__(self, address):
        self.address = address
        self.client = httpx.Client(base_url=f"http://{address}", auth=(USERNAME, PASSWORD))

    def _push_blob(self, name, kind, content):
        place = self.client.post(f"/v2/{name}/blobs/uploads/").raise_for_status().headers["Location"]
        self.client.put(f"{place}&digest={digest_of(content)}", content=content).raise_for_status()
        return {"mediaType": kind, "digest": digest_of(content), "size": len(content)}

    def _push_manifest(self, name, kind, **fields):
        content = json.dumps({"schemaVersion": 2, "mediaType": kind, **fields}).encode()
        reply = self.client.put(f"/v2/{name}/manifests/latest", content=content, headers={"Content-Type": kind})
        reply.raise_for_status()
        return {"mediaType": kind, "digest": digest_of(content), "size": len(content)}

    def push(self, name, layers, kinds=OCI, architecture=ARCHITECTURE, **config):
        """Takes layers as tar files, and gives the image the tag "latest". Returns its digest."""
        platform = {"os": "linux", "architecture": architecture}
        image = {**platform, "config": config, "rootfs": {"type": "layers", "diff_ids": list(map(digest_of, layers))}}
        manifest = self._push_manifest(
            name,
            kinds["manifest"],
            config=self._push_blob(name, kinds["config"], json.dumps(image).encode()),
            layers=[self._push_blob(name, kinds["layer"], gzip.compress(tar, 1)) for tar in layers],
        )
        if "list" in kinds:
            manifest = self._push_manifest(name, kinds["list"], manifests=[{**manifest, "platform": platform}])
        return manifest["digest"]


@contextlib.contextmanager
def running_registry(directory, name, is_private=False):
    """It keeps its images in directory/images."""
    config = {
        "version": 0.1,
        "http": {"addr": "127.0.0.1:0"},
        "storage": {"filesystem": {"rootdirectory": str(directory / "images")}},
    }
    if is_private:
        (directory / "logins").write_text(f"{USERNAME}:{PASSWORD_HASH}\n")
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(directory / "logins")}}
    settings, log = directory / f"{name}.json", directory / f"{name}.log"
    settings.write_text(json.dumps(config))
    listening = re.compile(r"listening on (127\.0\.0\.1:\d+)")
    with (
        log.open("w") as output,
        subprocess.Popen([DOCKER_REGISTRY, "serve", settings], stdout=output, stderr=output) as process,
    ):
        try:
            wait_until(lambda: listening.search(log.read_text()) or process.poll() is not None, "the registry listens")
            assert process.poll() is None, log.read_text()
            registry = Registry(listening.search(log.read_text())[1])
            with registry.client:
                yield registry
        finally:
            process.kill()


def hub(registry, tls, token_host, download_host):
    """Stands before a registry as the public ones do, and answers to all three names. `logins` gets those it is sent.

    Every request needs a token, which anyone may have. Blobs come from another host, which refuses credentials.
    """
    logins = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def log_message(self, *_):
            pass

        def answer(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in {"Content_Length": len(body), **headers}.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def pass_on(self):
            reply = registry.client.get(self.path, headers={"Accept": ", ".join(self.headers.get_all("Accept", []))})
            self.answer(reply.status_code, reply.content, Content_Type=reply.headers["Content-Type"])

        def do_GET(self):
            host, credentials = self.headers["Host"], self.headers["Authorization"]
            if host == token_host:
                logins.append(credentials)
                self.answer(200, b'{"token": "granted"}')
            elif host == download_host:
                self.answer(400) if credentials else self.pass_on()
            elif credentials != "Bearer granted":
                self.answer(401, WWW_Authenticate=f'Bearer realm="https://{token_host}/token",service="{host}"')
            elif "/blobs/" in self.path:
                self.answer(307, Location=f"https://{download_host}{self.path}?signature={'0' * 1000}")
            else:
                self.pass_on()

    return tcp_server(lambda socket: Handler(socket, socket.getpeername(), None), tls, logins=logins)
