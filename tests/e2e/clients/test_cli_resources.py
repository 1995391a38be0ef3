"""The hutch command: copies, templates, volumes and usage, and an administrator's view across keys."""

import re

import pytest

from harness.accounts import needs_root
from harness.builds import Builder, base
from harness.cli import hutch, json_lines

pytestmark = pytest.mark.sanitized

TRICKS = "\x1b]0;title\x07\u202e"
ESCAPED = r"\x1b]0;title\x07"


@pytest.fixture
def user(tenant, monkeypatch, tmp_path):
    user = tenant("cli")
    monkeypatch.setenv("E2B_API_KEY", user.key)
    monkeypatch.chdir(tmp_path)
    return user


@pytest.fixture
def as_admin(tenant):
    return {"E2B_API_KEY": tenant("boss", "--admin").key}


def rows(*arguments, **settings):
    heading, *lines = (re.split(r"  +", line.rstrip()) for line in hutch(*arguments, **settings).out.splitlines())
    return [dict(zip(heading, line, strict=False)) for line in lines]


def suggested(*words, **settings):
    return [line.split("\t")[0] for line in hutch("__complete", *words, "", **settings).out.splitlines()]


def test_snapshots_forks_and_resuming(user, as_admin):
    source = hutch("create").out.strip()
    hutch("run", "-s", source, "-c", "x = 42; import socket; lost = socket.socket()")
    hutch("pause", source)
    assert json_lines("resume", source, "--lifetime", "30m") == [{"type": "resumed", "sandboxID": source}]
    assert [(row["STATE"], row["LEFT"]) for row in rows("ls")] in ([("running", f"{n}m")] for n in (28, 29, 30))

    made = hutch("snapshot", source, "loaded")
    assert made.out == "loaded:default\n"
    assert re.search("not carried: .*lost", made.err)
    assert hutch("run", "--template", "loaded", "-c", "x").out == "42\n"
    first, second = hutch("fork", source, "-n", "2").out.split()
    assert hutch("run", "-s", second, "-c", "x").out == "42\n"
    assert set(user.listed()) == {source, first, second}

    assert [(row["ID"], row["SANDBOX"]) for row in rows("snapshots")] == [("loaded:default", source)]
    assert ("cli", source) in [(each["key"], each["sandboxID"]) for each in json_lines("snapshots", "-a", **as_admin)]
    assert suggested("snapshots") == ["ls", "rm"]
    assert suggested("snapshots", "rm") == ["loaded"]
    assert "was not found" in hutch("templates", "rm", "loaded", status=125).err
    assert '"nosuch" was not found' in hutch("snapshots", "rm", "nosuch", "loaded", status=125).err
    hutch("snapshot", source, "loaded:v2")
    assert 'as in "loaded:v2"' in hutch("snapshots", "rm", "loaded", status=125).err
    hutch("snapshots", "rm", "loaded:v2")
    assert hutch("snapshots").err == "hutch: there are no snapshots\n"
    [usage] = rows("usage")
    assert (usage["KEY"], usage["RUNNING"], usage["CREATED"]) == ("cli", "3", "4")


@needs_root
def test_templates_and_their_logs(user, as_admin):
    Builder(user).failure(base().run_cmd(f"seq 150; echo '{TRICKS}'; false"), "broken")
    listed = rows("templates", "--all", **as_admin)
    assert [row["KEY"] for row in listed if row["NAME"] == "code-interpreter-v1"] == ["-"]
    assert [(row["KEY"], row["STATUS"]) for row in listed if row["NAME"] == "broken"] == [("cli", "error")]
    assert suggested("templates", "log") == hutch("templates", "-q").out.split()

    log = hutch("templates", "log", "broken")
    assert re.findall(r"Z  (\d+)$", log.out, re.MULTILINE) == [str(number) for number in range(1, 151)]
    assert "\x1b" not in log.out + log.err
    assert r"title\xe2\x80\xae" in log.out
    assert "the build failed" in log.err
    assert hutch("templates", "log", "--all", "broken", **as_admin).out == log.out
    assert hutch("templates", "log", "--owner", "cli", "broken", **as_admin).out == log.out
    assert 'no key named "cly"' in hutch("templates", "log", "--owner", "cly", "broken", status=125, **as_admin).err

    assert "was not found" in hutch("snapshots", "rm", "broken", status=125).err
    assert "only its operator" in hutch("templates", "rm", "code-interpreter-v1", status=125).err
    assert json_lines("templates", "rm", "broken") == [{"type": "removed", "name": "broken"}]
    assert "broken" not in hutch("templates", "-q").out.split()


