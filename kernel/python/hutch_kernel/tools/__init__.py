"""Defines the tools that a cell's request declares. Init has checked the declarations. See docs/agents.md."""

import ast
import inspect
import json
import keyword
from collections.abc import Callable
from typing import Any

from .. import tool_calls, workers
from ..base import environment
from . import sandbox_tools
from .sandbox_tools import ToolSetupError


def define(declarations: str, namespace: dict[str, Any]) -> None:
    """Define all of them, or raise ToolSetupError."""
    request = json.loads(declarations)
    environment.configure({tool_calls.ADDRESS_VARIABLE: request["address"]})
    for tool in request["tools"]:
        if keyword.iskeyword(tool["name"]):
            raise ToolSetupError(f"{tool['name']} is a keyword, so it cannot name a tool")
    on_host = {tool["name"]: _make_stub(tool) for tool in request["tools"] if tool.get("source") is None}
    in_sandbox = sandbox_tools.load([tool for tool in request["tools"] if tool["name"] not in on_host], on_host)
    namespace.update(on_host | in_sandbox)


def leave_context() -> None:
    """A fork must not call the tools of the original's cells."""
    environment.configure({tool_calls.ADDRESS_VARIABLE: None})


def _make_stub(tool: dict[str, Any]) -> Callable[..., Any]:
    """It refers to nothing of this package, which the workers that get it by value cannot import."""
    name, module_name, import_part = tool["name"], tool_calls.__name__, workers.make_importer()

    def stub(*args: object, **kwargs: object) -> Any:
        return import_part(module_name).call(name, args, kwargs)

    async def aio(*args: object, **kwargs: object) -> Any:
        return await import_part(module_name).call_async(name, args, kwargs)

    signature = _parse_signature(name, tool.get("signature") or "(*args, **kwargs)")
    for function, qualified_name in (stub, name), (aio, f"{name}.aio"):
        function.__name__, function.__qualname__, function.__module__ = name, qualified_name, "__main__"
        function.__doc__ = tool.get("description")
        vars(function)["__signature__"] = signature
    vars(stub)["aio"] = aio
    return stub


def _parse_signature(name: str, text: str) -> inspect.Signature:
    """Annotations and defaults are shown as they were written, and never evaluated."""

    class Verbatim(str):  # Local, so that it too is pickled by value.
        def __repr__(self) -> str:
            return str(self)

    def shown(node: ast.expr | None) -> object:
        return inspect.Parameter.empty if node is None else Verbatim(ast.unparse(node))

    try:
        (definition,) = ast.parse(f"def tool{text}: pass").body
        assert isinstance(definition, ast.FunctionDef)
        parameters = [
            inspect.Parameter(argument.arg, kind, default=shown(default), annotation=shown(argument.annotation))
            for argument, kind, default in _list_parameters(definition.args)
        ]
        return inspect.Signature(parameters, return_annotation=shown(definition.returns))
    except (SyntaxError, ValueError):
        raise ToolSetupError(f"the signature of {name} must be like (a, b: int = 1) -> str, not {text:.200}") from None


def _list_parameters(arguments: ast.arguments) -> list[tuple[ast.arg, Any, ast.expr | None]]:
    kinds = inspect.Parameter
    positional: list[tuple[ast.arg, Any]] = [(each, kinds.POSITIONAL_ONLY) for each in arguments.posonlyargs]
    positional += [(each, kinds.POSITIONAL_OR_KEYWORD) for each in arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return [
        *((each, kind, default) for (each, kind), default in zip(positional, defaults, strict=True)),
        *([(arguments.vararg, kinds.VAR_POSITIONAL, None)] if arguments.vararg else []),
        *((each, kinds.KEYWORD_ONLY, default) for each, default in keywords),
        *([(arguments.kwarg, kinds.VAR_KEYWORD, None)] if arguments.kwarg else []),
    ]
