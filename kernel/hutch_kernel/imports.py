"""Keeps `import` honest in an interpreter that loaded its packages before the sandbox existed."""

import os
import sys
import sysconfig
from contextlib import suppress

from . import streams

# Where pip installs: the sandbox's own environment, which comes before the runtime on sys.path.
_SITE_PACKAGES = sysconfig.get_path("purelib")

_seen_entries: set[str] = set()


def add_working_directory() -> None:
    """As in Jupyter, it comes after the standard library and before the packages."""
    sys.path.insert(sys.path.index(_SITE_PACKAGES), "")


def forget_working_directory() -> None:
    """Python trusts its listing while the folder's time is unchanged, and cells come faster than that clock ticks."""
    with suppress(OSError):
        sys.path_importer_cache.pop(os.getcwd(), None)


def note_shadowed_packages() -> None:
    """Say so when pip has installed a package of which another copy is loaded already."""
    with suppress(OSError):
        entries = set(os.listdir(_SITE_PACKAGES)) - _seen_entries
        _seen_entries.update(entries)
        for name in sorted(entry.removesuffix(".py") for entry in entries):
            loaded_from = getattr(sys.modules.get(name), "__file__", None)
            if isinstance(loaded_from, str) and not loaded_from.startswith(_SITE_PACKAGES):
                streams.note(
                    f"{name} was installed, but this interpreter keeps the copy it loaded from {loaded_from}. "
                    "Only a new Python process gets the installed one."
                )
