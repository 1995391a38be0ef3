"""What a measure needs from Hutch and from whatever it is compared with."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

# Bounds every wait, so that a fault ends the run instead of hanging it.
PATIENCE_SECONDS = 60


@dataclass
class Output:
    text: str = ""  # Of the cell's last expression.
    stdout: list[str] = field(default_factory=list)
    pngs: list[str] = field(default_factory=list)  # In base64.


class Session(Protocol):
    """One live interpreter."""

    def run(self, code: str) -> Output:
        """Returns once the cell has ended and all its output has arrived. Raises if it failed."""

    def close(self) -> None: ...


class Backend(Protocol):
    def create(self) -> Session:
        """Several threads may call it at once."""


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise RuntimeError(f"{what} gave {actual!r:.200}, not {expected!r:.200}")


def run_checked(session: Session, code: str, expected: object = "") -> None:
    expect(session.run(code).text, str(expected), code)


def plain_environment(home: Path, pool_threads: int = 1) -> dict[str, str]:
    """None of the user's configuration, and numerical pools of the size that a sandbox's have."""
    pools = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(pool_threads))
    return {"HOME": str(home), "PATH": "/usr/bin:/bin"} | pools
