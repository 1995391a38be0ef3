"""The hutch command: running code and commands, managing sandboxes, and finding its server."""

import hashlib
import json
import os
import re
import select
import signal
import subprocess
import termios
from pathlib import Path

import pytest

from harness.accounts import needs_root
from harness.cli import HUTCH, hutch, json_lines, on_terminal
from harness.network import tcp_server
from harness.waiting import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.sanitized

NO_SETTINGS = {"E2B_API_URL": None, "E2B_SANDBOX_URL": None, "E2B_API_KEY": None}
TRICKS = "\x1b]0;title\x07\x9b2J\u202e"
SCRIPT = 'text = """é\nb"""\nif text and \\\n   True:\n    print(ascii(text))\n'
SPIN = "import time\ntry:\n    print('run' + 'ning', flush=True); time.sleep(600)\nfinally:\n    print('tidied')"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def user(tenant, monkeypatch):
    """A key of the test's own, so that it sees only its own sandboxes."""
    user = tenant("cli")
    monkeypatch.setenv("E2B_API_KEY", user.key)
    return user


def notebook(*cells):
    fields = [cell if isinstance(cell, dict) else {"source": cell} for cell in cells]
    return json.dumps({"nbformat": 4, "cells": [{"cell_type": "code"} | cell for cell in fields]}, indent=1)


def test_run_keeps_the_streams_apart_and_leaves_nothing(user):
    result = hutch("run", stdin=b"import sys\nprint('out')\nprint('err', file=sys.stderr)\n6 * 7")
    assert (result.out, result.err) == ("out\n42\n", "err\n")
    assert user.listed() == []
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("code", "status", "said"),
    [
        ("1 / 0", 1, r"Traceback.*ZeroDivisionError: division by zero\n"),
        ("import os; os.abort()", 1, r".*KernelCrash.*"),
        ("raise SystemExit(0)", 0, ""),
        ("raise SystemExit(3)", 1, ""),
        ("raise SystemExit('no input')", 1, "no input\n"),
    ],
)
def test_the_status_says_whether_the_code_failed(code, status, said):
    assert re.fullmatch(said, hutch("run", "-c", code, status=status).err, re.DOTALL)


def test_timeouts():
    assert "CellTimeout" in hutch("run", "--timeout", "1", "-c", SPIN, status=1).err
    assert "timeout" in hutch("exec", "--timeout=1s", "sleep 600", status=124).err


def test_a_script_is_a_file_with_a_name_and_neighbours():
    Path("my src").mkdir()
    Path("my src/helper.py").write_text("LIMIT = 0")
    Path("my src/сч.py").write_text(
        "import helper, multiprocessing\n"
        "def check(n): return n / helper.LIMIT\n"
        "if __name__ == '__main__':\n"
        "    child = multiprocessing.get_context('spawn').Process(target=print, args=[check.__name__])\n"
        "    child.start(); child.join()\n"
        "    check(1)"
    )
    result = hutch("run", "my src/сч.py", "-i", "my src/helper.py", status=1)
    assert result.out == "check\n"
    assert re.findall('File "(.*)", line (.)', result.err) == [("/home/user/my src/сч.py", n) for n in "62"]
    assert os.listdir() == ["my src"]


def test_a_script_ends_as_it_would_in_python():
    code = """
import atexit, sys, threading
atexit.register(print, "last")
threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
sys.exit()
"""
    assert hutch("run", "-c", code).out == "thread\nlast\n"
    pool = "import concurrent.futures as c; pool = c.ProcessPoolExecutor(1); pool.submit(int).result(); 1 / 0"
    result = hutch("run", "-c", "import atexit; atexit.register(print, 'saved'); " + pool, status=1)
    assert ("ZeroDivisionError" in result.err, result.out) == (True, "saved\n")


def test_a_script_reads_what_is_piped_in(sandbox):
    data = os.urandom(3_000_000)
    digest = "import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())"
    assert hutch("run", "-c", digest, stdin=data).out == hashlib.sha256(data).hexdigest() + "\n"

    table = "import sys, pandas as pd; print(input(), pd.read_csv(sys.stdin).n.sum())"
    assert hutch("run", "-s", sandbox.sandbox_id, "-c", table, stdin="é\nn\n1\n2\n".encode()).out == "é 3\n"
    assert sandbox.run_code("sys.stdin.read(), open('/dev/stdin').read()").text == "('', '')"


