"""Figures and images come back as results. Nothing here imports a library that the template did not."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from . import environment

PACKAGES = ("matplotlib", "PIL")

_INLINE_BACKEND = "module://matplotlib_inline.backend_inline"


def select_inline_backend() -> None:
    os.environ["MPLBACKEND"] = _INLINE_BACKEND


def finish_setup() -> None:
    if "matplotlib" in sys.modules:
        del os.environ["MPLBACKEND"]  # It has been read, and child processes have nowhere to show a figure.
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.uninstall_repl_displayhook()  # It draws every figure a second time, for a window.
    if "PIL.Image" in sys.modules:
        _show_images_inline()


@contextmanager
def loading(package: str) -> Iterator[None]:
    """Surrounds a package's first import in a sandbox, which may take the place of the template's copy."""
    needs_backend = package == "matplotlib" and "MPLBACKEND" not in os.environ
    with environment.overridden({"MPLBACKEND": _INLINE_BACKEND} if needs_backend else {}):
        yield
    if package == "PIL":
        with suppress(ImportError, AttributeError):  # It may be anything of that name.
            _show_images_inline()


def _show_images_inline() -> None:
    from PIL import ImageShow

    ImageShow.register(ImageShow.IPythonViewer(), 0)  # Ahead of any desktop viewer in the host's /usr.


def discard() -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def close_fonts() -> None:
    """Matplotlib keeps each font that it has used open."""
    if font_manager := sys.modules.get("matplotlib.font_manager"):
        font_manager._get_font.cache_clear()
