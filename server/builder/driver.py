"""Does a template's build inside its sandbox, for `hutchd template build`.

It unpacks the inputs, runs apt, pip and the steps, and writes two bundles (bundle.h) to the result: the Python
packages, and then the changes to the system. The last line on stderr is the reason for a failure.
"""

import compileall
import configparser
import contextlib
import ctypes
import filecmp
import importlib.metadata
import json
import netrc
import operator
import os
import py_compile
import re
import shlex
import shutil
import socket
import stat
import struct
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

WORK = Path("/tmp/hutch-build")
HOST = f"{WORK}/host"  # Before each path of the host's.
VENV = "/opt/venv"
PACKAGES = "/opt/hutch/template"
STEP_PROGRAM = "/opt/hutch/kernel/hutch-step"
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
LOOPBACK = "127.0.0.1"
SITE_PACKAGES = sysconfig.get_path("purelib")
HEADER = struct.Struct("=HHHHIIqQ")
SCRATCH_FOLDERS = {"/tmp", "/var/tmp", "/var/lib/apt/lists", "/var/cache/apt", "/root/.cache", "/opt/hutch"}
TESTS_FOLDER = re.compile("/site-packages/.*/tests/")
SEARCHED_MAX_BYTES = 4 << 20
LIBC = ctypes.CDLL(None)
AT_FDCWD, AT_SYMLINK_NOFOLLOW, STATX_BTIME = -100, 0x100, 0x800
STATX = struct.Struct("=I76xqI164x")  # Its mask, and the time of birth.

PATH_OPTIONS = {"requirement", "constraint", "find-links", "index-url", "extra-index-url", "cert", "client-cert"}
PATH_VARIABLES = {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "GIT_SSL_CAINFO"}
# These say where pip should write on the host.
DROPPED_OPTIONS = {"target", "prefix", "root", "user", "src", "python", "cache-dir", "log", "log-file", "config-file"}
ABSOLUTE_PATH = re.compile(r"""((?<!\S)(?:--[\w-]+=|-[rcfi])?['"]?|\bfile:(?://(?:localhost)?)?)(~?)/(?!/)""")
CREDENTIALS = re.compile(r"://([^/\s@]*:[^/\s@]+@|[^/\s@:]{16,}@)")

Listing = dict[str, os.stat_result]


class BuildError(Exception):
    pass


@dataclass(frozen=True)
class Plan:
    name: str
    requirements: list[str] | None
    requirements_file: str | None
    apt_packages: list[str] | None
    steps: list[str] | None
    cwd: str
    home: str
    netrc: str
    envs: dict[str, str]
    variables: dict[str, str]
    configs: list[str]
    requirements_files: dict[str, bool]
    services: list[dict[str, Any]]

    @property
    def changes_system(self) -> bool:
        return bool(self.apt_packages or self.steps)


def unpack_inputs() -> Plan:
    with (WORK / "inputs").open("rb") as bundle:
        while (header := HEADER.unpack(bundle.read(HEADER.size)))[0] != ord("e"):
            kind, mode, _, _, path_size, _, _, size = header
            path = f"{WORK}/{os.fsdecode(bundle.read(path_size))}"
            os.makedirs(path if kind == ord("d") else os.path.dirname(path), exist_ok=True)
            if kind == ord("d"):
                continue
            Path(path).unlink(missing_ok=True)
            if kind == ord("l"):
                os.symlink(bundle.read(size), path)
                continue
            with open(path, "wb") as file:
                copy_bytes(bundle, file, size)
            os.chmod(path, mode | 0o600)
    (WORK / "inputs").unlink()
    return Plan(**json.loads((WORK / "plan.json").read_text()))


def copy_bytes(source: BinaryIO, target: BinaryIO, size: int) -> None:
    while size > 0:
        if not (chunk := source.read(min(size, 1 << 20))):
            raise BuildError(f"{source.name} changed while it was read; has a step left a process running?")
        size -= target.write(chunk)


