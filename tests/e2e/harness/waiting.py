import os
import time

# Far longer than anything should take, so that a busy machine fails no test.
PATIENCE_SECONDS = int(os.environ.get("HUTCH_TEST_PATIENCE_SECONDS", "60"))


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
