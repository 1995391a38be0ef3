"""JavaScript and TypeScript cells: variables, results, errors, output and interrupts."""

import base64

import pytest

from harness.boundary import ways
from harness.cells import node_text
from harness.client import next_event
from harness.kernels import Kernel, jupyter_client, send_cell
from harness.waiting import wait_until

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
SLEEP = "const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))\n"


def js(sandbox, code, language="javascript", **options):
    return sandbox.run_code(code, language=language, **options)


# Each is a cell and its main result. They run in this order, in one context.
CELLS = [
    ("const a = 1; let b = 2; var c = 3; function f() { return a } class K {}", None),
    ("[a, b, c, f(), K.name].join()", "1,2,3,1,K"),
    ("const a = 10\nf()", "10"),
    ("let f = 1; const b = 2; function c() {}; var K = 4; f + b + K", "7"),
    ("let f; f", None),
    ("const { x, y: [z = 5, ...rest] } = { x: 1, y: [] }; x + z + rest.length", "6"),
    ("early(); function early() { return 1 }function late() { return 2 }late()", "2"),
    ("for (var i = 0, j; i < 3; i++) { var inner = i } for (var [k] of [[7]]); for (let own of [1]);", None),
    ("[i, j, inner, k, typeof own].join()", "3,,2,7,undefined"),
    ("function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) } const old = fib; fib = () => 1; old(9)", "2"),
    ("function bump(a) { a++; return a } bump(1)", "2"),
    ("const awaited = await Promise.resolve(4)\nawait null\nawaited", "4"),
    ("Promise.resolve(awaited + 1)", "5"),
    ("let sum = 0; for await (const n of [1, 2]) sum += await n; sum", "3"),
    ("const log = []; (async () => { await 0; log.push(1) })(); await Promise.resolve().then(() => log.push(2))", "2"),
    ("(0, eval)(`(${async (n) => await n + 1})`)(1)", "2"),
    ("try { null.x } catch { 'caught' } // A comment", "caught"),
    ("{ a: 1, b: [2] }", "{ a: 1, b: [ 2 ] }"),
    ("'only text'", "only text"),
    ("'\\ud83d' + '\\\\ud83d😀'", "\ufffd\\ud83d😀"),
    ("null", "null"),
    ("5; 1 + 1; // A constant", "2"),
    ("enum Color { Red, Blue }\nColor.Blue", "1"),
    ("const list: number[] = [1]\ntype Last = string", None),
    ("crypto.randomUUID().length", "36"),
    ("", None),
    ("export const e = 1; export function g() { return 2 } export default class H {} export { e as h }", None),
    ("e + g() + H.name", "3H"),
    ("function process(n) { return n + 1 } const URL = 'mine'", None),
    ("[process(1), URL, typeof globalThis.process.pid, typeof globalThis.URL].join()", "2,mine,number,function"),
    ("interface P { n: number }\nenum E { A, B }\nconst typed: P = { n: E.B } as P; typed.n", "1"),
    ("'use strict'; const strict = (function () { return this })(); strict === undefined", "true"),
    ("let performance = 0; function tick() { return ++performance }", None),
    ("tick(); [performance, (performance = 5), tick(), performance].join()", "1,5,6,6"),
    ("const performance = 'again'; function URL() {} function kind() { return typeof URL }", None),
    ("import { sep as URL } from 'path'; kind()", "string"),
    ("let URL = 1; kind()", "number"),
    ("function down(n) { return n ? down(n - 1) : 'end' } new Function(`${down}; return down(2)`)()", "end"),
    ("(await function () { 'use strict'; return typeof this })()", "undefined"),
    ("{ if (sum) { sum = 0 } }", "0"),
    ("x ||= 2", "1"),
    ("try { for (x of [2]); } catch (error) { error.name + x }", "TypeError1"),
    ("enum Color { Green }\nenum Color { Grey = 1 }\nObject.keys(Color).join()", "0,1,Green,Grey"),
    ("class Tree { static made: number = 0; static make() { return new Tree() } }\nTree.make()", "Tree {}"),
    ("require.main === module && __dirname", "/home/user"),
]


@pytest.mark.parametrize("language", ["javascript", "typescript"])
def test_variables_and_last_values(sandbox, language):
    for code, expected in CELLS:
        assert node_text(sandbox, code, language) == expected, code

    assert js(sandbox, "a = 2", language).error.value == "Assignment to constant variable."
    assert js(sandbox, "const a = missing()", language).error.name == "ReferenceError"
    last = js(sandbox, "a", language)
    assert (last.text, last.execution_count) == ("10", len(CELLS) + 3)


