import "@xterm/xterm/css/xterm.css";

import { useEffect, useRef, useState } from "preact/hooks";
import { asSentence } from "../../format";
import { asError } from "../../hooks";
import { Badge, Button, confirm, Notice, type Tone, toast } from "../../ui";
import type { Link } from "../protocol/link";
import { Shell } from "./shell";

interface Status {
  label: string;
  tone: Tone;
  detail?: string;
}

const CONNECTING: Status = { label: "Connecting", tone: "neutral" };
const CONNECTED: Status = { label: "Connected", tone: "good" };
const RECONNECTING: Status = { label: "Reconnecting", tone: "warning" };
const ENDED = "Ended";

const disconnected = (thrown: unknown): Status => ({
  label: "Disconnected",
  tone: "danger",
  detail: asSentence(asError(thrown).message),
});

const asBytes = (text: string) =>
  Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");

async function openShell(link: Link, host: HTMLElement, report: (status: Status) => void, signal: AbortSignal) {
  // Most visits never open a terminal, and its library is the largest.
  const { openScreen } = await import("./screen");
  signal.throwIfAborted();
  const screen = openScreen(host, signal);
  const shell = new Shell(
    link,
    {
      write: (bytes) => new Promise((drawn) => screen.write(bytes, drawn)),
      onConnection: (isConnected) => report(isConnected ? CONNECTED : RECONNECTING),
      onInputLost: () => toast("Some of what you typed may not have reached the terminal.", "danger"),
    },
    { rows: screen.rows, cols: screen.cols },
  );
  screen.onData((text) => shell.write(asBytes(text)));
  screen.onBinary((bytes) => shell.write(bytes));
  screen.onResize((size) => shell.resize(size));
  screen.focus();
  signal.addEventListener("abort", () => shell.close());
  addEventListener("pagehide", () => shell.close(), { signal });
  return shell;
}

export function Terminal({ link, isRunning, isShown }: { link: Link; isRunning: boolean; isShown: boolean }) {
  const host = useRef<HTMLDivElement>(null);
  const [shell, setShell] = useState<Shell>();
  const [status, setStatus] = useState(CONNECTING);
  const [restarts, setRestarts] = useState(0);

  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    setStatus(CONNECTING);
    openShell(link, host.current as HTMLElement, setStatus, signal).then(setShell, (thrown) => {
      if (!signal.aborted) setStatus(disconnected(thrown));
    });
    return () => controller.abort();
  }, [link, restarts]);

  // A pause cuts the stream, and the same shell goes on after a resume from memory.
  useEffect(() => {
    if (!shell || !isRunning) return;
    const controller = new AbortController();
    shell.run(controller.signal).then(
      (ending) => setStatus({ label: ENDED, tone: "neutral", detail: `The shell ended (${ending}).` }),
      (thrown) => asError(thrown).name === "AbortError" || setStatus(disconnected(thrown)),
    );
    return () => controller.abort();
  }, [shell, isRunning]);

  const restart = async () => {
    const question = {
      title: "Start a new shell?",
      body: "This one and its programs will be killed.",
      action: "Start",
    };
    if (status.label === ENDED || (await confirm(question))) setRestarts(restarts + 1);
  };
  return (
    <div class="terminal-panel stack" hidden={!isShown}>
      <div class="sandbox-toolbar">
        <div class="row">
          <span role="status">
            <Badge tone={status.tone}>{status.label}</Badge>
          </span>
          <span class="hint">
            <kbd>Shift</kbd> <kbd>Tab</kbd> moves the focus out. The shell ends when you leave this sandbox's page.
          </span>
        </div>
        <Button icon="refresh" onClick={restart}>
          New shell
        </Button>
      </div>
      {status.detail && <Notice tone={status.tone}>{status.detail}</Notice>}
      <div ref={host} class="terminal-screen" />
    </div>
  );
}
