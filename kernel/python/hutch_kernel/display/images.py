"""A PIL image becomes a result when it is shown or, as on E2B, saved under a file name."""

import functools
import sys
from contextlib import suppress
from typing import Any

from IPython.core.getipython import get_ipython

from ..base import tracebacks
from . import events

# A batch job would otherwise encode every image twice more and fill the cell's output.
MAX_SAVES_SHOWN = 10

_saves_shown = (0, 0)  # An execution count, and how many that cell has shown.


def show_inline() -> None:
    from PIL import Image, ImageShow

    ImageShow.register(ImageShow.IPythonViewer(), 0)  # Ahead of any desktop viewer in the host's /usr.
    image_class: Any = Image.Image
    save = image_class.save

    @functools.wraps(save)
    def save_and_show(self: object, fp: object, *args: object, **kwargs: object) -> None:
        save(self, fp, *args, **kwargs)
        # Libraries save through PIL too: savefig() would show each figure twice.
        if isinstance(fp, str) and not tracebacks.is_library(sys._getframe(1).f_code.co_filename):
            with suppress(Exception):
                _show_saved(self)

    image_class.save = save_and_show


def _show_saved(image: object) -> None:
    global _saves_shown
    shell: Any = get_ipython()
    cell, shown = _saves_shown
    if cell != shell.execution_count:
        shown = 0
    if shown < MAX_SAVES_SHOWN and not events.is_for_notebook:
        _saves_shown = (shell.execution_count, shown + 1)
        shell.display_pub.publish(*shell.display_formatter.format(image))
