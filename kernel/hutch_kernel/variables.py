"""Saving a context's variables to a stream, and loading them in another sandbox. See docs/variables.md.

Both return sentences on what was not carried. Those of load() include those of save().
"""

import gc
import json
import signal
import sys
import time
import types
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from . import alarm, shell, variables_pickler
from . import variables_anchors as anchors
from . import variables_context as context
from . import variables_trial as trial
from .variables_memory import Budget
from .variables_pickler import Pickler, explain
from .variables_stream import Kind, Reader, StreamError, WriteError, Writer
from .variables_unpickler import Loader, Lost

# As deep as the stack safely allows. An object in a chain of objects takes about four levels.
_RECURSION_LIMIT = 10_000
# These go last, so that running out of time costs few variables.
_LARGE_BYTES = 8 << 20
_PLAIN = b"plain"
_SENTENCES_MAX = 100
# Init cuts a longer sentence short, and with it the cause.
_NAMES_MAX_BYTES = 1300


def prepare() -> None:
    """Call in the template, last."""
    variables_pickler.note_template_modules()
    anchors.note_script_values(context.prepare() | _variables())


def save(fd: int, seconds: float) -> list[str]:
    """Call in a fork that is then thrown away. Raises OSError if fd cannot be written to."""
    gc.disable()  # A collection would copy every page that holds an object, and run finalizers.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with alarm.installed():
        saving = _Saving(Writer(fd), seconds)
        sys.setrecursionlimit(_RECURSION_LIMIT)  # Only now that the cells' own has been read.
        return _sentences(saving.run())


def load(fd: int, seconds: float, spare_bytes: int) -> list[str]:
    """Call in a new kernel, once the sandbox's files are in place. Never raises."""
    loading = _Loading(seconds)
    collects = gc.isenabled()
    gc.disable()  # Each collection would visit all that has been loaded so far.
    try:
        with alarm.installed():
            loading.run(Reader(fd), Budget(spare_bytes))
    except StreamError as error:
        loading.give_up(str(error))
    except alarm.Expired:
        loading.give_up("time ran out")
    except MemoryError:
        loading.give_up("loading would pass the memory limit")
    except BaseException as error:
        loading.give_up(f"the saved state cannot be read ({explain(error)})")
    finally:
        if collects:
            gc.enable()
    return _sentences(loading.failures | context.finish())


def _variables() -> dict[str, Any]:
    """The namespace, less what IPython put there."""
    ipython = shell.current()
    hidden = ipython.user_ns_hidden
    return {
        name: value
        for name, value in ipython.user_ns.items()
        if type(name) is str
        and not (name in hidden and hidden[name] is value)
        and name not in ("__builtins__", "__builtin__", "__warningregistry__")
    }


