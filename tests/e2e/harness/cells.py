"""Running code in a sandbox and reading values back."""

import ast
import textwrap

from e2b_code_interpreter import Context

# What a copy's first cell is told if the original had imported any library.
LOADED_AFRESH = (
    "This is a copy, in which libraries were loaded afresh. Their common settings are as before, "
    "but other state kept inside them is not."
)

# What the next cell is told if the first cell's caller left.
CALLER_LEFT = "[hutch] Before this cell: Cell 1 was interrupted, as its caller had gone. Variables are kept.\n"

# Lets a cell compare a refused call with a permitted one: outcome(lambda: ...) is "ok" or the errno's name.
PRELUDE = """
import ctypes, errno, os, socket, subprocess, sys
libc = ctypes.CDLL(None, use_errno=True)

def outcome(action):
    try:
        action()
    except OSError as error:
        return errno.errorcode[error.errno]
    return 'ok'

def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

def write(path, text='x'):
    with open(path, 'w') as file:
        file.write(text)

def read(path):
    with open(path) as file:
        return file.read()
"""


def run(sandbox, code):
    execution = sandbox.run_code(textwrap.dedent(code))
    assert execution.error is None, execution.error.traceback
    return execution


def value_of(sandbox, expression, setup=""):
    """The value of an expression made of literals, evaluated after the prelude and `setup`."""
    code = "\n".join([PRELUDE, textwrap.dedent(setup), f"print(repr(({expression})))"])
    return ast.literal_eval("".join(run(sandbox, code).logs.stdout).splitlines()[-1])


def outcomes(sandbox, *actions, setup=""):
    return value_of(sandbox, "[" + ", ".join(f"outcome(lambda: {action})" for action in actions) + "]", setup)


def node_text(sandbox, code, language="javascript", **options):
    """The main result of a JavaScript or TypeScript cell, which must not fail."""
    execution = sandbox.run_code(code, language=language, **options)
    assert execution.error is None, f"{code}\n{execution.error.traceback}"
    return execution.text


def fork_context(server, sandbox, context_id="python"):
    """Hutch's own route, which the SDK lacks. Returns a context for run_code."""
    reply = server.interpreter(sandbox).post(f"/hutch/v1/contexts/{context_id}/fork")
    assert reply.status == 200, reply.body
    return Context.from_json(reply.json())
