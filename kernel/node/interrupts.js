// The main thread's side of interrupts. See interrupt_watcher.js for the other.
"use strict";

const path = require("node:path");
const { Worker } = require("node:worker_threads");
const { Gate, Slot } = require("./interrupt_state");

const SIGNAL_PATIENCE_MS = 1000;

const shared = new Int32Array(new SharedArrayBuffer(Slot.COUNT * Int32Array.BYTES_PER_ELEMENT));
let signalsBeforeCell = 0;

/** A library's listener would take the signal from the watcher, and most of them exit. */
function reserveSigint() {
  /** @type {NodeJS.EventEmitter} */
  const emitter = process;
  for (const listener of emitter.listeners("newListener")) {
    emitter.off("newListener", /** @type {() => void} */ (listener));
    emitter.on("newListener", (event, ...rest) => event === "SIGINT" || listener.call(process, event, ...rest));
  }
}

/**
 * Resolves once SIGINT can do no harm.
 * @param {(cell: number) => void} onInterrupt may be called more than once for a cell
 */
async function watch(onInterrupt) {
  reserveSigint();
  const file = path.join(__dirname, "interrupt_watcher.js");
  const watcher = new Worker(file, { workerData: shared, execArgv: [] }).on("message", onInterrupt);
  await new Promise((resolve, reject) => watcher.once("online", resolve).once("error", reject));
  Atomics.wait(shared, Slot.WATCHING, 0);
}

/** @param {number} cell its number, or 0 for none */
function setRunning(cell) {
  if (cell !== 0) signalsBeforeCell = Atomics.load(shared, Slot.SIGNALS);
  Atomics.store(shared, Slot.RUNNING, cell);
  Atomics.notify(shared, Slot.RUNNING);
}

/** Waits until the watcher has seen a signal since the last cell began. Call it when one is on its way. */
function awaitSignal() {
  Atomics.wait(shared, Slot.SIGNALS, signalsBeforeCell, SIGNAL_PATIENCE_MS);
}

/** @param {number} cell */
function hasCome(cell) {
  return Atomics.load(shared, Slot.INTERRUPTED) === cell;
}

/**
 * Does all of the work, or is terminated before any of it. The work must run none of a cell's code.
 * @param {() => void} work
 */
function withoutInterrupts(work) {
  for (;;) {
    const gate = Atomics.compareExchange(shared, Slot.GATE, Gate.OPEN, Gate.SHUT);
    if (gate === Gate.SHUT) return work();
    if (gate === Gate.OPEN) break;
    // A termination that has been asked for, and has not yet happened, happens during this wait.
    Atomics.wait(shared, Slot.GATE, gate, 1);
    if (gate === Gate.ASKED) Atomics.compareExchange(shared, Slot.GATE, Gate.ASKED, Gate.OPEN);
  }
  try {
    work();
  } finally {
    Atomics.store(shared, Slot.GATE, Gate.OPEN);
  }
}

module.exports = { awaitSignal, hasCome, setRunning, watch, withoutInterrupts };
