// Runs once in Deno's Jupyter kernel, before the first cell. It mends what would lose output or hang a call.
import { Buffer } from "node:buffer";
import { Console } from "node:console";
import fs from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";
import { Writable } from "node:stream";
import { endInterrupt, makeAwaitInterruptible, wasInterrupt } from "./deno_interrupt.mjs";
import { ToolError, tools } from "./deno_tools.mjs";

const O_ACCMODE = 3;
const O_WRONLY = 1;
const O_CLOEXEC = 0o2000000;
const F_GETFL = 3;
const F_DUPFD_CLOEXEC = 1030;

const libc = Deno.dlopen("libc.so.6", {
  dup3: { parameters: ["i32", "i32", "i32"], result: "i32" },
  fcntl: { parameters: ["i32", "i32", "i32"], result: "i32" },
}).symbols;

function writesToPipe(fd, inode) {
  const flags = libc.fcntl(fd, F_GETFL, 0);
  return flags >= 0 && (flags & O_ACCMODE) === O_WRONLY && fs.readlinkSync(`/proc/self/fd/${fd}`) === `pipe:[${inode}]`;
}

// The kernel points process.stdout, Deno.stdout and child processes at pipes whose content it discards.
function reconnect(standardFd) {
  const inode = fs.fstatSync(standardFd).ino;
  const writers = fs.readdirSync("/proc/self/fd").map(Number).filter((fd) => writesToPipe(fd, inode));
  if (writers.length === 0 || writers.includes(standardFd)) return;
  // One stays open, so that the kernel's reader never sees the end.
  libc.fcntl(writers[0], F_DUPFD_CLOEXEC, 0);
  for (const fd of writers) libc.dup3(standardFd, fd, O_CLOEXEC);
}

function blockingStream(file) {
  return new Writable({
    write(chunk, _encoding, done) {
      for (let sent = 0; sent < chunk.length;) sent += file.writeSync(chunk.subarray(sent));
      done();
    },
  });
}

// The kernel's own console sends text on another path, which overtakes the rest and can arrive after the cell's end.
function replaceConsole() {
  const ordered = new Console({ stdout: blockingStream(Deno.stdout), stderr: blockingStream(Deno.stderr) });
  const printers = ["log", "info", "debug", "warn", "error", "dir", "table", "trace", "assert", "count", "countReset"];
  for (const name of [...printers, "group", "groupCollapsed", "groupEnd", "time", "timeLog", "timeEnd"]) {
    console[name] = ordered[name].bind(ordered);
  }
}

// An uncaught error in a callback would stop the kernel's event loop, and with it every later `await`.
function reportUncaught(event, thrown) {
  event.preventDefault();
  if (wasInterrupt(thrown)) return;
  const error = thrown instanceof Error ? thrown : new Error(Deno.inspect(thrown));
  const traceback = String(error.stack).split("\n").filter((line) => !line.includes("(ext:"));
  console.error(`Uncaught ${traceback.join("\n")}`);
  Deno.jupyter.broadcast("error", { ename: error.name, evalue: error.message, traceback });
}

let denoStdin;

function fromHex(hex) {
  return Buffer.from(hex, "hex").toString();
}

// Gives a call's `stdin` to descriptor 0, which child processes inherit, and to both runtimes' objects for it.
function setStdin(hex) {
  const path = Deno.makeTempFileSync({ dir: "/tmp" });
  fs.writeFileSync(path, hex, "hex");
  const fd = fs.openSync(path);
  Deno.removeSync(path);
  libc.dup3(fd, 0, 0);
  fs.closeSync(fd);
  try {
    denoStdin?.close();
  } catch {
    // Reading it to the end has closed it.
  }
  replaceLazily(Deno, "stdin", () => denoStdin = Deno.openSync("/dev/stdin"));
  replaceLazily(process, "stdin", () => fs.createReadStream(null, { fd: 0, autoClose: false }));
}

// A stream ends only once, so each call needs its own.
function replaceLazily(owner, name, make) {
  let made;
  Object.defineProperty(owner, name, { configurable: true, enumerable: true, get: () => made ??= make() });
}

reconnect(1);
reconnect(2);
replaceConsole();
makeAwaitInterruptible();
addEventListener("error", (event) => reportUncaught(event, event.error));
addEventListener("unhandledrejection", (event) => reportUncaught(event, event.reason));
Deno[Symbol.for("cellblock")] = {
  endInterrupt,
  setStdin,
  setEnv: (name, value) => Deno.env.set(fromHex(name), fromHex(value)),
  unsetEnv: (name) => Deno.env.delete(fromHex(name)),
};
Object.assign(globalThis, { tools, ToolError });
globalThis.require = createRequire(`${Deno.cwd()}/`);
