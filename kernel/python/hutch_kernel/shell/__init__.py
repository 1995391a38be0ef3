"""IPython's shell, with no terminal, history database or thread."""

import builtins
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from types import TracebackType
from typing import Any, NoReturn

from IPython.core.autocall import ExitAutocall
from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.profiledir import ProfileDir
from traitlets import Unicode
from traitlets.config import Config

from .. import display
from ..base import cell_sources, eventloop, stand_ins, streams, tracebacks
from ..display import events, figures, matplotlib_backends
from . import history, interrupts

MAX_SHOWN_ERRORS = 10
MAX_SHOWN_ITEMS = 100_000

# Warnings about IPython's own business, which would land in a cell's stderr.
_IPYTHON_CHATTER = ["To exit: use", "Output cache limit"]

_LEADING_BLANK_LINES = re.compile(r"(?:[ \t\r]*\n)*")
# Not in the user's home, which starts empty. As a default, it is not made until needed: the disk may be full.
_IPYTHON_DIR = os.path.join(sys.prefix, "var", "ipython")
_ExcInfo = tuple[type[BaseException] | None, BaseException | None, TracebackType | None]


class _Profile(ProfileDir):
    location = Unicode(os.path.join(_IPYTHON_DIR, "profile_default"))


class CellCompiler(CachingCompiler):
    """Numbers code by its cell, such as 3, and what that cell runs in turn, as %%capture does, 3.1 and so on."""

    _cell = 0
    _nested = 0
    _path: str | None = None

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._with_classes: dict[str, str] = {}

    def begin_cell(self, number: int, is_repeated: bool = False) -> None:
        """A cell that takes no number of its own counts as nested in the last, whose source it must not replace."""
        self._cell, self._nested, self._path = number, max(self._nested, 1) if is_repeated else 0, None

    def begin_script(self, path: str | None) -> None:
        """The next code is named after its file, or else takes the cell's own name."""
        self._nested, self._path = 0, path

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        suffix = f".{self._nested}" if self._nested else ""
        self._nested += 1
        if self._path and not suffix:
            return self._path
        name = cell_sources.filename_for(f"{self._cell}{suffix}")
        if "class" in transformed_code:
            self._with_classes[name] = transformed_code
        return name

    def end_cell(self, namespace: dict[str, Any]) -> None:
        while self._with_classes:
            cell_sources.note_classes(*self._with_classes.popitem(), namespace)


class Exit(ExitAutocall):
    """exit() ends the cell, not the kernel."""

    def __call__(self, code: str | int | None = None) -> NoReturn:
        sys.exit(code)


class Shell(InteractiveShell):
    ipython_dir = Unicode(_IPYTHON_DIR)
    # pandas, among others, looks for this attribute to tell a notebook from a terminal.
    kernel = None

    compile: CellCompiler
    display_pub: display.ResultPublisher

    def __init__(self, **kwargs: Any) -> None:
        self.shown_errors: list[BaseException] = []
        super().__init__(**kwargs)  # type: ignore[no-untyped-call]

    def init_history(self) -> None:
        self.history_manager = history.History(shell=self, parent=self)
        self.configurables.append(self.history_manager)  # type: ignore[arg-type]

    def init_display_formatter(self) -> None:
        self.display_formatter = display.create_formatter(self)
        self.configurables.append(self.display_formatter)  # type: ignore[arg-type]

    def transform_cell(self, raw_cell: str) -> str:
        transformed: str = super().transform_cell(raw_cell)  # type: ignore[no-untyped-call]
        # IPython drops leading blank lines, which would shift every line number.
        blank = _LEADING_BLANK_LINES.match(raw_cell)
        return "\n" * (blank[0].count("\n") if blank else 0) + transformed

    def showtraceback(self, exc_tuple: _ExcInfo | None = None, *_args: object, **_kwargs: object) -> None:
        """Keep the exception for the end of the cell, when it is known which one is the cell's error."""
        try:
            _, error, _ = self._get_exc_info(exc_tuple)
        except ValueError:  # %tb before any error.
            return
        if mime_type := display.failed_optional_format(error):
            events.note_dropped(mime_type, f"{type(error).__name__}: {tracebacks.message(error)}")
        elif len(self.shown_errors) < MAX_SHOWN_ERRORS:
            self.shown_errors.append(error)

    def showsyntaxerror(self, *_args: object, **_kwargs: object) -> None:
        self.showtraceback()

    def system(self, cmd: str) -> None:
        status = self.user_ns["_exit_code"] = _run_shell_command(self.var_expand(cmd, depth=1))
        if status != 0 and self.system_raise_on_error:
            raise subprocess.CalledProcessError(status, cmd)

    def set_next_input(self, s: str, replace: bool = False) -> None:
        """Only a notebook has a next cell to fill in, as %load asks."""
        if events.is_for_notebook and self.payload_manager:
            self.payload_manager.write_payload({"source": "set_next_input", "text": s, "replace": replace})

    def enable_gui(self, gui: str | None = None) -> None:
        """There is no window system, and inline figures need none."""

    def enable_matplotlib(self, gui: str | None = None) -> Any:
        """Whatever %matplotlib asks for, figures can only be results."""
        return super().enable_matplotlib("inline")  # type: ignore[no-untyped-call]

    def _tee(self, channel: str) -> Any:
        """IPython would keep everything that is printed in memory."""
        return nullcontext()

    def _format_exception_for_storage(self, *_args: object, **_kwargs: object) -> dict[str, object]:
        """IPython would keep every traceback, and let an exception whose __str__ fails escape from run_cell()."""
        return {}


