"""A bash context: one shell that lives from cell to cell, with the kernel's stdout and stderr."""

import os
import re
import select
import shlex
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import _hutch

from ..base import streams

# Each cell is sourced, so that its variables are global and an interrupt can return from it. That return leaves only
# one function, so a DEBUG trap repeats it until none is left. The driver's own stderr is silenced, for `set -x`.
# 29 is the real stderr, 30 the code and 31 the socket: above what scripts use, below the lowest --max-open-files.
_DRIVER = """
exec 31<&0 29>&2 </dev/null 2>/dev/null
set -o functrace
__hutch_unwind='((${#BASH_SOURCE[@]})) && return 130'
trap 'trap "$__hutch_unwind" DEBUG; ((${#BASH_SOURCE[@]})) && return 130' INT
while IFS= builtin read -r -d '' -u 31 __hutch_before && IFS= builtin read -r -d '' -u 31 __hutch_after &&
    IFS= builtin read -r -d '' -u 31 __hutch_code; do
    trap - DEBUG
    __hutch_stderr=29
    eval "$__hutch_before"
    __hutch_status=
    for __hutch_once in 1; do builtin source /dev/fd/30 30<<<"$__hutch_code" 2>&"$__hutch_stderr" 29>&- 31<&-; done
    __hutch_status=${__hutch_status:-$?}
    eval "$__hutch_after"
    builtin echo "$__hutch_status" >&31
done
"""
# Ends the cell with a success, or under `set -e` a last test that is false would end the shell.
_KEEP_STATUS = "\n\n{ __hutch_status=$?; } 2>/dev/null"
# Among a cell's variables, this sends its stderr down the pipe of its stdout, which keeps their order. For MCP.
_ONE_PIPE = "__hutch_one_pipe"
# Any other name is syntax to the shell, as a[$(command)] is, or one of the driver's own.
_VARIABLE_NAME = re.compile(r"(?!__hutch_)[A-Za-z_][A-Za-z0-9_]*")


class ExitStatusError(Exception):
    """The cell's last command failed, or the cell ended the shell."""


class Bash:
    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self._environment = dict(environment)
        self._process: subprocess.Popen[bytes] | None = None
        self._socket = socket.socket(socket.AF_UNIX)

    def give(self, envs: Mapping[str, str]) -> None:
        """Add variables that the sandbox gained after this shell was made."""
        self._environment.update(envs)
        if envs and self.pid is not None:
            words = " ".join(shlex.quote(f"{name}={value}") for name, value in envs.items())
            with suppress(ChildProcessError):  # The next shell has them from its start.
                self.ask(f"builtin export -- {words} || builtin true".encode())

    def run(self, code: str, envs: Mapping[str, str]) -> None:
        earlier_cpu_us, _ = _take_usage(self._process)
        try:
            self._run(code, envs)
        finally:
            # A shell that has been waited for reads as 0, and its whole life then counts as the kernel's.
            cpu_us, peak_bytes = _take_usage(self._process)
            _hutch.note_shell_usage(cpu_us - earlier_cpu_us, peak_bytes)

    def _run(self, code: str, envs: Mapping[str, str]) -> None:
        if "\0" in code:
            raise ValueError("a bash cell cannot hold a NUL")
        before, after = _export_for_one_cell({name: value for name, value in envs.items() if name != _ONE_PIPE})
        if _ONE_PIPE in envs:
            before += "\n__hutch_stderr=1"
        if self._process is not None and self._process.poll() is not None:
            streams.note("The shell had ended, so this is a new one: its variables and folder are lost.")
        if self._process is None or self._process.poll() is not None:
            self._process = self._start()

        fields = [before, after, code.replace("\r\n", "\n") + _KEEP_STATUS]
        answer = self._exchange(self._process, [field.encode() for field in fields])
        status = int(answer) if answer else None
        if status is None:
            status, self._process = self._process.wait(), None
            streams.note("The shell ended, so the next cell gets a new one: its variables and folder are lost.")
        if status != 0:
            raise ExitStatusError(f"exit status {status}" if status > 0 else f"signal {-status}")

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process is not None and self._process.poll() is None else None

    def fresh(self) -> "Bash":
        """Another, as this one was before its first cell."""
        return Bash(self._environment)

    def ask(self, script: bytes, answer_count: int = 0) -> list[bytes]:
        """Run a script outside any cell. It writes that many answers to descriptor 31, each followed by a NUL."""
        if self._process is None:
            self._process = self._start()
        answer = self._exchange(self._process, [script, b"", b""], answer_count)
        if not answer:
            raise ChildProcessError("the shell ended")
        return answer.split(b"\0")[:-1]

    def _start(self) -> "subprocess.Popen[bytes]":
        self._socket.close()
        self._socket, theirs = socket.socketpair()
        with theirs:
            return subprocess.Popen(["bash", "-c", _DRIVER], stdin=theirs.fileno(), env=self._environment)

    def _exchange(self, process: "subprocess.Popen[bytes]", fields: list[bytes], nul_count: int = 0) -> bytes:
        """Return the answer, whose last line is the status, or nothing if the shell ended."""
        request = memoryview(b"".join(field + b"\0" for field in fields))
        interrupt, answer = None, bytearray()
        # A background subshell keeps the socket open, so only the process itself shows that the shell has ended.
        ended_fd = os.pidfd_open(process.pid)
        try:
            while not (is_whole := nul_count <= 0 and answer.endswith(b"\n")):
                try:
                    if request:
                        request = request[self._socket.send(request) :]
                    elif select.select([self._socket.fileno(), ended_fd], [], [])[0] == [ended_fd]:
                        break
                    elif piece := self._socket.recv(1 << 16):
                        answer += piece
                        nul_count -= piece.count(0)
                    else:
                        break
                except ConnectionError:
                    break
                except KeyboardInterrupt as error:
                    interrupt = error  # The shell got the signal too, and must be idle before the next cell.
        finally:
            os.close(ended_fd)
        if interrupt is not None:
            raise interrupt
        return bytes(answer) if is_whole else b""


def _take_usage(shell: "subprocess.Popen[bytes] | None") -> tuple[int, int]:
    """Its CPU time so far, with that of the commands that it has waited for, and its peak memory, which is reset."""
    if shell is None or shell.returncode is not None:
        return 0, 0
    folder = Path(f"/proc/{shell.pid}")
    try:
        ticks = (folder / "stat").read_bytes().rpartition(b")")[2].split()[11:15]
        peak = re.search(rb"VmHWM:\s*(\d+)", (folder / "status").read_bytes())
        if peak:  # A zombie has none.
            (folder / "clear_refs").write_text("5")
    except OSError:
        return 0, 0
    return sum(map(int, ticks)) * 1_000_000 // os.sysconf("SC_CLK_TCK"), int(peak[1]) * 1024 if peak else 0


def _export_for_one_cell(envs: Mapping[str, str]) -> tuple[str, str]:
    if not envs:
        return "", ""
    for name in envs:
        if not _VARIABLE_NAME.fullmatch(name):
            raise ValueError(f"a bash cell cannot be given a variable named {name!a}")
    names = " ".join(envs)
    assignments = " ".join(shlex.quote(f"{name}={value}") for name, value in envs.items())
    # Unset first, since a variable that is declared an integer would evaluate its new value.
    return (
        f"__hutch_saved=$(declare -p -- {names} 2>/dev/null || true); unset -v -- {names}; export -- {assignments}",
        f'unset -v -- {names}; eval "$__hutch_saved"',
    )
