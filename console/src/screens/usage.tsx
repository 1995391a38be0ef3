import { getJson } from "../api/client";
import { currentKey, otherOwner } from "../api/session";
import type { KeyInfo } from "../api/types";
import { formatBytes, formatDate, formatDuration, formatNumber, MIB } from "../format";
import { useResource } from "../hooks";
import { href } from "../router";
import { Async, Badge, Card, type Column, Facts, PageHeader, SearchBox, Table } from "../ui";
import { NoMatch, search, useFilters } from "./filters";
import { KeyStats } from "./stat";

const POLL_MS = 5000;

function formatByteHours(byteSeconds: number): string {
  const mibHours = byteSeconds / MIB / 3600;
  return `${formatNumber(mibHours < 1024 ? mibHours : mibHours / 1024)} ${mibHours < 1024 ? "MiB" : "GiB"}-hours`;
}

function formatTraffic(sent: number, received: number): string {
  return `${formatBytes(sent)} sent, ${formatBytes(received)} received`;
}

export function Totals({ usage }: Pick<KeyInfo, "usage">) {
  return (
    <Card title="Total usage" actions={usage.since && <span class="hint">Since {formatDate(usage.since)}</span>}>
      <Facts
        items={[
          ["Sandboxes created", formatNumber(usage.sandboxesCreated)],
          ["Sandbox time", formatDuration(usage.sandboxSeconds)],
          ["CPU time", formatDuration(usage.cpuSeconds)],
          ["Memory", formatByteHours(usage.memoryByteSeconds)],
          ["Storage", formatByteHours(usage.storageByteSeconds)],
          ["Sandboxes’ traffic", formatTraffic(usage.networkSentBytes, usage.networkReceivedBytes)],
          ["API traffic", formatTraffic(usage.apiSentBytes, usage.apiReceivedBytes)],
        ]}
      />
    </Card>
  );
}

function OneKey({ name }: { name: string }) {
  const { admin } = currentKey();
  const info = useResource(
    (signal) => getJson<KeyInfo>("/hutch/v1/key", { owner: otherOwner(name), signal }),
    [name],
    POLL_MS,
  );
  return (
    <>
      <PageHeader
        title={admin ? name : "Usage"}
        description="What this key holds now, and what it has used in all."
        back={admin ? { label: "Usage", href: href(["usage"]) } : undefined}
      >
        {admin && (
          <a class="button" href={href(["sandboxes"], { owner: name })}>
            Show its sandboxes
          </a>
        )}
      </PageHeader>
      <Async resource={info}>
        {(key) => (
          <>
            <KeyStats info={key} />
            <Totals usage={key.usage} />
          </>
        )}
      </Async>
    </>
  );
}

function against(value: number, quota: number | null, format: (value: number) => string) {
  return (
    <span>
      {format(value)}
      {quota ? <span class="muted"> of {format(quota)}</span> : null}
    </span>
  );
}

const COLUMNS: Column<KeyInfo>[] = [
  {
    title: "Key",
    cell: ({ name, admin }) => (
      <span class="row">
        <a href={href(["usage", name])}>{name}</a>
        {admin && <Badge tone="info">Administrator</Badge>}
      </span>
    ),
  },
  {
    title: "Running",
    kind: "number",
    cell: ({ current, quotas }) => against(current.running, quotas.maxSandboxes, formatNumber),
  },
  { title: "Memory", kind: "number", cell: ({ current }) => formatBytes(current.memoryBytes) },
  {
    title: "Storage",
    kind: "number",
    cell: ({ current, quotas }) => against(current.storageBytes, quotas.maxStorageBytes, formatBytes),
  },
  { title: "Created", kind: "number", cell: ({ usage }) => formatNumber(usage.sandboxesCreated) },
  { title: "Sandbox time", kind: "number", cell: ({ usage }) => formatDuration(usage.sandboxSeconds) },
  { title: "CPU time", kind: "number", cell: ({ usage }) => formatDuration(usage.cpuSeconds) },
  {
    title: "Traffic",
    kind: "number",
    cell: ({ usage }) =>
      formatBytes(usage.networkSentBytes + usage.networkReceivedBytes + usage.apiSentBytes + usage.apiReceivedBytes),
  },
];

function AllKeys() {
  const [{ q }, change] = useFilters();
  const keys = useResource((signal) => getJson<KeyInfo[]>("/hutch/v1/admin/keys", { signal }), [], POLL_MS);
  const show = (all: KeyInfo[]) => {
    const rows = search(all, q, ({ name }) => [name]);
    return (
      <Card flush>
        {rows.length > 0 ? (
          <Table filter={q} label="Keys" columns={COLUMNS} rows={rows} rowKey={({ name }) => name} />
        ) : (
          <NoMatch />
        )}
      </Card>
    );
  };
  return (
    <>
      <PageHeader
        title="Usage"
        description="What each key holds now, against its quotas, and what it has used in all."
      />
      <div class="row">
        <SearchBox label="Search keys" value={q} onInput={(text) => change({ q: text })} />
      </div>
      <Async resource={keys}>{show}</Async>
      <p class="hint">
        Keys and their quotas are changed on the server, with <code>hutchd keys</code>.
      </p>
    </>
  );
}

export function UsageScreen({ name }: { name?: string }) {
  const own = currentKey();
  if (!own.admin) return <OneKey name={own.name} />;
  return name ? <OneKey name={name} /> : <AllKeys />;
}
