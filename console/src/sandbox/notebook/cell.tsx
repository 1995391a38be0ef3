import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { asSentence, formatClock, formatDate, formatDuration } from "../../format";
import { asError } from "../../hooks";
import { attempt, Badge, Button, type Tone } from "../../ui";
import { type Execution, followCell, interruptCell, isUnfinished } from "../protocol/cells";
import { isTemporary, type Link } from "../protocol/link";
import { type Queue, sleep, whileVisible } from "../waiting";
import { OutputView } from "./output";
import { Outputs } from "./outputs";

const DRAW_EVERY_MS = 100;
const RETRY_MS = 1000;
const RETRIES_MAX = 30;
const CODE_MAX_CHARS = 20_000;
const TONES: Record<string, Tone> = {
  queued: "neutral",
  running: "info",
  interrupted: "warning",
  aborted: "warning",
};

interface CellProps {
  link: Link;
  record: Execution;
  /** Ended cells are read through it, so that many of them take one connection. */
  queue: Queue;
  isOwn: boolean;
  /** It was just run from here, so it is brought into view. */
  isFollowed: boolean;
  onChange: () => void;
}

function useOutputs({ link, record, queue, isOwn, onChange }: CellProps) {
  const outputs = useMemo(() => new Outputs(), []);
  const [, setDrawn] = useState(0);
  const [error, setError] = useState<Error>();
  const [retries, setRetries] = useState(0);
  const isQueued = record.status === "queued";

  useEffect(() => {
    if (isQueued) return;
    const controller = new AbortController();
    const { signal } = controller;
    let timer: number | undefined;
    const draw = () => {
      timer = undefined;
      setDrawn(outputs.position);
    };
    const read = async (visible: AbortSignal) => {
      for await (const event of followCell(link, record.id, outputs.position, !isOwn, visible)) {
        outputs.add(event);
        timer ??= setTimeout(draw, DRAW_EVERY_MS);
      }
      if (!outputs.isComplete) throw new TypeError("the connection was lost");
    };
    const follow = async () => {
      for (let failures = 0; !outputs.isComplete; failures++)
        await whileVisible(signal, read).catch((thrown) => {
          if (!isTemporary(thrown) || failures >= RETRIES_MAX) throw thrown;
          return sleep(RETRY_MS, signal);
        });
      draw();
    };
    setError(undefined);
    (isUnfinished(record) ? follow().then(onChange) : queue.run(follow)).catch((thrown) => {
      if (!signal.aborted) setError(asError(thrown));
    });
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [isQueued, retries]);
  return { outputs, error, retry: () => setRetries(retries + 1) };
}

export function Cell(props: CellProps) {
  const { link, record, isFollowed, onChange } = props;
  const { outputs, error, retry } = useOutputs(props);
  const element = useRef<HTMLElement>(null);
  useEffect(() => {
    if (isFollowed) element.current?.scrollIntoView({ block: "nearest" });
  }, [isFollowed, outputs.isComplete]);

  const interrupt = () => attempt(() => interruptCell(link, record.id)).then(onChange);
  const isCodeCut = record.code_bytes_dropped > 0 || record.code.length > CODE_MAX_CHARS;
  return (
    <article ref={element} class="cell" aria-label={`Cell ${record.execution_count ?? record.status}`}>
      <span class="cell-count mono muted">[{record.execution_count ?? " "}]</span>
      <pre class="cell-code">
        {record.code.slice(0, CODE_MAX_CHARS)}
        {isCodeCut && <span class="muted"> … (the rest is not shown)</span>}
      </pre>
      <div class="cell-status hint">
        {record.status !== "ok" && (
          <Badge tone={TONES[record.status] ?? "danger"}>{record.status.replaceAll("_", " ")}</Badge>
        )}
        {isUnfinished(record) && !link.owner && (
          <Button small icon="stop" onClick={interrupt}>
            Interrupt
          </Button>
        )}
        <time dateTime={record.submitted_at} title={formatDate(record.submitted_at)}>
          {formatClock(record.submitted_at)}
        </time>
        {record.wall_us !== null && <span>{formatDuration(record.wall_us / 1e6)}</span>}
      </div>
      <div class="cell-outputs">
        {outputs.isTrimmed && <p class="hint">Earlier output of this cell is not shown.</p>}
        {outputs.items.map((output) => (
          <OutputView key={output.key} output={output} />
        ))}
        {error && (
          <p class="row hint" role="alert">
            The output could not be read. {asSentence(error.message)}
            <Button small onClick={retry}>
              Try again
            </Button>
          </p>
        )}
      </div>
    </article>
  );
}
