"""Loaded by scripts/test-cluster: makes the end-to-end tests' shared server a cluster."""

import contextlib

import pytest

pytest.register_assert_rewrite("harness", "cluster.machines", "cluster.nomad")

from cluster.nomad import Nomad  # noqa: E402

# A test with one of these starts servers of its own, or works on one server's files.
FIXTURES_OF_ONE_SERVER = {"_cluster", "bounded", "site", "start_server", "tenant", "watched"}


@pytest.fixture(scope="session")
def nomad(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield Nomad(tmp_path_factory.mktemp("nomad"), cleanup)


def pytest_collection_modifyitems(config, items):
    def passes_the_proxy(item):
        return not item.get_closest_marker("one_server") and FIXTURES_OF_ONE_SERVER.isdisjoint(item.fixturenames)

    config.hook.pytest_deselected(items=[item for item in items if not passes_the_proxy(item)])
    # Nodes are harmed last.
    items[:] = sorted(filter(passes_the_proxy, items), key=lambda item: item.path.parent.name == "cluster")
