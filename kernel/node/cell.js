// Runs one cell at a time, and gives each exactly one ending.
"use strict";

const { setImmediate } = require("node:timers"); // A cell may replace the global one.
const vm = require("node:vm");
const { Message, send, waitForInit } = require("./channel");
const environment = require("./environment");
const interrupts = require("./interrupts");
const modules = require("./modules");
const results = require("./results");
const { rewrite } = require("./rewrite");
const { note, writeAll } = require("./streams");
const syntax = require("./syntax");
const system = require("./system");
const tasks = require("./tasks");
const tracebacks = require("./tracebacks");
const usage = require("./usage");
const variables = require("./variables");

const STATUS_OF_SIGINT = 130;

/** @typedef {{ name: string, value: string, traceback: string }} Failure */
/**
 * @typedef {object} Request
 * @property {number} number which no other cell has
 * @property {number} count the execution count
 * @property {boolean} isForNotebook
 * @property {string} source
 * @property {boolean} isTypeScript
 * @property {import("./environment").Variables} envs
 * @property {() => void} onDone
 */
/**
 * @typedef {object} Progress
 * @property {boolean} wasStopped
 * @property {() => Buffer} finishMeasuring
 * @property {import("./environment").Variables} previousEnvs
 * @property {Promise<unknown>} [answer] what the cell ends with, in the place of its last value
 * @property {(value: unknown) => void} [giveAnswer]
 */
/** @typedef {Request & Progress} Cell */

/** @type {Cell | undefined} */
let running;

/** Unwinds the code that called process.exit(). */
class ProcessExit extends Error {}

/**
 * @param {string} name
 * @param {string} value
 * @returns {Failure}
 */
const failureOf = (name, value) => ({ name, value, traceback: `${name}: ${value}` });

/**
 * @param {Cell} cell
 * @param {Failure} [failure]
 */
function finish(cell, failure) {
  interrupts.withoutInterrupts(() => {
    if (cell !== running) return;
    running = undefined;
    interrupts.setRunning(0);
    environment.apply(cell.previousEnvs);
    if (failure) send(Message.CELL_ERROR, results.encode({ type: "error", ...failure }));
    send(Message.CELL_DONE, cell.finishMeasuring());
    cell.onDone();
  });
}

/** @param {number} number */
function interrupt(number) {
  tasks.workFor(undefined); // Code that was terminated has not said that it is over.
  if (running?.number !== number) return;
  running.wasStopped = true;
  finish(running, failureOf("Interrupted", "The cell was interrupted. Variables are kept."));
}

/**
 * @param {string} text
 * @param {import("./typescript").Place} place
 */
function offsetOf(text, { line, column }) {
  const breaks = /\r\n|[\n\r\u2028\u2029]/g;
  for (let i = 1; i < line; i++) breaks.exec(text);
  return breaks.lastIndex + column;
}

/** @param {Cell} cell */
function compile({ number, source, isTypeScript }) {
  tracebacks.remember(number, source, (place) => place);
  const parsed = syntax.parse(source, isTypeScript);
  const { edits, declared, isStrict } = rewrite(parsed);
  const { code, trace } = parsed;
  tracebacks.remember(number, source, (place) =>
    trace(system.acorn().getLineInfo(code, edits.trace(offsetOf(edits.text, place)))),
  );
  const compiled = vm.runInThisContext(edits.text, { filename: tracebacks.fileOf(number), displayErrors: false });
  variables.declare(declared, isStrict);
  return compiled;
}

/** What the code from rewrite.js calls. */
class Helpers {
  /** @type {unknown} */
  value;
  import = modules.importForCell;
  importNames = modules.importNames;
  bindImports = variables.bindImports;
  shadow = variables.shadow;
  share = variables.share;
  checkAssignment = variables.checkAssignment;

  get meta() {
    return modules.describeCell();
  }

