"""Runs the Python blocks of PAGE, given as {first line: code} in JSON, and reports what they printed."""

import collections
import contextlib
import io
import json
import sys
import types

page = sys.argv[1]
by_line: dict[int, list[str]] = collections.defaultdict(list)
by_block: dict[str, str] = {}


def recording_print(*values: object, **options: str) -> None:
    text = io.StringIO()
    print(*values, **options | {"file": text})
    by_line[sys._getframe(1).f_lineno].append(text.getvalue())
    sys.stdout.write(text.getvalue())


# A module of its own, so that inspect finds the source of a sandbox tool in the page.
module = sys.modules["page"] = types.ModuleType("page")
vars(module).update(__file__=page, print=recording_print)
for line, code in json.loads(sys.argv[2]).items():
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile("\n" * (int(line) - 1) + code, page, "exec"), vars(module))
    by_block[line] = output.getvalue()
print(json.dumps({"lines": by_line, "blocks": by_block}))
