// Frames on the socket to init. common/kernel_kind.h has the contract.
"use strict";

const { readSync } = require("node:fs");
const net = require("node:net");
const { withoutInterrupts } = require("./interrupts");
const { whenReady, writeAll } = require("./streams");

const CHANNEL_FD = 3; // Node marks it close-on-exec as it starts.
const HEADER_BYTES = 8;
const READ_BYTES = 64 * 1024;
const EVENT_MAX_BYTES = 32 * 1024 * 1024;

/** From enum message_type in common/protocol.h, whose numbers never change. */
const Message = Object.freeze({
  READY: 1,
  CONFIGURE: 8,
  ACCEPTED: 23,
  CELL_ENVS: 26,
  CELL_CODE: 28,
  CELL_STARTED: 29,
  CELL_RESULT: 30,
  CELL_ERROR: 31,
  CELL_DONE: 32,
  OPEN_CONTEXT: 33,
  CANCEL: 50,
  SYNC: 53,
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

const buffer = Buffer.alloc(READ_BYTES);
/** @type {(type: number, payload: string) => void} */
let onRequest;
/** @type {number | undefined} */
let type; // while a payload is being read
let part = Buffer.alloc(HEADER_BYTES);
let filled = 0;
let unansweredSyncs = 0;

function finishPart() {
  if (type === Message.ACCEPTED) unansweredSyncs--;
  else if (type !== undefined) onRequest(type, part.toString());
  const header = type === undefined ? new Uint32Array(part.buffer) : [undefined, HEADER_BYTES];
  [type, part, filled] = [header[0], Buffer.alloc(Number(header[1])), 0];
}

/**
 * Returns false at the end of the stream.
 * @param {number} size of what has been read into the buffer
 */
function takeBytes(size) {
  for (let used = 0; used < size; ) {
    const copied = buffer.copy(part, filled, used, size);
    used += copied;
    filled += copied;
    while (filled === part.length) finishPart();
  }
  return size > 0;
}

/**
 * Returns the socket, which must be paused while a cell runs: what had been read would be lost if an
 * interrupt terminated this code.
 * @param {typeof onRequest} onFrame
 * @param {() => void} onClose
 */
function listen(onFrame, onClose) {
  onRequest = onFrame;
  const options = { fd: CHANNEL_FD, readable: true, writable: false, onread: { buffer, callback: takeBytes } };
  return new net.Socket(options).on("error", onClose).on("close", onClose);
}

/** Blocks until init has handled all that was sent. */
function waitForInit() {
  withoutInterrupts(() => {
    send(Message.SYNC);
    unansweredSyncs++;
  });
  for (let isOpen = true; isOpen && unansweredSyncs > 0; )
    whenReady(() => withoutInterrupts(() => (isOpen = takeBytes(readSync(CHANNEL_FD, buffer)))));
}

module.exports = { EVENT_MAX_BYTES, Message, listen, send, waitForInit };
