"""The user's own modules. A copy gets their globals as it gets variables, and does not run their files again."""

import sys
from typing import Any

# Those being saved or loaded.
names: set[str] = set()


def is_users(module_name: object) -> bool:
    """Whether what this module defines is saved by value, as what cells define is."""
    return module_name == "__main__" or (type(module_name) is str and module_name in names)


def entries() -> dict[str, Any]:
    return {f"{name}.{key}": value for name in names for key, value in vars(sys.modules[name]).items()}
