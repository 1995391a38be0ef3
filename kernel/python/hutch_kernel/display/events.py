"""E2B's `result` and `error` events."""

import base64
from collections.abc import Callable, Mapping

import _hutch

from ..base import streams, strict_json, tracebacks
from ..base.strict_json import Json

_NAME_MAX_CHARS = 256
_NOTEBOOK_DETAILS = "hutch/notebook"  # See has_notebook_cells in common/kernel_kind.h.

is_for_notebook = False  # The running cell came from a Jupyter client.


def send_result(bundle: Mapping[str, object], *, is_main: bool, kind: str = "result", **details: object) -> None:
    """Send a MIME bundle, less any format that is malformed or does not fit. Only a notebook gets the details."""
    formats = _convert_formats(bundle)
    details = {name: value for name, value in details.items() if value and is_for_notebook}
    if details:
        formats |= _convert_formats({_NOTEBOOK_DETAILS: details})
    while formats:
        event = _encode_result(formats, is_main, kind)
        if len(event) <= _hutch.EVENT_MAX_BYTES:
            streams.flush()
            _hutch.send_result(event)
            if is_for_notebook:
                _hutch.wait_for_init()
            return
        largest = max(formats, key=lambda mime_type: len(strict_json.encode(formats[mime_type])))
        del formats[largest]
        note_dropped(largest, f"a result may take {_hutch.EVENT_MAX_BYTES} bytes at most")


def send_to_notebook(kind: str, **details: object) -> None:
    """Send an event that has details but no formats."""
    send_result({_NOTEBOOK_DETAILS: details}, is_main=False, kind=kind)


def note_dropped(mime_type: str, reason: str) -> None:
    streams.note(f"The {mime_type} form of a result was dropped: {reason}")


def encode_error(error: BaseException) -> bytes:
    return encode_error_text(type(error).__name__, tracebacks.message(error), tracebacks.render(error))


def encode_error_text(name: str, value: str, traceback: str) -> bytes:
    """If the event is too long the traceback gives way first, as it repeats the value."""
    fields = {
        "type": "error",
        "name": strict_json.clean_text(name[:_NAME_MAX_CHARS]),
        "value": strict_json.clean_text(value),
        "traceback": strict_json.clean_text(traceback),
    }
    while len(event := strict_json.encode(dict(fields))) > _hutch.EVENT_MAX_BYTES:
        # JSON takes up to 12 bytes for a character, so a traceback this short leaves most of the event to the value.
        victim = "traceback" if len(fields["traceback"]) > _hutch.EVENT_MAX_BYTES // 64 else "value"
        fields[victim] = _halve(fields[victim])
    return event


def _halve(text: str) -> str:
    kept = len(text) // 4
    return f"{text[:kept]}\n[... cut to fit ...]\n{text[-kept:]}"


def _text(data: object) -> str:
    if not isinstance(data, str):
        raise ValueError(f"it is {type(data).__name__}, not str")
    return strict_json.clean_text(data)


def _unquoted_text(data: object) -> str:
    text = _text(data)
    is_quoted = len(text) >= 2 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted and not is_for_notebook else text


def _base64(data: object) -> str:
    """By IPython's convention, a binary format given as str is base64 already."""
    return base64.b64encode(data).decode() if isinstance(data, bytes) else _text(data).strip()


def _json_object(data: object) -> Json:
    if not isinstance(data, dict):
        raise ValueError(f"it is {type(data).__name__}, not dict")
    return strict_json.convert(data)


def _anything(data: object) -> Json:
    return _base64(data) if isinstance(data, bytes) else strict_json.convert(data)


_FIELDS: dict[str, tuple[str, Callable[[object], Json]]] = {
    "text/plain": ("text", _unquoted_text),
    "text/html": ("html", _text),
    "text/markdown": ("markdown", _text),
    "text/latex": ("latex", _text),
    "image/svg+xml": ("svg", _text),
    "application/javascript": ("javascript", _text),
    "image/png": ("png", _base64),
    "image/jpeg": ("jpeg", _base64),
    "application/pdf": ("pdf", _base64),
    "application/json": ("json", strict_json.convert),
    "e2b/data": ("data", _json_object),
    "e2b/chart": ("chart", _json_object),
}


def _convert_formats(bundle: Mapping[str, object]) -> dict[str, Json]:
    formats = {}
    for key, data in bundle.items():
        mime_type = strict_json.clean_key(key)
        convert = _FIELDS[mime_type][1] if mime_type in _FIELDS else _anything
        try:
            formats[mime_type] = convert(data)
        except Exception as error:  # Converting runs the object's own methods.
            note_dropped(mime_type, tracebacks.message(error))
    return formats


def _encode_result(formats: dict[str, Json], is_main: bool, kind: str) -> bytes:
    event: dict[str, Json] = {"type": kind, "is_main_result": is_main}
    extra = {}
    for mime_type, data in formats.items():
        if mime_type in _FIELDS:
            event[_FIELDS[mime_type][0]] = data
        else:
            extra[mime_type] = data
    event["extra"] = extra
    return strict_json.encode(event)
