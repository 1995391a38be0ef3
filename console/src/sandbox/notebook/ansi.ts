// Turns a program's output into styled spans. Escapes choose among fixed classes, and can do nothing else.

export interface Span {
  text: string;
  className: string;
}

interface Style {
  color?: number | undefined;
  bold?: boolean;
}

const CONTROL =
  // biome-ignore lint/suspicious/noControlCharactersInRegex: these are what it is for.
  /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]?|\r*\n|\r+|[\0-\b\v-\x1f\x7f]/g;

/** The nearest of the eight basic colors, in which red, green and blue are one bit each. */
function nearest(red: number, green: number, blue: number): number {
  const half = Math.max(red, green, blue) / 2;
  return Number(red > half) + 2 * Number(green > half) + 4 * Number(blue > half);
}

function takeExtendedColor(codes: number[]): number | undefined {
  const [first = 0, green = 0, blue = 0] = codes.splice(0, codes.shift() === 2 ? 3 : 1).concat(-1);
  if (green >= 0) return nearest(first, green, blue);
  if (first < 16) return first % 8;
  const cube = first - 16;
  return cube < 216 ? nearest(Math.floor(cube / 36), Math.floor(cube / 6) % 6, cube % 6) : undefined;
}

function restyle(before: Style, parameters: string): Style {
  let style = { ...before };
  const codes = parameters.split(";", 32).map(Number);
  for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
    if (code === 0) style = {};
    else if (code === 1 || code === 22) style.bold = code === 1;
    else if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) style.color = code % 10;
    else if (code === 38) style.color = takeExtendedColor(codes);
    else if (code === 39) style.color = undefined;
    else if (code === 48) takeExtendedColor(codes);
  }
  return style;
}

function classOf(style: Style): string {
  return [style.color === undefined ? "" : `ansi-${style.color}`, style.bold ? "ansi-bold" : ""].join(" ").trim();
}

/** Text that follows a carriage return replaces its line, which is how progress bars are drawn. */
export function toSpans(output: string): Span[] {
  const spans: Span[] = [];
  let line: Span[] = [];
  let style: Style = {};
  let hasReturned = false;
  const append = (to: Span[], span: Span) => {
    const last = to.at(-1);
    if (last?.className === span.className) last.text += span.text;
    else to.push(span);
  };
  const write = (text: string) => {
    if (!text) return;
    if (hasReturned) line = [];
    hasReturned = false;
    append(line, { text, className: classOf(style) });
  };
  const endLine = () => {
    for (const span of line) append(spans, span);
    line = [];
  };

  let position = 0;
  for (const match of output.matchAll(CONTROL)) {
    write(output.slice(position, match.index));
    position = match.index + match[0].length;
    const last = line.at(-1);
    if (match[2] === "m") style = restyle(style, match[1] ?? "");
    else if (match[0] === "\b" && last) last.text = last.text.slice(0, -1);
    else if (match[0].endsWith("\r")) hasReturned = true;
    else if (match[0].endsWith("\n")) {
      hasReturned = false;
      write("\n");
      endLine();
    }
  }
  write(output.slice(position));
  endLine();
  return spans;
}
