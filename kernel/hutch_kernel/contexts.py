"""What sets one context apart from another."""

import os


def open_context(language: str, cwd: str) -> None:
    os.chdir(cwd)
