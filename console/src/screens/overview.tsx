import { useState } from "preact/hooks";
import { getJson } from "../api/client";
import { currentKey } from "../api/session";
import type { KeyInfo, Overview } from "../api/types";
import { formatBytes, formatDuration, formatNumber, formatRelative } from "../format";
import { useResource } from "../hooks";
import { Async, Badge, Card, type Column, Empty, Notice, PageHeader, Segments, Table, type Tone } from "../ui";
import { KeyStats, Stat } from "./stat";
import { Totals } from "./usage";

const POLL_MS = 3000;
const LAYER_STATES: Record<string, [Tone, string]> = {
  on: ["good", "On"],
  weak: ["warning", "Weak"],
  off: ["neutral", "Off"],
};
const OPERATIONS = [
  ["starts", "Start"],
  ["restores", "Restore"],
  ["saves", "Save"],
  ["requests", "API request"],
] as const;
const REFUSALS: Record<string, string> = {
  credentials: "A missing or wrong credential",
  origin: "A foreign host name or web page",
  connections: "Too many requests at once",
  draining: "The server was draining",
  max_sandboxes: "The server was at its limit of sandboxes",
  host_memory: "The host was short of memory",
  host_disk: "The host was short of disk space",
  key_quota: "A key was at its quota",
  key_share: "A key was at its share of the server",
  store_full: "The store had no room",
  sandbox_busy: "A sandbox had too much under way",
};

type Part<Name extends keyof Overview> = NonNullable<Overview[Name]>;

function Load({ load: { sandboxes, maxSandboxes, memory, store } }: Pick<Overview, "load">) {
  return (
    <div class="stats">
      <Stat label="Running" value={sandboxes.starting + sandboxes.running} limit={maxSandboxes} />
      <Stat
        label="Paused"
        value={sandboxes.frozen + sandboxes.paused}
        note={`${formatNumber(sandboxes.frozen)} in memory${sandboxes.stopped ? `; ${formatNumber(sandboxes.stopped)} more stopped by a restart` : ""}`}
      />
      {memory && (
        <Stat
          label="Host memory"
          value={memory.totalBytes - memory.availableBytes}
          limit={memory.totalBytes}
          format={formatBytes}
        />
      )}
      {store && <Stat label="Store" value={store.usedBytes} limit={store.limitBytes} format={formatBytes} />}
    </div>
  );
}

function Pools({ pools }: { pools: Part<"pools"> }) {
  const columns: Column<(typeof pools)[number]>[] = [
    {
      title: "Template",
      cell: ({ template, up }) => (
        <span class="row">
          {template}
          {!up && <Badge tone="danger">Down</Badge>}
        </span>
      ),
    },
    { title: "Ready", kind: "number", cell: ({ ready, size }) => `${ready} of ${size}` },
    { title: "Created", kind: "number", cell: ({ created }) => formatNumber(created) },
    { title: "Found empty", kind: "number", cell: ({ misses }) => formatNumber(misses) },
  ];
  return (
    <Card title="Pools" actions={<span class="hint">Sandboxes started in advance</span>} flush>
      <Table label="Pools" columns={columns} rows={pools} rowKey={({ template }) => template} />
    </Card>
  );
}

function Latency({ latency }: { latency: Part<"latency"> }) {
  const [period, setPeriod] = useState("recent");
  const of = (id: keyof typeof latency) => (period === "recent" ? latency[id].recent : latency[id]);
  const time = (ms: number | null) => (ms === null ? <span class="muted">–</span> : formatDuration(ms / 1000));
  const columns: Column<(typeof OPERATIONS)[number]>[] = [
    { title: "Operation", cell: ([, label]) => label },
    { title: "Count", kind: "number", cell: ([id]) => formatNumber(of(id).count) },
    { title: "Median", kind: "number", cell: ([id]) => time(of(id).medianMs) },
    { title: "95th percentile", kind: "number", cell: ([id]) => time(of(id).p95Ms) },
  ];
  const periods = [
    { id: "recent", label: "Last minutes" },
    { id: "all", label: "Since start" },
  ];
  return (
    <Card
      title="Latency"
      actions={<Segments label="Period" items={periods} selected={period} onSelect={setPeriod} />}
      flush
    >
      <Table label="Latency" columns={columns} rows={[...OPERATIONS]} rowKey={([id]) => id} />
    </Card>
  );
}

function Refusals({ refusals }: { refusals: Part<"refusals"> }) {
  const rows = Object.entries(refusals)
    .filter(([, count]) => count > 0)
    .sort(([, one], [, other]) => other - one);
  const columns: Column<[string, number]>[] = [
    { title: "Reason", cell: ([reason]) => REFUSALS[reason] ?? reason },
    { title: "Requests", kind: "number", cell: ([, count]) => formatNumber(count) },
  ];
  return (
    <Card title="Refusals" actions={<span class="hint">Since start</span>} flush>
      {rows.length > 0 ? (
        <Table label="Refusals" columns={columns} rows={rows} rowKey={([reason]) => reason} />
      ) : (
        <Empty icon="check" title="No request has been refused" />
      )}
    </Card>
  );
}

function Boundary({ boundary: { mode, layers } }: Pick<Overview, "boundary">) {
  const badge = mode === "full" ? <Badge tone="good">Full mode</Badge> : <Badge tone="warning">Reduced mode</Badge>;
  return (
    <Card title="Boundary" actions={badge} flush>
      <ul class="layers">
        {layers.map(({ name, state, detail }) => (
          <li key={name}>
            <h3>{name}</h3>
            <Badge tone={LAYER_STATES[state]?.[0]}>{LAYER_STATES[state]?.[1] ?? state}</Badge>
            <p class="hint">{detail}</p>
          </li>
        ))}
      </ul>
    </Card>
  );
}

function Figures({ overview, own }: { overview: Overview; own?: KeyInfo }) {
  const { load, pools, latency, refusals, boundary } = overview;
  return (
    <>
      {load.draining && <Notice tone="warning">The server is draining, and starts no new sandboxes.</Notice>}
      {own ? <KeyStats info={own} /> : <Load load={load} />}
      <div class="columns top">
        <div class="stack">
          {own && <Totals usage={own.usage} />}
          {pools && <Pools pools={pools} />}
          {latency && <Latency latency={latency} />}
          {refusals && <Refusals refusals={refusals} />}
        </div>
        <Boundary boundary={boundary} />
      </div>
    </>
  );
}

export function OverviewScreen() {
  const load = (signal: AbortSignal) =>
    Promise.all([
      getJson<Overview>("/hutch/v1/overview", { signal }),
      currentKey().admin ? undefined : getJson<KeyInfo>("/hutch/v1/key", { signal }),
    ]);
  const resource = useResource(load, [], POLL_MS);
  const server = resource.data?.[0];
  return (
    <>
      <PageHeader
        title="Overview"
        description={
          server && `Hutch ${server.version} at ${location.host}, started ${formatRelative(server.startedAt)}.`
        }
      />
      <Async resource={resource}>{([overview, own]) => <Figures overview={overview} own={own} />}</Async>
    </>
  );
}
