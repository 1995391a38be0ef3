// One shell on a terminal in the sandbox: its output across lost connections, and its input in order.

import { isTemporary, type Link } from "../protocol/link";
import { envelope, readEnvelopes } from "../protocol/streams";
import { sleep, whileVisible } from "../waiting";

const RETRY_MS = 1000;
const RETRIES_MAX = 30;
const INPUT_MAX_BYTES = 1 << 20;
const INPUT_PIECE_BYTES = 16 << 10;

export interface Size {
  rows: number;
  cols: number;
}

interface Message {
  event?: { start?: { offsets?: { pty?: number } }; data?: { pty?: string }; end?: { status: string } };
}

export interface Screen {
  /** Resolves once the bytes are drawn, which sets the pace of a program that floods its terminal. */
  write(bytes: Uint8Array): Promise<void>;
  onConnection(isConnected: boolean): void;
  onInputLost(): void;
}

export class Shell {
  // It is named by a tag, which is known even if the reply to its start is lost.
  private readonly process = { tag: `console-${crypto.getRandomValues(new BigUint64Array(1)).join("")}` };
  private readonly closing = new AbortController();
  private wasRequested = false;
  private isConnected = false;
  private offset = 0;
  private status: string | undefined;
  private input = ""; // a byte in each character
  private isSizeStale = false;
  private isSending = false;

  constructor(
    private readonly link: Link,
    private readonly screen: Screen,
    private size: Size,
  ) {}

  /** Starts the shell, or goes on from where an earlier call left it. Resolves with how the shell ended. */
  async run(until: AbortSignal): Promise<string> {
    const signal = AbortSignal.any([until, this.closing.signal]);
    for (let failures = 0; this.status === undefined; ) {
      try {
        await whileVisible(signal, (visible) => this.listen(visible));
      } catch (error) {
        failures = this.isConnected ? 1 : failures + 1;
        this.isConnected = false;
        if (signal.aborted || !isTemporary(error) || failures > RETRIES_MAX) throw error;
        this.screen.onConnection(false);
        await sleep(RETRY_MS, signal);
      }
    }
    return this.status;
  }

  write(bytes: string): void {
    if (this.status !== undefined) return;
    if (this.input.length + bytes.length > INPUT_MAX_BYTES) this.screen.onInputLost();
    else this.input += bytes;
    void this.flush();
  }

  resize(size: Size): void {
    this.size = size;
    this.isSizeStale = true;
    void this.flush();
  }

  /** Ends the shell and all that it started. The request outlives the page. */
  close(): void {
    if (this.closing.signal.aborted) return;
    this.closing.abort();
    if (this.status !== undefined) return;
    const json = { process: this.process, signal: "SIGNAL_SIGKILL" };
    this.link.envd("/process.Process/SendSignal", { method: "POST", json, keepalive: true }).catch(() => {});
  }

  private open(signal: AbortSignal): Promise<Response> {
    const start = {
      process: { cmd: "/bin/bash", args: ["-i", "-l"], envs: { TERM: "xterm-256color" } },
      pty: { size: this.size },
      tag: this.process.tag,
    };
    const [method, message] = this.wasRequested
      ? ["Connect", { process: this.process, from: { pty: this.offset } }]
      : ["Start", start];
    this.wasRequested = true;
    const headers = { "Content-Type": "application/connect+json", "Keepalive-Ping-Interval": "20" };
    return this.link.envd(`/process.Process/${method}`, { method: "POST", headers, body: envelope(message), signal });
  }

  private async listen(signal: AbortSignal): Promise<void> {
    for await (const { event } of readEnvelopes<Message>(await this.open(signal))) {
      if (event?.start) {
        this.offset = event.start.offsets?.pty ?? this.offset;
        this.isConnected = true;
        this.screen.onConnection(true);
        void this.flush();
      } else if (event?.data?.pty) {
        const bytes = Uint8Array.from(atob(event.data.pty), (character) => character.charCodeAt(0));
        this.offset += bytes.length;
        await this.screen.write(bytes);
      } else if (event?.end) {
        this.status = event.end.status;
      }
    }
    this.status ??= "unknown status";
  }

  /** One request at a time, since requests on different connections could overtake each other. */
  private async flush(): Promise<void> {
    if (this.isSending) return;
    this.isSending = true;
    const { process, link, closing } = this;
    while (
      this.isConnected &&
      this.status === undefined &&
      !closing.signal.aborted &&
      (this.input || this.isSizeStale)
    ) {
      if (this.isSizeStale) {
        this.isSizeStale = false;
        await link
          .call("process.Process/Update", { process, pty: { size: this.size } }, closing.signal)
          .catch(() => {});
        continue;
      }
      const input = { pty: btoa(this.input.slice(0, INPUT_PIECE_BYTES)) };
      this.input = this.input.slice(INPUT_PIECE_BYTES);
      await link.call("process.Process/SendInput", { process, input }, closing.signal).catch(() => {
        // It may or may not have arrived, and what follows a hole could be a different command.
        this.input = "";
        this.screen.onInputLost();
      });
    }
    this.isSending = false;
  }
}
