// Environment variables: the sandbox's, and those that last for one cell.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");

/** @typedef {Record<string, string | null | undefined>} Variables */

const { env } = process;
let hasWrappedTls = false;

/** Node reads NODE_EXTRA_CA_CERTS only as it starts, which is before the sandbox's variables come. */
function trustExtraAuthorities() {
  if (hasWrappedTls) return;
  hasWrappedTls = true;
  const tls = require("node:tls");
  const { createSecureContext } = tls;
  tls.createSecureContext = (options) => {
    const made = createSecureContext(options);
    const file = env.NODE_EXTRA_CA_CERTS;
    if (!options?.ca && file && fs.existsSync(file)) made.context.addCACert(fs.readFileSync(file));
    return made;
  };
}

/**
 * Sets each variable, or removes it if it has no value. Returns what would undo that.
 * @param {Variables} variables
 * @returns {Variables}
 */
function apply(variables) {
  const previous = Object.fromEntries(Object.keys(variables).map((name) => [name, env[name]]));
  for (const [name, value] of Object.entries(variables)) {
    if (typeof value === "string") env[name] = value;
    else delete env[name];
  }
  if (variables.NODE_EXTRA_CA_CERTS) trustExtraAuthorities();
  if ("NODE_PATH" in variables) Reflect.get(Module, "_initPaths")();
  return previous;
}

module.exports = { apply };
