"""What cells set besides variables.

The folder, the import path, the environment and the like are JSON, restored before any variable. The rest are entries:
objects that are saved beside the variables, and may share parts with them. An address says where each goes.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, NamedTuple

from .. import shell
from .. import variables_rebuild as rebuild
from ..base import alarm, environment, seeding
from ..packages import imports, own_modules
from ..pickling import library_objects
from ..pickling.pickler import explain
from ..recovery import unflushed
from . import caches, calls, duckdb_connection, history, loggers, patches, renewal, settings, source

_APPLY_SECONDS = 20.0
_ATTEMPT_MIN_SECONDS = 0.5
_CAUTION_MAX_NAMES = 8
_INTRICATE = "a large package that customizes pickling is imported again, with the modules that it imports"
_AFRESH = (
    "This is a copy, in which libraries were loaded afresh. Their common settings are as before, "
    "but other state kept inside them is not."
)

# Stored streams name these keys. They are applied in this order, once the variables are there.
_APPLY: dict[str, Callable[[Any, Any], None]] = {
    "setting": settings.apply,
    "logging": loggers.apply,
    "inputs": history.apply_inputs,
    "result": history.apply_result,
    "source": source.apply,
    "patch": patches.apply,
    "cache": caches.apply,
}

_template_path: list[str] = []
# While loading: each entry's part and address, and the values that have come.
_addresses: dict[str, tuple[str, Any]] = {}
_loaded: dict[str, object] = {}
_renewable: dict[str, list[str]] = {}
# The user's modules, less those that the start-up script has imported here too.
_created: list[str] = []
_cautions: list[str] = []
_has_libraries = False
# Whether the garbage collector is on. Saving and loading both turn it off meanwhile.
collects_before_save = collects_after_load = True


class Captured(NamedTuple):
    settings: dict[str, Any]
    # No name is a variable's.
    entries: dict[str, Any]
    # The reason for each thing that could not be had.
    failures: dict[str, str]


def prepare() -> dict[str, Any]:
    """In the template. Returns the entries that the start-up script made."""
    _template_path[:] = sys.path
    own_modules.find()
    settings.prepare()
    loggers.prepare()
    patches.prepare()
    caches.prepare()
    return {name: value for name, _, value in own_modules.capture()}


def capture(deadline: float) -> Captured:
    """Call in a fork that is then thrown away."""
    failures: dict[str, str] = {}
    captured = Captured({"entries": {}}, {}, failures)
    sources: list[source.Facts] = []

    def add(part: str, entries: Iterable[tuple[str, Any, object]]) -> None:
        for name, address, value in entries:
            unique = name
            while unique in captured.entries or unique in shell.current().user_ns:
                unique += " "
            captured.settings["entries"][unique] = part, address
            captured.entries[unique] = value

    with _attempt("The state of your own modules", deadline, failures):
        failures.update((f"The state inside {name}", _INTRICATE) for name in sorted(own_modules.find()))
        add("global", own_modules.capture())
        captured.settings["renewable"] = renewal.capture()
    # Early, as it puts back the functions that the rest call.
    with _attempt("What cells changed in libraries", deadline, failures):
        sources += source.read()
        add("source", source.capture(sources[0]))
        add("patch", found := list(patches.capture(sources)))
        library_objects.note(settings.handles(), {id(value) for _, _, value in found})
    with _attempt("The libraries' configuration", deadline, failures):
        called = {name.rpartition(".")[2] for facts in sources for name in facts.called}
        add("setting", settings.capture(called, failures))
    with _attempt("The setup of logging", deadline, failures):
        add("logging", loggers.capture())
    with _attempt("The caches of your functions", deadline, failures):
        add("cache", caches.capture())
    with _attempt("The history of cells", deadline, failures):
        add("inputs", history.capture_inputs())
        add("result", history.capture_results())
    with _attempt(duckdb_connection.CONNECTION, deadline, failures):
        failures.update(duckdb_connection.name_contents(deadline))
    captured.settings["has_libraries"] = _has_libraries or any(facts.imported_packages() for facts in sources)
    for key, (label, read, _) in _SETTINGS.items():
        with _attempt(label, deadline, failures):
            captured.settings[key] = read()
    return captured


def restore(stored: dict[str, Any]) -> dict[str, str]:
    """Returns the reason for each setting that could not be restored."""
    global _has_libraries
    imports.note_installs()
    sys.path_importer_cache.clear()  # The sandbox's files came after this kernel started.
    _created[:] = [name for name in stored.get("modules", ()) if name not in own_modules.names]
    failures = {}
    for key, (label, _, write) in _SETTINGS.items():
        try:
            if key in stored:
                write(stored[key])
        except Exception as error:
            failures[label] = explain(error)
    _addresses.update(stored.get("entries", {}))
    _renewable.update(stored.get("renewable", {}))
    _has_libraries = stored.get("has_libraries", True)
    return failures


def take_entry(name: str, value: object) -> bool:
    """Returns False for a variable."""
    if name not in _addresses:
        return False
    part, address = _addresses[name]
    if part == "global":  # At once, since loading an object may run code that uses it.
        own_modules.apply(address, value)
    else:
        _loaded[name] = value
    return True


def finish() -> dict[str, str]:
    """Call once loading has ended, in whatever way. Returns the reason for each entry that could not be applied."""
    failures: dict[str, str] = {}
    deadline = monotonic() + _APPLY_SECONDS
    with alarm.installed():
        # First, as at the import, so that what cells set later wins.
        renewed = []
        for module, keys in _renewable.items():
            with _attempt(module, deadline, {}):  # What it lacks has been named.
                renewed += renewal.renew(module, keys)
        repeated: dict[str, bool] = {}
        for module in _created:
            with _attempt(module, deadline, {}):  # Its file may have changed or gone.
                repeated.update(calls.repeat(module, renewed))
        for part, apply in _APPLY.items():
            for name in [name for name in _addresses if name in _loaded and _addresses[name][0] == part]:
                with _attempt(name, deadline, failures):
                    apply(_addresses[name][1], _loaded.pop(name))
    _addresses.clear()
    _renewable.clear()
    _cautions[:] = [_AFRESH] if _has_libraries else []
    _caution("Made again by the statements that first made them", renewed)
    _caution("Calls in your modules that were not repeated", [call for call, done in repeated.items() if not done])
    _caution("Earlier results that are gone", history.missing_results())
    return failures


def is_history(name: str) -> bool:
    """Nobody asked to keep an earlier result, so one that fails is only mentioned in the copy."""
    return name.startswith("Out[")


def cautions() -> list[str]:
    """What a copy's first cell is told besides what was not carried."""
    return _cautions


