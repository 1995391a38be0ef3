import type { KeyInfo } from "../api/types";
import { formatBytes, formatNumber } from "../format";
import { Meter } from "../ui";

interface StatProps {
  label: string;
  value: number;
  limit?: number | null;
  format?: (value: number) => string;
  note?: string;
}

/** One figure, against its limit if it has one. A row of them goes in a `stats` element. */
export function Stat({ label, value, limit, format = formatNumber, note }: StatProps) {
  return (
    <section class="card stat" aria-label={label}>
      <h2>{label}</h2>
      <p>
        <strong>{format(value)}</strong> {limit ? <span class="muted">of {format(limit)}</span> : null}
      </p>
      {limit ? <Meter label={`${label} in use`} value={value} max={limit} /> : null}
      {note && <p class="hint">{note}</p>}
    </section>
  );
}

/** What a key holds now. */
export function KeyStats({ info: { current, quotas } }: { info: KeyInfo }) {
  return (
    <div class="stats">
      <Stat
        label="Running"
        value={current.running}
        limit={quotas.maxSandboxes}
        note={quotas.maxSandboxes ? undefined : "No quota"}
      />
      <Stat label="Paused" value={current.paused} note="Files and variables kept" />
      <Stat label="Memory" value={current.memoryBytes} format={formatBytes} note="At the last sample" />
      <Stat
        label="Storage"
        value={current.storageBytes}
        limit={quotas.maxStorageBytes}
        format={formatBytes}
        note={quotas.maxStorageBytes ? undefined : "No quota"}
      />
    </div>
  );
}
