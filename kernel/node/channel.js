// Frames on the socket to init. common/kernel_kind.h has the contract.
"use strict";

const net = require("node:net");
const { withoutInterrupts } = require("./interrupts");
const { writeAll } = require("./streams");

const CHANNEL_FD = 3; // Node marks it close-on-exec as it starts.
const HEADER_BYTES = 8;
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
 * @param {(type: number, payload: string) => void} onFrame
 * @param {() => void} onClose
 */
function listen(onFrame, onClose) {
  const socket = new net.Socket({ fd: CHANNEL_FD, readable: true, writable: false });
  /** @type {Uint32Array | undefined} */
  let header;
  socket.on("readable", () => {
    for (;;) {
      const size = header ? header[1] : HEADER_BYTES;
      /** @type {Buffer | null} */
      const bytes = size > 0 ? socket.read(size) : Buffer.alloc(0);
      if (!bytes || bytes.length < size) return;
      if (header) onFrame(header[0], bytes.toString());
      header = header ? undefined : new Uint32Array(Uint8Array.from(bytes).buffer);
    }
  });
  socket.on("error", onClose).on("close", onClose);
}

module.exports = { EVENT_MAX_BYTES, Message, listen, send };
