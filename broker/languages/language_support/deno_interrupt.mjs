// Deno's own interrupt stops only code that is running. This makes SIGINT throw from each `await` in the cells' code.
//
// An `await` reads its promise's `constructor`. Unless that is Promise itself, it goes on to call `then`, and so hands
// over the function that makes it throw.
//
// Once Deno has stopped a callback, it stops whatever its event loop runs next, signal listeners included, for as long
// as the cell lasts. A call from another thread ends that, so SIGINT comes by a native thread.
const native = Deno.dlopen("/opt/cellblock/libexec/libcellblock-deno.so", {
  interrupts_watch: { parameters: ["function"], result: "i32" },
  interrupts_take: { parameters: [], result: "bool" },
  interrupts_end_beats: { parameters: [], result: "void" },
}).symbols;

const { getPromiseDetails, immediateQueue, isPromise } = Deno[Deno.internal].core;
const PENDING = 0;
const TIDY_EVERY_MS = 200;
const { cellblockCollectGarbage: collectGarbage, clearTimeout, performance, setTimeout } = globalThis;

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

let lastTidied = 0;
let runningImmediate;
let failing; // The timer that will call failWaiting.

// Stopping skips `finally` blocks, which is how a stopped callback of setImmediate stays known.
function trackImmediates() {
  const { append } = immediateQueue;
  immediateQueue.append = (immediate) => {
    const callback = immediate._onImmediate;
    immediate._onImmediate = (...args) => {
      runningImmediate = immediate;
      try {
        callback.apply(immediate, args);
      } finally {
        runningImmediate = undefined;
      }
    };
    append.call(immediateQueue, immediate);
  };
}

// Deno comes back to a stopped one, and would fail on it for ever.
function mendImmediates() {
  if (runningImmediate) Object.assign(runningImmediate, { _destroyed: false, _onImmediate() {} });
  runningImmediate = undefined;
}

function failWaiting() {
  clearTimeout(failing);
  failing = undefined;
  const failures = [...waiting];
  waiting.clear();
  for (const fail of failures) fail(new InterruptError("the cell was interrupted"));
}

// Stopping a timer's callback leaves all timers asleep until one comes with a delay that no other has.
function wakeTimers() {
  for (const delay of [2, 3, 7, 11, 13]) setTimeout(() => {}, delay);
}

function beat() {
  mendImmediates();
  // With nothing waiting, the cell is yet to begin or is between two awaits, so the interrupt is kept for the next beat.
  if (waiting.size > 0 && native.interrupts_take()) {
    // After the callbacks that are due: Deno exits if it has to stop one while it describes the cell's error.
    failing ??= setTimeout(failWaiting, 2);
  } else if (performance.now() - lastTidied > TIDY_EVERY_MS) {
    wakeTimers();
    // Deno stops a loop that follows an `await`, but then waits for the cell's promise until that is collected.
    collectGarbage();
    lastTidied = performance.now();
  }
}

// The broker runs this after an interrupted cell, so that nothing of the interrupt is left to hit the next.
export function endInterrupt() {
  native.interrupts_end_beats();
  mendImmediates();
  if (native.interrupts_take() || failing) failWaiting();
  wakeTimers();
}

export function wasInterrupt(thrown) {
  return thrown instanceof InterruptError;
}

export function makeAwaitInterruptible() {
  Object.defineProperty(Promise.prototype, "constructor", { get: getConstructor, set: setConstructor });
  Promise.prototype.then = then;
  trackImmediates();
  Deno.env.delete("DENO_V8_FLAGS");
  Deno.env.delete("DENO_LOG");
  Deno.addSignalListener("SIGINT", () => {});
  const callback = Deno.UnsafeCallback.threadSafe({ parameters: [], result: "void" }, beat);
  if (native.interrupts_watch(callback.pointer) < 0) throw new Error("could not watch for interrupts");
}