  /**
   * Gives back its name to a function's text, which may be sent to a worker.
   * @param {() => unknown} made
   */
  keepName(made) {
    const text = String(made).replace("(", () => `${made.name}(`);
    Object.defineProperty(made, "toString", { value: () => text, configurable: true, writable: true });
  }
}

/** @param {Cell} cell */
async function evaluate(cell) {
  const helpers = new Helpers();
  await compile(cell)(helpers);
  const last = await helpers.value;
  helpers.value = undefined; // The cell's functions keep the helpers alive.
  const value = cell.answer ? await cell.answer : last;
  if (value === undefined || cell !== running) return;
  const bundle = await bundleOf(value);
  if (cell === running) show(bundle, true);
}

/**
 * @param {Cell} cell
 * @param {any} thrown
 */
function fail(cell, thrown) {
  if (cell !== running) return;
  const failure = tracebacks.describe(thrown, cell.number);
  // The signal also reaches the cell's children, whose death may be noticed first.
  if (thrown instanceof Error && isOfSigint(thrown)) interrupts.awaitSignal();
  if (interrupts.hasCome(cell.number)) interrupt(cell.number);
  else finish(cell, failure);
}

/** @param {Error & { signal?: unknown, status?: unknown }} error */
const isOfSigint = (error) => error.signal === "SIGINT" || error.status === STATUS_OF_SIGINT;

/** @param {Request} request */
function start(request) {
  const previousEnvs = environment.apply(request.envs);
  const cell = { ...request, wasStopped: false, previousEnvs, finishMeasuring: usage.measure() };
  running = cell;
  interrupts.setRunning(cell.number);
  send(Message.CELL_STARTED, Buffer.from(Uint32Array.of(cell.count).buffer));
  // It runs as a microtask, where a termination leaves nothing of Node's half done. It ends a turn
  // of the event loop later, so that what it queued and its unhandled rejections are told with it.
  tasks.workFor(cell);
  Promise.resolve(cell)
    .then(evaluate)
    .then(
      () => setImmediate(finish, cell),
      (thrown) => setImmediate(fail, cell, thrown),
    );
  tasks.workFor(undefined);
}

/** @param {unknown} value */
function bundleOf(value) {
  return results.bundleOf(value, running?.isForNotebook ?? false);
}

/**
 * @param {import("./results").Bundle} bundle
 * @param {boolean} isMain
 */
function show(bundle, isMain) {
  const event = results.encodeResult(bundle, isMain);
  if (!running) return note("A result was dropped, as no cell was running.");
  send(Message.CELL_RESULT, event);
  if (running.isForNotebook && !isMain) waitForInit(); // Or text that follows could overtake it.
}

/** Keeps the running cell from ending until answer() is called. */
function awaitAnswer() {
  const cell = running;
  if (cell) cell.answer ??= new Promise((resolve) => (cell.giveAnswer = resolve));
}

/** @param {() => unknown} make gives the running cell's value */
function answer(make) {
  awaitAnswer();
  running?.giveAnswer?.(make());
}

/**
 * Stands for process.exit(), which would lose the variables.
 * @param {number | string | null} [status]
 * @returns {never}
 */
function exit(status) {
  const call = `process.exit(${status ?? process.exitCode ?? 0})`;
  const owner = tasks.currentOwner() ?? running;
  if (owner) owner.wasStopped = true;
  if (running && owner === running)
    finish(running, failureOf("ProcessExit", `${call} ended the cell. Variables are kept.`));
  else note(`Background work called ${call}. The context goes on.`);
  throw new ProcessExit(call);
}

/** @param {unknown} thrown by a callback, or by a promise that nothing awaits */
function reportUncaught(thrown) {
  if (thrown instanceof ProcessExit) return;
  const { traceback } = tracebacks.describe(thrown, running?.number ?? 0);
  writeAll(2, Buffer.from(`${traceback.replace(/^(Uncaught )?/, "Uncaught ")}\n`));
}

module.exports = { answer, awaitAnswer, bundleOf, exit, interrupt, reportUncaught, show, start };
