"""Each control call of the Python SDK, sync and async, and each that Hutch does not offer."""

import asyncio
import inspect
import uuid

import e2b
import pytest
from e2b import SandboxException, SandboxNotFoundException, SandboxQuery, SandboxState
from e2b_code_interpreter import AsyncSandbox, Sandbox

pytestmark = pytest.mark.sanitized


async def done(result):
    return await result if inspect.isawaitable(result) else result


def both_ways(job):
    """Makes a test of a job that takes a function which gives the SDK's class of that name."""

    @pytest.mark.parametrize("prefix", ["", "Async"], ids=["sync", "async"])
    def test(prefix):
        interpreters = {"Sandbox": Sandbox, "AsyncSandbox": AsyncSandbox}
        asyncio.run(job(lambda name: interpreters.get(prefix + name) or getattr(e2b, prefix + name)))

    return test


@both_ways
async def test_a_sandboxs_whole_life(sdk):
    name = uuid.uuid4().hex
    sandboxes = sdk("Sandbox")
    sandbox = await done(sandboxes.create(metadata={"test": name}, idempotency_key=name))
    await done(sandbox.run_code("kept = 7"))
    assert (await done(sandbox.get_metrics()))[-1].mem_used > 0
    await done(sandbox.update_network({"deny_out": ["0.0.0.0/0"]}))
    assert (await done(sandbox.get_info())).network["deny_out"] == ["0.0.0.0/0"]

    assert [await done(sandbox.pause()), await done(sandbox.beta_pause())] == [True, False]
    await done(sandbox.set_paused_retention(600))
    query = SandboxQuery(metadata={"test": name}, state=[SandboxState.PAUSED])
    assert [info.sandbox_id for info in await done(sandboxes.list(query).next_items())] == [sandbox.sandbox_id]
    with pytest.raises(SandboxException, match="paused"):
        await done(sandbox.fork())
    await done(sandbox.connect())

    snapshot = await done(sandbox.create_snapshot(name=name))
    assert await done(sandbox.list_snapshots().next_items()) == [snapshot]
    assert await done(sdk("Template").exists(name))
    for copy in [await done(sandboxes.create(name)), *await done(sandbox.fork(count=2))]:
        assert (await done(copy.run_code("kept += 1; kept"))).text == "8"
        assert await done(copy.kill())
    assert await done(sandboxes.delete_snapshot(snapshot.snapshot_id))
    assert not await done(sdk("Template").delete(name))

    assert await done(sandboxes.kill(sandbox.sandbox_id))
    for call in (sandbox.pause, sandbox.connect, sandbox.get_metrics, sandbox.create_snapshot, sandbox.fork):
        with pytest.raises(SandboxNotFoundException):
            await done(call())
    with pytest.raises(e2b.AuthenticationException):
        await done(sandboxes.create(api_key="e2b_00"))


@pytest.mark.one_server
@both_ways
async def test_templates_are_listed_and_found(sdk):
    templates = sdk("Template")
    [before] = await done(templates.list().next_items())
    await done((await done(sdk("Sandbox").create())).kill())
    [after] = await done(templates.list(limit=1).next_items())

    assert ("base" in after.names, after.spawn_count) == (True, before.spawn_count + 1)
    assert [await done(templates.exists("base")), await done(templates.alias_exists("other"))] == [True, False]


@both_ways
async def test_what_is_not_offered_says_so(sdk):
    with pytest.raises(e2b.SandboxException, match="Hutch does not offer the MCP gateway"):
        await done(sdk("Sandbox").create(mcp={"duckduckgo": {}}))


def test_a_sandboxs_own_ports_lead_nowhere(server, sandbox):
    assert sandbox.get_host(8000).endswith("." + server.env["E2B_DOMAIN"])
