// The memory that the main thread shares with the thread that waits for SIGINT.
"use strict";

const Slot = Object.freeze({
  WATCHING: 0, // 1 once SIGINT is caught
  RUNNING: 1, // the number of the running cell, or 0
  INTERRUPTED: 2, // the number of the last cell that SIGINT came for
  SIGNALS: 3, // how many have been seen
  GATE: 4,
  COUNT: 5,
});

/** Whether the main thread's JavaScript may be terminated. */
const Gate = Object.freeze({
  OPEN: 0,
  SHUT: 1, // the kernel is doing something that must not be left half done
  ASKING: 2, // the watcher is about to ask V8 for a termination
  ASKED: 3,
});

module.exports = { Gate, Slot };
