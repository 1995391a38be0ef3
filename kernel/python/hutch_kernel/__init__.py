"""The Python half of a kernel: IPython's shell, speaking E2B's events.

The C host calls prepare() and describe_packages() once in the template, or prepare_cold() in a kernel that is no fork
of it. In each kernel it calls start() and configure(), then wait_for_request() and run_cell() or inquire(). It calls
note_checkpoint() before it forks a standby, and resume() in a standby that takes over, or that is to save_variables().
Nothing here is a security boundary: cells can change all of it.

The modules beside this one are named by stored variables or by released clients, so they stay here.
"""

# The host calls what is imported here.
# ruff: noqa: F401
import sys

from .cells.cell import run_cell
from .cells.contexts import (
    configure,
    load_variables,
    note_checkpoint,
    open_adapter,
    open_context,
    save_variables,
    wait_for_request,
)
from .cells.inquiries import inquire
from .recovery import resume
from .template import describe_packages, prepare, prepare_cold, start
from .template.warmup import rehearse

# A stored variable may hold a function that the kernel put in a library, as after `from asyncio import run`. Earlier
# releases saved it under the name of the kernel's module, which then lay directly in this package.
sys.modules.update(
    (f"{__name__}.{module}", sys.modules[f"{__name__}.{folder}.{module}"])
    for folder, modules in {
        "base": ("cell_sources", "eventloop", "streams"),
        "display": ("matplotlib_backends", "plotly_renderer"),
        "template": ("fork_hooks",),
    }.items()
    for module in modules
)
