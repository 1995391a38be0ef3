"""The template's preparation, and what each kernel must redo after it is forked from it.

A fork keeps one thread and closes every descriptor, so prepare() may leave neither behind.
"""

import functools
import gc
import importlib
import multiprocessing
import os
import ssl
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from .. import shell, variables, workers
from ..base import cell_sources, environment, eventloop, seeding, streams, warning_places
from ..display import figures
from ..packages import imports, installs, preloaded, system_libraries
from ..shell import background, interrupts
from . import arrow_threads, font_cache, fork_hooks, startup, warmup


def prepare(preload: list[str], script: str) -> str:
    """Return what went wrong with the modules or the script, or nothing."""
    try:
        _prepare(preload, script)
    except startup.TemplateError as error:
        streams.flush()
        return str(error)
    return ""


def describe_packages() -> str:
    """Three lines: the sandbox's own folder, the packages that make a fork stale if they are in it, and sys.path."""
    return f"{installs.SITE_PACKAGES}\n/{'/'.join(preloaded.renewed_by_restart)}/\n{':'.join(sys.path)}"


def prepare_cold(path: str) -> None:
    """The same kernel with nothing preloaded. So far sys.path has only the read-only folders of path."""
    _load([])
    imports.seal(path.split(":"))
    eventloop.close()
    _finish()


def _load(preload: list[str]) -> None:
    gc.disable()  # Loading makes little garbage, and the passes would take a tenth of its time.
    imports.record()
    streams.install()
    eventloop.install()
    cell_sources.install()
    warning_places.install()
    workers.install()
    fork_hooks.install()
    seeding.install()
    figures.select_inline_backend()
    shell.create()  # Before the imports: libraries look for IPython as they load.
    with environment.overridden(imports.ARROW_ENVS):
        for name in preload:
            _preload(name)
        warmup.run()
    figures.finish_setup()
    gc.enable()


def _prepare(preload: list[str], script: str) -> None:
    descriptors = _open_descriptors()
    _load(preload)
    # As in Jupyter, the working directory comes after the standard library and before the packages.
    place = sys.path.index(installs.SITE_PACKAGES)
    imports.seal([*sys.path[:place], "", *sys.path[place:]])
    if script:
        startup.run(script)  # After the seal: the cells hold its objects, so what it imports counts as in use.
        figures.discard()
        preloaded.keep_for_script()
        system_libraries.record()
    else:  # A cold kernel would have nothing that a script made.
        preloaded.allow_cold_start()

    arrow_threads.stop()
    eventloop.close()
    figures.close_fonts()
    font_cache.collect()
    streams.flush()
    gc.collect()
    culprit = "the start-up script or a preloaded module" if script else "a preloaded module"
    if left_open := ", ".join(sorted(target for _, target in _open_descriptors() - descriptors)):
        raise startup.TemplateError(f"{culprit} left files open, which a sandbox cannot inherit: {left_open}")
    startup.check_leftovers(culprit)
    startup.find_generators()
    _finish()


def _finish() -> None:
    variables.prepare()
    environment.note_given()
    os.register_at_fork(after_in_child=functools.partial(_reseed_openssl, template_pid=os.getpid()))
    os.register_at_fork(after_in_child=_renew_native_id)
    gc.freeze()  # Or each kernel's first collection would copy every page that holds an object.


def _preload(name: str) -> None:
    try:
        with _without_unused_lxml() if name == "openpyxl" else nullcontext():
            importlib.import_module(name)
    except BaseException as error:
        raise startup.TemplateError(f"preload {name}: {type(error).__name__}: {error}") from error


@contextmanager
def _without_unused_lxml() -> Iterator[None]:
    """openpyxl loads lxml even when told not to use it, and once preloaded, no `pip install` could replace that."""
    hides = "lxml" not in sys.modules and os.environ.get("OPENPYXL_LXML") != "True"
    if hides:
        sys.modules["lxml"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hides:
            del sys.modules["lxml"]


def start() -> None:
    interrupts.install()
    streams.open_all()
    shell.current().display_pub.has_callers = True
    _reseed()
    font_cache.provide()
    background.report()


def _reseed() -> None:
    seeding.reseed_shared()
    startup.reseed_generators()
    # tempfile reseeds when the pid changes, but with pid namespaces it may not.
    vars(tempfile).update(_name_sequence=None, tempdir=None)
    multiprocessing.current_process().authkey = os.urandom(32)


def _reseed_openssl(template_pid: int) -> None:
    """OpenSSL notices a fork only by the pid, and in its own namespace a sandbox's process may get the template's."""
    if os.getpid() == template_pid:
        ssl.RAND_add(os.urandom(32), 32)


def _renew_native_id() -> None:
    """Python leaves it as it was before a fork, and here that would name no thread, or another's."""
    vars(threading.main_thread())["_native_id"] = threading.get_native_id()


def _open_descriptors() -> set[tuple[int, str]]:
    descriptors = set()
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # The listing's own.
            descriptors.add((int(name), os.readlink(f"/proc/self/fd/{name}")))
    return descriptors
