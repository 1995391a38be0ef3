"""Answers to Jupyter's requests for completions, help and the like. They come between cells."""

import json
import platform
import sys
from collections.abc import Callable, Mapping
from typing import Any

import IPython
from IPython.core.completer import provisionalcompleter, rectify_completions
from IPython.utils.tokenutil import token_at_cursor

from .. import shell
from ..base import strict_json, tracebacks
from ..shell import interrupts
from . import bash_inquiries, contexts

# With these, an answer fits in the megabyte that init accepts.
MAX_MATCHES = 1000
MAX_HELP_CHARS = 80_000

Content = Mapping[str, Any]


def inquire(question: str) -> str:
    """Take the JSON of MESSAGE_INQUIRY, and return that of the reply's content. This never raises."""
    reply: dict[str, object] = {"status": "ok"}
    try:
        request = json.loads(question)
        if contexts.adapter is not None:
            reply.update(contexts.adapter.inquire(request["type"], request["content"]))
        else:
            interrupts.call_interruptibly(lambda: reply.update(_answer(request["type"], request["content"])))
        return strict_json.encode(strict_json.convert(reply)).decode()
    except BaseException as error:
        name, value = type(error).__name__, strict_json.clean_text(tracebacks.message(error)[:1000])
        if interrupts.received():
            name, value = "TimeoutError", "the answer took too long"
        return json.dumps({"status": "error", "ename": name, "evalue": value, "traceback": [f"{name}: {value}"]})


def _answer(kind: str, content: Content) -> Content:
    if contexts.bash is not None:
        return bash_inquiries.ANSWERS[kind](contexts.bash, content)
    return _ANSWERS[kind](content)


def _kernel_info(_content: Content) -> Content:
    return {
        "banner": f"Python {sys.version}\nIPython {IPython.__version__}, in a Hutch sandbox",
        "language_info": {
            "name": "python",
            "version": platform.python_version(),
            "mimetype": "text/x-python",
            "file_extension": ".py",
            "pygments_lexer": "ipython3",
            "codemirror_mode": {"name": "ipython", "version": 3},
            "nbconvert_exporter": "python",
        },
    }


def _complete(content: Content) -> Content:
    code, cursor = content["code"], content["cursor_pos"]
    ipython: Any = shell.current()
    with provisionalcompleter():
        found = list(rectify_completions(code, ipython.Completer.completions(code, cursor)))[:MAX_MATCHES]
    types = [{"start": each.start, "end": each.end, "text": each.text, "type": each.type} for each in found]
    return {
        "matches": [each.text for each in found],
        "cursor_start": found[0].start if found else cursor,
        "cursor_end": found[0].end if found else cursor,
        "metadata": {"_jupyter_types_experimental": types},
    }


def _inspect(content: Content) -> Content:
    ipython: Any = shell.current()
    name = token_at_cursor(content["code"], content["cursor_pos"])
    try:
        text = ipython.object_inspect_mime(name, detail_level=content["detail_level"])["text/plain"]
    except KeyError:
        return {"found": False, "data": {}, "metadata": {}}
    return {"found": True, "data": {"text/plain": text[:MAX_HELP_CHARS]}, "metadata": {}}


def _is_complete(content: Content) -> Content:
    status, indent = shell.current().input_transformer_manager.check_complete(content["code"])
    return {"status": status, "indent": " " * (indent or 0)} if status == "incomplete" else {"status": status}


_ANSWERS: dict[str, Callable[[Content], Content]] = {
    "kernel_info": _kernel_info,
    "complete": _complete,
    "inspect": _inspect,
    "is_complete": _is_complete,
}
