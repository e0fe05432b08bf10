import type { Client } from "./client.js";
import type * as api from "./generated.js";
import { type Listeners, type Run, withText } from "./run.js";
import type { Toolbox } from "./tools.js";
import { errorFor } from "./wire.js";

const POLL_S = 30;
/** While a tool is at work the broker answers a poll at once, so the polls need a pause between them. */
const TOOL_POLL_MS = 20;

/** A run or a command in the background. */
export class Task<Result extends Run | api.Command = Run | api.Command> {
  readonly #names: { sandbox_id: string; task_id: string };
  #offsets = { stdout_offset: 0, stderr_offset: 0 };

  constructor(
    private readonly client: Client,
    sandboxId: string,
    readonly id: string,
    private readonly toolbox: Toolbox,
  ) {
    this.#names = { sandbox_id: sandboxId, task_id: id };
  }

  info(): Promise<api.Task> {
    return this.client.call("get_task", this.#names);
  }

  kill(): Promise<api.Task> {
    return this.client.call("kill_task", this.#names);
  }

  /** Passes on new output and answers tools until the task ends. Aborting leaves the task running. */
  async wait(options: Omit<Listeners, "onResult"> & { signal?: AbortSignal } = {}): Promise<Result> {
    const signal = AbortSignal.any([this.toolbox.failure, ...(options.signal ? [options.signal] : [])]);
    for (;;) {
      const seen = await this.client.call("get_task", { ...this.#names, ...this.#offsets, wait_s: POLL_S }, { signal });
      this.#offsets = { stdout_offset: seen.stdout_offset, stderr_offset: seen.stderr_offset };
      if (seen.stdout) await options.onStdout?.(seen.stdout);
      if (seen.stderr) await options.onStderr?.(seen.stderr);
      if (seen.error) throw errorFor(seen.error);
      if (seen.result && !seen.more) return ("results" in seen.result ? withText(seen.result) : seen.result) as Result;
      for (const call of seen.tool_calls) this.toolbox.take(call);
      if (seen.tool_calls.length > 0) await new Promise((resume) => setTimeout(resume, TOOL_POLL_MS));
    }
  }
}
