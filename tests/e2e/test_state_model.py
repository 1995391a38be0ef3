"""Seeded random runs of assignments, errors, crashes, timeouts and forks, against a model that is only dicts."""

import ast
import random
import time

import pytest

from harness.cells import fork_context

STEPS = 60
MAX_CONTEXTS = 4
# What follows an assignment in the same cell: (code, the error, whether the assignment stays).
ENDINGS = [
    ("pass", None, True),
    ("pass", None, True),
    ("1 / 0", "ZeroDivisionError", True),
    ("raise SystemExit", "SystemExit", True),
    ("os._exit(3)", "KernelCrash", False),
    ("os.abort()", "KernelCrash", False),
    ("ctypes.string_at(0)", "KernelCrash", False),
    ("os.kill(os.getpid(), 9)", "KernelCrash", False),
]
DEAF = "signal.signal(2, signal.SIG_IGN); time.sleep(600)"
SLOW_ENDINGS = {15: ("time.sleep(600)", "CellTimeout", True), 45: (DEAF, "CellTimeout", False)}


@pytest.mark.parametrize("seed", range(3))
def test_variables_are_what_the_model_says(server, sandbox, seed):
    chance, client = random.Random(seed), server.interpreter(sandbox)

    def execute(context, code, **fields):
        events = client.post("/execute", json={"code": code, "context_id": context, **fields}).events()
        assert events[-1]["type"] == "end_of_execution"
        return {event["type"]: event for event in events}

    def check(context):
        assert ast.literal_eval(execute(context, "state")["result"]["text"]) == models[context]

    execute("python", "import ctypes, os, signal, time; state = {}")
    models = {"python": {}}
    for step in range(STEPS):
        context = chance.choice(list(models))
        if chance.random() < 0.15:
            if len(models) == MAX_CONTEXTS:
                dropped = chance.choice([other for other in models if other != context])
                client.request("DELETE", f"/contexts/{dropped}")
                del models[dropped]
            models[fork_context(server, sandbox, context).id] = dict(models[context])

        # Sometimes the checkpoint is taken while idle, and sometimes just before the cell.
        time.sleep(chance.choice([0, 0, 0.02, 0.04]))
        name, (code, error, stays) = chance.choice("abcde"), SLOW_ENDINGS.get(step, chance.choice(ENDINGS))
        limit = {"timeout": 2} if step in SLOW_ENDINGS else {}
        events = execute(context, f"state[{name!r}] = {step}\n{code}", **limit)

        assert events.get("error", {}).get("name") == error, (step, code)
        if stays:
            models[context][name] = step
        else:
            assert "the last one to finish" in events["error"]["value"]
        if chance.random() < 0.4:
            check(chance.choice(list(models)))

    for context in models:
        check(context)
