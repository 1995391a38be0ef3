// Turns values into MIME bundles, and those into E2B's `result` events.
"use strict";

const { inspect, types } = require("node:util");
const { EVENT_MAX_BYTES } = require("./channel");
const { note } = require("./streams");

/** @typedef {Record<string, unknown>} Bundle */

const JSON_MAX_VALUES = 100_000;
const JSON_MAX_DEPTH = 100;
const DISPLAY = Symbol.for("Jupyter.display");

/** The media type of each field of an event. */
const MEDIA_TYPES = Object.freeze({
  text: "text/plain",
  html: "text/html",
  markdown: "text/markdown",
  latex: "text/latex",
  svg: "image/svg+xml",
  javascript: "application/javascript",
  png: "image/png",
  jpeg: "image/jpeg",
  pdf: "application/pdf",
  json: "application/json",
});
/** @type {Map<string, string>} */
const FIELDS = new Map(Object.entries(MEDIA_TYPES).map(([field, type]) => [type, field]));

/** IJavascript's methods. */
const METHODS = { _toHtml: "text/html", _toSvg: "image/svg+xml", _toPng: "image/png", _toJpeg: "image/jpeg" };

/**
 * JSON for init, which takes only ASCII, and no half of a surrogate pair.
 * @param {unknown} value
 */
function encode(value) {
  return JSON.stringify(value)
    .replace(/\\(?:\\|ud[89a-f]..)/g, (found) => (found.length > 2 ? "\ufffd" : found))
    .replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * Whether JSON would hold the value exactly, and is of a modest size.
 * @param {unknown} root
 */
function isPlainData(root) {
  let budget = JSON_MAX_VALUES;
  /** @type {(value: unknown, depth: number) => boolean} */
  const check = (value, depth) => {
    if (--budget < 0 || depth > JSON_MAX_DEPTH || types.isProxy(value)) return false;
    if (typeof value !== "object" || !value)
      return value === null || typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);
    const isPlain = Array.isArray(value)
      ? value.length <= budget && Object.keys(value).length === value.length
      : [Object.prototype, null].includes(Object.getPrototypeOf(value));
    return (
      isPlain && Object.keys(value).every((key) => check(Object.getOwnPropertyDescriptor(value, key)?.value, depth + 1))
    );
  };
  return check(root, 0);
}

/** @param {Uint8Array} bytes */
function imageTypeOf(bytes) {
  const start = Buffer.from(bytes.subarray(0, 4)).toString("hex");
  return start === "89504e47" ? MEDIA_TYPES.png : start.startsWith("ffd8ff") ? MEDIA_TYPES.jpeg : undefined;
}

/**
 * @param {any} value
 * @param {boolean} isForNotebook where strings keep their quotes, and JSON would hide the text
 * @returns {Bundle | Promise<Bundle>} a promise only if the value's own method returns one
 */
function bundleOf(value, isForNotebook) {
  const text = {
    [MEDIA_TYPES.text]: typeof value === "string" && !isForNotebook ? value : inspect(value, { depth: 4 }),
  };
  if (typeof value !== "object" || !value || types.isProxy(value)) return text;
  const own = (value[DISPLAY] ?? value._toMime)?.call(value);
  if (types.isPromise(own)) return own.then((bundle) => ({ ...text, .../** @type {Bundle} */ (bundle) }));
  /** @type {Bundle} */
  const bundle = { ...text, ...own };
  for (const [method, type] of Object.entries(METHODS))
    if (typeof value[method] === "function") bundle[type] = value[method]();
  const imageType = types.isUint8Array(value) && imageTypeOf(value);
  if (imageType) bundle[imageType] = value;
  if (!isForNotebook && isPlainData(value)) bundle[MEDIA_TYPES.json] = value;
  return bundle;
}

/**
 * @param {string} type
 * @param {unknown} data
 */
function convert(type, data) {
  const bytes = types.isAnyArrayBuffer(data) ? new Uint8Array(data) : data;
  if (types.isUint8Array(bytes)) return Buffer.from(bytes).toString(/^text\/|\+xml$/.test(type) ? "utf8" : "base64");
  if (typeof data !== "string" && type !== MEDIA_TYPES.json && FIELDS.has(type))
    throw new TypeError(`${type} must be a string or bytes, not ${typeof data}`);
  return data;
}

/**
 * Returns the event, less any form that does not fit.
 * @param {Bundle} bundle
 * @param {boolean} isMain
 */
function encodeResult(bundle, isMain) {
  /** @type {Record<string, unknown>} */
  const extra = {};
  /** @type {Record<string, unknown>} */
  const event = { type: "result", is_main_result: isMain, extra };
  let room = EVENT_MAX_BYTES - encode(event).length;
  for (const [type, given] of Object.entries(bundle)) {
    const data = convert(type, given);
    const size = encode({ [type]: data }).length;
    const field = FIELDS.get(type);
    if (size > room) {
      note(`The ${type} form of a result was dropped: a result may take ${EVENT_MAX_BYTES} bytes at most`);
      continue;
    }
    room -= size;
    (field ? event : extra)[field ?? type] = data;
  }
  return encode(event);
}

module.exports = { MEDIA_TYPES, bundleOf, encode, encodeResult };
