// Stacks that name places in the cells as they were written, and none in the kernel.
"use strict";

const { inspect, types } = require("node:util");
const { SourceError } = require("./typescript");

const FRAMES_MAX = 30;
const LINE_MAX_CHARS = 200;
const TEXT_MAX_CHARS = 512 * 1024;
const LINE_BREAK = /\r\n|[\n\r\u2028\u2029]/;

/** @typedef {import("./typescript").Place} Place */

/** @type {Map<number, { source: string, trace: (place: Place) => Place }>} */
const cells = new Map();

/** @param {number} cell */
const fileOf = (cell) => `cell[${cell}]`;

/**
 * @param {number} cell
 * @param {string} source
 * @param {(place: Place) => Place} trace leads from the code that runs to the source
 */
function remember(cell, source, trace) {
  cells.set(cell, { source, trace });
}

/** @param {NodeJS.CallSite} site */
function isUsers(site) {
  const file = site.getFileName() ?? "";
  return (
    !file.startsWith(`${__dirname}/`) && !/^node:(internal\/(modules|process|vm|errors)\b|vm$)|\/\[cell\]$/.test(file)
  );
}

/** @param {NodeJS.CallSite} site */
function formatFrame(site) {
  return `\n    at ${site}`.replace(/cell\[(\d+)\]:(\d+):(\d+)/g, (whole, cell, line, column) => {
    const place = cells.get(Number(cell))?.trace({ line: Number(line), column: column - 1 });
    return place ? `${fileOf(cell)}:${place.line}:${place.column + 1}` : whole;
  });
}

function install() {
  Error.stackTraceLimit = FRAMES_MAX;
  Error.prepareStackTrace = (error, sites) => {
    // A built-in function has no file, and belongs to its caller.
    const kept = sites.filter((site, i) => isUsers(site.getFileName() ? site : (sites[i + 1] ?? site)));
    return Error.prototype.toString.call(error) + kept.map(formatFrame).join("");
  };
}

/** @param {string} stack */
function addSourceLines(stack) {
  return stack.replace(/^( +)at .*cell\[(\d+)\]:(\d+):(\d+)\)?(?: \{|,)?$/gm, (frame, indent, cell, line, column) => {
    const text = cells.get(Number(cell))?.source.split(LINE_BREAK, Number(line))[line - 1] ?? "";
    const start = text.length > LINE_MAX_CHARS ? Math.max(column - LINE_MAX_CHARS / 2, 0) : 0;
    return text.trim() ? `${frame}\n${indent}    ${text.slice(start, start + LINE_MAX_CHARS).trim()}` : frame;
  });
}

/** @param {string} text */
function shorten(text) {
  const half = TEXT_MAX_CHARS / 2;
  return text.length > TEXT_MAX_CHARS ? `${text.slice(0, half)}\n[... cut to fit ...]\n${text.slice(-half)}` : text;
}

/**
 * @param {unknown} thrown
 * @param {number} cell
 */
function describeWhole(thrown, cell) {
  if (thrown instanceof SourceError) {
    const frame = `    at ${fileOf(cell)}:${thrown.place.line}:${thrown.place.column + 1}`;
    return ["SyntaxError", thrown.message, `SyntaxError: ${thrown.message}\n${frame}`];
  }
  if (thrown instanceof Error || types.isNativeError(thrown)) {
    const name = thrown.name === "Error" ? thrown.constructor.name || "Error" : thrown.name;
    const stack = inspect(thrown).replace(`[${thrown.stack}]`, () => String(thrown.stack)); // If it has no frames.
    return [String(name), String(thrown.message), stack];
  }
  const value = typeof thrown === "string" ? thrown : inspect(thrown);
  return ["Error", value, `Uncaught ${value}`];
}

/**
 * @param {unknown} thrown
 * @param {number} cell the one that is running
 */
function describe(thrown, cell) {
  try {
    const [name, value, stack] = describeWhole(thrown, cell).map(shorten);
    return { name, value, traceback: addSourceLines(stack) };
  } catch {
    const value = "The value that was thrown cannot be described.";
    return { name: "Error", value, traceback: `Error: ${value}` };
  }
}

module.exports = { describe, fileOf, install, remember };
