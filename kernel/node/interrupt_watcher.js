// A thread that waits for SIGINT, as the main thread may be in a loop that never yields. It asks the
// main thread to end the cell. If that is not done soon, it has V8 terminate whatever is running.
"use strict";

const { Session } = require("node:inspector");
const vm = require("node:vm");
const { parentPort, workerData } = require("node:worker_threads");
const { Gate, Slot } = require("./interrupt_state");

const PATIENCE_MS = 100;

/** @type {Int32Array} */
const shared = workerData;
const context = vm.createContext();

/**
 * Returns when SIGINT comes. Only the innermost of such calls does.
 * @param {() => void} work
 */
function runUntilSigint(work) {
  context.work = work;
  try {
    vm.runInContext("work()", context, { breakOnSigint: true });
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code !== "ERR_SCRIPT_EXECUTION_INTERRUPTED") throw error;
  }
}

function sleep() {
  Atomics.store(shared, Slot.WATCHING, 1);
  Atomics.notify(shared, Slot.WATCHING);
  for (;;) Atomics.wait(shared, Slot.WATCHING, 1);
}

/** @param {Session} session */
function terminate(session) {
  const claim = (/** @type {number} */ from) => Atomics.compareExchange(shared, Slot.GATE, from, Gate.ASKING) === from;
  if (!claim(Gate.OPEN) && !claim(Gate.ASKED)) return;
  if (Atomics.load(shared, Slot.RUNNING) === Atomics.load(shared, Slot.INTERRUPTED))
    session.post("Runtime.terminateExecution");
  Atomics.store(shared, Slot.GATE, Gate.ASKED);
}

function interrupt() {
  const cell = Atomics.load(shared, Slot.RUNNING);
  if (cell !== 0) Atomics.store(shared, Slot.INTERRUPTED, cell);
  Atomics.add(shared, Slot.SIGNALS, 1);
  Atomics.notify(shared, Slot.SIGNALS);
  if (cell === 0) return;
  parentPort?.postMessage(cell);
  /** @type {Session | undefined} */
  let session;
  while (Atomics.wait(shared, Slot.RUNNING, cell, PATIENCE_MS) === "timed-out") {
    if (!session) {
      session = new Session();
      session.connectToMainThread();
    }
    terminate(session);
    parentPort?.postMessage(cell); // The handler of the last one may be what was terminated.
  }
  session?.disconnect();
}

// Without the outer call, a SIGINT that came between two inner ones would end the process.
for (;;) {
  runUntilSigint(() => {
    for (;;) {
      runUntilSigint(sleep);
      interrupt();
    }
  });
}
