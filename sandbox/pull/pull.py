#!/usr/bin/python3 -I
"""Pulls an OCI image into /.pulled, and adds what a sandbox relies on. server/templates/pull.h has the contract.

It runs as root in a sandbox, which is all that confines skopeo and umoci. The image is hostile, but can harm only
that sandbox. Its links are resolved within its own root so that the right files are changed.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path("/.pulled")
DOWNLOAD = Path("/.download")
KERNEL = "/opt/hutch/kernel"
OWN_SYSTEM = "/opt/hutch/system"
OWN_VENV = "/opt/venv"
VENV = "/opt/hutch-venv"
AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
USER_ID = 1000
LINKS_MAX = 40
# These describe the image's own user, who is not the one that commands run as.
ACCOUNT_VARIABLES = ("HOME", "USER", "LOGNAME")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class PullError(Exception):
    pass


def explain(message: str) -> str:
    """Words a complaint of skopeo or umoci for a build's log."""
    if quoted := re.search(r' msg="(.*)"', message):
        message = quoted[1].replace('\\"', '"')
    if host := re.search(r"lookup ([\w.-]+)[^\"]*: no such host", message):
        return (
            f"{host[1]} does not exist, or the server's network rules refuse it. "
            f"Its operator can allow it with --allow-domain {host[1]}"
        )
    if file := re.search(rf"lchown {ROOT}(.*): invalid argument", message):
        return (
            f"the owner or group of {file[1] or '/'} is above 65535, the highest that a sandbox has. "
            "Change it in the step of the image's own build that makes the file"
        )
    # A download's query is long enough to crowd out the cause, and is a credential.
    return re.sub(r'(https?://[^\s"?]*)\?[^\s"]*', r"\1", message.strip())


def run(action: str, arguments: list[str], descriptors: tuple[int, ...] = ()) -> None:
    done = subprocess.run(arguments, stdout=sys.stderr, stderr=subprocess.PIPE, pass_fds=descriptors, check=False)
    *earlier, last = done.stderr.decode(errors="replace").strip().splitlines() or [f"status {done.returncode}"]
    if done.returncode != 0:
        sys.stderr.writelines(f"{explain(line)}\n" for line in earlier)
        raise PullError(f"cannot {action}: {explain(last)}")


def download(image: str, is_plain: bool, username: str, password: str) -> None:
    # In memory, so that no block of the disk, which becomes a layer, ever has the password.
    with os.fdopen(os.memfd_create("logins"), "w") as logins:
        login = base64.b64encode(f"{username}:{password}".encode()).decode()
        json.dump({"auths": {image.partition("/")[0]: {"auth": login}} if username else {}}, logins)
        logins.flush()
        options = [
            f"--src-authfile=/proc/self/fd/{logins.fileno()}",
            f"--src-tls-verify={str(not is_plain).lower()}",
            "--dest-compress-format=gzip",  # umoci reads no other.
            "--remove-signatures",
            "--retry-times=2",
        ]
        command = ["skopeo", "--insecure-policy", "copy", *options, f"docker://{image}", f"oci:{DOWNLOAD}:image"]
        run(f"pull {image}", command, (logins.fileno(),))


def read_blob(descriptor: dict[str, str]) -> Any:
    return json.loads((DOWNLOAD / "blobs").joinpath(*descriptor["digest"].split(":")).read_bytes())


def describe() -> dict[str, object]:
    manifest = json.loads((DOWNLOAD / "index.json").read_bytes())["manifests"][0]
    image = read_blob(read_blob(manifest)["config"])
    found, needed = f"{image.get('os')}/{image.get('architecture')}", f"linux/{ARCHITECTURES[os.uname().machine]}"
    if found != needed:
        raise PullError(f"the image is for {found}, and this server runs {needed}")
    config = image.get("config") or {}
    envs = dict(entry.split("=", 1) for entry in config.get("Env") or [] if "=" in entry)
    return {"envs": {"PATH": USUAL_PATH} | {name: envs[name] for name in envs if name not in ACCOUNT_VARIABLES}}


def resolve(path: str) -> Path:
    """Where the path leads for a process whose root is the image's. Its end need not exist."""
    done: list[str] = []
    pending, links = path.split("/"), 0
    while pending:
        name = pending.pop(0)
        if name in ("", ".", ".."):
            done = done[:-1] if name == ".." else done
        elif not (step := ROOT.joinpath(*done, name)).is_symlink():
            done.append(name)
        elif (links := links + 1) > LINKS_MAX:
            raise PullError(f"the image's {path} is a loop of links")
        else:
            target = os.readlink(step)
            done = [] if target.startswith("/") else done
            pending[:0] = target.split("/")
    return ROOT.joinpath(*done)


def read(path: str) -> str:
    found = resolve(path)
    return found.read_text(errors="surrogateescape") if found.is_file() else ""


def vacate(path: str) -> Path:
    """Removes any file or link at the path, and makes the folders above it."""
    folder, name = os.path.split(path)
    place = resolve(folder) / name
    place.parent.mkdir(parents=True, exist_ok=True)
    if place.is_symlink() or not place.is_dir():
        place.unlink(missing_ok=True)
    return place


def write(path: str, text: str, mode: int = 0o644) -> None:
    place = vacate(path)
    place.write_text(text, errors="surrogateescape")
    place.chmod(mode)


def make_folder(path: str, mode: int, owner: int = 0) -> None:
    place = resolve(path) if resolve(path).is_dir() else vacate(path)
    place.mkdir(exist_ok=True)
    os.chown(place, owner, owner)
    place.chmod(mode)


def write_stand_in(path: str, program: str) -> None:
    write(path, f"#!{KERNEL}/hutch-stand-in {program}\n", 0o755)


