// The programs and libraries that the kernel takes from Hutch's image. In a foreign system, that
// image is mounted elsewhere: see sandbox/files/own_program.h.
"use strict";

const { existsSync } = require("node:fs");
const path = require("node:path");

const OWN_SYSTEM = "/opt/hutch/system";
const ESBUILD = "/usr/bin/esbuild";
const PROGRAMS = path.dirname(__dirname);
const isForeign = process.execPath.startsWith(`${OWN_SYSTEM}/`);

/**
 * @param {string} file
 * @param {string} debianPackage
 */
function find(file, debianPackage) {
  const found = isForeign ? OWN_SYSTEM + file : file;
  if (existsSync(found)) return found;
  throw new Error(
    `This cell needs Debian's package ${debianPackage}, which the sandbox's image lacks. ` +
      `Run "sudo apt-get install ${debianPackage}", or have the operator rebuild the image.`,
  );
}

/** @type {typeof import("acorn") | undefined} */
let parser;

/** @returns {typeof import("acorn")} */
function acorn() {
  return (parser ??= require(find("/usr/share/nodejs/acorn/dist/acorn.js", "node-acorn")));
}

/** The words that run it. */
function esbuild() {
  find(ESBUILD, "esbuild");
  return isForeign ? [path.join(PROGRAMS, "hutch-stand-in"), ESBUILD, "esbuild"] : [ESBUILD];
}

/** Makes child_process.fork() start a plain Node. */
function hideKernel() {
  if (isForeign) process.execPath = path.join(PROGRAMS, "hutch-node");
  process.execArgv = [];
  process.argv = [process.execPath];
}

module.exports = { acorn, esbuild, hideKernel };
