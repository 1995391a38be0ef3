// Turns a cell into an async function of `$cell`, which is the Helpers of cell.js. Its top-level
// declarations become assignments to variables that outlast it, so any of them can be made again.
"use strict";

const { Edits } = require("./edits");
const { namesIn, walk } = require("./syntax");
const tasks = require("./tasks");
const variables = require("./variables");

/** @typedef {import("./syntax").Node} Node */
/** @typedef {Map<string, import("./variables").Kind>} Declared */

/** @param {Node} node */
const hasOwnVars = (node) => node.type.includes("Function") || node.type === "StaticBlock";

/**
 * @param {Node} root
 * @param {string} name
 */
function mentions(root, name) {
  let found = false;
  walk(root, (node) => !(found ||= node.type === "Identifier" && node.name === name));
  return found;
}

/**
 * The names that anything within a top-level statement declares for itself.
 * @param {Node} statement
 */
function localNames(statement) {
  const names = new Set();
  walk(statement, (node, parent) => {
    const isOwn = node === statement || (parent === statement && node.type === "VariableDeclarator");
    const patterns = [!isOwn && "id" in node ? node.id : null, "param" in node ? node.param : null];
    for (const name of [...patterns, ...("params" in node ? node.params : [])].flatMap(namesIn)) names.add(name);
  });
  return names;
}

class Rewriter {
  /** @type {Declared} */
  declared = new Map();
  /** @type {Node[]} */
  imports = [];
  /** @type {Node[]} */
  functions = [];
  /** @type {Node[]} */
  others = [];

  /** @param {import("./syntax").Parsed} parsed */
  constructor(parsed) {
    this.parsed = parsed;
    this.edits = new Edits(parsed.code);
  }

  /** @param {Node} node at the top level */
  addStatement(node) {
    if (node.type === "ExportNamedDeclaration" || node.type === "ExportAllDeclaration") {
      if ("declaration" in node && node.declaration) this.addStatement(node.declaration);
    } else if (node.type === "ExportDefaultDeclaration") {
      const { declaration } = node;
      if (declaration.type.endsWith("Declaration") && "id" in declaration && declaration.id) {
        this.addStatement(declaration);
      } else {
        this.edits.wrap(declaration, "(", ")");
        this.others.push(declaration);
      }
    } else if (node.type === "ImportDeclaration") {
      this.addImport(node);
    } else if ((node.type === "FunctionDeclaration" || node.type === "ClassDeclaration") && node.id) {
      const { name, start, end } = node.id;
      const isFunction = node.type === "FunctionDeclaration";
      this.declared.set(name, isFunction ? "var" : "let");
      this.edits.wrap(node, `${name} = `, "");
      // Within a named function expression, the name could never mean a later definition.
      if (isFunction && mentions(node.body, name)) this.edits.replace(start, end, "");
      (isFunction ? this.functions : this.others).push(node);
    } else {
      if (node.type === "VariableDeclaration" && node.kind !== "var") this.assignInstead(node);
      this.others.push(node);
    }
  }

  /** @param {import("acorn").ImportDeclaration} node */
  addImport(node) {
    /** @type {(string | null)[]} */
    const wanted = [];
    const needed = [];
    for (const specifier of node.specifiers) {
      const imported = specifier.type === "ImportSpecifier" ? specifier.imported : undefined;
      const name = imported && (imported.type === "Identifier" ? imported.name : String(imported.value));
      wanted.push(name ?? (specifier.type === "ImportDefaultSpecifier" ? "default" : null));
      this.declared.set(specifier.local.name, "const");
      // With types stripped, a name that is no longer used may have been a type's.
      const isUsed = (/** @type {Node} */ other) => other !== node && mentions(other, specifier.local.name);
      if (!this.parsed.hadTypes || this.parsed.tree.body.some(isUsed)) needed.push(wanted.at(-1));
    }
    const targets = node.specifiers.map(({ local }) => local.name);
    this.edits.replace(node.start, node.source.start, `[${targets}] = await $cell.importNames(`);
    this.edits.replace(node.source.end, node.end, "");
    this.edits.wrap(node.source, "", `, ${JSON.stringify(wanted)}, ${JSON.stringify(needed)}); ${tasks.CHECK}`);
    this.imports.push(node);
  }

