"""Templates with Debian packages and build steps."""

import shutil
import stat

import pytest

from harness import images
from harness.accounts import needs_root
from harness.apt import apt_mirror, deb
from harness.cells import value_of
from harness.network import tcp_server
from harness.packages import package_index, wheel
from harness.restarts import connect
from harness.templates import build, refusal, write_files

pytestmark = needs_root

DEBS = [
    deb("greeter", depends="helper", postinst="useradd --uid 777 keeper; install -d -o keeper -m 700 /var/lib/greeter"),
    deb("helper"),
]
STEPS = [
    "greeter >/etc/order",
    "id -un >>/etc/order",
    "rm -r /usr/bin/tree /usr/share/nano && ln -s /usr/share/doc /usr/share/nano",
    "echo changed >>/etc/debian_version && chmod 600 /etc/shells",
    "cp /bin/true /opt/raised && chmod 6755 /opt/raised && ln /opt/raised /opt/again && mkfifo /opt/pipe",
    "cp -p /etc/issue /tmp/was && printf X 1<>/etc/issue && touch -r /tmp/was /etc/issue",
    "cat </dev/tcp/meanwhile.test/7",
    "touch /tmp/scratch && printf 'a\\033[2Jb\\n'",
    "pip install -q tabulate==99 && ln -s /opt/venv/bin/shout /usr/local/bin/linked",
    "pip install -q --no-deps --target /usr/lib/python3/dist-packages unidecode==0.1",
]
WHEELS = [
    wheel(
        "tabulate",
        "99",
        {"tabulate.py": "__version__ = '99'\ndef main(): print('HI')"},
        scripts=["shout = tabulate:main"],
    ),
    wheel("unidecode", "0.1"),
]
NO_MIRRORS = "pool-size = 0\npip-index = file:///absent\napt-mirror = [trusted=yes] file:/absent ./\n"


def images_of(folder):
    return {path for path in (folder / "state/images").iterdir() if path.is_dir()}


def with_steps(*steps):
    return "[template own]\n" + "".join(f"build-step = {step}\n" for step in steps)


@pytest.mark.sanitized
def test_packages_and_steps_make_an_image_of_the_templates_own(start_server, tmp_path):
    config = write_files(tmp_path, {"hutchd.conf": with_steps(*STEPS) + "apt-package = greeter\npreload = tabulate"})
    (tmp_path / "debs").mkdir()
    untouched = images.images_of(images.RUNTIME) / "current/root/usr/bin/jq"
    with (
        apt_mirror(tmp_path / "debs", DEBS) as mirror,
        package_index(tmp_path / "index", WHEELS, None) as index,
        # This moves the file's ctime, as another build's hard link would.
        tcp_server(lambda _: untouched.chmod(untouched.stat().st_mode)) as meanwhile,
    ):
        options = ["--pip-index", f"http://{index.address}/simple", f"--service=meanwhile.test:7={meanwhile.address}"]
        output = build(tmp_path, *mirror.options, *options, "--network", "none")
    assert "a[2Jb\n" in output
    assert "warning: unidecode 0.1 was installed for /usr/bin/python3 alone" in output
    assert build(tmp_path) == "own: up to date\n"

    (image,) = images_of(tmp_path)
    assert (image / "root/usr/bin/jq").samefile(untouched) == (image.stat().st_dev == untouched.stat().st_dev)
    raised = (image / "root/opt/raised").stat()
    assert (stat.S_IMODE(raised.st_mode), raised.st_nlink) == (0o755, 2)
    assert stat.S_IMODE(image.parent.stat().st_mode) == 0o700

    server = start_server("--config", config, "--pool-size", 0, state_dir=tmp_path / "state")
    own, plain = server.create_sandbox(template="own"), server.create_sandbox()
    facts = "cat /etc/order; helper; linked; stat -c '%U %a' /var/lib/greeter; dpkg-query -W greeter"
    assert own.commands.run(facts).stdout == "greeter 1\nroot\nhelper 1\nHI\nkeeper 700\ngreeter\t1\n"
    assert own.files.read("/etc/issue") == "X" + plain.files.read("/etc/issue")[1:]
    assert value_of(own, "sys.modules['tabulate'].__version__") == "99"
    assert value_of(own, "[*map(os.path.exists, ['/tmp/scratch', '/tmp/hutch-build', '/opt/pipe'])]") == [False] * 3
    changes = (
        "os.path.exists('/usr/bin/tree'), os.path.islink('/usr/share/nano'), "
        "'changed' in read('/etc/debian_version'), os.stat('/etc/shells').st_mode & 0o777"
    )
    assert value_of(own, changes) == (False, True, True, 0o600)
    assert value_of(plain, changes) == (True, False, False, 0o644)


