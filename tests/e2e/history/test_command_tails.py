"""A command's earlier output, for a client that asks."""

import pytest
from e2b import PtySize

from harness.connect import STREAM_TYPE, envelope, read_envelopes
from harness.history import connected, output, replay
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized


def test_a_client_resumes_each_stream_and_gets_the_end_that_it_missed(server, sandbox):
    envd = server.envd(sandbox)
    command = sandbox.commands.run(
        "echo one; echo uno >&2; touch begun; read; echo two; exit 3", background=True, stdin=True
    )
    command.disconnect()
    wait_until(lambda: sandbox.files.exists("begun"), "it has written")

    with connected(envd, command.pid, stdout=0) as events:
        start = next(events)["start"]
        assert (start["pid"], start["offsets"]) == (command.pid, {"stdout": 0, "stderr": 0})
        early = [next(events), next(events)]
        official = sandbox.commands.connect(command.pid)
        sandbox.commands.send_stdin(command.pid, "\n")
        whole = early + list(events)
    assert (output(whole, "stdout"), output(whole, "stderr")) == (b"one\ntwo\n", b"uno\n")
    assert [stdout for stdout, _, _ in official] == ["two\n"]

    later = replay(envd, command.pid, stdout=5, stderr=4)
    assert (output(later, "stdout"), output(later, "stderr"), later[-2]["end"]["exitCode"]) == (b"wo\n", b"", 3)
    last = replay(envd, command.pid, last=3)
    assert (output(last, "stdout"), output(last, "stderr")) == (b"wo\n", b"no\n")
    assert last[0]["start"]["written"] == {"stdout": 8, "stderr": 4}
    for wrong in (9, -1, "x"):
        assert "from.stdout" in replay(envd, command.pid, stdout=wrong)[0]["error"]["message"]


def test_only_the_tail_is_kept_and_its_start_is_named(server, sandbox):
    written = "".join(f"{n}\n" for n in range(1, 700_001)).encode()
    command = sandbox.commands.run("seq 700000", background=True)
    command.disconnect()
    wait_until(lambda: not sandbox.commands.list(), "it has ended")

    events = replay(server.envd(sandbox), command.pid, stdout=10)
    assert events[0]["start"]["offsets"]["stdout"] == len(written) - 2 * 2**20
    assert output(events, "stdout") == written[-2 * 2**20 :]


def test_a_long_command_is_kept_though_many_short_ones_began_after_it(server, sandbox):
    envd = server.envd(sandbox)

    def run_true():
        body = envelope({"process": {"cmd": "/usr/bin/true"}})
        with envd.open("POST", "/process.Process/Start", body=body, headers=STREAM_TYPE) as response:
            (_, first), *_ = read_envelopes(response)  # To its end.
        return first["event"]["start"]["pid"]

    long = sandbox.commands.run("read; echo done", background=True, stdin=True)
    short = [run_true() for _ in range(64)]
    long.send_stdin("\n")
    long.wait()
    run_true()

    assert output(replay(envd, long.pid), "stdout") == b"done\n"
    assert replay(envd, short[0])[0]["error"]["code"] == "not_found"
    assert "start" in replay(envd, short[1])[0]


def test_a_terminal_is_resumed_likewise(server, sandbox):
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80))
    terminal.disconnect()
    sandbox.pty.send_stdin(terminal.pid, b"echo $((6 * 7)); exit\n")
    whole = output(replay(server.envd(sandbox), terminal.pid), "pty")

    events = replay(server.envd(sandbox), terminal.pid, pty=3)
    assert b"42\r\n" in whole
    assert (events[0]["start"]["offsets"], output(events, "pty")) == ({"pty": 3}, whole[3:])
