// One output of a cell. Only the isolated frame ever reads any of it as markup.
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Result } from "../protocol/cells";
import { toSpans } from "./ansi";
import { DataTable } from "./data-table";
import { asText, type Output } from "./outputs";
import { findTable } from "./table";

const TEXT_MAX_CHARS = 100_000;
const SPANS_MAX = 2000;
const MARKUP_MAX_CHARS = 2 << 20;
const FRAME_MAX_HEIGHT = 1200;

function Text({ text, kind }: { text: string; kind: string }) {
  const box = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(kind !== "result");
  useEffect(() => {
    if (isAtEnd.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [text]);
  const onScroll = ({ currentTarget: { scrollTop, clientHeight, scrollHeight } }: { currentTarget: HTMLElement }) => {
    isAtEnd.current = scrollTop + clientHeight >= scrollHeight - 2;
  };

  const spans = toSpans(text.slice(0, TEXT_MAX_CHARS));
  // Each colored span is an element, so the earliest of very many go without their colors.
  const plain = spans.splice(0, Math.max(spans.length - SPANS_MAX, 0));
  return (
    <pre ref={box} class={`output-text output-${kind}`} onScroll={onScroll}>
      {plain.map((span) => span.text).join("")}
      {spans.map((span, index) => (
        <span key={index} class={span.className}>
          {span.text}
        </span>
      ))}
      {text.length > TEXT_MAX_CHARS && <span class="muted"> … (the rest is not shown)</span>}
    </pre>
  );
}

function IsolatedFrame({ markup, title }: { markup: string; title: string }) {
  const frame = useRef<HTMLIFrameElement>(null);
  const [height, setHeight] = useState(48);
  useEffect(() => {
    const listen = ({ source, data }: MessageEvent) => {
      if (source === frame.current?.contentWindow && data?.height > 0 && Number.isFinite(data.height))
        setHeight(Math.min(data.height, FRAME_MAX_HEIGHT));
    };
    addEventListener("message", listen);
    return () => removeEventListener("message", listen);
  }, []);
  // The frame has no origin to address.
  const send = () => frame.current?.contentWindow?.postMessage(markup, "*");
  return (
    <iframe
      ref={frame}
      class="output-frame"
      title={title}
      src="frame.html"
      sandbox="allow-scripts"
      referrerpolicy="no-referrer"
      loading="lazy"
      height={height}
      onLoad={send}
    />
  );
}

function Figure({ source, description }: { source: string; description: string }) {
  const [isBroken, setIsBroken] = useState(false);
  if (isBroken) return <p class="hint">This image cannot be shown.</p>;
  return (
    <img
      class="output-figure"
      src={source}
      alt={description.slice(0, 200) || "Figure"}
      onError={() => setIsBroken(true)}
    />
  );
}

/** IPython's wrappers have only their class's name for a text, so their content is shown instead. */
function textOf({ markdown, text, latex, json }: Result): string {
  const plain = asText(text);
  const content = asText(latex) || (json === undefined ? "" : JSON.stringify(json, null, 2));
  return asText(markdown) || (plain.startsWith("<IPython.") ? content || plain : plain || content);
}

function ResultView({ result }: { result: Result }) {
  const text = textOf(result);
  const format = (["png", "jpeg"] as const).find((name) => asText(result[name]));
  if (format) return <Figure source={`data:image/${format};base64,${result[format]}`} description={text} />;
  const table = findTable(result);
  if (table) return <DataTable table={table} />;

  // The HTML of a data frame with no columns shows nothing.
  const markup = text.startsWith("Empty DataFrame") ? "" : asText(result.html) || asText(result.svg);
  const fits = markup.length <= MARKUP_MAX_CHARS;
  const hasScripts = /<script/i.test(markup);
  return (
    <>
      {markup && fits && <IsolatedFrame markup={markup} title={asText(result.html) ? "HTML result" : "SVG result"} />}
      {!fits && <p class="hint">This result is too large to show in full. It is in the notebook's download.</p>}
      {fits && hasScripts && <p class="hint">This result has scripts, which the console does not run.</p>}
      {(!markup || !fits || hasScripts) && text && <Text kind="result" text={text} />}
    </>
  );
}

export function OutputView({ output }: { output: Output }) {
  // An output never changes, and the notebook is drawn again every second.
  return useMemo(() => {
    if (output.kind === "result") return <ResultView result={output.result} />;
    return output.kind === "note" ? <p class="hint">{output.text}</p> : <Text kind={output.kind} text={output.text} />;
  }, [output]);
}