class Settings:
    """The builder's settings for pip, pointed at the copies of the files that they name."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.secrets = {value for value in plan.variables.values() if len(value) >= 16 and "/" not in value}
        self.cwd = HOST + plan.cwd
        os.makedirs(self.cwd, exist_ok=True)
        self.environ = dict(os.environ)
        self._trust_host_authorities()
        self._apply_variables()
        self._merge_configs()
        self._rewrite_requirements_files()
        self._narrow_netrc()

    def redirect(self, text: str) -> str:
        self.secrets.update(CREDENTIALS.findall(text))
        return ABSOLUTE_PATH.sub(lambda found: f"{found[1]}{HOST}{self.plan.home if found[2] else ''}/", text)

    def locate(self, path: str) -> str:
        return os.path.join(self.cwd, self.redirect(path))

    def _value(self, option: str, value: str) -> str:
        redirected = self.redirect(value)
        if option.endswith("cert") and value:
            return self.locate(value)
        return redirected if option in PATH_OPTIONS else value

    def _trust_host_authorities(self) -> None:
        if os.path.exists(HOST + AUTHORITIES) and not filecmp.cmp(HOST + AUTHORITIES, AUTHORITIES):
            self.environ |= dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO"), HOST + AUTHORITIES)
            self._default_config = {"cert": HOST + AUTHORITIES}
        else:
            self._default_config = {}

    def _apply_variables(self) -> None:
        for name, value in self.plan.envs.items():
            option = "cert" if name in PATH_VARIABLES else name.removeprefix("PIP_").lower().replace("_", "-")
            if option not in DROPPED_OPTIONS:
                self.environ[name] = self._value(option, value)

    def _merge_configs(self) -> None:
        config = configparser.RawConfigParser()
        config.optionxform = lambda name: name.lower().replace("_", "-")  # type: ignore[assignment,method-assign]
        try:
            config.read([HOST + path for path in self.plan.configs])
        except configparser.Error as error:  # Its text would quote the line, which may hold a password.
            source = str(getattr(error, "source", "")).removeprefix(HOST)
            raise BuildError(f"pip's config file {source} is malformed") from None
        merged = {
            section: {
                key: self._value(key, value) for key, value in config.items(section) if key not in DROPPED_OPTIONS
            }
            for section in config.sections()
        }
        config.clear()
        config.read_dict(merged | {"global": self._default_config | merged.get("global", {})})
        with (WORK / "pip.conf").open("w") as file:
            config.write(file)
        self.environ["PIP_CONFIG_FILE"] = str(WORK / "pip.conf")

    def _rewrite_requirements_files(self) -> None:
        for path in {Path(HOST + path).resolve() for path in self.plan.requirements_files}:
            text = decode_requirements(path.read_bytes())
            text = re.sub(r"\$\{(\w+)\}", lambda found: self.plan.variables.get(found[1], found[0]), text)
            path.write_text(self.redirect(text), "utf-8-sig")  # The mark outranks a line that names a coding.

    def _narrow_netrc(self) -> None:
        """Before any package's code runs, it loses the passwords for hosts that the settings do not name."""
        path = Path(self.locate(self.plan.netrc))
        if not path.is_file():
            return
        try:
            hosts = netrc.netrc(path).hosts
        except (netrc.NetrcParseError, UnicodeError):  # pip ignores such a file too.
            hosts = {}
        named = {"localhost", *(service["name"] for service in self.plan.services)}
        logins = {host: (login, password) for host, (login, _, password) in hosts.items() if host in named}
        path.write_text("".join(f'machine {host} login "{a}" password "{b}"\n' for host, (a, b) in logins.items()))
        self.environ["NETRC"] = str(path)


def decode_requirements(data: bytes) -> str:
    """As pip does. Its function for this is private, and has moved."""
    for mark, encoding in (
        ("utf-32-le", "utf-32"),
        ("utf-32-be", "utf-32"),
        ("utf-16-le", "utf-16"),
        ("utf-16-be", "utf-16"),
    ):
        if data.startswith("\ufeff".encode(mark)):
            return data.decode(encoding)
    named = re.match(rb"(?:.*\n)?#.*coding[:=]\s*([-\w.]+)", data)
    return data.decode(named[1].decode() if named else "utf-8-sig", "replace")


