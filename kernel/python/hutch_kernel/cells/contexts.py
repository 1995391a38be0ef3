"""What sets one context apart from another."""

import gc
import os
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING

from .. import recovery, shell, state, variables
from ..base import environment, eventloop, newer_files, streams
from ..packages import imports, other_pythons
from ..variables.loading import Pause
from . import bash_state
from .bash import Bash

if TYPE_CHECKING:
    from ..adapter.context import Adapter

bash: Bash | None = None
adapter: "Adapter | None" = None
_sandbox_envs: dict[str, str] = {}


def configure(envs: Mapping[str, str]) -> None:
    environment.configure(envs)
    _sandbox_envs.update(envs)
    if adapter is not None:
        adapter.give(envs)
        return
    imports.follow_python_path(envs.get("PYTHONPATH", ""))
    if bash is not None:
        bash.give(envs)
    if "SSL_CERT_FILE" in envs:
        _reload_authorities()


def _reload_authorities() -> None:
    """aiohttp loads them as it is imported, which a template or an earlier cell may have done."""
    if (connector := sys.modules.get("aiohttp.connector")) and (ssl := sys.modules.get("ssl")):
        for value in list(vars(connector).values()):
            if isinstance(value, ssl.SSLContext) and value.verify_mode != ssl.CERT_NONE:
                value.set_default_verify_paths()


def open_context(language: str, cwd: str, last_cell: int) -> None:
    global bash
    shell.current().execution_count = last_cell + 1
    _enter(cwd)
    other_pythons.adopt_packages()
    if language == "bash":
        bash = Bash()


def open_adapter(language: str, cwd: str, last_cell: int, spec_folder: str | None) -> None:
    global adapter
    # No cell runs in this process, so nothing that the sandbox installed or wrote is for it.
    sys.path[:] = [folder for folder in sys.path if folder.startswith(("/opt/hutch/", f"{sys.base_prefix}/lib/"))]
    from ..adapter.context import Adapter

    _enter(cwd)
    adapter = Adapter(language, spec_folder, last_cell)
    adapter.give(_sandbox_envs)


def _enter(cwd: str) -> None:
    try:
        os.chdir(cwd)
    except OSError as error:
        streams.note(f"This context runs in {os.getcwd()}, as {cwd} cannot be entered: {error.strerror}.")


def wait_for_request(fd: int) -> None:
    (adapter or eventloop).wait_for_request(fd)


def note_checkpoint() -> None:
    if bash is not None:  # It is only ever forked to be saved.
        bash_state.note(bash)
    state.collects_before_save = gc.isenabled()
    recovery.note_checkpoint()


def save_variables(fd: int, seconds: float, room_bytes: int) -> str:
    """In a disposable copy of the kernel. Returns the memory that they need, then a line on each thing not carried."""
    if bash is not None:
        return "\n".join(["0", *bash_state.save(bash, fd)])
    running = recovery.name_running_work()
    needed_bytes, losses = variables.save(fd, seconds, room_bytes)
    marked = (f"!{loss}" if variables.is_mishap(loss) else loss for loss in losses)
    return "\n".join([str(needed_bytes), *running, *marked])


def load_variables(fd: int, seconds: float, spare_bytes: int, ran_on: bool) -> str:
    """In a new kernel, whose sandbox has been given its files. Returns such lines, or a pause before the next call."""
    if bash is not None:
        return "\n".join(bash_state.load(bash, fd))
    imports.forget_working_directory()
    imports.note_installs()
    with newer_files.protected() if ran_on else nullcontext():
        answer = variables.load(fd, seconds, spare_bytes)
    return answer if isinstance(answer, Pause) else "\n".join(answer + state.cautions())
