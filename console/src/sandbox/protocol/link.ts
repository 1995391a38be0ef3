// The way to one sandbox's own routes. No request through it resumes the sandbox or moves its deadline.

import { ApiError, getJson, path, type RequestOptions, request } from "../../api/client";
import { ConnectError } from "./streams";

const ENVD_PORT = "49983";
const INTERPRETER_PORT = "49999";
const NEVER_RESUME = { "Hutch-Resume": "never" };

interface Tokens {
  envdAccessToken: string;
  trafficAccessToken: string;
}

/** Whether the same request may work a little later. */
export function isTemporary(error: unknown): boolean {
  if (error instanceof ApiError) return error.status === 0 || error.status === 503;
  // A reply that is cut fails with a TypeError.
  return error instanceof ConnectError ? error.code === "unavailable" : error instanceof TypeError;
}

export class Link {
  private tokens: Promise<Tokens> | undefined;

  /** With an owner, an administrator is reading another key's sandbox, and has no tokens. */
  constructor(
    readonly id: string,
    readonly owner?: string,
  ) {}

  envd(target: string, options: RequestOptions = {}): Promise<Response> {
    return this.send(ENVD_PORT, target, options);
  }

  interpreter(target: string, options: RequestOptions = {}): Promise<Response> {
    return this.send(INTERPRETER_PORT, target, options);
  }

  /** A call of the Connect protocol that has one reply. */
  async call<T>(method: string, json: unknown, signal?: AbortSignal): Promise<T> {
    return (await this.envd(`/${method}`, { json, signal })).json();
  }

  private async send(port: string, target: string, options: RequestOptions): Promise<Response> {
    const headers = { ...options.headers, "E2b-Sandbox-Id": this.id, "E2b-Sandbox-Port": port, ...NEVER_RESUME };
    if (this.owner) return request(target, { ...options, headers, owner: this.owner });
    const tokens = await this.getTokens();
    const token: Record<string, string> =
      port === ENVD_PORT
        ? { "X-Access-Token": tokens.envdAccessToken }
        : { "E2B-Traffic-Access-Token": tokens.trafficAccessToken };
    return request(target, { ...options, headers: { ...headers, ...token }, anonymous: true });
  }

  private getTokens(): Promise<Tokens> {
    const options = { json: { timeout: 0 }, headers: NEVER_RESUME };
    this.tokens ??= getJson<Tokens>(path`/v2/sandboxes/${this.id}/connect`, options).catch((error) => {
      this.tokens = undefined;
      throw error;
    });
    return this.tokens;
  }
}
