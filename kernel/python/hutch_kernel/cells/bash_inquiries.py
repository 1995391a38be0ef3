"""The same answers for a bash context. Its own shell gives most of them, as only that knows its names and folder."""

import re
import shlex
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

from .bash import Bash

MAX_MATCHES = 1000
MAX_HELP_CHARS = 80_000

Content = Mapping[str, Any]

# Nothing in such a word can start a command, even if the shell expands it.
_WORD = re.compile(r"(?:\\ |[^\s;|&<>()`'\"=\\\0])*")
_BEFORE_COMMAND = re.compile(r"(?:^|[;|&(`{\n]|\b(?:then|do|else|sudo|time))\s*$")
_VARIABLE = re.compile(r"\$\{?(\w*)$")
_SPECIAL = re.compile(r"[\s;|&<>()`'\"\\$*?!#]")
_UNFINISHED = re.compile(rb"unexpected end of file|unexpected EOF|delimited by end-of-file")
_LONGEST_WORD = 4096


def _ask(bash: Bash, command: str) -> str:
    (answer,) = bash.ask(f"{{ {command}; }} >&31 || builtin true; builtin printf '\\0' >&31".encode(), 1)
    return answer.decode(errors="replace")


def _word_before(code: str, cursor: int) -> str:
    words = _WORD.findall(code, max(cursor - _LONGEST_WORD, 0), cursor)
    last: str = words[-2] if len(words) > 1 else ""  # The very last is the empty match at the end.
    return last


def _kernel_info(_bash: Bash, _content: Content) -> Content:
    version = subprocess.run(["bash", "-c", "echo $BASH_VERSION"], capture_output=True, text=True, check=False).stdout
    return {
        "banner": f"GNU bash {version.strip()}, in a Hutch sandbox",
        "language_info": {
            "name": "bash",
            "version": version.strip().partition("(")[0],
            "mimetype": "text/x-sh",
            "file_extension": ".sh",
            "codemirror_mode": "shell",
        },
    }


def _complete(bash: Bash, content: Content) -> Content:
    code, cursor = content["code"], content["cursor_pos"]
    word = _word_before(code, cursor)
    if variable := _VARIABLE.search(word):
        word, option = variable[1], "-v"
    else:
        before = code[max(cursor - _LONGEST_WORD, 0) : cursor - len(word)]
        option = "-c" if "/" not in word and _BEFORE_COMMAND.search(before) else "-f"
    prefix = shlex.quote(word.replace("\\ ", " "))
    names = set(_ask(bash, f"builtin compgen {option} -- {prefix}").splitlines())
    matches = [_SPECIAL.sub(r"\\\g<0>", name) for name in sorted(names) if not name.startswith("__hutch_")]
    return {"matches": matches[:MAX_MATCHES], "cursor_start": cursor - len(word), "cursor_end": cursor, "metadata": {}}


def _inspect(bash: Bash, content: Content) -> Content:
    code, cursor = content["code"], content["cursor_pos"]
    rest = _WORD.match(code, cursor, cursor + _LONGEST_WORD)
    word = _word_before(code, cursor) + (rest[0] if rest else "")
    if variable := _VARIABLE.search(word.removesuffix("}")):
        text = _ask(bash, f"builtin declare -p -- {shlex.quote(variable[1])}")
    else:
        name = shlex.quote(word)
        text = _ask(
            bash, f"builtin type -- {name} && [[ $(builtin type -t -- {name}) = builtin ]] && builtin help {name}"
        )
    return {"found": bool(text), "data": {"text/plain": text[:MAX_HELP_CHARS]} if text else {}, "metadata": {}}


def _is_complete(_bash: Bash, content: Content) -> Content:
    code = content["code"]
    check = subprocess.run(
        ["env", "LC_ALL=C", "bash", "-O", "extglob", "-n"], input=code.encode(), capture_output=True, check=False
    )
    is_continued = (len(code) - len(code.rstrip("\\"))) % 2 == 1
    if is_continued or _UNFINISHED.search(check.stderr):
        return {"status": "incomplete", "indent": ""}
    return {"status": "invalid" if check.returncode else "complete"}


ANSWERS: dict[str, Callable[[Bash, Content], Content]] = {
    "kernel_info": _kernel_info,
    "complete": _complete,
    "inspect": _inspect,
    "is_complete": _is_complete,
}