class _Saving:
    def __init__(self, writer: Writer, seconds: float) -> None:
        self._writer = writer
        self._deadline = time.monotonic() + seconds
        self._context = context.capture(self._after_share(1 / 4))
        self._variables = self._context.entries | _variables()
        self._failures: dict[str, str] = {}
        self._anchors: dict[str, str | None] = dict.fromkeys(anchors.interpreter_keys())
        self._pickler: Pickler | None = None
        self._meter = trial.Meter()
        groups = defaultdict(list)
        for name, value in sorted(self._variables.items(), key=lambda item: _rank(item[1])):
            groups[id(value)].append(name)
        self._aliases = {names[0]: names for names in groups.values()}

    def run(self) -> dict[str, str]:
        self._writer.json(Kind.CONTEXT, {"names": list(self._variables), "settings": self._context.settings})
        self._note(self._context.failures)

        scalars = [name for name in self._aliases if not anchors.has_identity(self._variables[name])]
        others = [name for name in self._aliases if anchors.has_identity(self._variables[name])]
        self._write_all(scalars)

        self._anchors = anchors.choose(self._variables, self._after_share(1 / 3))
        self._pickler = None
        outcomes = trial.run(self._measure, others, self._after_share(1 / 2))
        self._pickler = None
        self._note({alias: why for name, (_, why) in outcomes.items() if why for alias in self._aliases[name]})
        saveable = [name for name in others if outcomes[name].failure is None]
        self._write_all(sorted(saveable, key=lambda name: max(outcomes[name].result, _LARGE_BYTES)))
        self._writer.frame(Kind.END)
        return self._failures

    def write(self, data: Any) -> None:
        self._writer.pieces(Kind.PICKLE, memoryview(data))

    def write_buffer(self, size: int, pieces: Iterable[memoryview]) -> None:
        self._writer.json(Kind.BUFFER, size)
        for piece in pieces:
            self._writer.pieces(Kind.DATA, piece)

    def _after_share(self, share: float) -> float:
        now = time.monotonic()
        return now + (self._deadline - now) * share

    def _new_pickler(self, sink: variables_pickler.Sink) -> Pickler:
        return Pickler(sink, anchors.resolve(self._anchors), list(self._variables.values()))

    def _measure(self, name: str) -> int:
        """A pickler that has failed is not used again, as it takes what it had begun for written."""
        pickler, self._pickler = self._pickler or self._new_pickler(self._meter), None
        before = self._meter.size
        pickler.dump(self._variables[name])
        self._pickler = pickler
        return self._meter.size - before

    def _write_all(self, names: list[str]) -> None:
        for name in names:
            if time.monotonic() > self._deadline:
                self._note(dict.fromkeys(self._aliases[name], "time ran out"))
                continue
            if self._pickler is None:
                self._writer.json(Kind.MEMO, self._anchors)
                self._pickler = self._new_pickler(self)
            self._pickler.has_reduced = False
            try:
                with alarm.after((self._deadline - time.monotonic()) * (1 if name is names[-1] else 3 / 4)):
                    self._pickler.dump(self._aliases[name])
                    self._pickler.dump(self._variables[name])
            except WriteError:
                raise
            except BaseException as error:
                self._pickler = None
                self._note(dict.fromkeys(self._aliases[name], explain(error)))
            else:
                self._writer.frame(Kind.VARIABLE_END, b"" if self._pickler.has_reduced else _PLAIN)

    def _note(self, failures: dict[str, str]) -> None:
        if failures:
            self._failures.update(failures)
            self._writer.json(Kind.NOT_SAVED, failures)


def _rank(value: object) -> int:
    """Loading an object may run its class's methods, which need the imports and functions that they use."""
    kinds = (types.ModuleType, types.FunctionType, type)
    return next((rank for rank, kind in enumerate(kinds) if issubclass(type(value), kind)), len(kinds))


class _Loading:
    def __init__(self, seconds: float) -> None:
        self.failures: dict[str, str] = {}
        self._deadline = time.monotonic() + seconds
        self._namespace = shell.current().user_ns
        self._awaited: dict[str, None] | None = None

    def run(self, reader: Reader, budget: Budget) -> None:
        header = reader.json(Kind.CONTEXT)
        self._awaited = dict.fromkeys(header["names"])
        # The script's variables come back only if the stream has them: cells may have changed or deleted any.
        for name in anchors.script_values:
            self._namespace.pop(name, None)
        self.failures.update(context.restore(header["settings"]))

        loader = Loader((), self._deadline, budget)
        unfilled = memoryview(b"")
        while time.monotonic() < self._deadline:
            kind, payload = reader.frame()
            match kind:
                case Kind.MEMO:
                    keys = json.loads(payload)
                    loader = Loader(anchors.resolve(keys), self._deadline, budget)
                    self.failures.update(anchors.describe_differences(keys))
                case Kind.PICKLE:
                    loader.add_pickle(payload)
                case Kind.BUFFER:
                    budget.reserve(int(payload))
                    loader.add_buffer(buffer := bytearray(int(payload)))
                    unfilled = memoryview(buffer)
                case Kind.DATA:
                    unfilled[: len(payload)] = payload
                    unfilled = unfilled[len(payload) :]
                case Kind.VARIABLE_END:
                    self._bind(*loader.take_variable(is_plain=payload == _PLAIN))
                case Kind.NOT_SAVED:
                    for name, reason in json.loads(payload).items():
                        self._bind([name], Lost(reason))
                case Kind.END:
                    return
        raise alarm.Expired

    def give_up(self, reason: str) -> None:
        self.failures.update(dict.fromkeys(["The context's state"] if self._awaited is None else self._awaited, reason))

    def _bind(self, names: list[str], value: object) -> None:
        assert self._awaited is not None
        for name in names:
            self._awaited.pop(name, None)
            if type(value) is Lost:
                self.failures[name] = value.reason
            elif not context.take_entry(name, value):
                self._namespace[name] = value


def _sentences(failures: Mapping[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in failures.items():
        if not context.is_history(name):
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
