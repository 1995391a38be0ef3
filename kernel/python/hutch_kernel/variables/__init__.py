"""Saving a context's variables to a stream, and loading them in another sandbox. See docs/pausing.md.

Both return sentences on what was not carried. Those of load() include those of save().
"""

import gc
import signal
import sys
import time
import types
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from .. import shell, state
from ..base import alarm
from ..pickling import trial
from ..pickling.buffers import StreamSink
from ..pickling.pickler import Pickler, explain, note_template_modules
from ..pickling.sharing import Census
from ..pickling.stream import Kind, WriteError, Writer
from ..state.history import is_variable
from . import anchors
from .loading import Loading, Pause
from .rehearsal import Findings, Rehearsal

# For reducers, which may be called from deep within a pickle.
_RECURSION_LIMIT = 10_000
# These go last, so that running out of time costs few variables.
_LARGE_BYTES = 8 << 20
# The rest is for naming what is left out, before init gives up.
_USABLE_TIME = 0.95
_DEFINITIONS = (types.ModuleType, types.FunctionType, type)
_PYTHONS_NAMES = ("__builtins__", "__builtin__", "__warningregistry__")
_PARTED = "it has its own copy of each of their parts that it held"
_GOES_ON = "it goes on from where it was, so copies draw the same numbers unless you seed it again"
_SENTENCES_MAX = 100
_MISHAPS = ("took too long.", "time ran out.", "for lack of memory.")
# Init cuts a longer sentence short, and with it the cause.
_NAMES_MAX_BYTES = 1300

_loading: Loading | None = None
# Freeing a memo would take time, and run finalizers.
_picklers: list[Pickler] = []


def prepare() -> None:
    """Call in the template, last."""
    note_template_modules()
    anchors.note_script_values(state.prepare() | _variables())


def save(fd: int, seconds: float, room_bytes: int) -> tuple[int, list[str]]:
    """Call in a fork that is then thrown away. Raises OSError if fd cannot be written to.

    It also returns how much of room_bytes the variables will take, at least, once they are loaded.
    """
    gc.disable()  # A collection would copy every page that holds an object, and run finalizers.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with alarm.installed():
        saving = _Saving(Writer(fd), seconds, room_bytes)
        sys.setrecursionlimit(_RECURSION_LIMIT)  # Only now that the cells' own has been read.
        sentences = _sentences(saving.run())
        return room_bytes - saving.room_bytes, sentences


def load(fd: int, seconds: float, spare_bytes: int) -> Pause | list[str]:
    """Call in a new kernel, once the sandbox's files are in place, and again after each pause. Never raises."""
    global _loading
    loading = _loading = _loading or Loading(seconds)
    if pause := loading.advance(fd, spare_bytes):
        return pause
    _loading = None
    return _sentences(loading.failures)


def is_mishap(sentence: str) -> bool:
    """Whether it tells of variables that might have been carried with more time or memory."""
    return sentence.endswith(_MISHAPS)


def _variables() -> dict[str, Any]:
    return {
        name: value
        for name, value in shell.current().user_ns.items()
        if type(name) is str and is_variable(name) and name not in _PYTHONS_NAMES
    }


