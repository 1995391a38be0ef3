// What a cell used, as a struct cell_usage.
"use strict";

const { readFileSync, writeFileSync } = require("node:fs");

const US_PER_TICK = 10_000;
const RESET_PEAK = "5";

function cpuMicroseconds() {
  const { user, system } = process.cpuUsage();
  const stat = readFileSync("/proc/self/stat", "latin1");
  const [childrenUser, childrenSystem] = stat.slice(stat.lastIndexOf(")")).split(" ").slice(14, 16).map(Number);
  return user + system + (childrenUser + childrenSystem) * US_PER_TICK;
}

function peakBytes() {
  return Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync("/proc/self/status", "latin1"))?.[1] ?? 0) * 1024;
}

/**
 * Returns the function that ends the measurement. That gives no bytes if /proc could not be read,
 * as when a cell has used up the descriptors.
 */
function measure() {
  let before = NaN;
  try {
    before = cpuMicroseconds();
    writeFileSync("/proc/self/clear_refs", RESET_PEAK);
  } catch {
    // The peak is then that of the kernel's whole life.
  }
  return () => {
    try {
      return Buffer.from(BigUint64Array.from([cpuMicroseconds() - before, peakBytes(), 0], BigInt).buffer);
    } catch {
      return Buffer.alloc(0);
    }
  };
}

module.exports = { measure };
