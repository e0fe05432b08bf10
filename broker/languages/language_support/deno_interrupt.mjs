// Deno's own interrupt stops only code that is running. This makes SIGINT throw from each `await` in the cells' code.
//
// An `await` reads its promise's `constructor`. Unless that is Promise itself, it goes on to call `then`, and so hands
// over the function that makes it throw.
import { nextTick } from "node:process";

const { getPromiseDetails, isPromise } = Deno[Deno.internal].core;
const PENDING = 0;
const { cellblockCollectGarbage: collectGarbage, setTimeout } = globalThis;

class InterruptError extends Error {
  name = "InterruptError";
}

const promiseInDisguise = new Proxy(Promise, {});
const plainThen = Promise.prototype.then;
const awaited = new WeakSet();
const waiting = new Set();

// Cells are the only scripts with an empty name. The runtime's and libraries' own waits must go on.
function callerIsCell(callee) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Error.stackTraceLimit = 1;
  Error.prepareStackTrace = (_, frames) => frames[0]?.getFileName() === "";
  const trace = {};
  Error.captureStackTrace(trace, callee);
  const isCell = trace.stack;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return isCell;
}

function getConstructor() {
  if (!isPromise(this) || getPromiseDetails(this)[0] !== PENDING || !callerIsCell(getConstructor)) return Promise;
  awaited.add(this);
  return promiseInDisguise;
}

function setConstructor(value) {
  Object.defineProperty(this, "constructor", { value, configurable: true, writable: true });
}

function then(resume, fail) {
  if (awaited.has(this) && typeof fail === "function") {
    const forget = () => waiting.delete(fail);
    waiting.add(fail);
    plainThen.call(this, forget, forget);
  }
  return plainThen.call(this, resume, fail);
}

function interrupt() {
  const failures = [...waiting];
  waiting.clear();
  for (const fail of failures) fail(new InterruptError("the cell was interrupted"));
  // Deno stops a loop that follows an `await`, but then waits for the cell's promise until that is collected.
  setTimeout(collectGarbage);
}

export function wasInterrupt(thrown) {
  return thrown instanceof InterruptError;
}

export function makeAwaitInterruptible() {
  Object.defineProperty(Promise.prototype, "constructor", { get: getConstructor, set: setConstructor });
  Promise.prototype.then = then;
  Deno.env.delete("DENO_V8_FLAGS");
  // Once the microtasks have run: a function that wakes together with the signal is between two awaits, and would run
  // on. A timer would be too late, and could hit the next cell.
  Deno.addSignalListener("SIGINT", () => nextTick(interrupt));
}
