// The replies of the public API, as far as the console reads them. docs/openapi.yaml has them in full.

export interface KeyInfo {
  name: string;
  admin: boolean;
  createdAt: string | null;
  quotas: { maxSandboxes: number | null; maxStorageBytes: number | null };
  current: { sandboxes: number; running: number; paused: number; memoryBytes: number; storageBytes: number };
  usage: {
    since: string | null;
    sandboxesCreated: number;
    sandboxSeconds: number;
    cpuSeconds: number;
    memoryByteSeconds: number;
    storageByteSeconds: number;
    networkSentBytes: number;
    networkReceivedBytes: number;
    apiSentBytes: number;
    apiReceivedBytes: number;
  };
}

export interface ListedSandbox {
  sandboxID: string;
  templateID: string;
  alias: string;
  state: "running" | "paused";
  startedAt: string;
  endAt: string;
  expiresAt: string | null;
  cpuCount: number;
  memoryMB: number;
  diskSizeMB: number;
  metadata: Record<string, string>;
  volumeMounts: { name: string; path: string }[];
  /** The owner's name, in an administrator's listings. */
  key?: string;
}

export interface EndedSandbox {
  sandboxID: string;
  templateID: string;
  metadata: Record<string, string>;
  startedAt: string;
  endedAt: string;
  reason: string;
  key?: string;
}

export interface Template {
  templateID: string;
  names: string[];
  /** Whether it is the operator's, which every key may use. */
  isDefault: boolean;
  buildStatus: string;
  error?: string;
  cpuCount: number;
  memoryMB: number;
  diskSizeMB: number;
  spawnCount: number;
  updatedAt: string;
}

export interface Build {
  buildID: string;
  status: string;
  createdAt: string;
  finishedAt?: string;
  tags: string[];
}

export interface BuildLogEntry {
  timestamp: string;
  level: string;
  message: string;
}

export interface BuildStatus {
  status: string;
  logEntries: BuildLogEntry[];
  reason?: { message: string };
}

export interface Snapshot {
  snapshotID: string;
  sandboxID: string;
  createdAt: string;
  sizeBytes: number;
}

export interface Volume {
  volumeID: string;
  name: string;
  sizeMB: number;
}

export interface Secret {
  secretID: string;
  name: string;
  currentVersion: number;
  metadata: Record<string, string>;
  updatedAt: string;
}

export interface Durations {
  count: number;
  medianMs: number | null;
  p95Ms: number | null;
}

/** The optional parts are given only to an administrator. */
export interface Overview {
  version: string;
  startedAt: string;
  boundary: { mode: "full" | "reduced"; layers: { name: string; state: "on" | "weak" | "off"; detail: string }[] };
  load: {
    sandboxes: { starting: number; running: number; stopped: number; frozen: number; paused: number };
    maxSandboxes?: number;
    draining?: boolean;
    memory?: { availableBytes: number; totalBytes: number } | null;
    store?: { usedBytes: number; limitBytes: number };
  };
  pools?: { template: string; up: boolean; size: number; ready: number; misses: number; created: number }[];
  latency?: Record<"starts" | "restores" | "saves" | "requests", Durations & { recent: Durations }>;
  refusals?: Record<string, number>;
}
