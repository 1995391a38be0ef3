"""Deciding whether to go on after a lost connection, as when the server was killed or replaced."""

import time
from collections.abc import Iterator

import httpx
import pyqwest
from e2b import SandboxException

# A sandbox keeps what a returning client needs for at least this long.
_PATIENCE_SECONDS = 30.0
# A request may itself be what ends the server, so it gets fewer tries than a stream.
_REQUEST_LOSSES_MAX = 8
_STREAM_LOSSES_MAX = 200
_STEADY_SECONDS = 5.0  # A try that lasted this long starts the count afresh.
_PAUSE_STEP_SECONDS = 0.02
_PAUSE_MAX_SECONDS = 0.25
_REFUSALS_MAX = 3
_RETRY_AFTER_MAX_SECONDS = 10


class ConnectionLostError(SandboxException):
    """The connection to the server was lost, and the call could not be retried or resumed."""


class Cut(Exception):
    """A loss that the transport does not report: a reply that ended early, or a proxy's error page."""


class Refused(Exception):
    """A 503 that asks for the request again."""

    def __init__(self, seconds: int) -> None:
        self.seconds = seconds


CUT_OFF = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError, Cut)
"""The server may have got the request."""
FAILURES = (*CUT_OFF, httpx.ConnectError, Refused)
"""What a Retry may cure."""
BARE_FAILURES = (ConnectionError, pyqwest.ReadError, pyqwest.WriteError, pyqwest.RemoteProtocolError, Cut)
"""The same, from the transport under httpx."""


def check_proxy(status: int, content_type: str) -> None:
    if status in (502, 503) and "json" not in content_type:
        raise Cut(f"a proxy has lost the server (HTTP status {status})")


class Retry:
    """The losses of one request or stream."""

    def __init__(self, timeout: float | None, *, is_patient: bool = False) -> None:
        self.is_patient = is_patient
        """Also waits for a server that has stopped listening. That one may come back without the sandbox's memory,
        and so without its record of what has been done."""
        self.has_lost = False
        self.cause: Exception = Cut()
        """The latest failure, also of a probe."""
        self._deadline = time.monotonic() + timeout if timeout else None
        self._loss_count = self._refusal_count = 0
        self._resumed_at = 0.0

    def time_left(self) -> float | None:
        if self._deadline is None:
            return None
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise httpx.ReadTimeout("timed out")
        return seconds

    def check(self, response: httpx.Response) -> None:
        """Raises if the request is to be sent again."""
        check_proxy(response.status_code, response.headers.get("Content-Type", ""))
        if response.status_code == 503 and self._refusal_count < _REFUSALS_MAX:
            after = response.headers.get("Retry-After", "")
            if after.isdecimal() and int(after) <= self._within(_RETRY_AFTER_MAX_SECONDS):
                self._refusal_count += 1
                raise Refused(int(after))

    def probes(self, failure: Exception) -> Iterator[tuple[float, float]]:
        """Yields how long to pause, and then to wait for the server's answer. Raises when it gives up."""
        if isinstance(failure, httpx.ConnectError) and not (self.is_patient or self.has_lost):
            raise failure
        now = time.monotonic()
        if now - self._resumed_at >= _STEADY_SECONDS:
            self._loss_count = 0
        self.cause, end = failure, now + _PATIENCE_SECONDS
        self.has_lost |= not isinstance(failure, Refused)
        while self._may_go_on() and (left := end - time.monotonic()) > 0:
            pause = min(_PAUSE_STEP_SECONDS * self._loss_count, _PAUSE_MAX_SECONDS)
            pause = self._within(self.cause.seconds if isinstance(self.cause, Refused) else pause)
            self._loss_count += 1
            yield pause, max(self._within(left) - pause, 0.001)
        self.time_left()
        cause = "it does not answer" if isinstance(self.cause, httpx.TimeoutException) else self.cause
        raise ConnectionLostError(f"The connection was lost, and the server did not come back: {cause}") from self.cause

    def resume(self) -> None:
        self._resumed_at = time.monotonic()

    def _within(self, seconds: float) -> float:
        return min(seconds, self.time_left() or seconds)

    def _may_go_on(self) -> bool:
        if self.is_patient:
            return self._loss_count < _STREAM_LOSSES_MAX
        return self._loss_count < _REQUEST_LOSSES_MAX and not isinstance(self.cause, httpx.ConnectError)
