// Which cell the running code works for. A promise cannot be cancelled, so each `await` in a cell's
// code asks whether its cell was stopped, and if so never goes on. Only promises pass a cell on:
// the callbacks of timers and servers belong to none, and outlast an interrupt.
"use strict";

const { promiseHooks } = require("node:v8");

/** @typedef {{ wasStopped: boolean }} Owner */

/** It is valid anywhere, since a function's text may be sent to a worker or a browser. */
const CHECK = "globalThis.$hutchWasStopped?.() && await new Promise(() => {})";

/** @type {Owner | undefined} */
let current;

class Identity {
  /** @param {object} target */
  constructor(target) {
    // biome-ignore lint/correctness/noConstructorReturn: a subclass then adds its fields to the target.
    return target;
  }
}

/** Adds a private field to a promise. A property would be printed, and a WeakMap is far slower. */
class Owned extends Identity {
  #owner = current;

  /** @param {object} promise */
  static ownerOf(promise) {
    return #owner in promise ? promise.#owner : undefined;
  }
}

/** @param {Owner | undefined} owner */
function workFor(owner) {
  current = owner;
}

function install() {
  Object.defineProperty(globalThis, "$hutchWasStopped", { value: () => current?.wasStopped });
  promiseHooks.createHook({
    init: (promise) => current && new Owned(promise),
    before: (promise) => workFor(Owned.ownerOf(promise)),
    after: () => workFor(undefined),
  });
}

module.exports = { CHECK, currentOwner: () => current, install, workFor };
