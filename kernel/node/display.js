// What cells call to show things: `display`, and the `$$` of programs written for IJavascript.
"use strict";

const { types } = require("node:util");
const cell = require("./cell");
const { MEDIA_TYPES } = require("./results");

/** @typedef {import("./results").Bundle} Bundle */

/**
 * A method for each format, such as html(text), and mime(bundle) for any others.
 * @param {(bundle: Bundle) => void} show
 */
function methodsFor(show) {
  /** @type {Record<string, (data: any) => void>} */
  const methods = { mime: (bundle) => show(bundle) };
  for (const [name, type] of Object.entries(MEDIA_TYPES)) methods[name] = (data) => show({ [type]: data });
  return methods;
}

/** @param {Bundle} bundle */
const showAside = (bundle) => cell.show(bundle, false);

/** @param {unknown[]} values */
function display(...values) {
  let pending;
  for (const bundle of values.map(cell.bundleOf)) {
    if (types.isPromise(bundle)) pending = Promise.all([pending, bundle.then(showAside)]).then(() => {});
    else showAside(bundle);
  }
  return pending;
}

const ijavascript = {
  ...methodsFor((bundle) => {
    cell.show(bundle, true);
    cell.answer(() => undefined);
  }),
  display: () => methodsFor(showAside),
  async: cell.awaitAnswer,
  done: (/** @type {unknown} */ value) => cell.answer(() => value),
  sendResult: (/** @type {unknown} */ value) => cell.answer(() => value),
  sendError: (/** @type {unknown} */ error) => cell.answer(() => Promise.reject(error)),
};

module.exports = { display: Object.assign(display, methodsFor(showAside)), $$: ijavascript };
