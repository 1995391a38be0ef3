"""IPython's display machinery, pointed at result events."""

import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from IPython.core import formatters
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import BaseFormatter, IPythonDisplayFormatter, JSONFormatter, PlainTextFormatter
from traitlets import ObjectName, Unicode

import _hutch

from ..base import strict_json
from . import charts, events, matplotlib_backends, tables


class MainResultHook(DisplayHook):
    """Receives the value of a cell's last expression."""

    def write_format_data(self, format_dict: Mapping[str, object], md_dict: object = None) -> None:
        events.send_result(format_dict, is_main=True, metadata=md_dict)

    def write_output_prompt(self) -> None:
        """There is no `Out[n]:` prompt."""

    def log_output(self, format_dict: object) -> None:
        """IPython would keep every rendered result in memory."""

    def finish_displayhook(self) -> None:
        self._is_active = False


class ResultPublisher(DisplayPublisher):
    """Receives what display() is given. Only a notebook can change a result, so others' updates wait for the end."""

    has_callers = False  # Not in the template.

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)  # type: ignore[no-untyped-call]
        self.updates: dict[object, Mapping[str, object]] = {}

    def publish(
        self,
        data: Mapping[str, object],
        metadata: object = None,
        source: object = None,
        *,
        transient: Mapping[str, object] | None = None,
        update: bool = False,
        **kwargs: object,
    ) -> None:
        if self.has_callers and not _hutch.is_in_cell():
            # Between cells, or in a forked child, only what is printed reaches anyone.
            print(data.get("text/plain", f"<{', '.join(data)}>"), flush=True)
        elif events.is_for_notebook:
            kind = "update_display_data" if update else "result"
            events.send_result(data, is_main=False, kind=kind, metadata=metadata, transient=transient)
        elif update:
            self.updates[(transient or {}).get("display_id")] = data
        else:
            events.send_result(data, is_main=False)

    def send_updates(self) -> None:
        updates, self.updates = self.updates, {}
        for data in updates.values():
            events.send_result(data, is_main=False)

    def clear_output(self, wait: bool = False) -> None:
        if events.is_for_notebook:
            events.send_to_notebook("clear_output", wait=bool(wait))


class ContainerJSONFormatter(JSONFormatter):
    """Also gives plain lists and dicts a JSON form, as E2B does."""

    def __call__(self, obj: object) -> object:
        data = super().__call__(obj)
        if data is None and isinstance(obj, (list, dict)) and not events.is_for_notebook:
            try:
                return strict_json.convert(obj)
            except Exception:  # Nobody asked for JSON, so its absence needs no note.
                return None
        return data

    def _check_return(self, r: object, obj: object) -> object:
        # JSONFormatter's own check fails the whole cell when _repr_json_ returns a str.
        return BaseFormatter._check_return(self, r, obj)


class _DescribingFormatter(BaseFormatter):
    """One of E2B's own formats: from the object's method if it has one, else by describing a library's class."""

    _return_type = object  # events.py checks it, and says why it is dropped.
    described: tuple[tuple[str, str], ...]  # Modules, and the names of classes in them.
    describe: Callable[[Any], object]

    def __call__(self, obj: object) -> object:
        if events.is_for_notebook:
            return None
        data = super().__call__(obj)
        classes = tuple(getattr(sys.modules.get(module), name, ()) for module, name in self.described)
        if data is not None or not self.enabled or not isinstance(obj, classes):
            return data
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.describe(obj)
        except Exception:  # Nobody asked for it, so its absence needs no note.
            return None


class DataFormatter(_DescribingFormatter):
    format_type = Unicode("e2b/data")
    print_method = ObjectName("_repr_e2b_data_")
    described = tables.CLASSES
    describe = staticmethod(tables.describe)


class ChartFormatter(_DescribingFormatter):
    format_type = Unicode("e2b/chart")
    print_method = ObjectName("_repr_e2b_chart_")
    described = (("matplotlib.figure", "Figure"),)
    describe = staticmethod(charts.describe)


class DisplayFormatter(formatters.DisplayFormatter):
    def format(self, obj: object, include: Any = None, exclude: Any = None) -> Any:
        if not matplotlib_backends.is_figure(obj):
            return super().format(obj, include, exclude)  # type: ignore[no-untyped-call]
        with matplotlib_backends.drawing_with_agg(obj):
            bundle, metadata = super().format(obj, include, exclude)  # type: ignore[no-untyped-call]
            matplotlib_backends.note_sent(obj, bundle)
        return bundle, metadata


def create_formatter(shell: object) -> DisplayFormatter:
    display_formatter = DisplayFormatter(parent=shell)
    # New formats go last, so a figure has been drawn, and its ticks settled, by the time that it is described.
    for formatter_class in (ContainerJSONFormatter, DataFormatter, ChartFormatter):
        formatter = formatter_class(parent=display_formatter)
        display_formatter.formatters[formatter.format_type] = formatter
    display_formatter.formatters["text/plain"].for_type_by_name(*tables.STYLER, tables.print_styler)
    return display_formatter


def failed_optional_format(error: BaseException) -> str | None:
    """Return the MIME type, if error comes from a `_repr_*_` method that a result can do without.

    IPython reports such a failure with only the exception, whose traceback starts in the formatter's call.
    """
    if error.__traceback__ is None:
        return None
    frame = error.__traceback__.tb_frame
    if frame.f_globals is not vars(sys.modules[BaseFormatter.__module__]):
        return None
    formatter, args = frame.f_locals.get("self"), frame.f_locals.get("args")
    if not isinstance(formatter, BaseFormatter) or isinstance(formatter, (PlainTextFormatter, IPythonDisplayFormatter)):
        return None
    if args and type(args[0]) in formatter:  # A registered printer, such as the one that draws figures.
        return None
    return "rich" if formatter.print_method == "_repr_mimebundle_" else str(formatter.format_type)
