"""A pytest plugin that shows each failure at once. An emulated run is long, and may be stopped before its summary."""


def pytest_runtest_logreport(report):
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)
