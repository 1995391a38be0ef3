"""The variables that a copy carries, as docs/pausing.md promises. One fork serves many cases."""

import pytest
from e2b import Sandbox

from harness.cells import run, value_of
from harness.variable_cases import CARRIED, failing, fill
from harness.variables import fork, not_carried


@pytest.fixture(scope="class")
def second_generation(server):
    """A fork of a snapshot, since what was rebuilt must be fit to save again."""
    with server.create_sandbox() as source:
        fill(source, CARRIED)
        saved = source.create_snapshot().snapshot_id
    with server.create_sandbox(template=saved) as first:
        lost = not_carried(first)
        second = fork(first)
    Sandbox.delete_snapshot(saved, **server.sdk_options)
    with second:
        assert lost == not_carried(second) == {}
        yield second


class TestCarried:
    @pytest.mark.parametrize("case", CARRIED)
    def test_case(self, second_generation, case):
        assert failing(second_generation, [case]) == []


def test_forks_go_on_counting_cells_and_draw_their_own_numbers(sandbox):
    setup = "import random, numpy as np\nheld = [np.random.default_rng(), np.random.RandomState(), random.Random()]"
    count = run(sandbox, setup).execution_count
    draws = "[float(each.random()) for each in (random, np.random, *held)]"
    with fork(sandbox) as one, fork(sandbox) as other:
        assert run(one, "pass").execution_count == count + 1
        assert len({*value_of(one, draws), *value_of(other, draws), *value_of(sandbox, draws)}) == 15


def test_a_value_given_to_the_new_sandbox_wins_over_a_cells(server, create_sandbox):
    source = create_sandbox(envs={"MODE": "given"})
    run(source, "import os; os.environ.update(MODE='cell', OTHER='cell')")
    saved = source.create_snapshot().snapshot_id
    copy = create_sandbox(template=saved, envs={"MODE": "new"})
    Sandbox.delete_snapshot(saved, **server.sdk_options)
    assert value_of(copy, "os.environ['MODE'], os.environ['OTHER']") == ("new", "cell")


def test_another_cloudpickle_makes_no_difference(sandbox):
    sandbox.files.write("cloudpickle.py", "version = 'mine'")
    run(sandbox, "import cloudpickle\nclass Box:\n    size = property(lambda self: 3)")
    with fork(sandbox) as copy:
        assert value_of(copy, "cloudpickle.version, Box().size") == ("mine", 3)


def test_a_package_that_replaces_a_preloaded_one_is_the_one_imported(sandbox):
    run(sandbox, "import sysconfig; open(sysconfig.get_path('purelib') + '/cycler.py', 'w').write('mine = True')")
    run(sandbox, "import cycler; assert cycler.mine")
    with fork(sandbox) as copy:
        assert value_of(copy, "cycler.mine")
