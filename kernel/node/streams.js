// Standard output and error. Node's own streams queue without bound when a pipe is full, and stall
// for good if an interrupt comes during a write. These block, and keep no state.
"use strict";

const { writeSync } = require("node:fs");
const { Writable } = require("node:stream");

const RETRY_MS = 1;
const neverSet = new Int32Array(new SharedArrayBuffer(4));

/**
 * Repeats a read or a write until the descriptor is ready for it. The channel does not block, and a
 * child process may change the pipes likewise.
 * @template T
 * @param {() => T} transfer
 */
function whenReady(transfer) {
  for (;;) {
    try {
      return transfer();
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") throw error;
      Atomics.wait(neverSet, 0, 0, RETRY_MS);
    }
  }
}

/**
 * @param {number} fd
 * @param {Uint8Array} bytes
 */
function writeAll(fd, bytes) {
  for (let done = 0; done < bytes.length; ) done += whenReady(() => writeSync(fd, bytes, done));
}

class BlockingStream extends Writable {
  /** @param {number} fd */
  constructor(fd) {
    super({ autoDestroy: false, emitClose: false });
    this.fd = fd;
  }

  /**
   * @param {string | Uint8Array} chunk
   * @param {any[]} rest an encoding, a callback, or both
   */
  write(chunk, ...rest) {
    const encoding = typeof rest[0] === "string" ? /** @type {BufferEncoding} */ (rest[0]) : "utf8";
    if (typeof chunk !== "string" && !ArrayBuffer.isView(chunk))
      throw new TypeError(`write() takes a string or bytes, not ${typeof chunk}`);
    writeAll(this.fd, typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk);
    if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
    return true;
  }

  /**
   * Later cells need the stream, so it stays open.
   * @param {any[]} args
   */
  end(...args) {
    if (typeof args[0] === "function") this.write("", args[0]);
    else this.write(args[0] ?? "", ...args.slice(1));
    process.nextTick(() => this.emit("finish"));
    return this;
  }
}

function install() {
  const [stdout, stderr] = [new BlockingStream(1), new BlockingStream(2)];
  for (const [name, value] of Object.entries({ stdout, stderr }))
    Object.defineProperty(process, name, { value, configurable: true, enumerable: true });
  // With ignoreErrors, each line would queue a callback, and a loop that prints would fill memory.
  Object.assign(console, new console.Console({ stdout, stderr, ignoreErrors: false }));
}

/** @param {string} sentence */
function note(sentence) {
  writeAll(2, Buffer.from(`[hutch] ${sentence}\n`));
}

module.exports = { install, note, whenReady, writeAll };
