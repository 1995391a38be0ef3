// Frames on the socket to init. common/kernel_kind.h has the contract.
"use strict";

const net = require("node:net");
const { withoutInterrupts } = require("./interrupts");
const { writeAll } = require("./streams");

const CHANNEL_FD = 3; // Node marks it close-on-exec as it starts.
const HEADER_BYTES = 8;
const READ_BYTES = 64 * 1024;
const EVENT_MAX_BYTES = 32 * 1024 * 1024;

/** From enum message_type in common/protocol.h, whose numbers never change. */
const Message = Object.freeze({
  READY: 1,
  CONFIGURE: 8,
  CELL_ENVS: 26,
  CELL_CODE: 28,
  CELL_STARTED: 29,
  CELL_RESULT: 30,
  CELL_ERROR: 31,
  CELL_DONE: 32,
  OPEN_CONTEXT: 33,
  CANCEL: 50,
  INQUIRY: 58,
  CELL_NOTEBOOK: 60,
});

/**
 * @param {number} type
 * @param {Buffer | string} [payload]
 */
function send(type, payload = "") {
  const body = typeof payload === "string" ? Buffer.from(payload) : payload;
  const frame = Buffer.concat([new Uint8Array(Uint32Array.of(type, body.length).buffer), body]);
  withoutInterrupts(() => writeAll(CHANNEL_FD, frame));
}

/**
 * Returns the socket, which must be paused while a cell runs: what had been read would be lost if an
 * interrupt terminated this code.
 * @param {(type: number, payload: string) => void} onFrame
 * @param {() => void} onClose
 */
function listen(onFrame, onClose) {
  const buffer = Buffer.alloc(READ_BYTES);
  /** @type {number | undefined} */
  let type; // while a payload is being read
  let part = Buffer.alloc(HEADER_BYTES);
  let filled = 0;

  function finishPart() {
    if (type !== undefined) onFrame(type, part.toString());
    const header = type === undefined ? new Uint32Array(part.buffer) : [undefined, HEADER_BYTES];
    [type, part, filled] = [header[0], Buffer.alloc(Number(header[1])), 0];
  }

  /** @param {number} size */
  function callback(size) {
    for (let used = 0; used < size; ) {
      const copied = buffer.copy(part, filled, used, size);
      used += copied;
      filled += copied;
      while (filled === part.length) finishPart();
    }
    return true;
  }

  const options = { fd: CHANNEL_FD, readable: true, writable: false, onread: { buffer, callback } };
  return new net.Socket(options).on("error", onClose).on("close", onClose);
}

module.exports = { EVENT_MAX_BYTES, Message, listen, send };
