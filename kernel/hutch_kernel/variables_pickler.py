"""The pickler for a context's variables: cloudpickle's, with what keeping a whole namespace asks for besides."""

import dataclasses
import functools
import importlib.util
import io
import pickle
import random
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from typing import Any, Protocol

from . import alarm, own_modules, seeding, state_reducers, tracebacks
from . import variables_arrays as arrays
from . import variables_definitions as definitions
from . import variables_rebuild as rebuild
from .variables_definitions import Reduction

_PROTOCOL = 5
_RUNTIME = "/opt/hutch/runtime/site-packages"
_REASON_MAX_CHARS = 300

_template_modules: set[str] = set()


def _import_cloudpickle() -> Any:
    """A copy of the kernel's own, under its own name, since a cell may install or configure another."""
    package = PathFinder.find_spec("cloudpickle", [_RUNTIME])
    assert package is not None and package.submodule_search_locations  # noqa: PT018
    path = f"{package.submodule_search_locations[0]}/cloudpickle.py"
    spec = importlib.util.spec_from_file_location(f"{__package__}.cloudpickle", path)
    assert spec is not None and spec.loader is not None  # noqa: PT018
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_cloudpickle = _import_cloudpickle()


class Sink(Protocol):
    def write(self, data: Any, /) -> object:
        """Take the next part of the pickle."""

    def write_buffer(self, size: int, pieces: Iterable[memoryview], /) -> None:
        """Take an out-of-band buffer."""


def note_template_modules() -> None:
    _template_modules.update(sys.modules)


def padded(anchors: Sequence[object]) -> list[object]:
    """How a memo starts. Past 256 entries a reference takes five bytes, enough for the loader to search for it."""
    return [*anchors, *(object() for _ in range(256 - len(anchors)))]


def explain(error: BaseException) -> str:
    """The end of a sentence that begins "x was not carried:"."""
    if isinstance(error, alarm.Expired):
        return "it took too long"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    message = " ".join(tracebacks.message(error).split())[:_REASON_MAX_CHARS].rstrip(".")
    if isinstance(error, rebuild.Unavailable):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


class Pickler(pickle.Pickler):
    """What one dump() wrote, later ones refer to. So they do to the anchors, which are never written."""

    def __init__(self, sink: Sink, anchors: Sequence[object], variables: Sequence[Any]) -> None:
        self.dispatch_table = dict(_cloudpickle.Pickler.dispatch_table)  # A ChainMap, which is slow.
        super().__init__(sink, _PROTOCOL, buffer_callback=self._write_buffer)
        self.memo = {id(anchor): (index, anchor) for index, anchor in enumerate(padded(anchors))}
        for name in own_modules.names:
            _cloudpickle.register_pickle_by_value(sys.modules[name])
        self.has_reduced = False
        self._sink = sink
        self._scopes: dict[int, Any] = {id(value): value for value in variables if type(value) is dict}
        self._scopes |= {id(vars(value)): value for value in variables if type(value) is types.ModuleType}
        self._views = arrays.find_views(variables)
        self._stand_ins: dict[int, tuple[int, Iterator[memoryview]]] = {}
        # With the class itself, so that its id is not used again. A metaclass may make it unhashable.
        self._reducers: dict[int, tuple[type, Callable[[Any], Reduction | None] | None]] = {}

    def reducer_override(self, value: Any) -> Any:
        self.has_reduced = True
        kind = type(value)
        try:
            reducer = self._reducers[id(kind)][1]
        except KeyError:
            reducer = self._choose_reducer(kind)
            self._reducers[id(kind)] = kind, reducer
        return (reducer and reducer(value)) or NotImplemented

    def _choose_reducer(self, kind: Any) -> Callable[[Any], Reduction | None] | None:
        if issubclass(kind, type):
            return _reduce_class
        if kind is types.FunctionType:
            return self._reduce_function
        if kind is _loaded("numpy", "ndarray"):
            return self._reduce_array
        if issubclass(kind, BaseException) and own_modules.is_users(kind.__module__):
            return _reduce_exception if kind.__reduce__ is BaseException.__reduce__ else None
        if issubclass(kind, io.IOBase) and not own_modules.is_users(kind.__module__):
            return None if issubclass(kind, io.BytesIO | io.StringIO) else _refuse_file
        for module, name, reducer in _LIBRARY_REDUCERS:
            if (base := _loaded(module, name)) and issubclass(kind, base):
                return reducer
        return next((reducer for exact, reducer in _REDUCERS if kind is exact), None) or state_reducers.choose(kind)

    def _reduce_function(self, function: types.FunctionType) -> Reduction | None:
        if _cloudpickle._should_pickle_by_reference(function):
            return None
        return definitions.reduce_function(function, self._scopes)

    def _reduce_array(self, array: Any) -> Reduction | None:
        if id(array) in self._views:
            return arrays.reduce_view(array)
        if not arrays.would_be_copied(array):
            return None
        stand_in = pickle.PickleBuffer(bytearray())
        reduction, pieces = arrays.reduce_in_pieces(array, stand_in)
        self._stand_ins[id(stand_in)] = array.nbytes, pieces
        return reduction

    def _write_buffer(self, buffer: pickle.PickleBuffer) -> None:
        data = buffer.raw()
        self._sink.write_buffer(*self._stand_ins.pop(id(buffer), (len(data), [data])))


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def _reduce_class(kind: type) -> Reduction | None:
    if not kind.__flags__ & (1 << 9):  # Not Py_TPFLAGS_HEAPTYPE: compiled code, which can only be named.
        reduction = _cloudpickle._class_reduce(kind) if kind in _cloudpickle._BUILTIN_TYPE_NAMES else None
        return reduction if isinstance(reduction, tuple) else None
    return None if _cloudpickle._should_pickle_by_reference(kind) else definitions.reduce_class(kind)


