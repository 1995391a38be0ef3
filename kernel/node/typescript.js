// Strips types with esbuild, which runs once for each text and so costs nothing in between.
"use strict";

const { spawnSync } = require("node:child_process");
const { SourceMap } = require("node:module");
const system = require("./system");

const OUTPUT_MAX_BYTES = 256 * 1024 * 1024;
const TAIL = ", $hutchTail = 0";
const MAP_COMMENT = "//# sourceMappingURL=data:application/json;base64,";

const compilerOptions = {
  // A later cell may use an import that this one does not. The name changed in esbuild 0.18.
  preserveValueImports: true,
  verbatimModuleSyntax: true,
  experimentalDecorators: true,
};

/** @typedef {{ line: number, column: number }} Place Lines count from 1, and columns from 0. */

/** A mistake in a text that has not run. */
class SourceError extends SyntaxError {
  /**
   * @param {string} message
   * @param {Place} place
   */
  constructor(message, place) {
    super(message);
    this.place = place;
  }
}

/**
 * @param {string} input
 * @param {string[]} options
 */
function run(input, options) {
  const [program, ...words] = system.esbuild();
  words.push("--loader=ts", `--target=node${process.versions.node}`, "--charset=utf8", "--log-level=error");
  words.push("--color=false", `--tsconfig-raw=${JSON.stringify({ compilerOptions })}`, ...options);
  const done = spawnSync(program, words, { input, encoding: "utf8", env: {}, cwd: "/", maxBuffer: OUTPUT_MAX_BYTES });
  if (done.status === 0) return done.stdout;
  const found = /\[ERROR\] (.*)\s+<stdin>:(\d+):(\d+):/.exec(done.stderr ?? "");
  if (found) throw new SourceError(found[1], { line: Number(found[2]), column: Number(found[3]) });
  const failure = new Error(`esbuild could not strip the types: ${done.error?.message ?? done.signal ?? done.stderr}`);
  throw Object.assign(failure, { signal: done.signal });
}

/**
 * Where the last statement ends, unless that is with a brace or cannot be told.
 * @param {string} source
 */
function endOfLastExpression(source) {
  const { tokenizer, tokTypes } = system.acorn();
  try {
    let last;
    for (const token of tokenizer(source.replaceAll("@", " "), { ecmaVersion: "latest", allowHashBang: true }))
      if (token.type !== tokTypes.semi) last = token;
    return last?.type === tokTypes.braceR ? undefined : last?.end;
  } catch {
    return undefined;
  }
}

/**
 * esbuild drops a statement that it can reduce to a constant, such as `1 + 1`, though that may be
 * the cell's value. So the last is given a tail, which suits both expressions and declarations.
 * @param {string} source
 * @param {string[]} options
 */
function runKeepingLastValue(source, options) {
  const end = endOfLastExpression(source);
  try {
    if (end) return run(source.slice(0, end) + TAIL + source.slice(end), options).replace(TAIL, "");
  } catch (error) {
    if (!(error instanceof SourceError)) throw error;
  }
  return run(source, options);
}

/**
 * @param {string} source
 * @returns {{ code: string, trace: (place: Place) => Place }} trace leads from the code to the source
 */
function strip(source) {
  const output = runKeepingLastValue(source, ["--sourcemap=inline", "--sources-content=false"]);
  const end = output.lastIndexOf(MAP_COMMENT);
  const map = new SourceMap(JSON.parse(Buffer.from(output.slice(end + MAP_COMMENT.length), "base64").toString()));
  return {
    code: output.slice(0, end),
    trace(place) {
      const entry = map.findEntry(place.line - 1, place.column);
      return "originalLine" in entry ? { line: entry.originalLine + 1, column: entry.originalColumn } : place;
    },
  };
}

/** @param {string} source */
function toCommonJs(source) {
  return run(source, ["--format=cjs"]);
}

module.exports = { SourceError, strip, toCommonJs };