def test_piped_input_has_a_descriptor_to_ask_about():
    code = """import os, select, sys, polars
print(os.isatty(sys.stdin.fileno()), select.select([sys.stdin], [], [], 0)[0] == [sys.stdin])
print(polars.read_csv(sys.stdin.buffer)['n'].sum())"""
    assert hutch("run", "-c", code, stdin=b"n\n1\n2\n").out == "False True\n3\n"


def test_input_that_cannot_be_passed_on_does_not_pass_for_empty():
    for code in "import os; os.read(0, 1)", "open('/dev/stdin')", "import subprocess; subprocess.check_call('cat')":
        hutch("run", "-c", code, stdin=b"data", status=1)
        hutch("run", "-c", code)
    assert "Bad file descriptor" in hutch("run", "-l", "bash", "-c", "cat # it's", stdin=b"data", status=1).err


def test_input_is_left_alone_unless_it_is_read_and_a_silent_one_holds_nothing_up():
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as source, open(writer, "wb", buffering=0) as sink:
        options = {"stdin": source, "capture_output": True, "timeout": PATIENCE_SECONDS}
        assert b"CellTimeout" in subprocess.run([HUTCH, "run", "--timeout=1", "-c", "input()"], **options).stderr
        sink.write(b"the next line")
        subprocess.run([HUTCH, "run", "-c", "1"], check=True, **options)
        sink.close()
        assert source.read() == b"the next line"


def test_the_sandbox_is_kept_alive_while_hutch_is_suspended_and_no_longer_than_it_lives(sandbox):
    command = [HUTCH, "exec", "-s", sandbox.sandbox_id, "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as process:
        try:
            process.stdout.readline()
            os.killpg(process.pid, signal.SIGSTOP)
            renewer = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
            assert os.getpgid(renewer) != process.pid
            inodes = {f"socket:[{line.split()[9]}]" for line in Path("/proc/net/tcp").read_text().splitlines()}
            assert not inodes & {os.readlink(fd) for fd in Path(f"/proc/{renewer}/fd").iterdir() if fd.exists()}
            words = Path(f"/proc/{renewer}/cmdline").read_text().split("\0")[1:3]
            ended = os.pidfd_open(renewer)
        finally:
            process.kill()
    assert select.select([ended], [], [], PATIENCE_SECONDS)[0]
    os.close(ended)

    # The same program, without the minute's wait.
    sandbox.set_timeout(100)
    deadline = sandbox.get_info().end_at
    with subprocess.Popen([HUTCH, *words, "10"], stdin=subprocess.PIPE):
        wait_until(lambda: (sandbox.get_info().end_at - deadline).total_seconds() > 100, "it is renewed")


def test_two_files_never_get_the_same_name(sandbox):
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "data.csv").write_text(folder)
    first, second = Path("a/data.csv").absolute(), Path("b/data.csv").absolute()
    assert "another file" in hutch("run", "-i", first, "-i", second, "-c", "1", status=125).err
    Path("s.py").write_text("1")
    Path("a/s.py").write_text("2")
    assert "another file" in hutch("run", Path("a/s.py").absolute(), "-i", ".", status=125).err
    assert hutch("run", "s.py", "-i", ".").out == "1\n"
    assert hutch("exec", "-i", first, "-i", first, "cat data.csv").out == "a"
    assert "b/data.csv was not copied" in hutch("cp", first, second, f"{sandbox.sandbox_id}:", status=125).err
    assert sandbox.files.read("data.csv") == "a"


def test_a_kept_sandbox_keeps_a_scripts_variables_and_exit_handlers(sandbox):
    Path("s.py").write_text("import atexit; atexit.register(print, 'too soon'); x = 1; x;")
    assert hutch("run", "-s", sandbox.sandbox_id, "s.py", "word").out == ""
    assert sandbox.run_code("import sys; x, sys.argv, '__file__' in dir()").text == "(1, [''], False)"


