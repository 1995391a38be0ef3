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
      // Within a named function expression, the name could never mean a later definition.
      if (isFunction && mentions(node.body, name)) {
        this.edits.wrap(node, "$cell.keepName(", ")");
        this.edits.replace(start, end, "");
      }
      this.shareAfter(node, [name].filter(variables.needsShadow));
      this.edits.wrap(node, `${name} = `, "");
      (isFunction ? this.functions : this.others).push(node);
    } else {
      if (node.type === "VariableDeclaration" && node.kind !== "var") this.assignInstead(node);
      this.others.push(node);
    }
  }

  /**
   * @param {Node} assignment
   * @param {string[]} shadowed the names that it changes
   */
  shareAfter(assignment, shadowed) {
    if (shadowed.length > 0) this.edits.wrap(assignment, "$cell.share(", `, ${shadowed.map((name) => `"${name}"`)})`);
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
    const targets = JSON.stringify(node.specifiers.map(({ local }) => local.name));
    this.edits.replace(node.start, node.source.start, `$cell.bindImports(${targets}, await $cell.importNames(`);
    this.edits.replace(node.source.end, node.end, "");
    this.edits.wrap(node.source, "", `, ${JSON.stringify(wanted)}, ${JSON.stringify(needed)})); ${tasks.CHECK}`);
    this.imports.push(node);
  }

  /**
   * @param {import("acorn").VariableDeclaration} node
   * @param {Node} [parent]
   */
  assignInstead(node, parent) {
    const kind = node.kind === "var" || node.kind === "const" ? node.kind : "let";
    if (this.parsed.hadTypes) for (const each of node.declarations) this.startEnumAfresh(each);
    for (const name of node.declarations.flatMap(({ id }) => namesIn(id))) this.declared.set(name, kind);
    const list = { start: node.declarations[0].start, end: node.declarations[node.declarations.length - 1].end };
    this.edits.replace(node.start, list.start, "");
    if (parent && "left" in parent && parent.left === node) return; // for (var x of ...)
    const needsEnd = list.end === node.end && !(parent?.type === "ForStatement" && parent.init === node);
    this.edits.wrap(list, "void (", needsEnd ? ");" : ")");
    for (const each of node.declarations) {
      this.shareAfter(each, namesIn(each.id).filter(variables.needsShadow));
      if (!each.init && kind !== "var") this.edits.wrap(each, "", " = void 0");
    }
  }

  /**
   * esbuild writes an enum as `var E = ((E2) => {...})(E || {})`, which would add to an earlier cell's.
   * @param {import("acorn").VariableDeclarator} declarator
   */
  startEnumAfresh({ id, init }) {
    if (id.type !== "Identifier" || this.declared.has(id.name) || init?.type !== "CallExpression") return;
    const [old] = init.arguments;
    if (
      init.callee.type === "ArrowFunctionExpression" &&
      old &&
      this.parsed.code.slice(old.start, old.end) === `${id.name} || {}`
    )
      this.edits.replace(old.start, old.end, "{}");
  }

  /**
   * esbuild writes some classes as `const _C = class {}; let C = _C`, which would be named `_C`.
   * @param {import("acorn").VariableDeclarator} declarator
   */
  restoreClassName({ id, init }) {
    if (id.type !== "Identifier" || init?.type !== "ClassExpression" || init.id) return;
    const [name, at] = [id.name.slice(1), init.start + "class".length];
    if (this.parsed.code.includes(`let ${name} = _${name};`)) this.edits.replace(at, at, ` ${name}`);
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
    const isLocal = (name) => (locals ??= localNames(statement)).has(name);
    /**
     * @param {Node} target
     * @param {Node} expression which must not run if the target is a constant
     */
    const protectConstant = (target, expression) => {
      const name = namesIn(target).find(
        (each) => (this.declared.get(each) ?? variables.kindOf(each)) === "const" && !isLocal(each),
      );
      if (name) this.edits.wrap(expression, `$cell.checkAssignment("${name}")((`, "))");
    };
    walk(statement, (node) => {
      if (node.type === "AwaitExpression") {
        // Nothing here may begin with a bracket, or take a turn of the microtask queue.
        this.edits.wrap(node, `globalThis.Array.of(${tasks.CHECK}, `, `, ${tasks.CHECK}).at(1)`);
      } else if (node.type === "ForOfStatement" || node.type === "ForInStatement") {
        protectConstant(node.left, node.right);
        if ("await" in node && node.await) this.edits.wrap(node.body, `{ ${tasks.CHECK}; `, "}");
      } else if (node.type === "VariableDeclarator" && this.parsed.hadTypes) {
        this.restoreClassName(node);
      } else if (node.type === "ImportExpression") {
        this.edits.replace(node.start, node.start + "import".length, "$cell.import");
      } else if (node.type === "MetaProperty" && node.meta.name === "import") {
        this.edits.replace(node.start, node.end, "$cell.meta");
      } else if (node.type === "AssignmentExpression" || node.type === "UpdateExpression") {
        const target = "left" in node ? node.left : node.argument;
        const isConditional = node.type === "AssignmentExpression" && ["||=", "&&=", "??="].includes(node.operator);
        protectConstant(target, isConditional ? node.right : node);
        this.shareAfter(
          node,
          namesIn(target).filter((name) => variables.needsShadow(name) && !isLocal(name)),
        );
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
    if (parsed.code.includes(name) || parsed.code.includes("eval"))
      edits.add(`let ${name}; $cell.shadow("${name}", () => ${name}, ($value) => ${name} = $value);`);
  edits.addEdited([...functions, ...imports, ...others]);
  edits.add("})");
  return { edits, declared, isStrict };
}

module.exports = { rewrite };
