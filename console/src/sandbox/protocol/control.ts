// Finds a sandbox through the routes that take the API key.

import { ApiError, getJson, path } from "../../api/client";
import { currentKey } from "../../api/session";
import type { EndedSandbox, ListedSandbox } from "../../api/types";

export interface SandboxDetail extends ListedSandbox {
  lifecycle: { onTimeout: "kill" | "pause"; autoResume: boolean };
}

interface Found {
  live?: SandboxDetail;
  ended?: EndedSandbox;
  /** An administrator gave no owner, or the wrong one, and the sandbox is this key's. */
  otherOwner?: string;
}

/** The path at which a sandbox is described, paused and killed. */
export const controlPath = (id: string, owner?: string) =>
  owner ? path`/hutch/v1/admin/sandboxes/${id}` : path`/sandboxes/${id}`;

async function look(id: string, owner: string | undefined, signal: AbortSignal): Promise<Found> {
  try {
    return { live: await getJson<SandboxDetail>(controlPath(id, owner), { signal }) };
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 404)) throw error;
  }
  const target = `/hutch/v1/${owner ? "admin/" : ""}ended-sandboxes?sandboxID=${encodeURIComponent(id)}`;
  return { ended: (await getJson<EndedSandbox[]>(target, { signal }))[0] };
}

export async function findSandbox(id: string, owner: string | undefined, signal: AbortSignal): Promise<Found> {
  const { admin, name } = currentKey();
  let found = await look(id, owner, signal);
  if (admin && !owner && !found.live && !found.ended) found = await look(id, name, signal);
  const actual = (found.live ?? found.ended)?.key;
  return actual && actual !== (owner ?? name) ? { otherOwner: actual } : found;
}
