import type { Args, CallOptions, StreamEvent } from "./client.js";
import type * as api from "./generated.js";
import type { Tools } from "./tools.js";

/** The code waits for a slow listener. One that throws stops the call. */
export interface Listeners {
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
  onResult?: (result: api.Result) => unknown;
}

export type Controls = Pick<CallOptions, "signal" | "idempotencyKey">;

export interface StartOptions extends Omit<Args<"run_code">, "sandbox_id" | "code" | "background" | "tools">, Controls {
  tools?: Tools;
}

export type RunOptions = StartOptions & Listeners;

export interface Run extends api.Run {
  /** The text of the last expression, if it had a value. */
  text: string | undefined;
}

export function withText(reply: api.Run): Run {
  return { ...reply, text: reply.results.find((result) => result.is_main_result)?.text };
}

export function notify(listeners: Listeners, event: StreamEvent<"run_code">): unknown {
  if (event.type === "stdout") return listeners.onStdout?.(event.text);
  if (event.type === "stderr") return listeners.onStderr?.(event.text);
  if (event.type === "result") return listeners.onResult?.(event.result);
}
