"""What a standby does to become a working kernel."""

import random
from typing import Any

from . import eventloop

_random_state: tuple[Any, ...] = ()


def note_checkpoint() -> None:
    global _random_state
    _random_state = random.getstate()


def resume(shed: list[tuple[Any, ...]], is_branch: bool) -> str:
    random.setstate(_random_state)
    eventloop.repair(eventloop.activate())
    return ""
