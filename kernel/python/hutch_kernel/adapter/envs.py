"""Code that sets variables in a running kernel, and code that puts back what they were.

Every name and value is written as numbers or escapes, so that none of it can be taken for code.
"""

import re
from collections.abc import Callable, Mapping

_JAVA_LITERAL_MAX_BYTES = 30_000


def _escape(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text.encode())


def _for_python(envs: Mapping[str, str]) -> tuple[str, str]:
    start = "import os, sys, time\n"
    change = f"new = {dict(envs)!a}\nsys._hutch_envs = {{n: os.environ.get(n) for n in new}}\nos.environ.update(new)"
    restore = "for n, v in sys._hutch_envs.items(): os.environ.pop(n, None) if v is None else os.environ.update({n: v})"
    end = "\ntime.tzset()"
    run = "__import__('builtins').exec({!a}, {{}})".format
    return run(start + change + end), run(start + restore + end)


def _for_r(envs: Mapping[str, str]) -> tuple[str, str]:
    names, values = (", ".join(f'"{_escape(text)}"' for text in texts) for texts in (envs, envs.values()))
    run = "base::local({{ {}; invisible() }}, base::new.env(parent = base::baseenv()))".format
    return (
        run(
            f"new <- structure(list({values}), names = c({names})); "
            "options(hutch.envs = Sys.getenv(names(new), NA, TRUE)); do.call(Sys.setenv, new)"
        ),
        run(
            'old <- getOption("hutch.envs"); Sys.unsetenv(names(old)); '
            "if (!all(is.na(old))) do.call(Sys.setenv, as.list(old[!is.na(old)]))"
        ),
    )


def _for_bash(envs: Mapping[str, str]) -> tuple[str, str]:
    for name in envs:
        if not re.fullmatch(r"(?!__hutch_)[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"a bash cell cannot be given a variable named {name!a}")
    names = " ".join(envs)
    assignments = " ".join(f"{name}=$'{_escape(value)}'" for name, value in envs.items())
    # Unset first, since a variable that is declared an integer would evaluate its new value.
    return (
        f"__hutch_saved=$(declare -p -- {names} 2>/dev/null || true); unset -v -- {names}; export -- {assignments}",
        f'unset -v -- {names}; eval "$__hutch_saved"',
    )


def _java_string(text: str) -> str:
    digits = text.encode().hex()
    pieces = (digits[at : at + _JAVA_LITERAL_MAX_BYTES] for at in range(0, len(digits), _JAVA_LITERAL_MAX_BYTES))
    joined = '""' + "".join(f'.concat("{piece}")' for piece in pieces)
    return f'java.net.URLDecoder.decode({joined}.replaceAll("..", "%$0"), java.nio.charset.StandardCharsets.UTF_8)'


def _for_java(envs: Mapping[str, str]) -> tuple[str, str]:
    """A JVM cannot change its environment, so these are system properties, as on E2B."""
    changes = "".join(
        f"__hutchEnvs.put({_java_string(name)}, System.setProperty({_java_string(name)}, {_java_string(value)}));"
        for name, value in envs.items()
    )
    return (
        f"java.util.Map<String, String> __hutchEnvs = new java.util.HashMap<>();\n{{ {changes} }}",
        "__hutchEnvs.forEach((n, v) -> { if (v == null) System.clearProperty(n); else System.setProperty(n, v); });",
    )


# By a spec's language, in lower case.
WRITERS: dict[str, Callable[[Mapping[str, str]], tuple[str, str]]] = {
    "bash": _for_bash,
    "java": _for_java,
    "python": _for_python,
    "r": _for_r,
}
