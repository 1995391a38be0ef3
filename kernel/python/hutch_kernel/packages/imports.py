"""Keeps `import` honest in an interpreter that loaded its packages before the sandbox existed.

Every absolute import passes through here first. In the template that only records which package needs which.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from ..base import environment, streams
from ..display import figures
from . import importlib_bootstrap, installs, preloaded

ARROW_ENVS = {
    # pyarrow's jemalloc starts a thread as it loads, even when it is not the pool in use.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    # Its other pools reserve large arenas and are slow to give memory back.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
# What PYTHONPATH added to sys.path.
given_folders: set[str] = set()


def record() -> None:
    """Call before preloading."""
    importlib_bootstrap.observe(_record_import)


def seal(path: list[str]) -> None:
    """Call after preloading, with the cells' sys.path. What is imported from now on is in use, and never replaced."""
    preloaded.take_inventory()
    sys.path[:] = path
    importlib_bootstrap.observe(_check_import)
    installs.begin()
    _note_changes(installs.take_changes() & preloaded.KERNEL_PACKAGES)


def follow_python_path(value: str) -> None:
    """This interpreter is older than its sandbox's PYTHONPATH. The standard library stays first, as we run on it."""
    for folder in filter(None, value.split(":")):
        if folder not in sys.path:
            sys.path.insert(sys.path.index("") if "" in sys.path else len(sys.path), folder)
            given_folders.add(folder)


def forget_working_directory() -> None:
    """Python trusts its listing while the folder's time is unchanged, and cells come faster than that clock ticks."""
    with suppress(OSError):  # It has been removed.
        sys.path_importer_cache.pop(os.getcwd(), None)


def note_installs() -> None:
    """Say so when a package that is in use has been replaced or removed."""
    if names := installs.take_changes():
        _note_changes(names)


def _note_changes(names: set[str]) -> None:
    changed = {name for name in names if name in sys.modules} - sys.stdlib_module_names
    for name in sorted(changed - preloaded.unused):
        if name in preloaded.KERNEL_PACKAGES:
            preloaded.note_kept(name, "the kernel itself runs on it")
        elif name in preloaded.used_by_script:
            preloaded.note_kept(name, "the template's start-up script uses it")
        else:
            streams.note(
                f"{name} has changed on disk, but this interpreter keeps {preloaded.describe(name)}, which was "
                "already imported. Restart the context, or start a new Python process, to get what is installed now."
            )


def _record_import(package: str, importer: str) -> AbstractContextManager[None] | None:
    preloaded.record_need(importer, package)
    return _as_in_a_script() if package == "duckdb" and package not in sys.modules else None


def _check_import(package: str, importer: str) -> AbstractContextManager[None] | None:
    if package in preloaded.unused:
        # If no cell uses the importer either, it runs on the kernel's behalf.
        if importer not in preloaded.unused and importer not in preloaded.KERNEL_PACKAGES:
            note_installs()
            preloaded.claim(package)
    elif package not in sys.modules:
        note_installs()  # Later, what this import loads could not be told from what was loaded before the install.
    if package in sys.modules:
        return None
    if package == "duckdb":
        return _as_in_a_script()
    if package == "pyarrow":
        return environment.overridden({name: os.environ.get(name, value) for name, value in ARROW_ENVS.items()})
    return figures.loading(package) if package in figures.PACKAGES else None


@contextmanager
def _as_in_a_script() -> Iterator[None]:
    """If `__main__` has no file when DuckDB loads, every connection draws progress bars on stdout."""
    main = vars(sys.modules["__main__"])
    had_file = "__file__" in main
    main.setdefault("__file__", "<cell>")
    try:
        yield
    finally:
        if not had_file:
            main.pop("__file__", None)
