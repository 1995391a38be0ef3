"""Crashing a context, and looking at what is left."""

import ast
import textwrap

from .waiting import PATIENCE_SECONDS

RESTORED = "Variables were restored"


class Session:
    """One context of a sandbox."""

    def __init__(self, sandbox, context=None):
        self.sandbox, self.context = sandbox, context

    def attempt(self, code):
        return self.sandbox.run_code(textwrap.dedent(code), context=self.context, timeout=PATIENCE_SECONDS)

    def run(self, code):
        execution = self.attempt(code)
        assert execution.error is None, execution.error
        return execution

    def value(self, expression):
        return ast.literal_eval("".join(self.run(f"print(repr(({expression})))").logs.stdout).splitlines()[-1])

    def failure(self, code):
        error = self.attempt(code).error
        assert error is not None
        return f"{error.name}: {error.value}"

    def crash(self, first=""):
        """Runs `first` and dies in the same cell. Returns the error's text."""
        message = self.failure(textwrap.dedent(first) + "\nimport os; os._exit(3)")
        assert message.startswith("KernelCrash"), message
        assert RESTORED in message
        assert "no newer checkpoint" not in message
        assert "could not all be repaired" not in message
        return message
