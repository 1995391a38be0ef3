"""Plotly's figures in formats that E2B's clients read. Its own default is a MIME type that only Jupyter knows."""

import importlib
import json
import os
from typing import Any

_NAME = "hutch"


def install() -> None:
    plotly_io = importlib.import_module("plotly.io")
    base: Any = importlib.import_module("plotly.io.base_renderers").MimetypeRenderer

    class Renderer(base):  # type: ignore[misc]
        def __init__(self, config: object = None) -> None:
            self.config = config  # Plotly sets attributes from the arguments of show().

        def to_mimebundle(self, figure: dict[str, Any]) -> dict[str, object]:
            options = {"include_plotlyjs": "cdn", "full_html": False, "validate": False}
            return {
                "text/plain": _summary(figure),
                "text/html": plotly_io.to_html(figure, config=self.config, **options),
                "application/json": json.loads(plotly_io.to_json(figure, validate=False)),
            }

    plotly_io.renderers[_NAME] = Renderer()
    if "PLOTLY_RENDERER" not in os.environ:
        plotly_io.renderers.default = _NAME


def _summary(figure: dict[str, Any]) -> str:
    title = figure.get("layout", {}).get("title", {}).get("text")
    kinds = sorted({trace.get("type", "scatter") for trace in figure.get("data", ())})
    name = f"Plotly figure {title!r}" if title else "Plotly figure"
    return f"<{name}: {', '.join(kinds) or 'empty'}>"