  /**
   * @param {import("acorn").VariableDeclaration} node
   * @param {Node} [parent]
   */
  assignInstead(node, parent) {
    const kind = node.kind === "var" || node.kind === "const" ? node.kind : "let";
    for (const name of node.declarations.flatMap(({ id }) => namesIn(id))) this.declared.set(name, kind);
    const list = { start: node.declarations[0].start, end: node.declarations[node.declarations.length - 1].end };
    this.edits.replace(node.start, list.start, "");
    if (parent && "left" in parent && parent.left === node) return; // for (var x of ...)
    const needsEnd = list.end === node.end && !(parent?.type === "ForStatement" && parent.init === node);
    this.edits.wrap(list, "void (", needsEnd ? ");" : ")");
    for (const each of node.declarations) if (!each.init && kind !== "var") this.edits.wrap(each, "", " = void 0");
  }

  /** @param {Node | null | undefined} node the last statement, whose value is the cell's */
  keepValue(node) {
    if (node?.type === "ExpressionStatement") {
      const end = this.parsed.code[node.end - 1] === ";" ? node.end - 1 : node.end;
      this.edits.wrap({ start: node.start, end }, "$cell.value = (", "\n)");
    } else if (node?.type === "BlockStatement") {
      this.keepValue(node.body.at(-1));
    } else if (node?.type === "IfStatement") {
      for (const branch of [node.consequent, node.alternate]) this.keepValue(branch);
    } else if (node?.type === "TryStatement") {
      for (const branch of [node.block, node.handler?.body]) this.keepValue(branch);
    }
  }

  /** @param {Node} statement at the top level */
  hoistVars(statement) {
    walk(statement, (node, parent) => {
      if (node.type === "VariableDeclaration" && node.kind === "var") this.assignInstead(node, parent);
      return !hasOwnVars(node);
    });
  }

  /** @param {Node} statement at the top level */
  editExpressions(statement) {
    /** @type {Set<string> | undefined} */
    let locals;
    /** @param {string} name */
    const isConstant = (name) =>
      (this.declared.get(name) ?? variables.kindOf(name)) === "const" && !(locals ??= localNames(statement)).has(name);
    walk(statement, (node) => {
      if (node.type === "AwaitExpression") {
        // Nothing here may begin with a bracket, or take a turn of the microtask queue.
        this.edits.wrap(node, `globalThis.Array.of(${tasks.CHECK}, `, `, ${tasks.CHECK})[1]`);
      } else if (node.type === "ForOfStatement" && node.await) {
        this.edits.wrap(node.body, `{ ${tasks.CHECK}; `, "}");
      } else if (node.type === "ImportExpression") {
        this.edits.replace(node.start, node.start + "import".length, "$cell.import");
      } else if (node.type === "MetaProperty" && node.meta.name === "import") {
        this.edits.replace(node.start, node.end, "$cell.meta");
      } else if (node.type === "AssignmentExpression" || node.type === "UpdateExpression") {
        const name = namesIn("left" in node ? node.left : node.argument).find(isConstant);
        if (name) this.edits.wrap(node, `$cell.checkAssignment("${name}")(`, ")");
      }
    });
  }
}

/**
 * @param {import("./syntax").Parsed} parsed
 * @returns {{ edits: Edits, declared: Declared, isStrict: boolean }}
 */
function rewrite(parsed) {
  const rewriter = new Rewriter(parsed);
  const { edits, declared, imports, functions, others } = rewriter;
  const { body } = parsed.tree;
  for (const statement of body) rewriter.addStatement(statement);
  rewriter.keepValue(body.findLast(({ type }) => type !== "EmptyStatement"));
  for (const statement of others) rewriter.hoistVars(statement);
  for (const statement of [...functions, ...others]) rewriter.editExpressions(statement);

  const isStrict = body.some((node) => "directive" in node && node.directive === "use strict");
  edits.add(`(async ($cell) => { ${isStrict ? '"use strict";' : ""}`);
  for (const name of variables.shadowedNames(declared.keys()))
    edits.add(`let ${name} = $cell.shadow("${name}", () => ${name});`);
  edits.addEdited([...functions, ...imports, ...others]);
  edits.add("})");
  return { edits, declared, isStrict };
}

module.exports = { rewrite };
