// What the page keeps of one cell's events. Past the limits, the oldest output gives way.

import type { CellEvent, Result } from "../protocol/cells";

const TEXT_MAX_CHARS = 100_000;
const RESULTS_MAX_CHARS = 24 << 20;
const ITEMS_MAX = 100;

type Content = { kind: "stdout" | "stderr" | "error" | "note"; text: string } | { kind: "result"; result: Result };
export type Output = Content & { key: number; size: number };

export const asText = (value: unknown) => (typeof value === "string" ? value : "");

function contentOf(event: CellEvent | null): Content | undefined {
  switch (event?.type) {
    case undefined:
      return { kind: "note", text: "An output here is too large to show." };
    case "stdout":
    case "stderr":
      return { kind: event.type, text: asText(event.text) };
    case "result":
      return { kind: "result", result: event };
    case "error": {
      const [name, value, traceback] = [asText(event.name), asText(event.value), asText(event.traceback).trimEnd()];
      const summary = value ? `${name}: ${value}` : name;
      return { kind: "error", text: traceback.includes(name) ? traceback : `${traceback}\n${summary}`.trimStart() };
    }
    case "tool_call":
    case "past_tool_call":
      return { kind: "note", text: `Called the host tool ${asText(event.name)}.` };
    default:
      return undefined;
  }
}

export class Outputs {
  items: Output[] = [];
  /** The number of events read, from which a cut stream goes on. */
  position = 0;
  isComplete = false;
  isTrimmed = false;

  add(event: CellEvent | null): void {
    if (event?.type === "keepalive") return;
    this.position += event?.type === "dropped" ? event.count : 1;
    this.isTrimmed ||= event?.type === "dropped";
    this.isComplete ||= event?.type === "end_of_execution";
    const content = contentOf(event);
    if (!content) return;

    let key = this.position;
    const last = this.items.at(-1);
    if (content.kind !== "result") {
      if ((last?.kind === "stdout" || last?.kind === "stderr") && last.kind === content.kind) {
        content.text = last.text + content.text;
        key = last.key;
        this.items.pop();
      }
      // Half goes at once, so that a flood is not copied at every event.
      if (content.text.length > TEXT_MAX_CHARS) {
        content.text = content.text.slice(-TEXT_MAX_CHARS / 2).replace(/^.{0,500}\n/, "");
        this.isTrimmed = true;
      }
    }
    const size = content.kind === "result" ? JSON.stringify(content.result).length : content.text.length;
    this.items.push({ ...content, key, size });
    while (this.items.length > 1 && this.isOverLimit()) {
      this.items.shift();
      this.isTrimmed = true;
    }
  }

  private isOverLimit(): boolean {
    let text = 0;
    let results = 0;
    for (const item of this.items)
      if (item.kind === "result") results += item.size;
      else text += item.size;
    return this.items.length > ITEMS_MAX || text > 2 * TEXT_MAX_CHARS || results > RESULTS_MAX_CHARS;
  }
}