def test_a_script_gets_its_arguments_and_variables():
    Path("s.py").write_text("import os, sys\nprint(sys.argv, __file__, os.environ['A'], os.environ['B'])")
    result = hutch("run", "s.py", "-eA=1=2", "--env", "B", "--", "--x", "'\"\\😀", B="mine")
    assert result.out == f"""{["s.py", "--x", "'" + '"' + chr(92) + "😀"]} /home/user/s.py 1=2 mine\n"""
    Path("s.sh").write_bytes(b'echo "$0 $1"\r\nexit 3\r\n')
    result = hutch("run", "s.sh", "it's $HOME", status=1)
    assert (result.out, result.err) == ("/home/user/s.sh it's $HOME\n", "exit status 3\n")
    assert hutch("run", "-l", "bash", "-c", 'echo "$1"', "a b").out == "a b\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
    ],
    ids=["bom-crlf", "cr"],
)
def test_it_does_not_matter_how_a_file_was_saved(sandbox, save):
    Path("s.py").write_bytes(save(SCRIPT))
    Path("n.ipynb").write_bytes(save(notebook(SCRIPT.replace("\n", "\r\n"))))
    for name in ("s.py", "n.ipynb"):
        assert hutch("run", "-s", sandbox.sandbox_id, name).out == "'\\xe9\\nb'\n"


def test_python_decodes_a_script_as_it_does_a_file(sandbox):
    source = "# coding: cp1252\r\nprint('€é')\r\n".encode("cp1252")
    Path("s.py").write_bytes(source)
    assert hutch("run", "-s", sandbox.sandbox_id, "s.py").out == "€é\n"
    assert sandbox.files.read("s.py", format="bytes") == source
    assert hutch("run", "-s", sandbox.sandbox_id, stdin=source).out == "€é\n"
    assert hutch("run", "-s", sandbox.sandbox_id, "-c", source.decode("cp1252")).out == "€é\n"
    assert hutch("run", "-s", sandbox.sandbox_id, stdin=b"").out == ""


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"print(1)\n\n'caf\xe9'", "SyntaxError: s.py: 'utf-8' codec can't decode byte 0xe9"),
        ("print(1)".encode("utf-16"), "save the file as UTF-8"),
        (b"# coding: none\nprint(1)", "unknown encoding: none"),
        (b"print(1)\n2\x003", "null bytes"),
    ],
)
def test_a_script_that_python_cannot_decode_does_not_run(sandbox, content, said):
    Path("s.py").write_bytes(content)
    result = hutch("run", "-s", sandbox.sandbox_id, "s.py", status=1)
    assert said in result.err
    assert "hutch_kernel" not in result.err
    assert result.out == ""


def test_the_first_release_of_the_command_still_runs_scripts(sandbox):
    request = json.dumps({"code": "import sys; sys.argv", "argv": ["-c", "é"], "path": None, "is_last": False})
    assert sandbox.run_code(f"__import__('hutch_kernel.script').script.run({request!r})").text == "['-c', 'é']"


def test_a_notebook_runs_until_a_cell_fails():
    text = notebook(
        {"cell_type": "markdown", "source": "# Title"},
        ["x = 1\n", "x + 1"],
        {"source": "print('skipped')", "metadata": {"tags": ["skip-execution"]}},
        {"source": "1 / 0", "metadata": {"tags": ["raises-exception"]}},
        "!echo {x}",
        "missing",
        "print('too far')",
    )
    result = hutch("run", "-", stdin=text.encode(), status=1)
    assert result.out.split() == ["2", "1"]
    assert "takes no arguments" in hutch("run", "-", "word", stdin=text.encode(), status=2).err
    assert result.err.endswith("not defined\nhutch: stopped at cell 6 of the notebook\n")


R_NOTEBOOK = b'{"cells": [{"cell_type": "code", "source": "1"}], "metadata": {"kernelspec": {"language": "R"}}}'


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("s.sh", b"1\n'caf\xe9'", "s.sh: line 2: it is not UTF-8"),
        ("s.sh", b"1\n\n2\x003", "s.sh: line 3: it holds a NUL byte"),
        ("n.ipynb", notebook("1").encode("utf-16"), "n.ipynb: line 1: it is not UTF-8"),
        ("n.ipynb", b'{"cells": [{"cell_type": "Code"}]}', 'cell 1 of n.ipynb has the cell_type "Code"'),
        ("n.ipynb", b'{"cells": [', "n.ipynb is not a notebook: line 1"),
        ("n.ipynb", notebook(7).encode(), "cell 1 of the notebook has no readable source"),
        ("s.R", b"1", "hutchd template build r"),
        ("n.ipynb", R_NOTEBOOK, "the language 'r' is not installed"),
    ],
)
def test_a_file_that_cannot_run_is_explained(name, content, said):
    Path(name).write_bytes(content)
    assert said in hutch("run", name, status=125).err


