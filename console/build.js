// Bundles the console into a folder, after installing the locked packages if they are missing.
//
// Usage, from this folder: node build.js FOLDER
//
// Every file but the two documents has a hash of its content in its name, so browsers may keep it for good.
// A document refers to such a file as {{main.js}}. The frame's script is part of its document, since the server
// refuses requests from a page that has no origin.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";

const LOCK = "package-lock.json";
const STAMP = "node_modules/.stamp";
// The index comes last, as the build system takes it for proof of the rest.
const DOCUMENTS = ["src/sandbox/frame.html", "src/index.html"];

function installPackages() {
  if (existsSync(STAMP) && readFileSync(STAMP).equals(readFileSync(LOCK))) return;
  const quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"];
  execFileSync("npm", ["ci", "--ignore-scripts", "--include=dev", ...quiet], { stdio: "inherit" });
  copyFileSync(LOCK, STAMP);
}

async function bundle(outdir) {
  const { build } = await import("esbuild");
  const shared = {
    bundle: true,
    minify: true,
    write: false,
    outdir,
    target: "es2022",
    entryNames: "[name]-[hash]",
    chunkNames: "part-[hash]",
    loader: { ".svg": "copy" },
  };
  const [page, frame] = await Promise.all([
    build({ ...shared, entryPoints: ["src/main.tsx", "src/icon.svg"], format: "esm", splitting: true }),
    build({ ...shared, entryPoints: ["src/sandbox/frame.ts"], format: "iife" }),
  ]);
  return { files: page.outputFiles, frameScript: frame.outputFiles[0].text };
}

// Those of the libraries that are in the bundle.
function licences() {
  const names = Object.keys(JSON.parse(readFileSync("package.json", "utf8")).dependencies);
  return names.map((name) => `${name}\n\n${readFileSync(`node_modules/${name}/LICENSE`, "utf8")}`).join("\n\n");
}

const folder = process.argv[2];
if (!folder) throw new Error("usage: node build.js FOLDER");
installPackages();
const { files, frameScript } = await bundle(folder);
const values = new Map(files.map(({ path }) => [basename(path).replace(/-\w+\./, "."), basename(path)]));
values.set("frameScript", `<script>${frameScript}</script>`);
values.set("frameScriptHash", createHash("sha256").update(frameScript).digest("base64"));

process.umask(0o022);
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder, { recursive: true });
for (const file of files) writeFileSync(file.path, file.contents);
writeFileSync(join(folder, "LICENSES"), licences());
for (const path of DOCUMENTS) {
  const text = readFileSync(path, "utf8").replace(/{{(.+?)}}/g, (_, name) => {
    if (!values.has(name)) throw new Error(`${path} refers to ${name}, which was not built`);
    return values.get(name);
  });
  writeFileSync(join(folder, basename(path)), text);
}
