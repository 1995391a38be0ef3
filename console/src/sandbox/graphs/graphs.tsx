// What a sandbox has used over time, against its limits.
import { useState } from "preact/hooks";
import { getJson, path } from "../../api/client";
import { formatBytes, formatCount, formatNumber } from "../../format";
import { useResource } from "../../hooks";
import { Async, Empty, Segments } from "../../ui";
import { Graph } from "./graph";

const REFRESH_MS = 2000;
const RANGES = [
  { id: "300", label: "5 minutes" },
  { id: "3600", label: "1 hour" },
  { id: "Infinity", label: "All" },
];

interface Sample {
  timestampUnix: number;
  cpuCount: number;
  cpuUsedPct: number;
  memUsed: number;
  memTotal: number;
  diskUsed: number;
  diskTotal: number;
}

const formatPercent = (value: number) => `${formatNumber(value)}%`;

export function Graphs({ id, owner }: { id: string; owner?: string }) {
  const [range, setRange] = useState("Infinity");
  const load = (signal: AbortSignal) => getJson<Sample[]>(path`/sandboxes/${id}/metrics`, { owner, signal });
  const resource = useResource(load, [id], REFRESH_MS);

  const draw = (all: Sample[]) => {
    const last = all.at(-1);
    if (!last)
      return (
        <Empty icon="chart" title="No samples yet">
          The server samples a sandbox while it runs, and starts afresh when it is restarted.
        </Empty>
      );
    const samples = all.filter((sample) => sample.timestampUnix >= last.timestampUnix - Number(range));
    const times = samples.map((sample) => sample.timestampUnix);
    const graph = (
      title: string,
      field: keyof Sample,
      limit: number,
      format: typeof formatBytes,
      limitText: string,
    ) => <Graph {...{ title, times, limit, format, limitText }} values={samples.map((sample) => sample[field])} />;
    return (
      <>
        <div class="row">
          <Segments label="Time span" items={RANGES} selected={range} onSelect={setRange} />
        </div>
        <div class="columns graphs">
          {graph("CPU", "cpuUsedPct", 100, formatPercent, formatCount(last.cpuCount, "CPU"))}
          {graph("Memory", "memUsed", last.memTotal, formatBytes, formatBytes(last.memTotal))}
          {graph("Disk", "diskUsed", last.diskTotal, formatBytes, formatBytes(last.diskTotal))}
        </div>
      </>
    );
  };
  return <Async resource={resource}>{draw}</Async>;
}
