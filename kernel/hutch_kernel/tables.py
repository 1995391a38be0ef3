"""A pandas DataFrame as E2B's `data`: each column's name and its values."""

import sys
from typing import Any

from . import strict_json
from .strict_json import Json

MAX_CELLS = 100_000


def describe(frame: Any) -> Json:
    """Return all of frame, or None: a caller could not tell a part from the whole."""
    if max(len(frame), 1) * len(frame.columns) > MAX_CELLS:
        return None
    columns = {strict_json.clean_key(name): column.tolist() for name, column in frame.items()}
    return strict_json.convert(columns, fallback=_as_text) if len(columns) == len(frame.columns) else None


def _as_text(value: object) -> str | None:
    return None if value is sys.modules["pandas"].NA else str(value)