def test_json_is_all_that_json_prints():
    events = json_lines("run", "-c", "print(1); open('a', 'w').close(); 1 / 0", status=1)
    assert [event["type"] for event in events[1:]] == ["stdout", "error", "end_of_execution", "saved"]
    assert events[-1]["path"] == "hutch-out/a"
    *pieces, end = json_lines("exec", r"printf '\303'; sleep 0.1; printf '\251'; exit 4", status=4)
    assert (pieces, end) == ([{"type": "stdout", "text": "é"}], {"type": "exit", "status": 4})
    [failure] = json_lines("logs", "nosuch", status=125)
    assert failure == {"type": "failure", "message": "The sandbox nosuch was not found"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE], ids=str)
@pytest.mark.parametrize("command", [["run", "-c", "while True: print('x' * 99999)"], ["exec", "yes"]], ids=str)
def test_a_signal_leaves_no_sandbox_even_if_nobody_reads(user, command, number):
    with subprocess.Popen([HUTCH, *command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.read(1)
            assert len(user.listed()) == 1
            if number == signal.SIGPIPE:
                process.stdout.close()
            else:
                process.send_signal(number)
            assert process.wait(PATIENCE_SECONDS) == -number
        finally:
            process.kill()
    assert user.listed() == []


def test_ctrl_c_interrupts_the_cell_of_a_kept_sandbox(sandbox):
    with on_terminal("run", "-s", sandbox.sandbox_id, "-c", "x = 1\n" + SPIN) as terminal:
        terminal.expect("running")
        terminal.type("\x03")
        terminal.expect("tidied")
        terminal.expect("KeyboardInterrupt")
        assert terminal.wait() == -signal.SIGINT
    assert sandbox.run_code("x").text == "1"


def test_a_terminal_gets_colours_but_no_other_sequences():
    code = f"print('\\x1b[3', end='', flush=True); __import__('time').sleep(0.1); print('1mred' + {TRICKS[:-1]!a})"
    with on_terminal("run", "-c", code) as terminal:
        assert terminal.wait() == 0
    assert terminal.shown == b"\x1b[31mred" + rb"\x1b]0;title\x07\xc2\x9b2J" + b"\r\n\x1b[0m"
    assert hutch("run", "-c", code).out == f"\x1b[31mred{TRICKS[:-1]}\n"


def test_the_repl_on_a_terminal(user):
    with on_terminal("repl") as terminal:
        for keys, shown in [
            ("def f(x):\r", "... "),
            ("\treturn x * 2\r\r", ">>> "),
            ("f('é')\r", "éé\r\n>>> "),
            ("\x1b[A + '!'\r", "éé!\r\n>>> "),
            ("(unfinished\r", "... "),
            ("\x03", ">>> "),
            ("while True: print('spin' + 'ning')\r\r", "spinning"),
            ("\x03", "KeyboardInterrupt\r\n>>> "),
            ("open('kept', 'w').write(f('ab'))\r", "4\r\n>>> "),
        ]:
            # Keys that come before the editor has the terminal are the terminal's to interpret.
            if keys != "\x03":
                wait_until(lambda: not termios.tcgetattr(terminal.fd)[3] & termios.ICANON, "it reads")
            terminal.type(keys)
            terminal.expect(shown)
        terminal.type("exit\r")
        assert terminal.wait() == 0
    assert Path("hutch-out/kept").read_text() == "abab"
    assert user.listed() == []


def test_the_repl_joins_piped_lines_into_statements():
    lines = [
        "x = [1,  # (",
        " 2]",
        "s = '''a:",
        "",
        "'''",
        "for i in x:",
        "  print(i)",
        "",
        "1 / 0",
        "len(s) + \\",
        "1",
    ]
    assert hutch("repl", stdin="\r\n".join(lines).encode(), status=1).out == "1\n2\n5\n"


def test_exec_passes_on_words_bytes_and_the_status():
    assert hutch("exec", "printf", "%s|", "a b", "$HOME", "--json").out == "a b|$HOME|--json|"
    result = hutch("exec", "--cwd", "/tmp", "-e", "A=b", "echo $A $PWD >&2; exit 7", status=7)
    assert (result.out, result.err) == ("", "b /tmp\n")
    data = bytes(range(256)) * 8_000
    assert hutch("exec", "cat", stdin=data).stdout == data
    assert hutch("exec", "head -c 2", stdin=data).stdout == data[:2]
    hutch("exec", "kill -TERM $$", status=128 + signal.SIGTERM)


@needs_root
def test_exec_cp_and_ls_act_as_an_account(sandbox):
    id = sandbox.sandbox_id
    hutch("exec", "-s", id, "-u", "root", "useradd", "--create-home", "--key", "HOME_MODE=0700", "ann")
    hutch("cp", "-u", "ann", "-", f"{id}:note", stdin=b"hers")

    assert hutch("exec", "-s", id, "--user=ann", "stat -c %U $PWD/note").out == "ann\n"
    assert hutch("cp", "-u", "root", f"{id}:/home/ann/note", "-").out == "hers"
    assert "note" in hutch("ls", "-q", "-u", "ann", id).out.split()
    assert "cannot be read" in hutch("ls", f"{id}:/home/ann", status=125).err
    assert "bob" in hutch("exec", "-s", id, "-u", "bob", "true", status=125).err
    assert "files" in hutch("ls", "-u", "root", status=2).err
    assert hutch("exec", "-s", id, "sudo", "cat", stdin=b"piped").out == "piped"


def test_exec_joins_the_terminals():
    with on_terminal(
        "exec", "-t", "stty size; trap 'stty size; kill $!; exit 5' WINCH; read; echo got $REPLY; sleep 600 & wait"
    ) as terminal:
        terminal.expect("30 100")
        terminal.type("this\r")
        terminal.expect("got this")
        termios.tcsetwinsize(terminal.fd, (40, 120))
        terminal.expect("40 120")
        assert terminal.wait() == 5
        assert termios.tcgetattr(terminal.fd)[3] & termios.ICANON


def test_a_sandbox_is_kept_between_commands(user):
    kept = hutch("run", "--keep", "-c", "x = 20").err.split()[-1]
    made = hutch("create", "--lifetime", "2h", "-m", "team=a", "--no-network").out.strip()
    assert user.control.get(f"/sandboxes/{made}").json()["allowInternetAccess"] is False
    hutch("pause", kept)
    assert [entry["state"] for entry in json_lines("ls")] == ["running", "paused"]
    assert hutch("run", "-s", kept, "-e", "N=22", "-c", "import os; x + int(os.environ['N'])").out == "42\n"
    hutch("extend", kept, "3h")
    heading, *rows = hutch("ls").out.splitlines()
    first, second = sorted(rows, key=lambda row: kept in row)
    assert heading.split() == ["ID", "STATE", "TEMPLATE", "AGE", "LEFT", "METADATA"]
    assert re.fullmatch(rf"{made} +running +code-interpreter-v1 +\w+ +(1h5\dm|2h00m) +team=a", first)
    assert re.match(rf"{kept} .* (2h5\dm|3h00m)", second)
    assert re.match(r"\d{4}-\S+Z  The sandbox started from ", hutch("logs", kept).out)
    assert "nosuch was not found" in hutch("kill", "nosuch", kept, status=125).err
    assert hutch("ls", "-q").out == f"{made}\n"
    assert json_lines("kill", "--all") == [{"type": "killed", "sandboxID": made}]
    assert user.listed() == []


def test_a_log_of_several_pages_is_shown_whole(server, sandbox):
    for _ in range(1010):
        server.control.request("PUT", f"/sandboxes/{sandbox.sandbox_id}/network", json={})
    assert hutch("logs", sandbox.sandbox_id).out.count("was given new network rules.\n") == 1010


def test_listings_and_errors_carry_no_control_characters(user):
    sandbox = user.create_sandbox(metadata={TRICKS: TRICKS + "\nforged"})
    sandbox.run_code(f"open({TRICKS!a}, 'w').close()")
    escaped = r"\x1b]0;title\x07\xc2\x9b2J\xe2\x80\xae"
    assert hutch("ls").out.endswith(f"  {escaped}={escaped}\\x0aforged\n")
    assert hutch("ls", sandbox.sandbox_id).out.endswith(f"  {escaped}\n")
    assert f"{escaped}/x" in hutch("ls", f"{sandbox.sandbox_id}:{TRICKS}/x", status=125).err
    assert hutch("ls", "--json").out.rstrip("\n").isprintable()


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("--verison", "unknown option --verison; the nearest is --version"),
        ("--json ls", "options such as --json after it"),
        ("ls -json", "unknown option -json; the nearest is --json"),
        ("ls -qx", "unknown option -x"),
        ("run -l r -c 1 -- word", "code in r takes no arguments"),
        ("completion fsih", "bash, zsh or fish, not 'fsih'; the nearest is 'fish'"),
        ("version", 'the nearest is "--version"'),
    ],
)
def test_a_wrong_word_is_named(command, said):
    assert said in hutch(*command.split(), status=2).err


