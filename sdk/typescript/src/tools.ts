/** The agent's functions, as tools that code in a sandbox can call. */
import type { Args, Client } from "./client.js";
import { ConnectionError, NotFoundError } from "./errors.js";
import type { ToolCall } from "./generated.js";

/** The part of Standard Schema that is used here. Zod has it from 4.2. */
interface StandardSchema<Input> {
  readonly "~standard": {
    readonly types?: { readonly output: Input };
    readonly validate: (value: unknown) => Validation | Promise<Validation>;
    readonly jsonSchema?: { readonly input: (options: { target: "draft-2020-12" }) => object };
  };
}

interface Validation {
  readonly value?: unknown;
  readonly issues?: readonly { readonly message: string }[];
}

export interface Tool<Input = never> {
  description?: string;
  /** A Zod schema or a JSON Schema. Without one, any arguments pass. */
  inputSchema?: object;
  /** What it throws becomes a `ToolError` in the cell. */
  execute: (input: Input) => unknown;
}

type PlainFunction = (input: never) => unknown;

/** Tools by name, or functions that have names of their own. */
export type Tools = Record<string, Tool | PlainFunction> | PlainFunction[];

/** Infers the type of `execute`'s argument from a Zod schema. */
export function tool<Input>(definition: Tool<Input> & { inputSchema: StandardSchema<Input> }): Tool<Input> {
  return definition;
}

/** Each answer in flight takes a connection. */
const MAX_ANSWERS_IN_FLIGHT = 8;
const MAX_ERROR_BYTES = 100_000;

type Answer = { result: unknown } | { error: string };

function errorAnswer(text: string): Answer {
  // Encoding also replaces half a surrogate pair, which the broker would refuse.
  return { error: new TextDecoder().decode(new TextEncoder().encode(text).subarray(0, MAX_ERROR_BYTES)) };
}

function standardOf({ inputSchema }: Tool) {
  return (inputSchema as Partial<StandardSchema<unknown>> | undefined)?.["~standard"];
}

function jsonSchemaOf(name: string, definition: Tool): object | undefined {
  const standard = standardOf(definition);
  if (!standard) return definition.inputSchema;
  if (standard.jsonSchema) return standard.jsonSchema.input({ target: "draft-2020-12" });
  throw new TypeError(`the schema of the tool ${name} cannot give a JSON Schema: use Zod 4.2 or later, or JSON Schema`);
}

/** The tools of one run, and the answering of its calls. */
export class Toolbox {
  readonly #tools = new Map<string, Tool>();
  readonly #seen = new Set<string>();
  readonly #lanes: Promise<unknown>[] = [];
  readonly #failure = new AbortController();
  #answers = 0;

  constructor(
    private readonly client: Client,
    private readonly sandboxId: string,
    tools: Tools = {},
  ) {
    for (const [name, one] of Array.isArray(tools) ? tools.map((f) => [f.name, f] as const) : Object.entries(tools)) {
      if (!name) throw new TypeError("a tool has no name: give the tools as { name: tool }");
      if (this.#tools.has(name)) throw new TypeError(`two tools are named ${name}`);
      this.#tools.set(name, typeof one === "function" ? { execute: one } : one);
    }
  }

  /** Aborts when an answer cannot be delivered, since the cell would wait for it in vain. */
  get failure(): AbortSignal {
    return this.#failure.signal;
  }

  declare(): Args<"run_code">["tools"] {
    if (this.#tools.size === 0) return undefined;
    return [...this.#tools].map(([name, one]) => ({
      name,
      description: one.description,
      input_schema: jsonSchemaOf(name, one),
    }));
  }

  /** Starts the tool, unless this call has been seen before. */
  take(call: ToolCall): void {
    if (this.#seen.has(call.call_id)) return;
    this.#seen.add(call.call_id);
    void this.#execute(call).then((answer) => {
      const lane = this.#answers++ % MAX_ANSWERS_IN_FLIGHT;
      this.#lanes[lane] = Promise.resolve(this.#lanes[lane])
        .then(() => this.#deliver(call, answer))
        .catch((error: unknown) => this.#failure.abort(error));
    });
  }

  async #execute({ name, arguments: given }: ToolCall): Promise<Answer> {
    try {
      const one = this.#tools.get(name);
      if (!one) return { error: `this client has no tool named ${name}` };
      const checked = (await standardOf(one)?.validate(given)) ?? { value: given };
      if (checked.issues) return { error: checked.issues.map((issue) => issue.message).join("; ") };
      return { result: (await one.execute(checked.value as never)) ?? null };
    } catch (error) {
      return errorAnswer(String(error));
    }
  }

  async #deliver(call: ToolCall, answer: Answer): Promise<void> {
    const args = { sandbox_id: this.sandboxId, call_id: call.call_id, ...answer };
    try {
      await this.client.call("answer_tool_call", args);
    } catch (error) {
      // The call was withdrawn, or the broker is gone. The run's own reply will say which.
      if (error instanceof ConnectionError || error instanceof NotFoundError) return;
      if ("error" in answer) throw error;
      await this.#deliver(
        call,
        errorAnswer(`the result of ${call.name} could not be sent: ${(error as Error).message}`),
      );
    }
  }
}
