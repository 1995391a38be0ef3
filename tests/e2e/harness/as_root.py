"""Trying things as root in a sandbox."""

import ast
import shlex
import textwrap

from harness.cells import PRELUDE

SETUP = """
import fcntl, resource, stat, struct
seccomp = ctypes.CDLL('libseccomp.so.2')
def syscall(name, *arguments):
    return checked(libc.syscall(seccomp.seccomp_syscall_resolve_name(name.encode()), *arguments))
def as_user(action):
    os.setegid(1000), os.seteuid(1000)
    action()
    os.seteuid(0), os.setegid(0)
"""


def roots_value(sandbox, expression, setup=""):
    script = "\n".join([PRELUDE, SETUP, textwrap.dedent(setup), f"print(repr(({expression})))"])
    return ast.literal_eval(sandbox.commands.run(f"python -IS -c {shlex.quote(script)}", user="root").stdout)


def assert_root_gets(sandbox, expected, setup=""):
    """The keys are actions, and the values their outcomes."""
    seen = roots_value(sandbox, "[" + ", ".join(f"outcome(lambda: {action})" for action in expected) + "]", setup)
    assert dict(zip(expected, seen, strict=True)) == expected
