// Answers Jupyter's questions about code. None of the user's code runs: no getter, and no proxy.
"use strict";

const { inspect, types } = require("node:util");
const syntax = require("./syntax");
const { SourceError } = require("./typescript");
const variables = require("./variables");

const NAME = String.raw`[\p{ID_Start}$_][\p{ID_Continue}$]*`;
const PATH_AT_END = new RegExp(String.raw`(?<![\p{ID_Continue}$]|[^.]\.)((?:${NAME}\??\.)*)(${NAME})?$`, "u");
const LOOK_BACK_CHARS = 1000;
const LISTED_ITEMS_MAX = 10_000;
const TEXT_MAX_CHARS = 100_000;
const KEYWORDS = `async await break case catch class const continue debugger default delete else export extends false
  finally for function import instanceof let new null return static super switch this throw true try typeof var void
  while yield`.split(/\s+/);

/** @typedef {{ code?: string, cursor_pos?: number, detail_level?: number }} Content */

/** Node makes some of its own globals, such as `process`, with getters. */
const harmlessGetters = new Set(Object.values(Object.getOwnPropertyDescriptors(globalThis)).map(({ get }) => get));

/** @param {unknown} value */
function* prototypeChain(value) {
  if (value === null || value === undefined) return;
  for (let each = Object(value); each && !types.isProxy(each); each = Object.getPrototypeOf(each)) yield each;
}

/**
 * @param {string[]} names
 * @returns {{ value: unknown } | undefined}
 */
function lookUp(names) {
  let value = variables.view();
  for (const name of names) {
    const found = [...prototypeChain(value)].map((each) => Object.getOwnPropertyDescriptor(each, name)).find(Boolean);
    if (!found || !harmlessGetters.has(found.get)) return undefined;
    value = found.get ? found.get.call(globalThis) : found.value;
  }
  return { value };
}

/** @param {string} text that ends in something like `a.b.c` */
function splitPath(text) {
  const found = PATH_AT_END.exec(text.slice(-LOOK_BACK_CHARS));
  return found && { owners: found[1].split(/\??\./).slice(0, -1), last: found[2] ?? "" };
}

/** @param {Content} content whose cursor counts code points */
function splitAtCursor({ code = "", cursor_pos }) {
  const points = [...code];
  const cursor = Math.max(0, Math.min(cursor_pos ?? points.length, points.length));
  return { cursor, before: points.slice(0, cursor).join(""), after: points.slice(cursor).join("") };
}

/** @param {object} object */
function ownNames(object) {
  const isSequence = Array.isArray(object) || types.isTypedArray(object) || types.isStringObject(object);
  return isSequence && object.length > LISTED_ITEMS_MAX ? ["length"] : Object.getOwnPropertyNames(object);
}

/** @param {Content} content */
function complete(content) {
  const { cursor, before } = splitAtCursor(content);
  const path = splitPath(before);
  const last = path?.last ?? "";
  const names = path ? [...prototypeChain(lookUp(path.owners)?.value)].flatMap(ownNames) : [];
  if (path?.owners.length === 0) names.push(...KEYWORDS);
  const isName = new RegExp(`^(?!\\$hutch)${NAME}$`, "u");
  const matches = [...new Set(names)]
    .filter((name) => name.startsWith(last) && isName.test(name))
    .sort()
    .slice(0, LISTED_ITEMS_MAX);
  return { status: "ok", matches, cursor_start: cursor - [...last].length, cursor_end: cursor, metadata: {} };
}

/** @param {Content} content */
function inspectName(content) {
  const { before, after } = splitAtCursor(content);
  const rest = /^[\p{ID_Continue}$]*/u.exec(after)?.[0] ?? "";
  const path = splitPath((before + rest).replace(/\(\s*$/, ""));
  const found = path?.last ? lookUp([...path.owners, path.last]) : undefined;
  if (!found) return { status: "ok", found: false, data: {}, metadata: {} };
  const { value } = found;
  let text = inspect(value, { customInspect: false, showProxy: true, depth: 1 });
  if (typeof value === "function") {
    const source = Function.prototype.toString.call(value);
    text += `\n${content.detail_level ? source : source.split("\n", 1)[0]}`;
  }
  return { status: "ok", found: true, data: { "text/plain": text.slice(0, TEXT_MAX_CHARS) }, metadata: {} };
}

/**
 * @param {Content} content
 * @param {boolean} isTypeScript
 */
function isComplete({ code = "" }, isTypeScript) {
  try {
    syntax.parse(code, isTypeScript);
    return { status: "complete" };
  } catch (error) {
    if (!(error instanceof SourceError)) return { status: "unknown" };
    const endsEarly = /end of file|Expected "\*\/"/.test(error.message) || syntax.endsInTemplate(code);
    return endsEarly ? { status: "incomplete", indent: /[{[(]\s*$/.test(code) ? "  " : "" } : { status: "invalid" };
  }
}

/** @param {boolean} isTypeScript */
function kernelInfo(isTypeScript) {
  const name = isTypeScript ? "typescript" : "javascript";
  return {
    status: "ok",
    language_info: {
      name,
      version: process.versions.node,
      mimetype: `text/${name}`,
      file_extension: isTypeScript ? ".ts" : ".js",
    },
    banner: `Node.js ${process.version}`,
  };
}

/**
 * @param {{ type: string, content?: Content }} inquiry
 * @param {boolean} isTypeScript
 */
function answer({ type, content = {} }, isTypeScript) {
  try {
    if (type === "complete") return complete(content);
    if (type === "inspect") return inspectName(content);
    if (type === "is_complete") return isComplete(content, isTypeScript);
    if (type === "kernel_info") return kernelInfo(isTypeScript);
    throw new Error(`There is no inquiry of the type ${type}.`);
  } catch (error) {
    const { name, message } = error instanceof Error ? error : new Error("The inquiry failed.");
    return { status: "error", ename: name, evalue: message, traceback: [] };
  }
}

module.exports = { answer };
