// The variables that cells share. Most are properties of the global object, which V8 reads quickly.
// One with a built-in's name, such as `process`, would replace that for every library. So it is a
// local variable of each cell, a "shadow", which starts with its value in the cell before.
"use strict";

/** @typedef {"var" | "let" | "const"} Kind */

const builtIns = new Set(Object.getOwnPropertyNames(globalThis));
/** @type {Map<string, Kind>} */
const kinds = new Map();
/** @type {Map<string, () => unknown>} */
const shadows = new Map();

/**
 * Gives these to cells, but not to libraries, which take some as signs of their surroundings.
 * @param {Record<string, unknown>} values
 */
function provide(values) {
  for (const [name, value] of Object.entries(values)) shadows.set(name, () => value);
}

/** @param {Iterable<string>} declared by the cell */
function shadowedNames(declared) {
  return new Set([...shadows.keys(), ...[...declared].filter((name) => builtIns.has(name))]);
}

/**
 * Returns the variable's value so far.
 * @param {string} name
 * @param {() => unknown} read gives its value from now on
 */
function shadow(name, read) {
  const previous = shadows.get(name);
  shadows.set(name, read);
  return previous ? previous() : Reflect.get(globalThis, name);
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
  return Object.create(globalThis, Object.fromEntries([...shadows].map(([name, read]) => [name, { value: read() }])));
}

module.exports = { checkAssignment, declare, kindOf, provide, shadow, shadowedNames, view };
