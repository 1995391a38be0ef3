// The routes of contexts, cells and their history.

import type { Link } from "./link";
import { readLines } from "./streams";

export interface Context {
  id: string;
  language: string;
}

export interface Execution {
  id: string;
  index: number;
  context_id: string;
  language: string;
  code: string;
  code_bytes_dropped: number;
  status: string;
  execution_count: number | null;
  submitted_at: string;
  wall_us: number | null;
}

/** A cell chooses these values, so their types are checked where they are shown. */
export type Result = { type: "result" } & {
  [form in "text" | "html" | "svg" | "png" | "jpeg" | "markdown" | "latex" | "json" | "data"]?: unknown;
};

export type CellEvent =
  | Result
  | { type: "stdout" | "stderr"; text: unknown }
  | { type: "error"; name: unknown; value: unknown; traceback: unknown }
  | { type: "tool_call" | "past_tool_call"; name: unknown }
  | { type: "dropped"; count: number }
  | { type: "keepalive" | "number_of_executions" | "end_of_execution" };

export const isUnfinished = (record: Execution) => record.status === "queued" || record.status === "running";

const pathOf = (id: string) => `/hutch/v1/executions/${encodeURIComponent(id)}`;

export async function listContexts(link: Link, signal: AbortSignal): Promise<Context[]> {
  return (await link.interpreter("/contexts", { signal })).json();
}

export async function listCells(link: Link, query: Record<string, string>, signal: AbortSignal): Promise<Execution[]> {
  return (await link.interpreter(`/hutch/v1/executions?${new URLSearchParams(query)}`, { signal })).json();
}

export async function getCell(link: Link, id: string, signal: AbortSignal): Promise<Execution> {
  return (await link.interpreter(pathOf(id), { signal })).json();
}

/** Peeking leaves the output undelivered, so the sandbox still keeps all of it for the client that sent the cell. */
export async function* followCell(link: Link, id: string, from: number, peek: boolean, signal: AbortSignal) {
  yield* readLines<CellEvent>(await link.interpreter(`${pathOf(id)}/events?from=${from}&peek=${peek}`, { signal }));
}

/** Returns the cell's id. The cell is detached, so it holds no connection and outlives the page. */
export async function runCell(link: Link, context: Context, code: string): Promise<string> {
  const where = context.id === context.language ? { language: context.language } : { context_id: context.id };
  const response = await link.interpreter("/execute", { method: "POST", json: { code, detach: true, ...where } });
  await response.body?.cancel();
  return response.headers.get("Hutch-Execution-Id") ?? "";
}

export async function interruptCell(link: Link, id: string): Promise<void> {
  await (await link.interpreter(`${pathOf(id)}/interrupt`, { method: "POST" })).json();
}

export async function fetchNotebook(link: Link, contextId: string): Promise<Response> {
  return link.interpreter(`/hutch/v1/contexts/${encodeURIComponent(contextId)}/notebook`);
}