def create() -> Shell:
    config = Config()
    # Jedi reads each library's stubs at its first use, which takes longer than JupyterLab waits.
    config.Completer.use_jedi = False
    config.HistoryManager.enabled = False
    config.HistoryManager.hist_file = ":memory:"
    config.PlainTextFormatter.max_seq_length = MAX_SHOWN_ITEMS
    shell: Shell = Shell.instance(
        config=config,
        ipython_dir=_IPYTHON_DIR,
        profile_dir=_Profile(),
        colors="nocolor",
        compiler_class=CellCompiler,
        displayhook_class=display.MainResultHook,
        display_pub_class=display.ResultPublisher,
        loop_runner=eventloop.run_cell_coroutine,
        exiter=Exit(),
    )
    for installer in ("pip", "uv"):
        shell.register_magic_function(_installer_magic(installer), magic_name=installer)
    shell.run_line_magic("load_ext", "storemagic")  # Jupyter's kernel has it from the start.
    stand_ins.put(sys, "breakpointhook", _skip_breakpoint)
    shell.set_hook("show_in_pager", _print_page)
    # Registered first, so that it runs before matplotlib's hook draws the figures.
    shell.events.register("post_execute", _discard_figures_if_interrupted)
    shell.events.register("pre_execute", matplotlib_backends.forget_sent)
    for message in _IPYTHON_CHATTER:
        warnings.filterwarnings("ignore", message)

    # IPython would swap these builtins in and out around each cell, but imports and threads want them too.
    shell.builtin_trap.auto_builtins.clear()
    vars(builtins).update(get_ipython=shell.get_ipython, exit=shell.exiter, quit=shell.exiter)
    return shell


def current() -> Shell:
    shell: Shell = Shell._instance  # type: ignore[assignment]
    return shell


def _run_shell_command(command: str) -> int:
    """Run command on pipes rather than a terminal, and return its status."""
    redirected = sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__  # By %%capture, say.
    streams.flush()
    done = subprocess.run([os.environ.get("SHELL", "/bin/sh"), "-c", command], capture_output=redirected, check=False)
    if redirected:
        print(done.stdout.decode(errors="replace"), end="")
        print(done.stderr.decode(errors="replace"), end="", file=sys.stderr)
    if done.returncode > 0:
        streams.note(f"The command ended with exit status {done.returncode}")
    elif done.returncode < 0:
        streams.note(f"The command was ended by signal {-done.returncode}")
    return done.returncode


def _installer_magic(installer: str) -> Callable[[str], None]:
    def magic(line: str) -> None:
        """Run the installer on the sandbox's environment. IPython's own magic would advise a needless restart."""
        current().system(f"{sys.executable} -m {installer} {line}")

    return magic


def _skip_breakpoint(*_args: object, **_kwargs: object) -> None:
    streams.note("breakpoint() was skipped: there is no standard input for a debugger")


def _print_page(_shell: Shell, data: str | Mapping[str, str], **_options: object) -> None:
    print(data if isinstance(data, str) else data["text/plain"])


def _discard_figures_if_interrupted() -> None:
    # The client has gone, and drawing could outlast the grace period, which would cost the kernel its life.
    if interrupts.received():
        figures.discard()
