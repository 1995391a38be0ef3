"""HTTPS, with certificates that the tests make, and the warning for going without it."""

import hashlib
import json
import os
import shutil
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.accounts import needs_root
from harness.certificates import make_certificate, openssl
from harness.mcp_client import over_http
from harness.paths import ROOT
from harness.server import refused_start, running_server
from harness.waiting import PATIENCE_SECONDS, wait_until

HALF_A_HELLO = b"\x16\x03\x01\x02\x00\x01"
# Only loopback exists there, so nothing can reach a wildcard listener.
IN_OWN_NETWORK = ["unshare", "--net"]


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A root, and below an intermediate, server.crt with its chain. Only this user may read the keys."""
    folder = tmp_path_factory.mktemp("pki")
    leaf = "basicConstraints=critical,CA:FALSE"
    authority = "keyUsage=critical,keyCertSign"  # Since 3.13 Python trusts none without it.
    make_certificate(folder, "root", authority)
    make_certificate(folder, "middle", authority, issuer="root")
    make_certificate(folder, "server", leaf, "subjectAltName=IP:127.0.0.1", issuer="middle")
    make_certificate(folder, "other", leaf, "subjectAltName=DNS:hutch.example", issuer="root", algorithm="rsa:2048")
    (folder / "server.crt").write_text((folder / "server.crt").read_text() + (folder / "middle.crt").read_text())
    openssl("pkey", "-in", folder / "server.key", "-aes256", "-passout", "pass:secret", "-out", folder / "locked.key")
    return folder


def tls_options(pki, name="server"):
    return ["--tls-cert", pki / f"{name}.crt", "--tls-key", pki / f"{name}.key"]


@pytest.fixture(scope="module")
def secure(pki, tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server"), tls_options(pki), preload=False) as server:
        yield server


def run_client(server, trusted, *arguments):
    """In a process of its own, as the SDK reads the certificates that it trusts only once."""
    return subprocess.run(
        [sys.executable, ROOT / "tests/e2e/programs/over_tls.py", *arguments],
        env=os.environ | server.env | {"SSL_CERT_FILE": str(trusted), "PYTHONPATH": str(ROOT / "client-sdk/python")},
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE_SECONDS,
    )


def observe(server, pki, *arguments):
    result = run_client(server, pki / "root.crt", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_env_file_says_https(secure):
    assert all(value.startswith("https://") for name, value in secure.env.items() if name.endswith("_URL"))
    assert "warning" not in secure.log()


def test_mcp_gives_https_links(secure):
    with over_http(secure) as agent:
        assert agent.text("file_url", file_path="a", upload=True).startswith("https://")


def test_the_sdk_gets_output_while_the_cell_runs(secure, pki):
    assert observe(secure, pki, "stream") == "waiting\nreleased\n"


def test_streamed_answers_of_tools_pass_at_once(secure, pki):
    assert observe(secure, pki, "answer") == "1225"


def test_the_sdks_timeout_interrupts_the_cell(secure, pki):
    assert observe(secure, pki, "interrupt") == ["42", "42"]


def test_large_transfers_arrive_whole(secure, pki, tmp_path):
    data = os.urandom(48 * 2**20 + 1)
    (tmp_path / "data").write_bytes(data)
    digest = hashlib.sha256(data).hexdigest()

    seen = observe(secure, pki, "transfer", tmp_path / "data")

    assert seen == {"uploaded": digest, "downloaded": digest, "cell_bytes": "3000000", "printed_bytes": 8_000_001}


def test_the_sdk_refuses_a_certificate_that_it_does_not_trust(secure, pki):
    result = run_client(secure, pki / "other.crt", "stream")

    assert result.returncode != 0
    assert "certificate" in result.stderr.lower()


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1:DeprecationWarning")
@pytest.mark.parametrize("version", ["TLSv1", "TLSv1_1", "TLSv1_2", "TLSv1_3"])
def test_only_tls_1_2_and_later_are_spoken(secure, pki, version):
    context = ssl.create_default_context(cafile=pki / "root.crt")
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion[version]

    def shake_hands():
        with context.wrap_socket(secure.anonymous.connect(), server_hostname="127.0.0.1") as connection:
            return connection.version()

    if version in ("TLSv1_2", "TLSv1_3"):
        assert shake_hands() == version.replace("_", ".")
    else:
        # These come from the server's refusal. A client that lacked the version would fail otherwise.
        with pytest.raises(OSError, match=r"EOF|ALERT_PROTOCOL_VERSION|reset by peer"):
            shake_hands()


def test_plain_http_gets_no_answer(secure):
    with pytest.raises(ConnectionError):
        secure.control.get("/v2/sandboxes")


def is_asleep(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "S"


@pytest.mark.parametrize("sent", [b"", HALF_A_HELLO], ids=["nothing", "half a hello"])
def test_a_stalled_handshake_does_not_keep_the_server_busy(secure, pki, sent):
    context = ssl.create_default_context(cafile=pki / "root.crt")
    with secure.anonymous.connect() as stalled:
        stalled.sendall(sent)
        with context.wrap_socket(secure.anonymous.connect(), server_hostname="127.0.0.1"):
            wait_until(lambda: all(time.sleep(0.01) or is_asleep(secure.pid) for _ in range(10)), "the server sleeps")


def test_the_server_stops_cleanly_in_the_middle_of_a_handshake(start_server, pki):
    server = start_server(*tls_options(pki))
    context = ssl.create_default_context(cafile=pki / "root.crt")
    with server.anonymous.connect() as stalled:
        stalled.sendall(HALF_A_HELLO)
        with context.wrap_socket(server.anonymous.connect(), server_hostname="127.0.0.1"):
            server.stop()


def test_abandoned_handshakes_leave_no_descriptor(start_server, pki):
    server = start_server(*tls_options(pki), "--pool-size", 0)
    context = ssl.create_default_context(cafile=pki / "root.crt")
    folder = f"/proc/{server.pid}/fd"
    server.wait_until_keys_are_open()
    before = len(os.listdir(folder))

    for sent in [b"", HALF_A_HELLO, b"no hello at all"] * 20:
        with server.anonymous.connect() as connection:
            connection.sendall(sent)
    context.wrap_socket(server.anonymous.connect(), server_hostname="127.0.0.1").close()

    wait_until(lambda: len(os.listdir(folder)) <= before, "the descriptors are closed")


@pytest.mark.parametrize(
    ("certificate", "key", "message"),
    [
        ("server.crt", None, "--tls-cert needs --tls-key"),
        (None, "server.key", "--tls-key needs --tls-cert"),
        ("absent.crt", "server.key", "absent.crt: No such file"),
        ("server.crt", "absent.key", "absent.key: No such file"),
        ("server.key", "server.crt", "server.key: it holds no certificate"),
        ("server.crt", "server.crt", "server.crt: it holds no private key"),
        ("server.crt", "locked.key", "locked.key: it needs a passphrase"),
        ("server.crt", "root.key", "does not match"),
        ("server.crt", "other.key", "does not match"),
    ],
)
def test_a_bad_pair_stops_the_start(pki, tmp_path, certificate, key, message):
    options = [f"--tls-{kind}={pki / name}" for kind, name in (("cert", certificate), ("key", key)) if name]

    assert message in refused_start(tmp_path, *options)


def test_the_private_key_cannot_be_shared_with_sandboxes(pki, tmp_path):
    assert "would let code read --tls-key" in refused_start(tmp_path, *tls_options(pki), "--mount", f"{pki}:/data")


def test_a_certificate_for_another_name_brings_a_warning(start_server, pki):
    assert "warning: the TLS certificate is not for 127.0.0.1" in start_server(*tls_options(pki, "other")).log()


@pytest.mark.parametrize(
    ("address", "with_tls", "warns"),
    [
        pytest.param("0.0.0.0", False, True, marks=needs_root),
        pytest.param("0.0.0.0", True, False, marks=needs_root),
        ("127.0.0.1", False, False),
    ],
)
def test_listening_beyond_loopback_without_tls_brings_a_warning(start_server, pki, address, with_tls, warns):
    launcher = IN_OWN_NETWORK if address == "0.0.0.0" else ()

    log = start_server(*(tls_options(pki) if with_tls else ()), listen=f"{address}:0", launcher=launcher).log()

    assert ("warning: listening on 0.0.0.0" in log) == warns
    assert ("WITHOUT TLS" in log) == warns


def test_a_replacement_reads_the_certificate_again(pki, start_server, tmp_path):
    def install(name):
        for suffix in ("crt", "key"):
            shutil.copy(pki / f"{name}.{suffix}", tmp_path / f"server.{suffix}")

    def offered():
        return ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(server.anonymous.address))

    install("other")
    server = start_server(*tls_options(tmp_path))
    before = offered()
    install("server")

    server.replace()

    assert offered() != before
    assert observe(server, pki, "answer") == "1225"
