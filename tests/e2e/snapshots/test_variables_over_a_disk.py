"""A pause leaves the files on the disk, so its variables are loaded over files that may have changed since."""

import tarfile

from harness.accounts import needs_root
from harness.cells import run, value_of
from harness.restarts import archives_of, connect

pytestmark = needs_root

CELL = """
import numpy
class Report:
    def __getstate__(self): return 'report'
    def __setstate__(self, path): open(path, 'w').close()
log = open('log', 'a'); log.write('held')
mapped = numpy.memmap('mapped', 'uint8', 'w+', shape=100)
report, x = Report(), 1
"""


def test_buffers_are_written_once_however_often_it_is_paused_and_stopped(site):
    server = site.start()
    sandbox = server.create_sandbox()
    run(sandbox, CELL)
    sandbox.pause()
    [path] = archives_of(server)
    with tarfile.open(path) as archive:
        assert archive.getnames() == ["hutch.json", "history/000000", "variables/0/000000", "report.json"]
    for _ in range(2):
        server.stop()
        server = site.start()
        assert value_of(connect(server, sandbox), "read('log'), len(mapped), x") == ("held", 100, 1)


def test_older_variables_leave_newer_files_alone(site):
    server = site.start()
    sandbox = server.create_sandbox()
    run(sandbox, CELL)
    sandbox.pause()
    sandbox = connect(server, sandbox)
    run(sandbox, "log.write(' on'); log.close(); open('report', 'w').write('done'); open('mapped', 'w').write('less')")
    server.kill()

    sandbox = connect(site.start(), sandbox)
    note = "".join(run(sandbox, "pass").logs.stderr)
    assert value_of(sandbox, "x, [read(name) for name in ('log', 'report', 'mapped')]") == (
        1,
        ["held on", "done", "less"],
    )
    assert "so /home/user/log may have it already" in note
    assert "report was not carried: PermissionError: [Errno 1] it would change a file" in note
    assert "mapped was not carried: its file /home/user/mapped has become too short" in note
