"""The E2B code interpreter SDK, with what only a Hutch server offers."""

from ._async_sandbox import AsyncSandbox
from ._cells import AsyncCell, Cell
from ._command_stream import CommandTail
from ._connection import NotConfiguredError
from ._execution import CellInfo, Execution, Usage
from ._render import Image, Rendering, render
from ._retry import ConnectionLostError
from ._sandbox import Sandbox
from ._tools import HostTool, SandboxTool, Tool, host_tool, sandbox_tool

__all__ = [
    "AsyncCell",
    "AsyncSandbox",
    "Cell",
    "CellInfo",
    "CommandTail",
    "ConnectionLostError",
    "Execution",
    "HostTool",
    "Image",
    "NotConfiguredError",
    "Rendering",
    "Sandbox",
    "SandboxTool",
    "Tool",
    "Usage",
    "host_tool",
    "render",
    "sandbox_tool",
]
