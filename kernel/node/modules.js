// `require` and `import` for cells. Both look from the working directory, and then among the
// packages of `npm install -g`.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");
const typescript = require("./typescript");

const GLOBAL_FOLDERS = ["/opt/venv/lib/node_modules", "/usr/local/lib/node_modules"];
const CELL_FILE = "[cell]";
const ONLY_REQUIRE_LOADS = /\.(json|node|[cm]?ts)$/;

/** @typedef {NodeJS.Module & { _compile(code: string, file: string): void }} CompilingModule */
/** @typedef {(specifier: string, options?: object) => Promise<any>} Importer */

/** @param {string} folder */
const requireIn = (folder) => Module.createRequire(path.join(folder, CELL_FILE));

/** @param {string} specifier */
const namesPackage = (specifier) => !/^([./#]|\w+:)/.test(specifier) && !Module.isBuiltin(specifier);

/**
 * The folder to resolve a specifier from. Node remembers for good that a package.json was missing,
 * so it is never asked for a package that is not there yet.
 * @param {string} specifier
 * @param {string} code of the error
 */
function baseOf(specifier, code) {
  if (typeof specifier !== "string" || !namesPackage(specifier)) return process.cwd();
  const name = specifier.split("/", specifier.startsWith("@") ? 2 : 1).join("/");
  for (const folder of [...(requireIn(process.cwd()).resolve.paths(name) ?? []), ...GLOBAL_FOLDERS])
    if (["", ".js", ".json", ".node"].some((ending) => fs.existsSync(path.join(folder, name + ending))))
      return path.basename(folder) === "node_modules" ? path.dirname(folder) : process.cwd();
  throw Object.assign(new Error(`Cannot find module '${specifier}'. Install it with: npm install ${name}`), { code });
}

/** @param {string} specifier */
function requireForCell(specifier) {
  return requireIn(baseOf(specifier, "MODULE_NOT_FOUND"))(specifier);
}

/** @type {Map<string, Importer>} */
const importers = new Map();

/**
 * import() resolves from the file that contains it, so this makes up a file in the folder.
 * @param {string} folder
 * @returns {Importer}
 */
function importIn(folder) {
  const known = importers.get(folder);
  if (known) return known;
  const made = /** @type {CompilingModule} */ (new Module(CELL_FILE));
  made._compile("module.exports = (name, options) => import(name, options)", path.join(folder, CELL_FILE));
  importers.set(folder, made.exports);
  return made.exports;
}

/**
 * @param {string} base
 * @param {string} specifier
 */
function findAsRequireDoes(base, specifier) {
  try {
    return requireIn(base).resolve(specifier.startsWith("file:") ? fileURLToPath(specifier) : specifier);
  } catch {
    return undefined;
  }
}

/**
 * As import(), but it also takes what require() does: JSON, a folder, or a name with no extension.
 * @param {string | URL} wanted
 * @param {object} [options]
 * @returns {Promise<Record<string, any>>}
 */
async function importForCell(wanted, options) {
  const specifier = String(wanted);
  const base = baseOf(specifier, "ERR_MODULE_NOT_FOUND");
  const file = findAsRequireDoes(base, specifier);
  if (file && ONLY_REQUIRE_LOADS.test(file)) {
    const loaded = requireIn(base)(file);
    return loaded?.__esModule ? loaded : { ...loaded, default: loaded };
  }
  try {
    return await importIn(base)(specifier, options);
  } catch (error) {
    // Node keeps to itself where the mistake in an ES module is.
    if (error instanceof SyntaxError && !error.stack?.includes("\n    at "))
      error.stack += `\n    at ${file ?? specifier}, or a module that it imports`;
    const code = /** @type {NodeJS.ErrnoException | undefined} */ (error)?.code;
    if (!file || (code !== "ERR_MODULE_NOT_FOUND" && code !== "ERR_UNSUPPORTED_DIR_IMPORT")) throw error;
    return importIn(base)(pathToFileURL(file).href, options);
  }
}

/**
 * A reader for each name of an import declaration. A CommonJS module has more names than Node detects.
 * @param {string} specifier
 * @param {(string | null)[]} wanted null stands for the whole module
 * @param {(string | null)[]} needed those whose absence is an error
 */
async function importNames(specifier, wanted, needed) {
  const namespace = await importForCell(specifier);
  const exported = Object(namespace.default);
  return wanted.map((name) => {
    if (name === null) return () => namespace;
    if (exported.__esModule && name in exported) return () => exported[name];
    if (name in namespace) return () => namespace[name];
    if (name in exported || !needed.includes(name)) return () => exported[name];
    throw new SyntaxError(`The requested module '${specifier}' does not provide an export named '${name}'`);
  });
}

/** What a cell has as `import.meta`. */
function describeCell() {
  const filename = path.join(process.cwd(), CELL_FILE);
  return { url: pathToFileURL(filename).href, filename, dirname: process.cwd() };
}

/** What a CommonJS file in the working directory would be given. */
function makeFileVariables() {
  const { filename, dirname } = describeCell();
  const main = new Module(filename);
  /** @type {(specifier: string, options?: { paths?: string[] }) => string} */
  const resolve = (specifier, options) =>
    requireIn(options ? process.cwd() : baseOf(specifier, "MODULE_NOT_FOUND")).resolve(specifier, options);
  return {
    require: Object.assign(requireForCell, { resolve, main, cache: require.cache }),
    module: main,
    exports: main.exports,
    __filename: filename,
    __dirname: dirname,
  };
}

function allowTypeScriptFiles() {
  for (const ending of [".ts", ".cts", ".mts"]) {
    require.extensions[ending] = (loading, file) => {
      try {
        /** @type {CompilingModule} */ (loading)._compile(typescript.toCommonJs(fs.readFileSync(file, "utf8")), file);
      } catch (error) {
        if (!(error instanceof typescript.SourceError)) throw error;
        throw new SyntaxError(`${file}:${error.place.line}: ${error.message}`);
      }
    };
  }
}

module.exports = { allowTypeScriptFiles, describeCell, importForCell, importNames, makeFileVariables };
