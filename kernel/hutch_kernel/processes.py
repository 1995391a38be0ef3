"""Child processes of a cell: `!command` and multiprocessing."""

import multiprocessing.context
import multiprocessing.process
import os
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from types import FunctionType

from . import streams


def run_shell_command(command: str) -> int:
    """Run command on pipes rather than a terminal, and return its status."""
    redirected = sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__  # By %%capture, say.
    streams.flush()
    done = subprocess.run([os.environ.get("SHELL", "/bin/sh"), "-c", command], capture_output=redirected, check=False)
    if redirected:
        print(done.stdout.decode(errors="replace"), end="")
        print(done.stderr.decode(errors="replace"), end="", file=sys.stderr)
    if done.returncode > 0:
        streams.note(f"The command ended with exit status {done.returncode}")
    elif done.returncode < 0:
        streams.note(f"The command was ended by signal {-done.returncode}")
    return done.returncode


def install() -> None:
    """Send what cells define to spawned workers by value: they cannot import it, and their pool would hang."""
    ForkingPickler.reducer_override = _reduce_cell_definition  # type: ignore[assignment, method-assign]


def _reduce_cell_definition(_pickler: ForkingPickler, value: object) -> object:
    if isinstance(value, (FunctionType, type)) and value.__module__ == "__main__" and _has_spawned_workers():
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(value),)
    return NotImplemented


def _has_spawned_workers() -> bool:
    # Not active_children(), which reaps: a pool pickles in one thread while another waits for its workers.
    children = list(vars(multiprocessing.process)["_children"])
    launchers = [multiprocessing.context.get_spawning_popen(), *(child._popen for child in children)]
    return any(getattr(launcher, "method", None) in ("spawn", "forkserver") for launcher in launchers)
