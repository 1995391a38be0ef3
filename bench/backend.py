"""What a measure needs from Hutch and from its peer."""

from typing import Protocol

# Bounds every wait, so that a fault ends the run instead of hanging it.
PATIENCE_SECONDS = 60


class Session(Protocol):
    """One live interpreter."""

    def run(self, code: str) -> str:
        """Returns the text of the cell's last expression, once the cell has ended. Raises if it failed."""

    def close(self) -> None: ...


class Backend(Protocol):
    # How many sessions it takes for their memory to stand out from the host's noise.
    crowd_size: int

    def create(self) -> Session: ...