@pytest.mark.one_server
def test_it_finds_a_local_server(server, tmp_path):
    home = tmp_path / "home"
    (home / ".local/state").mkdir(parents=True)
    (home / ".local/state/hutch").symlink_to(server.state_dir)
    hutch("ls", **NO_SETTINGS, HOME=home, XDG_STATE_HOME=None)
    hutch("ls", **NO_SETTINGS, XDG_STATE_HOME=home / ".local/state")
    hutch("ls", "--state-dir", server.state_dir, E2B_API_URL="not a URL", E2B_API_KEY="wrong")
    assert "no server is running in" in hutch("ls", "--state-dir", home, status=125).err
    assert "the key came from E2B_API_KEY" in hutch("ls", E2B_API_KEY="e2b_00", status=125).err

    (tmp_path / "env").write_text(server.env_file.read_text())
    (tmp_path / "env").chmod(0o666)
    assert "another user could have written it" in hutch("ls", "--state-dir", tmp_path, status=125).err


@pytest.mark.skipif(Path("/var/lib/hutch").exists(), reason="this machine has a server of its own")
def test_there_is_no_public_default(tmp_path):
    # With no id, kill would send nothing even if it had a server.
    said = hutch("kill", E2B_API_URL=None, XDG_STATE_HOME=tmp_path, status=125).err
    assert f"no server is running in {tmp_path}/hutch or /var/lib/hutch" in said


