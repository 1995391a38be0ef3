"""A program written for E2B's cloud. It knows nothing of Hutch: only its environment differs."""

import json

from e2b_code_interpreter import Sandbox

sandbox = Sandbox.create(timeout=120, envs={"REGION": "north"})
with open("sales.xlsx", "rb") as spreadsheet:
    sandbox.files.write("sales.xlsx", spreadsheet)
sandbox.run_code("import os, pandas as pd; df = pd.read_excel('sales.xlsx')")
run = sandbox.run_code("print(len(df)); df[df.region == os.environ['REGION']].amount.sum()")
failed = sandbox.run_code("df['no such column']")
sandbox.set_timeout(300)

again = Sandbox.connect(sandbox.sandbox_id)
again.run_code("df.to_csv('sales.csv', index=False)")
report = {
    "stdout": "".join(run.logs.stdout),
    "text": run.results[0].text,
    "error": run.error,
    "failure": failed.error.name,
    "csv": again.files.read("sales.csv"),
    "listed": sandbox.sandbox_id in [info.sandbox_id for info in Sandbox.list().next_items()],
    "killed": sandbox.kill(),
    "running": sandbox.is_running(),
}
print(json.dumps(report))
