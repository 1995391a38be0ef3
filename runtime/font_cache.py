"""Write matplotlib's font cache into $MPLCONFIGDIR, listing only fonts that a sandbox can see.

Matplotlib records its own fonts by relative path, so those entries hold wherever the runtime is mounted.
"""

from pathlib import Path

import matplotlib
from matplotlib import font_manager


def is_visible_in_sandbox(font: font_manager.FontEntry) -> bool:
    path = Path(font.fname)
    return path.is_relative_to(matplotlib.get_data_path()) or path.resolve().is_relative_to("/usr")


def main() -> None:
    # Importing font_manager has scanned the host and written a cache of all that it found.
    (cache,) = Path(matplotlib.get_cachedir()).glob("fontlist-*.json")
    manager = font_manager.fontManager
    manager.ttflist = list(filter(is_visible_in_sandbox, manager.ttflist))
    manager.afmlist = list(filter(is_visible_in_sandbox, manager.afmlist))
    font_manager.json_dump(manager, cache)


if __name__ == "__main__":
    main()
