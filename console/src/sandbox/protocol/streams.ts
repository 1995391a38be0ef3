// The two framings of streamed replies. A sandbox writes them, so each message has a size limit.

const MESSAGE_MAX_BYTES = 24 << 20;
const ENVELOPE_HEAD_BYTES = 5;
const END_OF_STREAM = 2;
const NEWLINE = 10;

async function* chunksOf(response: Response): AsyncGenerator<Uint8Array> {
  const reader = response.body?.getReader();
  if (!reader) return;
  try {
    for (let read = await reader.read(); !read.done; read = await reader.read()) yield read.value;
  } finally {
    // Gives the connection back when the caller stops early.
    reader.cancel().catch(() => {});
  }
}

/** An integer that a JavaScript number would round, such as a 64-bit id in a table, becomes its digits. */
function parseExactly<T>(text: string): T {
  if (!/[[,:] ?-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_name, value, context?: { source?: string }) =>
    /^-?\d+$/.test(context?.source ?? "") && !Number.isSafeInteger(value) ? context?.source : value,
  );
}

/** Yields each line of JSON, or null in place of one that is too large. */
export async function* readLines<T>(response: Response): AsyncGenerator<T | null> {
  const decoder = new TextDecoder();
  let line = "";
  let size = 0;
  for await (let chunk of chunksOf(response)) {
    for (;;) {
      const end = chunk.indexOf(NEWLINE);
      const part = end < 0 ? chunk : chunk.subarray(0, end);
      size += part.length;
      if (size <= MESSAGE_MAX_BYTES) line += decoder.decode(part, { stream: true });
      if (end < 0) break;
      line += decoder.decode();
      yield size <= MESSAGE_MAX_BYTES ? parseExactly<T>(line) : null;
      line = "";
      size = 0;
      chunk = chunk.subarray(end + 1);
    }
  }
}

/** The error that ends a stream of the Connect protocol. */
export class ConnectError extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

export function envelope(message: unknown): Blob {
  const text = new TextEncoder().encode(JSON.stringify(message));
  const head = new DataView(new ArrayBuffer(ENVELOPE_HEAD_BYTES));
  head.setUint32(1, text.length);
  return new Blob([head, text]);
}

/** Yields the messages of a Connect stream. Throws its error, or "unavailable" if it is cut. */
export async function* readEnvelopes<T>(response: Response): AsyncGenerator<T> {
  let held = new Uint8Array(0);
  for await (const chunk of chunksOf(response)) {
    const joined = new Uint8Array(held.length + chunk.length);
    joined.set(held);
    joined.set(chunk, held.length);
    held = joined;
    while (held.length >= ENVELOPE_HEAD_BYTES) {
      const end = ENVELOPE_HEAD_BYTES + new DataView(held.buffer, held.byteOffset).getUint32(1);
      if (end > MESSAGE_MAX_BYTES)
        throw new ConnectError("resource_exhausted", "The sandbox sent too large a message.");
      if (held.length < end) break;
      const message = JSON.parse(new TextDecoder().decode(held.subarray(ENVELOPE_HEAD_BYTES, end)));
      if (held[0] === END_OF_STREAM) {
        if (message.error) throw new ConnectError(message.error.code, message.error.message);
        return;
      }
      yield message;
      held = held.subarray(end);
    }
  }
  throw new ConnectError("unavailable", "The connection was lost.");
}
