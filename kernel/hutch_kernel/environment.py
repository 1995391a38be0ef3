"""Environment variables: the sandbox's, and those that last for one cell."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def configure(envs: Mapping[str, str | None]) -> None:
    """Set each variable, or remove it where the value is None."""
    for name, value in envs.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in envs:
        time.tzset()


@contextmanager
def overridden(envs: Mapping[str, str]) -> Iterator[None]:
    previous = {name: os.environ.get(name) for name in envs}
    try:
        configure(envs)
        yield
    finally:
        configure(previous)