def _reduce_module(module: types.ModuleType) -> Reduction | None:
    name = module.__name__
    if sys.modules.get(name) is not module or (_is_made_by_hand(module) and not own_modules.is_users(name)):
        attributes = {key: value for key, value in vars(module).items() if key != "__builtins__"}
        return types.ModuleType, (name,), attributes, None, None, rebuild.set_attributes
    # `import a.b` binds only a.
    loaded_since = (other for other in list(sys.modules) if other not in _template_modules)
    submodules = tuple(other for other in loaded_since if other.startswith(f"{name}.") and "._" not in other)
    path = vars(module).get("__file__")
    return rebuild.module, (name, submodules, path if path and not tracebacks.is_library(path) else None)


def _is_made_by_hand(module: types.ModuleType) -> bool:
    return type(module) is types.ModuleType and module.__spec__ is None and "." not in module.__name__


def _is_in_library(named: Any) -> bool:
    found = _cloudpickle._lookup_module_and_qualname(named)
    return found is not None and not own_modules.is_users(found[0].__name__)


def _reduce_cached_function(cached: Any) -> Reduction | None:
    if _is_in_library(cached):
        return None
    parameters = cached.cache_parameters()
    attributes = {name: value for name, value in vars(cached).items() if name != "cache_parameters"}
    return rebuild.cached_function, (cached.__wrapped__, parameters["maxsize"], parameters["typed"]), attributes


def _reduce_new_type(new_type: Any) -> Reduction | None:
    if _is_in_library(new_type):
        return None
    return typing.NewType, (new_type.__name__, new_type.__supertype__), vars(new_type)


def _reduce_exception(error: BaseException) -> Reduction:
    """Python would call __init__ with the arguments that it passed on, rather than those that it takes."""
    return rebuild.exception, (type(error), error.args), vars(error)


def _reduce_generator(generator: Any) -> Reduction | None:
    if generator is _loaded("numpy.random.mtrand", "_rand"):
        return rebuild.attribute, ("numpy.random.mtrand", "_rand")
    is_standard = type(generator).__module__.startswith(("random", "numpy."))
    return (type(generator), ()) if is_standard and seeding.is_unseeded(generator) else None


def _reduce_weak_reference(reference: weakref.ref[Any]) -> Reduction:
    target = reference()
    return weakref.ref, (set() if target is None else target,)  # The set is gone once loading ends.


def _reduce_plotly_figure(figure: Any) -> Reduction:
    """Its own reducer would turn its arrays into base64 for good."""
    frames = [frame._props for frame in figure._frame_objs]
    grid = {"_grid_str": figure._grid_str, "_grid_ref": figure._grid_ref}
    return type(figure), ({"data": figure._data, "layout": figure._layout, "frames": frames, **grid},)


def _refuse_file(file: Any) -> typing.NoReturn:
    name = getattr(file, "name", None)
    raise rebuild.Unavailable("it is or holds a file object" + (f", for {name!r}" if isinstance(name, str) else ""))


# For instances of subclasses too, if the module is loaded.
_LIBRARY_REDUCERS: list[tuple[str, str, Callable[[Any], Reduction | None]]] = [
    ("types", "ModuleType", _reduce_module),
    ("numpy", "memmap", arrays.reduce_memmap),
    ("numpy.random", "BitGenerator", _reduce_generator),
    ("numpy.random", "RandomState", _reduce_generator),
    ("pandas.arrays", "ArrowExtensionArray", arrays.reduce_arrow_column),
    ("plotly.basedatatypes", "BaseFigure", _reduce_plotly_figure),
]
_REDUCERS: list[tuple[object, Callable[[Any], Reduction | None]]] = [
    (types.CodeType, definitions.reduce_code),
    (types.CellType, definitions.reduce_cell),
    (type(functools.cache(len)), _reduce_cached_function),
    (functools.cached_property, lambda cached: (type(cached), (cached.func,), {"attrname": cached.attrname})),
    (typing.NewType, _reduce_new_type),
    (typing.ParamSpec, lambda parameters: (typing.ParamSpec, (parameters.__name__,))),
    (typing.ForwardRef, lambda reference: (typing.ForwardRef, (reference.__forward_arg__,))),
    (type(dataclasses.MISSING), lambda _: (rebuild.attribute, ("dataclasses", "MISSING"))),
    (random.Random, _reduce_generator),
    (random.SystemRandom, lambda _: (random.SystemRandom, ())),
    (weakref.ref, _reduce_weak_reference),
    (weakref.WeakKeyDictionary, lambda weak: (type(weak), (), None, None, iter(list(weak.items())))),
    (weakref.WeakValueDictionary, lambda weak: (type(weak), (), None, None, iter(list(weak.items())))),
]
