// Runs the program on descriptor 3 under Node.js: as CommonJS, or as an ES module if it is written as one.
"use strict";
const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const vm = require("node:vm");

const CODE_FD = 3;
const source = fs.readFileSync(CODE_FD, "utf8").replace(/^\uFEFF/, "");
fs.closeSync(CODE_FD);
const filename = path.resolve("[code]");
process.argv[1] = filename;

function parsesAsCommonJs() {
  try {
    vm.compileFunction(source.replace(/^#!/, "//"));
    return true;
  } catch {
    return false;
  }
}

function runAsCommonJs() {
  const program = new Module(".");
  program.filename = filename;
  program.paths = Module._nodeModulePaths(process.cwd());
  process.mainModule = program;
  program._compile(source, filename);
}

// A module's imports are resolved from its address, so hooks give it one in the current folder.
function runAsModule() {
  const url = require("node:url").pathToFileURL(filename).href;
  globalThis.require = Module.createRequire(filename);
  if (!Module.register) return import(`data:text/javascript,${encodeURIComponent(source)}`);
  Module.register(`file://${__dirname}/run_inline_hooks.mjs`, { data: { url, source } });
  return import(url);
}

if (parsesAsCommonJs() || !/\b(import|export|await)\b/.test(source)) runAsCommonJs();
else runAsModule();
