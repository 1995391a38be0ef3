// Numbers and times as people read them.

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const MIB = 1024 * 1024;

export function formatNumber(value: number): string {
  return numbers.format(value);
}

export function formatCount(count: number, noun: string, plural = `${noun}s`): string {
  return `${formatNumber(count)} ${count === 1 ? noun : plural}`;
}

export function formatBytes(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log2(bytes) / 10)));
  return `${formatNumber(bytes / 1024 ** power)} ${units[power]}`;
}

export function formatDuration(seconds: number): string {
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${formatNumber(seconds < 0.01 ? seconds * 1000 : Math.round(seconds * 1000))} ms`;
  if (seconds < 59.95) return `${formatNumber(seconds)} s`;
  const whole = Math.round(seconds);
  const pair = (large: number, unit: string, small: number, smallUnit: string) =>
    `${formatNumber(Math.floor(large))} ${unit}${small >= 1 ? ` ${Math.floor(small)} ${smallUnit}` : ""}`;
  if (whole < 3600) return pair(whole / 60, "min", whole % 60, "s");
  if (whole < 86400) return pair(whole / 3600, "h", (whole % 3600) / 60, "min");
  return pair(whole / 86400, "d", (whole % 86400) / 3600, "h");
}

export function formatDate(time: string | number): string {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? "unknown" : dates.format(date);
}

export function formatClock(time: string | number): string {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? "unknown" : clock.format(date);
}

/** As in "5 min ago" or "in 2 h". */
export function formatRelative(time: string | number): string {
  const ahead = (new Date(time).getTime() - Date.now()) / 1000;
  if (Number.isNaN(ahead)) return "unknown";
  const seconds = Math.abs(ahead);
  if (seconds < 60) return ahead > 5 ? "in < 1 min" : "just now";
  const [size, unit] = seconds < 3570 ? [60, "min"] : seconds < 2 * 86400 ? [3600, "h"] : [86400, "days"];
  const span = `${formatNumber(Math.round(seconds / size))} ${unit}`;
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

/** The server's messages start in lower case and have no full stop. */
export function asSentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}