def _caution(heading: str, names: list[str]) -> None:
    more = f" and {len(names) - _CAUTION_MAX_NAMES} more" if len(names) > _CAUTION_MAX_NAMES else ""
    if names:
        _cautions.append(f"{heading}: {', '.join(names[:_CAUTION_MAX_NAMES])}{more}.")


@contextmanager
def _attempt(label: str, deadline: float, failures: dict[str, str]) -> Iterator[None]:
    try:
        with alarm.after(max((deadline - monotonic()) / 2, _ATTEMPT_MIN_SECONDS)):
            yield
    except BaseException as error:
        failures[label] = explain(error)


def _read_path() -> dict[str, list[str]]:
    """Only the additions, since the rest depends on the release."""
    entries = [entry for entry in sys.path if isinstance(entry, str) and entry not in imports.given_folders]
    first = next((index for index, entry in enumerate(entries) if entry and entry in _template_path), 0)
    return {"before": entries[:first], "after": [entry for entry in entries[first:] if entry not in _template_path]}


def _write_path(additions: dict[str, list[str]]) -> None:
    sys.path[:0] = additions["before"]
    sys.path += [entry for entry in additions["after"] if entry not in sys.path]


def _write_seeds(states: dict[str, Any]) -> None:
    for name, state in states.items():
        seeding.restore_shared(name, rebuild.module(name), state)


def _write_collects(is_on: bool) -> None:
    global collects_after_load
    collects_after_load = is_on


def _write_count(count: int) -> None:
    shell.current().execution_count = count


def _write_future_flags(flags: int) -> None:
    shell.current().compile.flags |= flags


# Stored streams name these keys.
_SETTINGS: dict[str, tuple[str, Callable[[], Any], Callable[[Any], None]]] = {
    "unflushed": ("What open files had not flushed", unflushed.pieces, unflushed.write),
    "execution_count": ("The execution count", lambda: int(shell.current().execution_count), _write_count),
    "future_flags": ("What was imported from __future__", lambda: shell.current().compile.flags, _write_future_flags),
    "gc": ("Whether the garbage collector is on", lambda: collects_before_save, _write_collects),
    "cwd": ("The working directory", os.getcwd, os.chdir),
    "environ": ("os.environ", environment.changes_by_cells, environment.repeat_changes),
    "path": ("sys.path", _read_path, _write_path),
    "modules": ("The list of your own modules", own_modules.describe, own_modules.create),
    "seeds": ("The random state", seeding.shared_states, _write_seeds),
}
