"""The C library: its calls against the real server, and what an installation offers other programs."""

import os
import re
import shlex
import subprocess

import pytest

from harness.accounts import needs_root
from harness.paths import HUTCHD, ROOT
from harness.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.sanitized

BUILD = HUTCHD.parents[1]
EXAMPLE = ROOT / "client-sdk/c/example"
EXPECTED = {
    "cells": "a\0é\n= 42\n+ /home/user/made.txt\n! KeyError: 'k'\nb=c\nPNG\n{\"a\":[1]}\n= 21\n",
    "contexts": (
        "! NameError: name 'x' is not defined\n= 1\npython in /home/user\njavascript in /home/user\npython in /tmp\n"
    ),
    "files": "/home/user/d/a b&c=%2F?é 5242881\n/home/user/d/e -1\n/home/user/d/e/empty 0\n",
    "commands": "2:b /tmp 5242881\n",
    "tools": "[[4611686018427387905, 'é\\x00'], {'k': None}] [3, 3] Repeats.\n= 780\n"
    "! PermissionError: not today\n! RuntimeError: the tool gave no answer\n",
    "threads": "= 24\n",
    "growth": "= 1\n= 3\n",
    "history": "running 1  print\n[[1], {}]\n= 7\n",
    "requests": 'application/json {"status":"ok"}\n',
}


def output_of(*command, **variables):
    env = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("scenario", EXPECTED)
def test_scenario(sandbox, scenario):
    assert output_of(BUILD / "tests/libhutch_scenarios", scenario, sandbox.sandbox_id) == EXPECTED[scenario]


@needs_root
def test_a_handle_acts_as_an_account(sandbox):
    output = output_of(BUILD / "tests/libhutch_scenarios", "accounts", sandbox.sandbox_id)
    assert output == "/root/secret 4\n1:root\n= 1000\n"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved, as one unpacked from an archive is."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--component", "client", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    [path] = prefix.rglob("libhutch.so")
    return path


@pytest.fixture(scope="module")
def flags(library):
    sanitizers = " -fsanitize=address,undefined" if "libasan" in output_of("readelf", "-d", library) else ""
    return "-std=c99 -Wall -Wextra -Wpedantic -Werror" + sanitizers


def test_the_example_builds_with_pkg_config(library, flags, tmp_path):
    found = output_of("pkg-config", "--cflags", "--libs", "hutch", PKG_CONFIG_PATH=library.parent / "pkgconfig")
    output_of("cc", *flags.split(), EXAMPLE / "example.c", *shlex.split(found), "-o", tmp_path / "example")
    assert output_of(tmp_path / "example", LD_LIBRARY_PATH=library.parent) == "10 EUR is 12.50 USD\n"


def test_the_example_builds_with_cmake(prefix, flags, tmp_path):
    output_of("cmake", "-S", EXAMPLE, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", CFLAGS=flags)
    output_of("cmake", "--build", tmp_path)
    assert output_of(tmp_path / "hutch_example") == "10 EUR is 12.50 USD\n"


def test_the_installed_command_finds_the_installed_library(prefix):
    assert f"libhutch.so.1 => {prefix}/" in output_of("ldd", prefix / "bin/hutch")
    assert output_of(prefix / "bin/hutch", "run", "-c", "6 * 7") == "42\n"


def test_the_library_exports_what_its_header_declares_and_no_more(prefix, library):
    header = output_of("cc", "-E", "-P", prefix / "include/hutch.h")
    declared = {name for name in re.findall(r"\b(hutch_\w+)\(", header) if not name.endswith("_fn")}
    symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    later = r"hutch_(sandbox_as|api_\w+|execution_\w+|command_(connect|pid|tail)|context_download_\w+|client_await_\w+)"
    nodes = {name: "HUTCH_2" if re.fullmatch(later, name) else "HUTCH_1" for name in declared}
    assert set(symbols) == {*nodes.values()} | {f"{name}@@{nodes[name]}" for name in declared}
    assert "soname: [libhutch.so.1]" in output_of("readelf", "-d", library)


def test_the_header_is_valid_cpp(prefix):
    assert output_of("c++", "-xc++", "-fsyntax-only", "-Wpedantic", "-Werror", prefix / "include/hutch.h") == ""