@pytest.mark.one_server
def test_the_key_goes_nowhere_else(server, tmp_path):
    (tmp_path / "hutch").symlink_to(server.state_dir)
    heard = []
    with tcp_server(lambda client: heard.append(client.recv(4096))) as other:
        url = f"http://{other.address}"
        for host in ("127.0.0.1", "LocalHost", "127.1"):
            hutch("ls", E2B_API_URL=server.url.replace("127.0.0.1", host), http_proxy=url, ALL_PROXY=url)
        assert "no key" in hutch("ls", E2B_API_URL=url, E2B_API_KEY=None, XDG_STATE_HOME=tmp_path, status=125).err
        assert "line end" in hutch("ls", E2B_API_URL=url, E2B_API_KEY="a\r\nB: c", status=125).err
        assert heard == []
        assert "was lost" in hutch("ls", E2B_API_URL=url, status=125).err
        assert heard[0].startswith(b"GET /v2/sandboxes")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("rnu", 'the nearest is "run"'),
        ("run --outptu x", "the nearest is --output"),
        ("ls --keep", "ls does not take --keep"),
        ("run -c", "--code needs a value"),
        ("run -o a -o b", "--output is given twice"),
        ("run --timeout 1.5", "not a time"),
        ("run -c 1 -s abc --template t", "cannot go with --sandbox"),
        ("run -c 1 -e NO_SUCH_VARIABLE", "no such variable"),
        ("kill", "either ids or --all"),
        ("cp a b", "one side must be SANDBOX:PATH"),
        ("logs a b", 'did not expect "b"'),
    ],
)
def test_a_wrong_command_line_is_explained(arguments, said):
    assert said in hutch(*arguments.split(), status=2).err


def test_every_command_has_help_that_fits_a_terminal():
    names = re.findall(r"^  (\w+)  ", hutch("--help").out, re.MULTILINE)
    assert {"run", "repl", "exec", "cp", "ls", "kill", "logs", "mcp"} < set(names)
    for name in names:
        text = hutch(name, "--help", E2B_API_URL="not needed").out
        assert f"Usage: hutch {name}" in text
        assert max(map(len, text.splitlines())) <= 80, text


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        ("bash --norc", "source <(hutch completion bash)"),
        ("zsh -f", "autoload compinit; compinit -iD; source <(hutch completion zsh)"),
        ("fish --no-config --private", "hutch completion fish | source"),
    ],
    ids=["bash", "zsh", "fish"],
)
def test_completion(user, tmp_path, shell, setup):
    sandbox_id = user.create_sandbox().sandbox_id
    Path("my script.py").write_text("import os; print(os.environ['E2B_SANDBOX_ID'].upper())")
    program, *arguments = shell.split()
    path = f"{HUTCH.parent}:{os.environ['PATH']}"
    with on_terminal(*arguments, program=program, PATH=path, HOME=tmp_path, TERM="vt100") as terminal:
        terminal.type(f"{setup}; echo re''ady\r")
        terminal.expect("ready")
        terminal.type("hutch ru\t--sand\t\tmy\t\r")
        terminal.expect(sandbox_id.upper())