def add_accounts(path: str, root: str, user: str) -> None:
    """`user` comes first, so that it is the name of uid 1000 even where another account shares that."""
    lines = [line for line in read(path).splitlines() if not line.startswith("user:")]
    roots = [line for line in lines if line.startswith("root:")] or [root]
    others = [line for line in lines if line not in roots]
    write(path, "".join(f"{line}\n" for line in [*roots, user, *others]))


def add_users() -> None:
    # PAM refuses an account whose "x" leads to no line in /etc/shadow.
    password = "x" if read("/etc/shadow") else "*"
    user = f"user:{password}:{USER_ID}:{USER_ID}::/home/user:/bin/bash"
    add_accounts("/etc/passwd", f"root:{password}:0:0:root:/root:/bin/sh", user)
    add_accounts("/etc/group", "root:x:0:", f"user:x:{USER_ID}:")
    for path, line in (("/etc/shadow", "user:!:::::::"), ("/etc/gshadow", "user:!::")):
        if (text := read(path)) and "\nuser:" not in f"\n{text}":
            resolve(path).write_text(f"{text.rstrip()}\n{line}\n", errors="surrogateescape")


def add_folders() -> None:
    for path in ("/tmp", "/var/tmp", "/run/shm"):
        make_folder(path, 0o1777)
    for path in ("/home/user", "/mnt/data"):
        make_folder(path, 0o755, USER_ID)
    if not resolve("/root").is_dir():
        make_folder("/root", 0o700)


def add_network() -> None:
    for path in ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf"):
        write(path, Path(path).read_text())
    if not read(AUTHORITIES):
        write(AUTHORITIES, Path(AUTHORITIES).read_text())


def add_programs() -> None:
    for path in ("/bin/sh", "/bin/bash"):
        if not resolve(path).is_file():
            write_stand_in(path, "/usr/bin/bash")
    # The real one cannot work here. The second is found first, should a package bring that back.
    for path in ("/usr/bin/sudo", "/usr/local/bin/sudo"):
        write_stand_in(path, f"{KERNEL}/sudo")
    if resolve("/etc/apt/apt.conf.d").is_dir():
        vacate("/etc/apt/apt.conf.d/50hutch").symlink_to(f"{KERNEL}/apt.conf")


def add_node_files() -> None:
    """Debian's Node reads parts of itself from fixed paths, and aborts without them."""
    for library in Path("/usr/lib").glob("*/libnode.so.*"):
        for found in set(re.findall(rb"/usr/share/nodejs/[\w./-]+\.js(?=\0)", library.read_bytes())):
            if not resolve(path := found.decode()).is_file():
                vacate(path).symlink_to(OWN_SYSTEM + path)


def keep_path_at_login() -> None:
    """Every command starts in a login shell, and most systems' /etc/profile would put its own PATH in place."""
    if profile := read("/etc/profile"):
        write("/etc/profile", f"hutch_path=$PATH\n{profile}")
        write("/etc/profile.d/00-hutch-path.sh", "PATH=${hutch_path:-$PATH}\nunset hutch_path\n")


def restore_preload_at_login() -> None:
    """Our bash is started without it. See stand_in.c."""
    restore = '[ -z "${HUTCH_PRELOAD-}" ] || export LD_PRELOAD="$HUTCH_PRELOAD"\nunset HUTCH_PRELOAD\n'
    write("/etc/profile", restore + read("/etc/profile"))


def add_venv() -> None:
    """For cells, whose Python is ours. Images often make an /opt/venv for their own."""
    python = f"python{sys.version_info.major}.{sys.version_info.minor}"
    site = f"lib/{python}/site-packages"
    shutil.rmtree(vacate(VENV), ignore_errors=True)
    for path in [Path(OWN_VENV, "pip.conf"), *Path(OWN_VENV, site).glob("hutch-*.pth")]:
        write(str(path).replace(OWN_VENV, VENV), path.read_text().replace(OWN_VENV, VENV))
    write(f"{VENV}/pyvenv.cfg", Path(OWN_VENV, "pyvenv.cfg").read_text().replace("home = ", f"home = {OWN_SYSTEM}"))
    write_stand_in(f"{VENV}/bin/python", f"/usr/bin/{python}")
    write(f"{VENV}/bin/pip", f'#!/bin/sh\nexec {VENV}/bin/python -m pip "$@"\n', 0o755)
    make_folder(f"{VENV}/var/matplotlib", 0o755)
    # Packages that were compiled for musl would hide ours, and then fail to load.
    has_musl = any(resolve("/lib").glob("ld-musl-*"))
    folders = [] if has_musl else [f"/usr/local/lib/{python}/{kind}-packages\n" for kind in ("site", "dist")]
    write(f"{VENV}/{site}/hutch-image.pth", "".join(folders))
    for path in [resolve(VENV), *resolve(VENV).rglob("*")]:
        os.chown(path, USER_ID, USER_ID)


def pull() -> dict[str, object]:
    image, plain, username, password = (
        os.environ.pop(f"HUTCH_PULL_{name}") for name in ("IMAGE", "PLAIN", "USERNAME", "PASSWORD")
    )
    os.umask(0o022)
    download(image, bool(plain), username, password)
    description = describe()
    print("Unpacking the image", file=sys.stderr, flush=True)
    run(f"unpack {image}", ["umoci", "raw", "unpack", f"--image={DOWNLOAD}:image", str(ROOT)])
    shutil.rmtree(DOWNLOAD)
    for step in (
        add_users,
        add_folders,
        add_network,
        add_programs,
        add_node_files,
        keep_path_at_login,
        restore_preload_at_login,
        add_venv,
    ):
        step()
    return description


if __name__ == "__main__":
    try:
        print(json.dumps(pull()))
    except PullError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"cannot make a sandbox's system of the image: {error}")