@pytest.mark.quick
@pytest.mark.sanitized
def test_contexts_and_their_settings(create_sandbox):
    sandbox = create_sandbox(envs={"REGION": "north"})
    assert [context.id for context in sandbox.list_code_contexts()] == ["python", "javascript"]
    assert "node" not in sandbox.commands.run("cat /proc/[0-9]*/comm || true").stdout
    sandbox.files.write("work/note", "")
    context = sandbox.create_code_context(cwd="work", language="ts")
    where = "[process.cwd(), process.env.REGION, process.env.ONCE, typeof mine].join()"

    node_text(sandbox, "const mine = 1", "js")

    assert node_text(sandbox, where, envs={"REGION": "south", "ONCE": "1"}) == "/home/user,south,1,number"
    assert node_text(sandbox, where) == "/home/user,north,,number"
    assert (context.language, sandbox.run_code(where, context=context).text) == (
        "typescript",
        "/home/user/work,north,,undefined",
    )
    assert node_text(sandbox, "const same = <T>(v: T) => v; same<string>(typeof mine)", "typescript") == "undefined"
    children = "require('child_process').execSync('ls /proc/$$/fd; true').toString()"
    assert node_text(sandbox, children).split() == ["0", "1", "2"]
    assert (
        node_text(sandbox, "v8 = require('v8'); v8.getHeapStatistics().heap_size_limit / require('os').totalmem() | 0")
        == "1"
    )


def test_errors_show_the_cells_own_lines(sandbox):
    node_text(sandbox, "// One\nconst fail = (n) => {\n  throw new RangeError(`bad ${n}`)\n}")

    error = js(sandbox, "type T = {\n  n: number\n}\n\nconst t: T = { n: 1 }; await fail(t.n)").error

    assert (error.name, error.value) == ("RangeError", "bad 1")
    assert error.traceback.splitlines() == [
        "RangeError: bad 1",
        "    at fail (cell[1]:3:9)",
        "        throw new RangeError(`bad ${n}`)",
        "    at cell[2]:5:30",
        "        const t: T = { n: 1 }; await fail(t.n)",
    ]
    error = js(sandbox, "console.log('never')\nconst = 1").error
    assert (error.name, error.traceback.splitlines()[1:]) == (
        "SyntaxError",
        ["    at cell[3]:2:7", "        const = 1"],
    )
    assert js(sandbox, "throw 'text'").error.value == "text"
    assert js(sandbox, "class Mine extends Error {}; Promise.reject(new Mine('no'))").error.name == "Mine"
    assert "code: 'ENOENT'" in js(sandbox, "require('fs').readFileSync('/missing')").error.traceback
    assert js(sandbox, "function deep() { deep() } deep()").error.name == "RangeError"

    stray = js(sandbox, SLEEP + "setTimeout(fail, 0, 2); Promise.reject(new Error('lost')); await sleep(5); 'on'")
    assert stray.text == "on"
    assert all(said in "".join(stray.logs.stderr) for said in ("Uncaught RangeError: bad 2", "Uncaught Error: lost"))

    left = js(sandbox, "try { process.exit(3) } finally { await 0; console.log('after') }")
    assert (left.error.name, left.error.value) == ("ProcessExit", "process.exit(3) ended the cell. Variables are kept.")
    assert (left.logs.stdout, node_text(sandbox, "t.n")) == ([], "1")

    crash = js(sandbox, "process.kill(process.pid, 'SIGKILL')").error
    assert "variables and imports are lost" in crash.value
    assert node_text(sandbox, "typeof t") == "undefined"


@ways("own", "subuids")
def test_the_memory_limit_ends_a_cell_as_it_does_in_python(confined):
    assert node_text(confined, "const kept: number[][] = []; kept.length") == "0"

    error = js(confined, "while (true) kept.push(new Array(1e6).fill(0.5))").error

    assert (error.name, "variables and imports are lost" in error.value) == ("MemoryError", True)
    assert node_text(confined, "typeof kept") == "undefined"

    # At times Node meets its own limit first, and this is how it then ends.
    fatal = "console.error('FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory')"
    assert js(confined, f"{fatal}; process.abort()").error.name == "MemoryError"
    assert js(confined, "process.abort()").error.name == "KernelCrash"


