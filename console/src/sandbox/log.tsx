// What happened to a sandbox, newest first.
import { useState } from "preact/hooks";
import { getJson, path } from "../api/client";
import { formatClock, formatDate, formatNumber } from "../format";
import { useResource } from "../hooks";
import { Async, Badge, Card, Empty, SearchBox, Segments, type Tone } from "../ui";

const REFRESH_MS = 3000;
const ENTRIES_MAX = 1000;
const LEVELS = [
  { id: "info", label: "All" },
  { id: "warn", label: "Warnings" },
  { id: "error", label: "Errors" },
];
const TONES: Record<string, Tone> = { warn: "warning", error: "danger" };

interface Entry {
  timestamp: string;
  level: string;
  message: string;
  fields: { id?: string; kind?: string; count?: string; firstAt?: string };
}

function Line({ entry: { timestamp, level, message, fields } }: { entry: Entry }) {
  return (
    <li>
      <time class="muted" dateTime={timestamp} title={formatDate(timestamp)}>
        {formatClock(timestamp)}
      </time>
      <Badge tone={TONES[level]}>
        {fields.kind?.replace("_", " ") ?? level}
        {TONES[level] && <span class="visually-hidden">, {TONES[level] === "danger" ? "error" : "warning"}</span>}
      </Badge>
      <p>
        <bdi>{message}</bdi>
        {Number(fields.count) > 1 && fields.firstAt && <span class="hint"> Since {formatClock(fields.firstAt)}.</span>}
      </p>
    </li>
  );
}

export function Log({ id, owner, isLive }: { id: string; owner?: string; isLive: boolean }) {
  const [level, setLevel] = useState("info");
  const [search, setSearch] = useState("");
  const target = `${path`/v2/sandboxes/${id}/logs`}?direction=backward&limit=${ENTRIES_MAX}&level=${level}`;
  const resource = useResource(
    (signal) => getJson<{ logs: Entry[] }>(target, { owner, signal }),
    [target],
    isLive ? REFRESH_MS : undefined,
  );
  const list = ({ logs }: { logs: Entry[] }) => {
    const shown = logs.filter(({ message }) => message.toLowerCase().includes(search.trim().toLowerCase()));
    if (!shown.length)
      return (
        <Empty icon="search" title="No entries match">
          The log tells of crashes, limits, copies and connections. What the programs print is in the notebook.
        </Empty>
      );
    return (
      <>
        <ol class="sandbox-log" aria-label="Log entries, newest first">
          {shown.map((entry, index) => (
            <Line key={entry.fields.id ?? index} entry={entry} />
          ))}
        </ol>
        {logs.length === ENTRIES_MAX && <p class="pager hint">These are the newest {formatNumber(ENTRIES_MAX)}.</p>}
      </>
    );
  };
  return (
    <>
      <div class="row">
        <SearchBox label="Search the log" value={search} onInput={setSearch} />
        <Segments label="Lowest level" items={LEVELS} selected={level} onSelect={setLevel} />
      </div>
      <Card flush>
        <Async resource={resource}>{list}</Async>
      </Card>
    </>
  );
}
