import type * as api from "./generated.js";
import type { Run, RunOptions } from "./run.js";
import type { Sandbox } from "./sandbox.js";

/** One kernel in a sandbox, with its own variables. */
export class Context {
  constructor(
    private readonly sandbox: Sandbox,
    readonly id: string,
  ) {}

  run(code: string, options: Omit<RunOptions, "context_id"> = {}): Promise<Run> {
    return this.sandbox.run(code, { ...options, context_id: this.id });
  }

  info(): Promise<api.Context> {
    return this.sandbox.call("get_context", { context_id: this.id });
  }

  variables(): Promise<api.Variables> {
    return this.sandbox.call("list_variables", { context_id: this.id });
  }

  notebook(): Promise<api.Notebook> {
    return this.sandbox.call("get_notebook", { context_id: this.id });
  }

  /** Resolves to whether a cell was running. */
  async interrupt(): Promise<boolean> {
    return (await this.sandbox.call("interrupt_context", { context_id: this.id })).interrupted;
  }

  /** Empties it. */
  restart(): Promise<api.Context> {
    return this.sandbox.call("restart_context", { context_id: this.id });
  }

  /** Brings back the last save, after a crash. */
  restore(): Promise<api.RestoredContext> {
    return this.sandbox.call("restore_context", { context_id: this.id });
  }

  /** A copy of the variables, in the same sandbox. `notices` tell what a copy cannot have. */
  async fork(id?: string): Promise<Context & api.Fork> {
    const reply = await this.sandbox.call("fork_context", { context_id: this.id, new_context_id: id });
    return Object.assign(new Context(this.sandbox, reply.context_id), reply);
  }

  checkpoint(options: { files?: boolean } = {}): Promise<api.NewCheckpoint> {
    return this.sandbox.call("checkpoint", { ...options, context_id: this.id });
  }

  /** Goes back to a checkpoint: by default, the latest. */
  rollback(checkpointId?: string): Promise<api.Rollback> {
    return this.sandbox.call("rollback", { context_id: this.id, checkpoint_id: checkpointId });
  }

  delete(): Promise<void> {
    return this.sandbox.call("delete_context", { context_id: this.id });
  }
}
