"""The streamed request that carries many answers of host tools."""

from harness.client import next_event


def assert_answers_pass_at_once(interpreter):
    """Each call is made only once the last one's answer has arrived, and all are answered in one request."""
    with interpreter.execute("ask(ask(ask(0)))", tools=[{"name": "ask"}]) as events:

        def lines():
            for _ in range(3):
                call = next_event(events, "tool_call")
                yield f'{call["id"]} {{"value": {call["args"][0] + 1}}}\n'.encode()
            assert next_event(events, "result")["text"] == "3"

        assert interpreter.post("/hutch/v1/tool-calls", body=lines()).json() == {"delivered": 3}
