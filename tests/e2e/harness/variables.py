"""Copying a sandbox, and finding out which variables the copy lacks."""

import re

from .cells import run


def fork(sandbox):
    [copy] = sandbox.fork()
    assert not isinstance(copy, Exception), copy
    return copy


def not_carried(copy):
    """The cause for each name, as the copy's first cell is told."""
    return causes("".join(run(copy, "pass").logs.stderr))


def snapshot(server, sandbox):
    """The API's reply, with the cause for each name that the save itself left out."""
    reply = server.control.post(f"/sandboxes/{sandbox.sandbox_id}/snapshots").json()
    return reply, causes(" ".join(reply["notCarried"]))


def causes(told):
    pieces = re.split(r"((?:\w+, )*\w+) (?:was|were) not carried: ", told)
    return {name: cause for names, cause in zip(pieces[1::2], pieces[2::2], strict=True) for name in names.split(", ")}
