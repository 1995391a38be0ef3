"""In a pulled image, cells run Hutch's own Python, which lacks what was installed for the image's."""

import sys

from ..base import streams

_OWN_SYSTEM = "/opt/hutch/system/"


def explain(error: BaseException) -> None:
    if isinstance(error, ModuleNotFoundError) and sys.base_prefix.startswith(_OWN_SYSTEM):
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        streams.note(
            f"Cells run Hutch's own Python {version}, and not the image's. Add the package with "
            f"`%pip install` in a cell, or with `{sys.prefix}/bin/pip install` in the template's build."
        )
