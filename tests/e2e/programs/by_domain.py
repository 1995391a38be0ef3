"""Uses any release of the SDK, given only E2B_DOMAIN and a proxy that resolves its names. Prints what it saw."""

import json
import os

import httpx
import through_proxy  # noqa: F401
from e2b_code_interpreter import Sandbox

assert not [name for name in os.environ if name.startswith("E2B_") and name.endswith("_URL")]

SERVE = "python3 -u -m http.server 8000"

with Sandbox.create(network={"allow_public_traffic": True}) as sandbox:
    sandbox.files.write("note.txt", "written")
    sandbox.run_code("x = 6")
    next(iter(sandbox.commands.run(SERVE, background=True)))
    seen = {
        "id": sandbox.sandbox_id,
        "cell": sandbox.run_code("x * 7").text,
        "context": sandbox.run_code("x", context=sandbox.create_code_context()).error.name,
        "command": sandbox.commands.run("cat note.txt").stdout,
        "signed": httpx.get(sandbox.download_url("note.txt")).text,
        "port": httpx.get(f"https://{sandbox.get_host(8000)}/note.txt").text,
    }
print(json.dumps(seen))
