import contextlib

import pytest

from harness.volumes import Volumes


@pytest.fixture
def volumes(server):
    with contextlib.ExitStack() as cleanup:
        yield Volumes(server, cleanup)


@pytest.fixture
def volume(volumes):
    return volumes.create()
