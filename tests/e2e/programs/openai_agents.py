"""Runs a session of the OpenAI Agents SDK's E2B extension, with no model. Prints what it saw."""

import asyncio
import io
import json
import sys
from pathlib import Path

import through_proxy  # noqa: F401
from agents import set_tracing_disabled
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest
from agents.sandbox.entries import File
from agents.sandbox.types import User
from e2b import AsyncTemplate, Template

SERVE = """
nohup python3 -u -m http.server 8000 >log 2>&1 &
until grep -q Serving log; do sleep 0.05; done
"""


async def main(*users: str) -> None:
    set_tracing_disabled(True)
    manifest = Manifest(entries={"index.html": File(content=b"from the manifest")}, users=[User(name=n) for n in users])
    # The extension adds a manifest's users with a plain useradd, so the template's default account must be root.
    template = "as-root" if users else None
    if template:
        await AsyncTemplate.build(Template().from_template("base").set_user("root"), template)
    options = E2BSandboxClientOptions(sandbox_type="e2b", template=template, exposed_ports=(8000,))
    session = await E2BSandboxClient().create(manifest=manifest, options=options)
    async with session:
        await session.write(Path("note.txt"), io.BytesIO(b"written"))
        assert (await session.exec(SERVE)).ok()
        seen = {
            "note": (await session.read(Path("note.txt"))).read().decode(),
            "users": [(await session.exec("whoami", user=user)).stdout.decode().strip() for user in [*users, "user"]],
            "url": (await session.resolve_exposed_port(8000)).url_for("http"),
        }
        print(json.dumps(seen), flush=True)
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main(*sys.argv[1:]))
