"""In a pulled image, cells run Hutch's own Python. This tells of packages that were installed for the image's."""

import functools
import glob
import os
import sys
from contextlib import suppress
from pathlib import Path

from ..base import streams
from . import preloaded

_IS_FOREIGN = sys.base_prefix.startswith("/opt/hutch/system/")
_OWN_PYTHON = f"Cells run Hutch's own Python {sys.version_info.major}.{sys.version_info.minor}, and not the image's."


def explain(error: BaseException) -> None:
    """Adds to a failed import what would mend it."""
    if _IS_FOREIGN and isinstance(error, ModuleNotFoundError) and not hasattr(error, "__notes__"):
        found = _find_images_packages().get(str(error.name).partition(".")[0])
        error.add_note(f"{_OWN_PYTHON} {_advise(_requirement(found) if found else 'PACKAGE')}")


def note_other_versions() -> None:
    """Once for each package that the image has by request, and of which a cell got another version."""
    if not _IS_FOREIGN:
        return
    unnoted = _find_requested_packages()
    for name in sorted(unnoted.keys() & sys.modules.keys()):
        requirement = _requirement(unnoted.pop(name))
        if (own := _find_own_version(requirement.partition("==")[0])) and own.lower() != requirement.lower():
            streams.note(f"{_OWN_PYTHON} They have {own}. {_advise(requirement)}")


def _find_own_version(project: str) -> str | None:
    for folder in sys.path:
        with suppress(OSError, TypeError):
            for entry in os.listdir(folder):
                if entry.lower().startswith(f"{project.lower()}-") and entry.endswith(".dist-info"):
                    return _requirement(Path(entry))
    return None


def _advise(requirement: str) -> str:
    return (
        f"To give them {requirement}, run `%pip install {requirement}` in a cell before importing it, or "
        f"`{sys.prefix}/bin/pip install {requirement}` in the template's build."
    )


def _requirement(dist_info: Path) -> str:
    return dist_info.stem.replace("-", "==", 1)


@functools.cache
def _find_requested_packages() -> dict[str, Path]:
    return {
        name: dist_info
        for name, dist_info in _find_images_packages().items()
        if name not in preloaded.KERNEL_PACKAGES and os.path.exists(dist_info / "REQUESTED")
    }


def _find_images_packages() -> dict[str, Path]:
    """By the names of their modules. A Python keeps its packages beside the folder that has it on PATH."""
    found: dict[str, Path] = {}
    for programs in [os.path.expanduser("~/.local/bin"), *os.get_exec_path()]:
        pattern = f"{glob.escape(os.path.dirname(programs))}/lib/python3*/*-packages/*.dist-info/RECORD"
        for record in map(Path, sorted(glob.glob(pattern))):
            with suppress(OSError):
                for line in record.read_text(errors="replace").splitlines():
                    found.setdefault(line.partition(",")[0].partition("/")[0].partition(".")[0], record.parent)
    return found
