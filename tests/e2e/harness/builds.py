"""Building templates over the API, as one key."""

import uuid
from types import SimpleNamespace

from e2b import Template

from harness.waiting import wait_until


def base(**options):
    return Template(**options).from_base_image()


class Builder:
    """For a server or a tenant. Its `log` has the messages of the last build()."""

    def __init__(self, caller):
        self.caller, self.control, self.options = caller, caller.control, caller.sdk_options
        self.log = []

    def build(self, recipe, name=None, **options):
        """Returns once it is ready, sooner than the SDK's own polling would."""
        info = self.start(recipe, name, **options)
        status = self.wait(info)
        assert status["status"] == "ready", (status["reason"], self.log)
        return info

    def failure(self, recipe, name=None, **options):
        status = self.wait(self.start(recipe, name, **options))
        assert status["status"] == "error", self.log
        return status["reason"]

    def start(self, recipe, name=None, **options):
        return Template.build_in_background(recipe, name or f"t-{uuid.uuid4().hex[:8]}", **options, **self.options)

    def send_steps(self, asked, body):
        """Starts the build that a POST to /v3/templates answered with."""
        path = f"/v2/templates/{asked['templateID']}/builds/{asked['buildID']}"
        assert self.control.post(path, json=body).status == 202
        return SimpleNamespace(template_id=asked["templateID"], build_id=asked["buildID"])

    def status(self, info):
        path, self.log = f"/templates/{info.template_id}/builds/{info.build_id}/status", []
        while (status := self.control.get(f"{path}?logsOffset={len(self.log)}").json())["logEntries"]:
            self.log += [entry["message"] for entry in status["logEntries"]]
        return status

    def wait(self, info):
        path = f"/templates/{info.template_id}/builds/{info.build_id}/status?limit=0"
        wait_until(lambda: self.control.get(path).json()["status"] in ("ready", "error"), "the build has ended")
        return self.status(info)

    def start_endless(self, name=None):
        """Returns in the middle of its second step."""
        info = self.start(base().run_cmd("touch first").run_cmd("echo under way; sleep 600"), name)
        wait_until(lambda: self.status(info) and "under way" in self.log, "the step runs")
        return info

    def cached(self):
        return [line.startswith("CACHED") for line in self.log if line.startswith(("CACHED [", "["))]

    def create(self, template, **options):
        return self.caller.create_sandbox(template=getattr(template, "template_id", template), **options)

    def output(self, template, command):
        with self.create(template) as sandbox:
            return sandbox.commands.run(command).stdout
