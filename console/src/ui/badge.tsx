import type { ComponentChildren } from "preact";

export type Tone = "neutral" | "good" | "warning" | "danger" | "info";

export function Badge({ tone = "neutral", children }: { tone?: Tone; children: ComponentChildren }) {
  return <span class={`badge tone-${tone}`}>{children}</span>;
}

const STATE_TONES: Record<string, Tone> = {
  running: "good",
  ready: "good",
  paused: "warning",
  building: "info",
  waiting: "info",
  error: "danger",
};

/** The state of a sandbox or a build. */
export function StateBadge({ state }: { state: string }) {
  return <span class={`badge state tone-${STATE_TONES[state] ?? "neutral"}`}>{state}</span>;
}
