// The kernel of JavaScript and TypeScript contexts. It handles init's requests one at a time.
"use strict";

const streams = require("./streams");

streams.install();

const cell = require("./cell");
const { Message, listen, send } = require("./channel");
const display = require("./display");
const environment = require("./environment");
const inquiries = require("./inquiries");
const interrupts = require("./interrupts");
const modules = require("./modules");
const { encode } = require("./results");
const system = require("./system");
const tasks = require("./tasks");
const tracebacks = require("./tracebacks");
const variables = require("./variables");

/** @type {{ type: number, payload: string }[]} */
const requests = [];
let isBusy = true;
let isTypeScript = false;
let lastCell = 0;
let lastRun = 0;
/** @type {import("./environment").Variables} */
let nextEnvs = {};
/** @type {{ store_history?: boolean } | undefined} */
let nextNotebook;

const { exit } = process;
const socket = listen(
  (type, payload) => {
    requests.push({ type, payload });
    process.nextTick(handleRequests);
  },
  () => exit(0),
);

/** @param {{ language: string, cwd: string, lastCell: number }} settings */
function openContext(settings) {
  isTypeScript = settings.language === "typescript";
  lastRun = lastCell = settings.lastCell;
  try {
    process.chdir(settings.cwd);
  } catch {
    streams.note(`This context runs in ${process.cwd()}, as ${settings.cwd} cannot be entered.`);
  }
  variables.provide({ ...modules.makeFileVariables(), ...display });
}

/** @param {string} source */
function startCell(source) {
  const [envs, notebook] = [nextEnvs, nextNotebook];
  [nextEnvs, nextNotebook] = [{}, undefined];
  if (notebook?.store_history !== false || lastCell === 0) lastCell++;
  isBusy = true;
  socket.pause();
  cell.start({
    number: ++lastRun,
    count: lastCell,
    source,
    isTypeScript,
    isForNotebook: !!notebook,
    envs,
    onDone: becomeIdle,
  });
}

/** @type {Record<number, (payload: string) => void>} */
const handlers = {
  [Message.CONFIGURE]: (payload) => environment.apply(JSON.parse(payload)),
  [Message.OPEN_CONTEXT]: (payload) => openContext(JSON.parse(payload)),
  [Message.CELL_ENVS]: (payload) => (nextEnvs = JSON.parse(payload)),
  [Message.CELL_NOTEBOOK]: (payload) => (nextNotebook = JSON.parse(payload)),
  [Message.CELL_CODE]: startCell,
  [Message.CANCEL]: interrupts.awaitSignal,
  [Message.INQUIRY]: (payload) => send(Message.INQUIRY, encode(inquiries.answer(JSON.parse(payload), isTypeScript))),
};

function handleRequests() {
  for (let request; !isBusy && (request = requests.shift()); ) handlers[request.type](request.payload);
}

function becomeIdle() {
  isBusy = false;
  socket.resume();
  process.nextTick(handleRequests);
}

async function main() {
  const watching = interrupts.watch(cell.interrupt);
  system.hideKernel();
  modules.allowTypeScriptFiles();
  tracebacks.install();
  tasks.install();
  await watching;
  process.exit = cell.exit;
  process.on("uncaughtException", cell.reportUncaught).on("unhandledRejection", cell.reportUncaught);
  send(Message.READY);
  becomeIdle();
}

main();
