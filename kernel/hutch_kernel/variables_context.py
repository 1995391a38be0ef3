"""What cells set besides variables: the folder, the import path, the environment, seeds and the execution count."""

import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from . import environment, imports, own_modules, seeding, shell
from . import variables_rebuild as rebuild
from .variables_pickler import explain

_template_path: list[str] = []


class Captured(NamedTuple):
    # JSON, which is restored before any variable.
    settings: dict[str, Any]
    # Objects that are saved beside the variables, and may share parts with them. No name is an identifier.
    entries: dict[str, Any]
    # The reason for each thing that could not be had.
    failures: dict[str, str]


def prepare() -> dict[str, Any]:
    """In the template. Returns the entries that the start-up script made."""
    _template_path[:] = sys.path
    return own_modules.entries()


def capture(_deadline: float) -> Captured:
    settings, failures = {}, {}
    for key, (label, read, _) in _SETTINGS.items():
        try:
            settings[key] = read()
        except Exception as error:
            failures[label] = explain(error)
    return Captured(settings, own_modules.entries(), failures)


def restore(settings: dict[str, Any]) -> dict[str, str]:
    """Returns the reason for each setting that could not be restored."""
    imports.note_installs()
    sys.path_importer_cache.clear()  # The sandbox's files came after this kernel started.
    failures = {}
    for key, (label, _, write) in _SETTINGS.items():
        try:
            if key in settings:
                write(settings[key])
        except Exception as error:
            failures[label] = explain(error)
    return failures


def take_entry(_name: str, _value: object) -> bool:
    """Returns False for a variable."""
    return False


def finish() -> dict[str, str]:
    """Call once loading has ended, in whatever way. Returns the reason for each entry that could not be applied."""
    return {}


def _read_path() -> dict[str, list[str]]:
    """Only the additions, since the rest depends on the release."""
    entries = [entry for entry in sys.path if isinstance(entry, str)]
    first = next((index for index, entry in enumerate(entries) if entry and entry in _template_path), 0)
    return {"before": entries[:first], "after": [entry for entry in entries[first:] if entry not in _template_path]}


def _write_path(additions: dict[str, list[str]]) -> None:
    sys.path[:0] = additions["before"]
    sys.path += [entry for entry in additions["after"] if entry not in sys.path]


def _write_seeds(states: dict[str, Any]) -> None:
    for name, state in states.items():
        seeding.restore_shared(name, rebuild.module(name), state)


def _write_count(count: int) -> None:
    shell.current().execution_count = count


def _write_future_flags(flags: int) -> None:
    shell.current().compile.flags |= flags


# Stored streams name these keys.
_SETTINGS: dict[str, tuple[str, Callable[[], Any], Callable[[Any], None]]] = {
    "execution_count": ("The execution count", lambda: int(shell.current().execution_count), _write_count),
    "future_flags": ("What was imported from __future__", lambda: shell.current().compile.flags, _write_future_flags),
    "cwd": ("The working directory", os.getcwd, os.chdir),
    "environ": ("os.environ", environment.changes_by_cells, environment.repeat_changes),
    "path": ("sys.path", _read_path, _write_path),
    "seeds": ("The random state", seeding.shared_states, _write_seeds),
    "written_seeds": ("The list of seeds", seeding.written_seeds, seeding.inherited_seeds.update),
}
