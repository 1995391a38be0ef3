"""What sets one context apart from another."""

import os

from . import streams
from .bash import Bash

bash: Bash | None = None


def open_context(language: str, cwd: str) -> None:
    global bash
    try:
        os.chdir(cwd)
    except OSError as error:
        streams.note(f"This context runs in {os.getcwd()}, as {cwd} cannot be entered: {error.strerror}.")
    if language == "bash":
        bash = Bash()
