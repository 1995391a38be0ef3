// Parses a cell with acorn, after stripping any types.
"use strict";

const system = require("./system");
const typescript = require("./typescript");

/** @typedef {import("acorn").AnyNode} Node */
/** @typedef {import("./typescript").Place} Place */
/** @typedef {SyntaxError & { loc: Place }} AcornError */
/**
 * @typedef {object} Parsed
 * @property {string} code the JavaScript that the tree describes
 * @property {import("acorn").Program} tree
 * @property {(place: Place) => Place} trace leads from the code to the cell's source
 * @property {boolean} hadTypes
 */

/** @type {import("acorn").Options} */
const OPTIONS = {
  ecmaVersion: "latest",
  allowAwaitOutsideFunction: true,
  allowImportExportEverywhere: true,
  allowHashBang: true,
};

/** @type {typeof import("acorn").Parser | undefined} */
let CellParser;

/** Debian 12's acorn knows no second argument of import(). */
function parser() {
  const { Parser, tokTypes } = system.acorn();
  return (CellParser ??= Parser.extend(
    (/** @type {any} */ Base) =>
      /** @type {any} */ (
        class extends Base {
          /** @param {import("acorn").ImportExpression} node */
          parseDynamicImport(node) {
            this.next();
            [node.source, node.options] = this.parseExprList(tokTypes.parenR, true);
            return this.finishNode(node, "ImportExpression");
          }
        }
      ),
  ));
}

/**
 * Nor do it and esbuild know `with { type: "json" }`, which modules.js does not need.
 * @param {string} source
 */
function blankImportAttributes(source) {
  if (!/["']\s*(with|assert)\s*\{/.test(source)) return source;
  const { tokenizer, tokTypes } = system.acorn();
  let [result, previous] = [source, ""];
  try {
    for (const { type, start, end } of tokenizer(source, OPTIONS)) {
      const isSpecifier = type === tokTypes.string && (previous === "from" || previous === "import");
      const size = isSpecifier ? (/^ *(with|assert)\s*\{[^}]*\}/.exec(source.slice(end))?.[0].length ?? 0) : 0;
      if (size > 0)
        result = result.slice(0, end) + source.slice(end, end + size).replace(/./g, " ") + result.slice(end + size);
      previous = source.slice(start, end);
    }
  } catch {
    // The parser will say what is wrong.
  }
  return result;
}

/**
 * @param {string} code
 * @param {Parsed["trace"]} trace
 * @param {boolean} hadTypes
 * @returns {Parsed}
 */
function parseJavaScript(code, trace, hadTypes) {
  try {
    return { code, tree: parser().parse(code, OPTIONS), trace, hadTypes };
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    throw new typescript.SourceError(
      error.message.replace(/ \(\d+:\d+\)$/, ""),
      trace(/** @type {AcornError} */ (error).loc),
    );
  }
}

/**
 * @param {string} source
 * @param {boolean} isTypeScript `f<T>(x)` is valid in both languages, with different meanings
 */
function parseStatements(source, isTypeScript) {
  try {
    if (!isTypeScript) return parseJavaScript(source, (place) => place, false);
  } catch (error) {
    if (!(error instanceof typescript.SourceError)) throw error;
  }
  const { code, trace } = typescript.strip(source);
  return parseJavaScript(code, trace, true);
}

/**
 * @param {string} text
 * @param {boolean} isTypeScript
 * @returns {Parsed}
 */
function parse(text, isTypeScript) {
  const source = blankImportAttributes(text);
  // A block such as `{ if (x) {} }` could pass for an object with a method.
  if (/^\s*\{(?!\s*(if|while|switch)\s*\().*\}\s*$/s.test(source)) {
    try {
      return parseStatements(`(${source})`, isTypeScript); // As in Node's REPL, it is an object if it can be.
    } catch (error) {
      if (!(error instanceof typescript.SourceError)) throw error;
    }
  }
  return parseStatements(source, isTypeScript);
}

/** @param {string} code */
function endsInTemplate(code) {
  try {
    Array.from(system.acorn().tokenizer(code, OPTIONS));
    return false;
  } catch (error) {
    return error instanceof SyntaxError && error.message.startsWith("Unterminated template");
  }
}

/**
 * Calls visit for a node and, unless that returns false, for all that it contains.
 * @param {Node} node
 * @param {(node: Node, parent?: Node) => boolean | void} visit
 * @param {Node} [parent]
 */
function walk(node, visit, parent) {
  if (visit(node, parent) === false) return;
  for (const member of Object.values(node))
    for (const child of Array.isArray(member) ? member : [member])
      if (typeof child?.type === "string") walk(child, visit, node);
}

/**
 * The variables that a pattern binds or assigns.
 * @param {Node | null | undefined} pattern
 * @returns {string[]}
 */
function namesIn(pattern) {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "ObjectPattern":
      return pattern.properties.flatMap(namesIn);
    case "ArrayPattern":
      return pattern.elements.flatMap(namesIn);
    case "Property":
      return namesIn(pattern.value);
    case "AssignmentPattern":
      return namesIn(pattern.left);
    case "RestElement":
      return namesIn(pattern.argument);
    default:
      return [];
  }
}

module.exports = { endsInTemplate, namesIn, parse, walk };