@needs_root
def test_volumes(user, as_admin):
    [created] = json_lines("volumes", "create", "data")
    assert created.keys() == {"type", "volumeID", "name"}
    hutch("run", "-v", "data:/data", "-c", "open('/data/note', 'w').write('kept')")
    assert hutch("exec", "-v", "data:/mnt/other", "cat /mnt/other/note").out == "kept"
    assert [(row["NAME"], row["ID"]) for row in rows("volumes")] == [("data", created["volumeID"])]
    assert [(row["NAME"], row["KEY"]) for row in rows("volumes", "--owner", "cli", **as_admin)] == [("data", "cli")]
    assert suggested("create", "-v") == ["data:"]
    hutch("volumes", "rm", "data")
    assert json_lines("volumes") == []


def test_an_administrator_reaches_other_keys_only_when_asking_to(user, as_admin):
    first, second = (hutch("create", "-m", f"note={TRICKS}").out.strip() for _ in range(2))
    hutch("run", "-s", first, "-c", "6 * 7")
    assert hutch("ls", "-q", **as_admin).out == ""
    [row] = [row for row in rows("ls", "--all", **as_admin) if row["ID"] == first]
    assert row["KEY"] == "cli"
    assert row["METADATA"].startswith(f"note={ESCAPED}")
    [cell] = json_lines("history", "--all", first, **as_admin)
    assert "6 * 7" in cell["code"]
    used = {key["name"]: key["usage"]["sandboxesCreated"] for key in json_lines("usage", "--all", **as_admin)}
    assert (used["cli"], used["boss"]) == (2, 0)

    hutch("kill", "--all", **as_admin)
    assert "was not found" in hutch("kill", first, status=125, **as_admin).err
    assert 'no key named "cly"' in hutch("kill", "--all", "--owner", "cly", status=125, **as_admin).err
    for command in ("kill", "logs"):
        assert 'belongs to the key "cli"' in hutch(command, "--owner", "boss", first, status=125, **as_admin).err
    hutch("pause", "--owner", "cli", second, **as_admin)
    assert [row["STATE"] for row in rows("ls")] == ["paused", "running"]
    assert json_lines("kill", "--owner", "cli", first, **as_admin) == [{"type": "killed", "sandboxID": first}]
    assert json_lines("kill", "--all", "--owner", "cli", **as_admin) == [{"type": "killed", "sandboxID": second}]

    assert hutch("ls", "--ended", "-q").out.split() == [second, first]
    ended = rows("ls", "--ended", "--owner", "cli", **as_admin)
    assert ["administrator" in row["REASON"] for row in ended] == [True, True]
    assert ended[1]["REASON"] in hutch("logs", first).out
    assert hutch("logs", "--all", first, **as_admin).out == hutch("logs", first).out


def test_another_key_is_told_that_it_is_no_administrator(user):
    commands = ["ls", "ls --ended", "usage", "templates", "volumes", "snapshots"]
    for command in [*commands, *(f"{name} someid" for name in ("logs", "history"))]:
        assert "only an administrator's key" in hutch(*command.split(), "--all", status=125).err
    for command in ("pause someid", "kill someid", "kill --all"):
        assert "only an administrator's key" in hutch(*command.split(), "--owner", "cli", status=125).err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("volumes delete a", 'no action "delete"; its actions are ls, create, rm'),
        ("snapshot rm a", 'did you mean "hutch snapshots rm"'),
        ("templates rm", "rm needs NAME..."),
        ("volumes rm a --all", "acts only for this key"),
        ("create -v data", "a name and an absolute path"),
        ("kill --all someid", "give --owner KEY"),
        ("kill --owner a", "either ids or --all"),
        ("ls someid --ended", "for listing sandboxes"),
    ],
)
def test_mistakes(arguments, said):
    assert said in hutch(*arguments.split(), status=2).err
