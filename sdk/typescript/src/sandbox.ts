/// <reference lib="esnext.disposable" preserve="true" />
import { Client } from "./client.js";
import type { Args, CallOptions, ClientOptions, OperationName, Reply, Rest, StreamEvent } from "./client.js";
import { Context } from "./context.js";
import { Files } from "./files.js";
import type * as api from "./generated.js";
import { notify, withText } from "./run.js";
import type { Controls, Listeners, Run, RunOptions, StartOptions } from "./run.js";
import { Task } from "./task.js";
import { Toolbox, type Tools } from "./tools.js";

type InSandbox = { [Name in OperationName]: "sandbox_id" extends keyof Args<Name> ? Name : never }[OperationName];
type Options<Name extends OperationName, Given extends string = never> = Omit<Args<Name>, "sandbox_id" | Given>;
type Connection = ClientOptions & { client?: Client };
type CommandArgs = Options<"exec_command", "command" | "background"> & Controls;

export type SandboxOptions = Args<"create_sandbox"> & Connection;
export type CommandOptions = CommandArgs & Omit<Listeners, "onResult">;

/** A confined place to run code, whose variables and files last from one call to the next. */
export class Sandbox {
  readonly files: Files;
  /** Leaving an `await using` block deletes a sandbox that this object made, and no other. */
  #isOwn = false;

  /** A handle on a sandbox that exists, or on `"default"`. It sends no request. */
  constructor(
    readonly id: string,
    readonly client = new Client(),
  ) {
    if (typeof id !== "string") throw new TypeError("make a sandbox with `await Sandbox.create()`");
    this.files = new Files(client, id);
  }

  static async create(options: SandboxOptions = {}): Promise<Sandbox> {
    const {
      url,
      apiKey,
      reconnectS,
      fetch,
      client = new Client({ url, apiKey, reconnectS, fetch }),
      ...args
    } = options;
    return Sandbox.#own(await client.call("create_sandbox", args), client);
  }

  /** Throws unless the sandbox is known to the broker. */
  static async connect(id: string, connection: Connection = {}): Promise<Sandbox> {
    const sandbox = new Sandbox(id, connection.client ?? new Client(connection));
    await sandbox.info();
    return sandbox;
  }

  static #own(made: api.Sandbox, client: Client): Sandbox {
    const sandbox = new Sandbox(made.sandbox_id, client);
    sandbox.#isOwn = true;
    return sandbox;
  }

  /** Any operation, on this sandbox. */
  call<Name extends InSandbox>(
    name: Name,
    ...[args, options]: Rest<Options<Name>, CallOptions<StreamEvent<Name>>>
  ): Promise<Reply<Name>> {
    const rest = [{ ...args, sandbox_id: this.id }, options] as Rest<Args<Name>, CallOptions<StreamEvent<Name>>>;
    return this.client.call(name, ...rest);
  }

  /** Runs a cell. An exception in the code is not thrown: it is the reply's `error`. */
  async run(code: string, options: RunOptions = {}): Promise<Run> {
    const { tools, onStdout, onStderr, onResult, signal, idempotencyKey, ...args } = options;
    const toolbox = new Toolbox(this.client, this.id, tools);
    const onEvent = (event: StreamEvent<"run_code">) =>
      event.type === "tool_call" ? toolbox.take(event) : notify(options, event);
    const reply = await this.call(
      "run_code",
      { ...args, code, tools: toolbox.declare() },
      {
        idempotencyKey,
        signal: tools ? AbortSignal.any([toolbox.failure, ...(signal ? [signal] : [])]) : signal,
        onEvent: (tools ?? onStdout ?? onStderr ?? onResult) && onEvent,
      },
    );
    return withText(reply as api.Run);
  }

  /** Runs a shell command. A failure is not thrown: see the reply's `exit_code`. */
  async exec(command: string, options: CommandOptions = {}): Promise<api.Command> {
    const { onStdout, onStderr, signal, idempotencyKey, ...args } = options;
    const onEvent = (onStdout ?? onStderr) && ((event: StreamEvent<"exec_command">) => notify(options, event));
    return (await this.call("exec_command", { ...args, command }, { signal, idempotencyKey, onEvent })) as api.Command;
  }

  /** Runs a cell in the background. Its tools are answered while the task's `wait` runs. */
  async start(code: string, { tools, signal, idempotencyKey, ...args }: StartOptions = {}): Promise<Task<Run>> {
    const toolbox = new Toolbox(this.client, this.id, tools);
    const request = { ...args, code, tools: toolbox.declare(), background: true };
    const started = (await this.call("run_code", request, { signal, idempotencyKey })) as api.TaskStarted;
    return new Task(this.client, this.id, started.task_id, toolbox);
  }

  async startCommand(
    command: string,
    { signal, idempotencyKey, ...args }: CommandArgs = {},
  ): Promise<Task<api.Command>> {
    const started = await this.call("exec_command", { ...args, command, background: true }, { signal, idempotencyKey });
    return this.task((started as api.TaskStarted).task_id) as Task<api.Command>;
  }

  /** A handle on a task that was started elsewhere. */
  task(id: string, tools?: Tools): Task {
    return new Task(this.client, this.id, id, new Toolbox(this.client, this.id, tools));
  }

  /** A handle on a context. A language's name is the id of its default one. */
  context(id = "python"): Context {
    return new Context(this, id);
  }

  async createContext(options: Options<"create_context"> = {}): Promise<Context> {
    return this.context((await this.call("create_context", options)).context_id);
  }

  /** Copies the files and variables into new sandboxes. `lost` names what could not be copied. */
  async fork(
    options: Options<"fork_sandbox"> = {},
  ): Promise<Omit<api.SandboxForks, "sandboxes"> & { sandboxes: Sandbox[] }> {
    const reply = await this.call("fork_sandbox", options);
    return { ...reply, sandboxes: reply.sandboxes.map((made) => Sandbox.#own(made, this.client)) };
  }

  /** Saves the files and variables. `Sandbox.create({ snapshot_id })` starts from them. */
  snapshot(name?: string): Promise<api.MadeSnapshot> {
    return this.call("create_snapshot", { name });
  }

  /** Goes back to a snapshot, given by its id or name. */
  restore(snapshotId: string): Promise<api.RestoredSandbox> {
    return this.call("restore_snapshot", { snapshot_id: snapshotId });
  }

  /** Gives a server in the sandbox a URL, which needs the reply's token unless it is `public`. */
  exposePort(port: number, options: Options<"expose_port", "port"> = {}): Promise<api.Port> {
    return this.call("expose_port", { ...options, port });
  }

  async listPorts(): Promise<api.Port[]> {
    return (await this.call("list_ports")).ports;
  }

  closePort(port: number): Promise<void> {
    return this.call("close_port", { port });
  }

  info(): Promise<api.Sandbox> {
    return this.call("get_sandbox");
  }

  /** Gives up its processes until the next call. */
  sleep(): Promise<api.Sandbox> {
    return this.call("sleep_sandbox");
  }

  delete(): Promise<void> {
    return this.call("delete_sandbox");
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#isOwn) await this.delete();
  }
}
