// Every request that the console makes.
import { endSession, session } from "./session";

const PAGE_SIZE = 100;
const READ_TIMEOUT_MS = 20_000;

/** The status is 0 if no reply came. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export interface RequestOptions {
  method?: string;
  json?: unknown;
  body?: BodyInit;
  headers?: Record<string, string>;
  /** Has an administrator read as the key of this name. */
  owner?: string;
  /** Leaves the key out, for a request that brings other credentials. */
  anonymous?: boolean;
  signal?: AbortSignal;
  /** Lets the request outlive the page. */
  keepalive?: boolean;
}

function unreachable(): ApiError {
  return new ApiError(0, "The server cannot be reached.");
}

async function failureOf(response: Response): Promise<ApiError> {
  const message: unknown = (await response.json().catch(() => null))?.message;
  return new ApiError(response.status, typeof message === "string" ? message : `HTTP status ${response.status}`);
}

/** Throws an ApiError unless the reply is a success. A key that the server no longer knows is signed out. */
export async function request(path: string, options: RequestOptions = {}): Promise<Response> {
  const secret = options.anonymous ? undefined : session.value.secret;
  const headers = new Headers(options.headers);
  if (secret) headers.set("X-API-Key", secret);
  if (options.owner) headers.set("Hutch-Owner", options.owner);
  if (options.json !== undefined) headers.set("Content-Type", "application/json");
  const body = options.json === undefined ? options.body : JSON.stringify(options.json);

  const response = await fetch(path, {
    method: options.method ?? (body === undefined ? "GET" : "POST"),
    headers,
    body,
    signal: options.signal,
    keepalive: options.keepalive,
    cache: "no-store",
    credentials: "same-origin",
    redirect: "error",
  }).catch((error: unknown) => {
    throw options.signal?.aborted && options.signal.reason?.name !== "TimeoutError" ? error : unreachable();
  });
  if (response.ok) return response;

  const failure = await failureOf(response);
  if (failure.status === 401 && secret && secret === session.value.secret && !headers.has("X-Access-Token"))
    endSession("The server no longer accepts your key. It may have been revoked.");
  throw failure;
}

/** A server that never answers would otherwise leave a screen loading for good. */
function read(path: string, options: RequestOptions): Promise<Response> {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
  return request(path, { ...options, signal: options.signal ? AbortSignal.any([options.signal, timeout]) : timeout });
}

export async function getJson<T>(path: string, options: RequestOptions = {}): Promise<T> {
  const isRead = !options.method && options.json === undefined && options.body === undefined;
  return (await (isRead ? read : request)(path, options)).json();
}

/** Follows a listing through all its pages, or until it has `max` items. */
export async function listAll<T>(path: string, options: RequestOptions = {}, max = Infinity): Promise<T[]> {
  const items: T[] = [];
  const first = `${path}${path.includes("?") ? "&" : "?"}limit=${PAGE_SIZE}`;
  let token: string | null = null;
  do {
    const response = await read(token ? `${first}&nextToken=${encodeURIComponent(token)}` : first, options);
    items.push(...(await response.json()));
    token = response.headers.get("X-Next-Token");
  } while (token && items.length < max);
  return items;
}

/** A tag for a path whose values are each one segment: path`/sandboxes/${id}`. */
export function path(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}