def forward_loopback(plan: Plan) -> None:
    """For an index on the host's own port 80 or 443, which egress offers on another."""

    def relay(source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                target.sendall(chunk)
            target.shutdown(socket.SHUT_WR)

    def serve(listener: socket.socket, port: int) -> None:
        while True:
            pair = listener.accept()[0], socket.create_connection((LOOPBACK, port))
            for ends in pair, pair[::-1]:
                threading.Thread(target=relay, args=ends, daemon=True).start()

    for service in plan.services:
        if service["name"] == LOOPBACK and service["port"] != service["addressPort"]:
            listener = socket.create_server((LOOPBACK, service["addressPort"]))
            threading.Thread(target=serve, args=(listener, service["port"]), daemon=True).start()


def run(what: str, command: list[str], environ: dict[str, str], cwd: str = "/") -> None:
    status = subprocess.call([STEP_PROGRAM, "program", *command], env=environ, cwd=cwd, stdin=subprocess.DEVNULL)
    if status:
        raise BuildError(f"{what} ended with " + (f"status {status}" if status > 0 else f"signal {-status}"))


def install(plan: Plan, settings: Settings) -> None:
    if plan.apt_packages:
        print(f"{plan.name}: installing Debian packages")
        apt = ["/usr/bin/apt-get", "--quiet", "--yes", "-o", "Dpkg::Use-Pty=0"]
        run("apt-get update", [*apt, "--error-on=any", "update"], settings.environ)
        run("apt-get install", [*apt, "--no-install-recommends", "install", *plan.apt_packages], settings.environ)
    if plan.requirements or plan.requirements_file:
        print(f"{plan.name}: installing the requirements")
        pip = [
            sys.executable,
            "-I",
            "-m",
            "pip",
            "install",
            "--no-compile",
            *map(settings.redirect, plan.requirements or []),
        ]
        if plan.requirements_file:
            pip.append(f"--requirement={settings.locate(plan.requirements_file)}")
        run("pip", pip, settings.environ, settings.cwd)
    for number, step in enumerate(plan.steps or [], 1):
        print(f"{plan.name}: step {number} of {len(plan.steps or [])}")
        run(f"step {number}", ["/bin/bash", "-e", "-o", "pipefail", "-c", step], settings.environ)


def forget_origins() -> None:
    """pip notes the URL or path of a package, which may hold a token and means nothing afterwards."""
    for note in Path(SITE_PACKAGES).glob("*.dist-info/direct_url.json"):
        origin = json.loads(note.read_text())
        if origin.get("dir_info", {}).get("editable") and origin["url"].startswith("file:///tmp/"):
            raise BuildError(f"{note.parent.stem} is editable, and its folder would not be kept; leave out -e")
        note.unlink()


def list_versions(folders: Iterable[object]) -> dict[str, str]:
    found = importlib.metadata.distributions(path=[str(folder) for folder in folders])
    return {re.sub("[-_.]+", "-", each.name).lower(): each.version for each in reversed(list(found)) if each.name}


def list_system_versions() -> dict[str, str]:
    return list_versions([*Path("/usr/local/lib").glob("python3*/*-packages"), "/usr/lib/python3/dist-packages"])


def warn_of_hidden_versions(plan: Plan, earlier: dict[str, str]) -> None:
    seen = list_versions(sys.path)
    for name, version in list_system_versions().items():
        if version != earlier.get(name) and version != seen.get(name, version):
            advice = f"For that version, add: requirement = {shlex.quote(f'{name}=={version}')}"
            print(
                f"{plan.name}: warning: {name} {version} was installed for /usr/bin/python3 alone. "
                f"Cells and `python` have {seen[name]}. {advice}",
                file=sys.stderr,
            )


def list_fonts() -> set[Path]:
    return {*Path("/usr/share/fonts").rglob("*"), *Path("/usr/local/share/fonts").rglob("*")}


def list_files(top: str) -> Listing:
    """Parents come first. It leaves out mounts, sockets and pipes, and what is in a folder for scratch."""
    mounts = {line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()}
    listing: Listing = {}
    pending = [top]
    while pending:
        for entry in os.scandir(pending.pop()):
            if entry.path in mounts or entry.path in SCRATCH_FOLDERS:
                continue
            status = entry.stat(follow_symlinks=False)
            if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                listing[entry.path] = status
            if stat.S_ISDIR(status.st_mode):
                pending.append(entry.path)
    return listing


def was_born_before(path: str, time_ns: int) -> bool:
    status = ctypes.create_string_buffer(STATX.size)
    if LIBC.statx(AT_FDCWD, os.fsencode(path), AT_SYMLINK_NOFOLLOW, STATX_BTIME, status) < 0:
        return False
    mask, seconds, nanoseconds = STATX.unpack(status.raw)
    return bool(mask & STATX_BTIME and seconds * 10**9 + nanoseconds < time_ns)


def is_unchanged(path: str, old: os.stat_result | None, new: os.stat_result, start_ns: int) -> bool:
    facts = operator.attrgetter("st_ino", "st_mode", "st_uid", "st_gid", "st_size", "st_mtime_ns")
    if old is None or facts(old) != facts(new):
        return False
    # Another build moves a ctime too, as it links to the image's files. A write here makes a new copy on the disk.
    return old.st_ctime_ns == new.st_ctime_ns or was_born_before(path, start_ns)


class Result:
    def __init__(self, file: BinaryIO, secrets: set[str], packages: set[str]) -> None:
        self.file = file
        self.packages = packages
        self.secrets = [os.fsencode(secret) for secret in secrets]

    def add_bundle(self, top: str, listing: Listing, changed: Iterable[str], removed: Iterable[str] = ()) -> None:
        self.top = top
        wanted = set()
        for path in changed:
            while path in listing and path not in wanted:
                wanted.add(path)
                path = os.path.dirname(path)
        folders = sorted(path for path in wanted if stat.S_ISDIR(listing[path].st_mode))
        for path in folders:
            self._add("d", path, listing[path])
        for path in removed:
            self._add("r", path, os.lstat("/"))
        first_names: dict[tuple[int, int], str] = {}
        for path in sorted(wanted.difference(folders)):
            status = listing[path]
            first = first_names.setdefault((status.st_ino, status.st_ctime_ns), path) if status.st_nlink > 1 else path
            if stat.S_ISLNK(status.st_mode):
                target = os.readlink(path)
                moved = PACKAGES + target.removeprefix(VENV) if target in self.packages else target
                self._add("l", path, status, os.fsencode(moved))
            elif first != path:
                self._add("h", path, status, self._name(first))
            else:
                self._add_file(path, status)
        for path in folders:  # Again, for their times, by which fontconfig judges its cache.
            self._add("d", path, listing[path])
        self.file.write(HEADER.pack(ord("e"), *[0] * 7))

    def _name(self, path: str) -> bytes:
        return os.fsencode(path.removeprefix(self.top).lstrip("/"))

    def _add(self, kind: str, path: str, status: os.stat_result, content: bytes = b"") -> None:
        name, (seconds, nanoseconds) = self._name(path), divmod(status.st_mtime_ns, 10**9)
        owners = (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)
        size = status.st_size if kind == "f" else len(content)
        self.file.write(HEADER.pack(ord(kind), *owners, len(name), nanoseconds, seconds, size) + name + content)

    def _add_file(self, path: str, status: os.stat_result) -> None:
        self._add("f", path, status)
        with open(path, "rb") as source:
            if self.secrets and status.st_size <= SEARCHED_MAX_BYTES:
                content = source.read()
                if any(secret in content for secret in self.secrets):
                    raise BuildError(f"{path} holds a password of the builder's, which every sandbox could read")
                source.seek(0)
            copy_bytes(source, self.file, status.st_size)


def write_result(plan: Plan, before: Listing, after: Listing, secrets: set[str]) -> None:
    start_ns = (WORK / "plan.json").stat().st_ctime_ns
    changed = {path for path, status in after.items() if not is_unchanged(path, before.get(path), status, start_ns)}
    in_venv = {path: status for path, status in after.items() if path.startswith(f"{VENV}/")}
    packages = {path for path in in_venv.keys() - before.keys() if not path.startswith(f"{VENV}/var/matplotlib/")}
    with (WORK / "result").open("wb") as file:
        result = Result(file, secrets, packages)
        result.add_bundle(VENV, in_venv, packages)
        if plan.changes_system:
            folders = {"/", *(path for path, status in after.items() if stat.S_ISDIR(status.st_mode))}
            removed = sorted(path for path in before.keys() - after.keys() if os.path.dirname(path) in folders)
            result.add_bundle("/", after, (changed - packages) | set(map(os.path.dirname, removed)), removed)


def main() -> None:
    os.umask(0o022)
    plan = unpack_inputs()
    settings = Settings(plan)
    forward_loopback(plan)
    top = "/" if plan.changes_system else VENV
    before, system_versions = list_files(top), list_system_versions()
    fonts = list_fonts()
    install(plan, settings)
    if list_fonts() != fonts:
        run("update-matplotlib-fonts", ["/usr/sbin/update-matplotlib-fonts"], dict(os.environ))
    warn_of_hidden_versions(plan, system_versions)
    forget_origins()
    print(f"{plan.name}: compiling")
    # A file that does not compile is no fault until it is imported, and pip ignores it too.
    compileall.compile_dir(
        SITE_PACKAGES,
        force=True,
        rx=TESTS_FOLDER,
        quiet=2,
        stripdir=VENV,
        prependdir=PACKAGES,
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
    )
    shutil.rmtree(HOST)
    write_result(plan, before, list_files(top), settings.secrets)


if __name__ == "__main__":
    try:
        main()
    except (BuildError, OSError) as failure:
        sys.exit(str(failure))
