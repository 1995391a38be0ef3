"""The Python half of a kernel: IPython's shell, speaking E2B's events.

The C host calls prepare() once in the template. In each kernel forked from it, it calls start() and configure(),
then wait_for_request() and run_cell() in turn. It calls note_checkpoint() before it forks a standby, and resume() in a
standby that takes over. Nothing here is a security boundary: cells can change all of it.
"""

from .cell import run_cell
from .contexts import open_context
from .environment import configure
from .eventloop import wait_for_request
from .recovery import note_checkpoint, resume
from .template import prepare, start

__all__ = ["configure", "note_checkpoint", "open_context", "prepare", "resume", "run_cell", "start", "wait_for_request"]
