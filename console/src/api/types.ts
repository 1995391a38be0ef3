// The replies of the public API, as far as the console reads them. docs/openapi.yaml has them in full.

export interface KeyInfo {
  name: string;
  admin: boolean;
  createdAt: string | null;
  quotas: Record<string, number | null | undefined>;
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
