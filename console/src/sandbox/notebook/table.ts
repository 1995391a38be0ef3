// Finds a table in a result: a data frame's columns, or JSON that is a list of records.

import type { Result } from "../protocol/cells";
import { asText } from "./outputs";

export interface Table {
  names: string[];
  /** How many of the first columns are row labels. */
  labelCount: number;
  rowCount: number;
  valueAt(row: number, name: string): unknown;
}

const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** Row labels come last in `data`, unmarked. They are the names that the heading of pandas' own HTML lacks. */
function countLabels(names: string[], heading: string): number {
  if (!heading.includes("<th></th>")) return Number(names.at(-1) === "index");
  const columnCount = names.findLastIndex((name) => heading.includes(`>${name}<`)) + 1;
  return columnCount ? names.length - columnCount : 0;
}

/** JavaScript sorts an object's names that are whole numbers, such as years, and puts them first. */
function isReordered(names: string[], heading: string): boolean {
  if (!/^\d+$/.test(names[0] ?? "")) return false;
  const titles = new Map(heading.split(/<\/?th>/).map((title, index) => [title, index]));
  const places = names.flatMap((name) => titles.get(name) ?? []);
  return places.some((place, index) => place < (places[index - 1] ?? 0));
}

function fromColumns(data: Record<string, unknown>, html: string): Table | undefined {
  const columns = Object.values(data);
  if (!columns.length || !columns.every(Array.isArray)) return undefined;
  const names = Object.keys(data);
  const heading = html.slice(0, Math.max(html.indexOf("</tr>"), 0));
  if (isReordered(names, heading)) return undefined;
  const labelCount = countLabels(names, heading);
  names.unshift(...names.splice(names.length - labelCount));
  const rowCount = columns.reduce((most, column) => Math.max(most, column.length), 0);
  return { names, labelCount, rowCount, valueAt: (row, name) => (data[name] as unknown[])[row] };
}

function fromRecords(rows: Record<string, unknown>[]): Table | undefined {
  const names = [...new Set(rows.flatMap(Object.keys))];
  if (!names.length) return undefined;
  const valueAt = (row: number, name: string) => (Object.hasOwn(rows[row] ?? {}, name) ? rows[row]?.[name] : undefined);
  return { names, labelCount: 0, rowCount: rows.length, valueAt };
}

export function findTable({ data, json, html }: Result): Table | undefined {
  // The point of a pandas Styler is its formatting, which only its HTML has.
  if (asText(html).includes('<table id="T_')) return undefined;
  if (isRecord(data)) return fromColumns(data, asText(html));
  return Array.isArray(json) && json.every(isRecord) ? fromRecords(json) : undefined;
}