def test_the_reduced_mode_refuses_such_a_template(start_server, tmp_path):
    config = write_files(tmp_path, {"hutchd.conf": NO_MIRRORS + with_steps("true")})
    reason = "apt-package and build-step need the full mode, and this is the reduced one"
    assert f"{reason}: the server was started with --mode reduced" in build(tmp_path, "--mode", "reduced", status=1)
    server = start_server("--config", config, "--mode", "reduced")
    server.expect_error(reason)
    assert reason in refusal(server, "own")


def test_an_image_stays_while_a_server_or_a_stored_sandbox_uses_it(site, tmp_path):
    def configure(version):
        return write_files(tmp_path, {"hutchd.conf": NO_MIRRORS + with_steps(f"echo {version} >/etc/version")})

    config = configure(1)
    build(tmp_path)
    first = images_of(tmp_path)
    server = site.start("--config", config)
    sandbox = server.create_sandbox(template="own")
    server.stop()

    configure(2)
    server = site.start("--config", config)
    server.expect_error("it is not built")
    assert "and then reload the server" in refusal(server, "own")
    build(tmp_path)
    assert len(images_of(tmp_path) - first) == 1
    server.stop()
    build(tmp_path)

    server = site.start("--config", config)
    assert connect(server, sandbox).files.read("/etc/version") == "1\n"
    assert server.create_sandbox(template="own").files.read("/etc/version") == "2\n"
    server.kill_sandboxes()
    server.stop()
    site.start("--config", config).stop()
    build(tmp_path)
    assert len(images_of(tmp_path)) == 1
    assert not images_of(tmp_path) & first

    shutil.rmtree(tmp_path / "state/images")
    assert "own: built" in build(tmp_path)


FAILURES = {
    "step": ("build-step = true\nbuild-step = exit 3\nbuild-step = echo too far", "step 2 ended with status 3"),
    "late": ("build-step = sleep 999\nmax-build-seconds = 1", "it took over 1 s (max-build-seconds)"),
    "mirror": ("apt-package = absent", "apt-get update ended with status 100"),
    "secret": ("build-step = echo $PIP_EXTRA_INDEX_URL >/etc/leak", "/etc/leak holds a password of the builder's"),
}


def test_a_failed_build_names_its_cause_and_leaves_nothing(tmp_path):
    sections = "".join(f"[template {name}]\n{settings}\n" for name, (settings, _) in FAILURES.items())
    write_files(tmp_path, {"hutchd.conf": NO_MIRRORS + sections})
    output = build(tmp_path, status=1, envs={"PIP_EXTRA_INDEX_URL": "http://me:secret@127.0.0.1:1/"})
    for name, (_, cause) in FAILURES.items():
        assert f"the template '{name}' was not built: {cause}" in output
    assert "too far" not in output
    assert not images_of(tmp_path)
    assert not any(path.is_dir() for path in (tmp_path / "state/templates").glob("*/*"))


def test_a_package_cannot_pass_for_an_option(tmp_path):
    write_files(tmp_path, {"hutchd.conf": "[template own]\napt-package = jq --allow-unauthenticated"})
    assert "line 2: apt-package: expected Debian packages" in build(tmp_path, status=2)
