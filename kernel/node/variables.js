// The variables that cells share. Most are properties of the global object, which V8 reads quickly.
// One with a built-in's name, such as `process`, would replace that for every library. So it is a
// local variable of each cell, a "shadow", and each change to one is passed on to the others.
"use strict";

/** @typedef {"var" | "let" | "const"} Kind */
/** @typedef {{ read: () => unknown, write: (value: unknown) => void }} Copy */

const builtIns = new Set(Object.getOwnPropertyNames(globalThis));
/** @type {Map<string, Kind>} */
const kinds = new Map();
/** @type {Map<string, { value: unknown, copies: Copy[] }>} */
const shadows = new Map();
/** @type {Set<string>} */
const imported = new Set();

/**
 * Gives these to cells, but not to libraries, which take some as signs of their surroundings.
 * @param {Record<string, unknown>} values
 */
function provide(values) {
  for (const [name, value] of Object.entries(values)) shadows.set(name, { value, copies: [] });
}

/** @param {string} name which a cell declares */
const needsShadow = (name) => builtIns.has(name) || shadows.has(name);

/** @param {Iterable<string>} declared by the cell */
function shadowedNames(declared) {
  return new Set([...shadows.keys(), ...[...declared].filter(needsShadow)]);
}

/**
 * @param {string} name
 * @param {unknown} value
 */
function setShadow(name, value) {
  const shared = shadows.get(name) ?? { value, copies: [] };
  shadows.set(name, shared);
  shared.value = value;
  for (const { write } of shared.copies) write(value);
}

/**
 * Passes on any change that a cell has made to its shadows of these variables.
 * @param {unknown} result which is returned
 * @param {string[]} names
 */
function share(result, ...names) {
  for (const name of names) {
    const shared = shadows.get(name);
    const changed = shared?.copies.find(({ read }) => !Object.is(read(), shared.value));
    if (changed) setShadow(name, changed.read());
  }
  return result;
}

/**
 * Adds a cell's shadow of a variable, and gives it the value so far.
 * @param {string} name
 * @param {Copy["read"]} read
 * @param {Copy["write"]} write
 */
function shadow(name, read, write) {
  if (!shadows.has(name)) setShadow(name, Reflect.get(globalThis, name));
  share(undefined, name);
  write(shadows.get(name)?.value);
  shadows.get(name)?.copies.push({ read, write });
}

/**
 * Makes variables follow a module's exports, until a cell declares them again.
 * @param {string[]} names
 * @param {(() => unknown)[]} readers
 */
function bindImports(names, readers) {
  for (const [i, name] of names.entries()) {
    /** @param {unknown} value */
    const set = (value) => {
      imported.delete(name);
      Object.defineProperty(globalThis, name, { value, writable: true });
    };
    if (shadows.has(name)) {
      setShadow(name, readers[i]());
    } else {
      imported.add(name);
      Object.defineProperty(globalThis, name, { get: readers[i], set, configurable: true, enumerable: true });
    }
  }
}

/**
 * @param {Map<string, Kind>} declared
 * @param {boolean} isStrict if so, an assignment cannot create a variable
 */
function declare(declared, isStrict) {
  for (const [name, kind] of declared) {
    kinds.set(name, kind);
    if ((kind === "var" || isStrict) && !shadows.has(name) && !(name in globalThis))
      Reflect.set(globalThis, name, undefined);
  }
}

/** @param {string} name */
function kindOf(name) {
  return kinds.get(name);
}

/**
 * Throws if the variable is still a constant, and otherwise returns the identity function.
 * @param {string} name
 */
function checkAssignment(name) {
  if (kinds.get(name) === "const") throw new TypeError("Assignment to constant variable.");
  return (/** @type {unknown} */ value) => value;
}

/** An object that has every variable as a property, for looking at. */
function view() {
  const values = [
    ...[...imported].map((name) => [name, { value: Reflect.get(globalThis, name) }]),
    ...[...shadows].map(([name, { value }]) => [name, { value }]),
  ];
  return Object.create(globalThis, Object.fromEntries(values));
}

module.exports = {
  bindImports,
  checkAssignment,
  declare,
  kindOf,
  needsShadow,
  provide,
  shadow,
  shadowedNames,
  share,
  view,
};