def test_output_and_displays(sandbox):
    printed = js(sandbox, "for (let i = 0; i < 3e4; i++) console.log(i); process.stderr.write('é'.repeat(3e5)); 0")
    assert "".join(printed.logs.stdout) == "".join(f"{i}\n" for i in range(30_000))
    assert "".join(printed.logs.stderr) == "é" * 300_000
    piped = "await require('stream/promises').pipeline(require('stream').Readable.from(['a']), process.stdout)"
    assert "".join(js(sandbox, f"{piped}; {piped}; console.log('b')").logs.stdout) == "aab\n"
    assert node_text(sandbox, f"'{'x' * 2_000_000}'") == "x" * 2_000_000

    shown = js(
        sandbox,
        f"""display.html('<b>a</b>'); display.markdown('# b'); display.svg('<svg/>'); display.json([1])
        display(Buffer.from('{PNG}', 'base64'), {{ n: 1 }}); display.mime({{ 'a/b': {{ c: 1 }} }});
        ({{ [Symbol.for('Jupyter.display')]: async () => ({{ 'text/html': '<i>c</i>' }}) }})""",
    ).results
    assert [shown[0].html, shown[1].markdown, shown[2].svg, shown[3].json] == ["<b>a</b>", "# b", "<svg/>", [1]]
    assert [shown[4].png, shown[5].json, shown[6].extra, shown[7].html] == [
        PNG,
        {"n": 1},
        {"a/b": {"c": 1}},
        "<i>c</i>",
    ]
    assert [result.is_main_result for result in shown] == [False] * 7 + [True]
    assert js(sandbox, "({ n: NaN })").results[0].json is None
    assert js(sandbox, "display.html(1)").error.value == "text/html must be a string or bytes, not number"

    [late] = js(sandbox, "$$.async(); setTimeout(() => $$.html('<p>'), 5)").results
    assert (late.html, late.is_main_result) == ("<p>", True)


def test_a_notebook_gets_text_and_displays_in_order(server):
    with Kernel(jupyter_client(server), name="javascript") as kernel, kernel.connect() as socket:
        messages = send_cell(socket, "for (let i = 0; i < 20; i++) { display(i); console.log(i) }")
        shown = [message["msg_type"] for message in messages if message["msg_type"] in ("display_data", "stream")]
    assert shown == ["display_data", "stream"] * 20


# Each prints once it is where it must be interrupted.
ENDLESS = [
    "say(); while (true) turns++",
    "await sleep(1); say(); while (true) turns++",
    "while (true) console.log(turns++)",
    "say(); while (true) { await null; turns++ }",
    "say(); await new Promise(() => {})",
    "async function poll() { for (;;) try { await sleep(1); say(turns++) } catch {} } await poll()",
    "await new Promise(() => setTimeout(() => { say(); while (true) turns++ }))",
    "await new Promise(() => setImmediate(() => { say(); while (true) turns++ }))",
    "say(); /(a+)+$/.test('a'.repeat(99) + '!')",
    "require('child_process').execSync('echo; exec sleep 1000', { stdio: 'inherit' })",
]


def interrupt(client, code):
    with client.execute(code, language="javascript") as events:
        next_event(events, "stdout")
        client.post("/hutch/v1/contexts/javascript/interrupt")
        assert next_event(events, "error")["name"] == "Interrupted", code


def test_an_interrupt_ends_any_cell_and_keeps_the_variables(server, sandbox):
    client = server.interpreter(sandbox)
    node_text(sandbox, SLEEP + "let turns = 1, say = console.log; process.on('SIGINT', () => process.abort()); 0")

    for code in ENDLESS:
        interrupt(client, code)
        still = js(sandbox, "const before = turns; await sleep(10); console.log(turns === before)")
        assert still.logs.stdout == ["true\n"], code

    with client.execute("while (true);", language="javascript", timeout=0.05) as events:
        assert next_event(events, "error")["name"] == "CellTimeout"
    assert node_text(sandbox, "turns > 0") == "true"


def test_a_late_interrupt_spares_the_next_cell(server, sandbox):
    client = server.interpreter(sandbox)
    node_text(sandbox, SLEEP)

    # Each first cell ends at about its time limit, either before the signal or after it.
    for tenths in range(30, 60):
        code = f"for (const end = performance.now() + {tenths / 10}; performance.now() < end; );"
        client.post("/execute", json={"code": code, "language": "js", "timeout": 0.005})
        assert node_text(sandbox, "await sleep(1); 'whole'") == "whole"


def test_an_interrupt_spares_background_work(server, sandbox):
    client = server.interpreter(sandbox)
    node_text(sandbox, SLEEP + "let ticks = 0; void (async () => { for (;;) { await sleep(1); ticks++ } })()")
    serve = """const web = require('http').createServer(async (_, reply) => { await sleep(1); reply.end('up') })
        await new Promise((resolve) => web.listen(8000, '127.0.0.1', resolve))
        console.log('listening'); await new Promise(() => {})"""

    interrupt(client, serve)

    assert node_text(sandbox, "(await fetch('http://127.0.0.1:8000')).text()") == "up"
    ticks = node_text(sandbox, "ticks")
    wait_until(lambda: node_text(sandbox, "ticks") != ticks, "the earlier cell's loop goes on")