class _Saving:
    def __init__(self, writer: Writer, seconds: float, room_bytes: int) -> None:
        self._writer = writer
        self.room_bytes = room_bytes
        self._deadline = time.monotonic() + seconds * _USABLE_TIME
        self._context = state.capture(self._after_share(1 / 4))
        self._variables = self._context.entries | _variables()
        self._failures: dict[str, str] = {}
        groups = defaultdict(list)
        for name, value in sorted(self._variables.items(), key=lambda item: _rank(item[1])):
            groups[id(value)].append(name)
        self._aliases = {names[0]: names for names in groups.values()}

    def run(self) -> dict[str, str]:
        self._writer.json(Kind.CONTEXT, {"names": list(self._variables), "settings": self._context.settings})
        self._note(self._context.failures)

        scalars = [name for name in self._aliases if not anchors.has_identity(self._variables[name])]
        others = [name for name in self._aliases if anchors.has_identity(self._variables[name])]
        (census := Census()).complete()
        self._write_all(scalars, dict.fromkeys(anchors.interpreter_keys()), census)

        keys = anchors.choose(self._variables, self._after_share(1 / 3))
        rehearsal = Rehearsal(self._variables, keys, self._after_share(1 / 5))
        outcomes = trial.run(rehearsal.attempt, others, self._after_share(1 / 2))
        self._note({alias: why for name, (_, why) in outcomes.items() if why for alias in self._aliases[name]})
        findings = {name: Findings(*result) for name, (result, why) in outcomes.items() if not why}
        census = Census()
        for name, each in findings.items():
            census.add(each.census)
            if each.has_script_parts:
                self._note({f"The link from {name} to the start-up script's variables": _PARTED})
        census.complete()

        def place(name: str) -> tuple[int, int, bool]:
            # What runs code of its own goes later: it may use the other variables, and if it is lost, they are not.
            rank, each = _rank(self._variables[name]), findings[name]
            return max(each.size, _LARGE_BYTES), rank, rank == len(_DEFINITIONS) and each.has_hooks

        self._write_all(sorted(findings, key=place), keys, census)
        self._writer.frame(Kind.END)
        return self._failures

    def _after_share(self, share: float) -> float:
        now = time.monotonic()
        return now + (self._deadline - now) * share

    def _write_all(self, names: list[str], keys: Mapping[str, str | None], census: Census) -> None:
        self._writer.json(Kind.MEMO, keys)
        values = list(self._variables.values())
        sink = StreamSink(self._writer, census, self.room_bytes)
        pickler = Pickler(sink, anchors.resolve(keys), values, census)
        _picklers.append(pickler)
        for name in names:
            if time.monotonic() > self._deadline:
                self._note(dict.fromkeys(self._aliases[name], "time ran out"))
                continue
            pickler.has_reduced, memo_size = False, pickler.memo_size()
            pickler.generators.has_doubt = False
            try:
                with alarm.after((self._deadline - time.monotonic()) * (1 if name is names[-1] else 3 / 4)):
                    pickler.dump(self._aliases[name])
                    pickler.dump(self._variables[name])
            except WriteError:
                raise
            except BaseException as error:
                if time.monotonic() < self._deadline:
                    pickler.forget_from(memo_size)
                sink.drop_variable()
                self._note(dict.fromkeys(self._aliases[name], explain(error)))
            else:
                self.room_bytes = sink.keep_variable()
                self._writer.json(Kind.VARIABLE_END, {"plain": not pickler.has_reduced, "memo": pickler.memo_size()})
                if pickler.generators.has_doubt:
                    self._note({f"Whether you seeded the random generator in {name}": _GOES_ON})

    def _note(self, failures: dict[str, str]) -> None:
        if failures:
            self._failures.update(failures)
            self._writer.json(Kind.NOT_SAVED, failures)


def _rank(value: object) -> int:
    """Loading an object may run its class's methods, which need the imports and functions that they use."""
    return next((rank for rank, kind in enumerate(_DEFINITIONS) if issubclass(type(value), kind)), len(_DEFINITIONS))


def _sentences(failures: Mapping[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in failures.items():
        if not state.is_history(name):
            by_reason[reason].append(name)
    groups = list(by_reason.items())
    if len(groups) > _SENTENCES_MAX:
        rest = [name for _, names in groups[_SENTENCES_MAX - 1 :] for name in names]
        groups[_SENTENCES_MAX - 1 :] = [("there are too many causes to list", rest)]
    sentences = (f"{_listed(names)} {'were' if names[1:] else 'was'} not carried: {why}." for why, names in groups)
    return [" ".join(sentence.split()) for sentence in sentences]


def _listed(names: list[str]) -> str:
    shown: list[str] = []
    room = _NAMES_MAX_BYTES
    for name in names:
        if (room := room - len(name.encode(errors="replace")) - 2) < 0:
            return f"{', '.join(shown)} and {len(names) - len(shown)} more"
        shown.append(name)
    return ", ".join(shown)
