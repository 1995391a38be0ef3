"""A server whose sandboxes can `pip install` with no settings of their own, from an index on loopback."""

import contextlib
import importlib.metadata

from harness.packages import package_index, wheel
from harness.server import running_server

CONFIG = """\
pip-index = http://index.test/simple
service = index.test:80={address}

[template base]
env = PIP_TRUSTED_HOST=index.test
"""


def repackaged(project):
    """A wheel of a pure-Python library that is installed beside the tests."""
    installed = importlib.metadata.distribution(project)
    files = {str(path): path.read_binary() for path in installed.files if path.parts[0] == project}
    return wheel(project, installed.version, {path: data for path, data in files.items() if ".pyc" not in path})


@contextlib.contextmanager
def server_with_index(tmp_path_factory, wheels, *options, settings=""):
    """Its `index` is the web_server(). `settings` are more lines for the default template."""
    directory = tmp_path_factory.mktemp("server")
    with package_index(tmp_path_factory.mktemp("index"), wheels, tls=None) as index:
        config = directory / "hutchd.conf"
        config.write_text(CONFIG.format(address=index.address) + settings)
        with running_server(directory, ["--config", config, *options]) as server:
            server.index = index
            yield server
